import numpy as np
import pytest
import sklearn.exceptions
import sktime.exceptions
from gtnkron.parameters import RULES
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from sktime.base import load
from sktime.utils.estimator_checks import check_estimator

from gtnkron import GTNClassifier, KronTimeClassifier
from tests.helpers import assert_close, multiindex, small, waves

X, y = waves()

SKLEARN_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "Minibatches differ when a case is repeated.",
}


@parametrize_with_checks(
    [
        small(cls, embedding="auto", max_epochs=8, batch_size=64, learning_rate=0.02)
        for cls in (GTNClassifier, KronTimeClassifier)
    ],
    expected_failed_checks=lambda _: SKLEARN_FAILURES,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_sktime_checks(cls):
    results = check_estimator(cls, verbose=False)
    failed = {name: result for name, result in results.items() if result != "PASSED"}
    assert len(results) > 100
    assert not failed


@pytest.mark.parametrize("library", [sklearn, sktime])
def test_both_libraries_catch_an_unfitted_clone(fitted, library):
    with pytest.raises(library.exceptions.NotFittedError):
        clone(fitted).predict(X)


def test_methods_inherited_from_sktime(cls, tmp_path):
    clf = small(cls)
    assert (clf.fit_predict(multiindex(X), y, cv=2) == y).mean() > 0.8
    assert clf.fit_predict_proba(X, y).shape == (24, 2)
    assert clf.get_fitted_params()["n_channels"] == 3
    clf.save(tmp_path / "model").close()
    assert_close(load(tmp_path / "model.zip").predict_proba(X), clf.predict_proba(X))
    assert not clf.reset().is_fitted
    assert not hasattr(clf, "classes_")


def test_a_refit_forgets_channels_lengths_and_classes(cls):
    clf = small(cls).fit(multiindex(X), y)
    other, labels = waves(channels=1, length=90)
    clf.fit(other, np.array(["a", "b"])[labels])
    assert (clf.channel_names_, clf.classes_.tolist()) == (None, ["a", "b"])
    assert_close(clf.predict_proba(other), small(cls).fit(other, labels).predict_proba(other))


def test_every_parameter_is_checked_and_documented(cls):
    for name, default in cls().get_params().items():
        assert f"\n{name} : " in cls.__doc__
        entry = cls.__doc__.split(f"\n{name} : ")[1].split("\n")[0]
        assert entry.endswith((f"default={default!r}".replace("'", '"'), "optional"))
        with pytest.raises(ValueError, match=f"{name} must be {RULES[name].wanted[:5]}"):
            cls(**{name: -1.5}).fit(X, y)


def test_parameters_that_conflict_name_each_other():
    with pytest.raises(ValueError, match="d_model=30 must be a multiple of n_heads=4"):
        GTNClassifier(d_model=30).fit(X, y)
    with pytest.raises(ValueError, match=r"stride=9.*patch_size=4"):
        KronTimeClassifier(patch_size=4, stride=9).fit(X, y)
