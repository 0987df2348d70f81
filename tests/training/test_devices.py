import pickle

import pytest

from tests.helpers import assert_close, ragged, small

X, y = ragged()


def test_a_missing_gpu_is_reported_before_the_data_is_read(cls):
    with pytest.raises(ValueError, match="device='cuda:99'"):
        cls(device="cuda:99").fit(None, None)


def test_auto_finds_a_device(cls):
    assert small(cls, device="auto").fit(X, y).score(X, y) > 0.8


def test_a_pickle_from_a_missing_gpu_opens_on_the_cpu_with_one_warning(cls):
    clf = small(cls, n_estimators=2, max_epochs=1).fit(X, y)
    expected, data = clf.predict_proba(X), pickle.dumps(clf.set_params(device="cuda:99"))
    with pytest.warns(UserWarning, match="device='cpu'") as caught:
        assert_close(pickle.loads(data).predict_proba(X), expected)
    assert len(caught) == 1
