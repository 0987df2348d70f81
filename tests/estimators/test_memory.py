import numpy as np
import pytest

from gtnkron import GTNClassifier, KronTimeClassifier
from tests.helpers import waves


@pytest.mark.parametrize("shape", [(8, 6, 18000), (4, 1000, 30), (16, 1, 1), (2, 1, 1_000_000)])
def test_the_defaults_run_at_each_extreme(cls, shape):
    X, y = waves(*shape)
    clf = cls(max_epochs=1).fit(X, y)
    assert np.isfinite(clf.predict_proba(X)).all()
    assert clf.nets_[0].module_.backbone.n_tokens(shape[2]) <= 1000


def test_settings_past_memory_are_refused(cls):
    with pytest.raises(MemoryError, match="d_model"):
        cls(d_model=2**18).fit(*waves())


def test_full_attention_past_its_limit_is_refused():
    X, y = waves(2, 1, 100_000)
    with pytest.raises(ValueError, match=r"100,000 tokens.*embedding='auto'"):
        GTNClassifier.from_paper().fit(X, y)
    with pytest.raises(ValueError, match="levels='auto'"):
        KronTimeClassifier(stride=1, levels=1).fit(X, y)
