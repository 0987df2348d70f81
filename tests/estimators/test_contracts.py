import numpy as np
import pytest
import sklearn.exceptions
import sktime.exceptions
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks
from sktime.base import load
from sktime.utils.estimator_checks import check_estimator

from gtnkron import (
    GTNClassifier,
    GTNRegressor,
    KronTimeClassifier,
    KronTimeRegressor,
    KronTimeSegmenter,
    KronTimeStepRegressor,
    SeriesDetector,
    SeriesEncoder,
)
from gtnkron.parameters import RULES
from tests.helpers import assert_close, multiindex, small, waves

X, y = waves()

SKLEARN_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "Minibatches differ when a case is repeated.",
}

SEGMENTER_FAILURES = {
    "check_sample_weights_pandas_series": "One plain DataFrame may be one recording or several.",
    "check_sample_weights_not_an_array": "An array of recordings must have a shape.",
}

ROUNDING_FAILURES = {
    "check_methods_subset_invariance": "Float32 rounds by more than 1e-7, which this check allows.",
}


def expected_failures(estimator):
    rounding = {} if is_classifier(estimator) else ROUNDING_FAILURES
    return rounding | ({} if isinstance(estimator, SeriesEncoder) else SKLEARN_FAILURES)


@parametrize_with_checks(
    [
        small(cls, embedding="auto", max_epochs=8, batch_size=64, learning_rate=0.02, pretrained=on)
        for cls, on in [
            (GTNClassifier, "auto"),
            (KronTimeClassifier, False),
            (GTNRegressor, "auto"),
            (KronTimeRegressor, "auto"),
        ]
    ]
    + [SeriesEncoder()],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


class Spreading(KronTimeSegmenter):
    """The checks give one label for each row of X. Give it to each of that row's steps."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, self._spread(X, y), sample_weight)

    def score(self, X, y):
        return super().score(X, self._spread(X, y))

    def _spread(self, X, y):
        n_steps = (X if hasattr(X, "shape") else np.asarray(X)).shape[-1]
        return None if y is None else np.c_[np.asarray(y)][:, :1].repeat(n_steps, 1)


@parametrize_with_checks(
    [Spreading(d_model=8, n_heads=2, d_ff=8, max_epochs=1, augment=False, random_state=0)],
    expected_failed_checks=lambda _: SKLEARN_FAILURES | SEGMENTER_FAILURES,
)
def test_scikit_learn_checks_with_a_label_for_each_step(estimator, check):
    check(estimator)


def test_the_segmenter_refuses_the_targets_that_its_tags_rule_out():
    tags = get_tags(KronTimeSegmenter()).target_tags
    assert (tags.required, tags.single_output, tags.multi_output) == (True, False, True)
    for labels, message in [(None, "requires y"), (y, "a label for each of its steps")]:
        with pytest.raises(ValueError, match=message):
            KronTimeSegmenter().fit(X, labels)


@pytest.mark.parametrize("cls", [KronTimeClassifier, GTNRegressor])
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
    clf = small(cls, max_epochs=20)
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


@pytest.mark.parametrize(
    "cls",
    [
        GTNClassifier,
        KronTimeClassifier,
        GTNRegressor,
        KronTimeRegressor,
        KronTimeSegmenter,
        KronTimeStepRegressor,
        SeriesDetector,
        SeriesEncoder,
    ],
)
def test_every_parameter_is_checked_and_documented(cls):
    for name, default in cls().get_params().items():
        assert f"\n{name} : " in cls.__doc__
        entry = cls.__doc__.split(f"\n{name} : ")[1].split("\n")[0]
        assert entry.endswith((f"default={default!r}".replace("'", '"'), "optional"))
        wrong = "-999" if name == "missing_values" else -1.5
        with pytest.raises(ValueError, match=f"{name} must be {RULES[name].wanted[:5]}"):
            cls(**{name: wrong}).fit(
                X,
                y[:, None].repeat(50, 1)
                if cls in (KronTimeSegmenter, KronTimeStepRegressor)
                else y,
            )


def test_parameters_that_conflict_name_each_other():
    with pytest.raises(ValueError, match="d_model=30 must be a multiple of n_heads=4"):
        GTNClassifier(d_model=30).fit(X, y)
    with pytest.raises(ValueError, match=r"stride=9.*patch_size=4"):
        KronTimeClassifier(patch_size=4, stride=9).fit(X, y)


def test_inherited_members_work_or_refuse_and_lose_nothing(fitted):
    expected = fitted.predict_proba(X)
    with pytest.raises(ValueError, match="warm_start=True"):
        fitted.pretrain(X)
    assert fitted.is_fitted
    assert fitted.fit_time_ > 0
    assert_close(fitted._predict_proba(X), expected, 0)
    assert fitted._predict(X).tolist() == fitted.predict(X).tolist()
    assert fitted.get_pretrained_params() == {}


def test_out_of_fold_predictions_take_text_labels_and_a_fold_that_lacks_a_class(cls):
    labels = np.array(["slow", "fast"])[y]
    assert (small(cls, max_epochs=20).fit_predict(X, labels, cv=2) == labels).mean() > 0.8
    labels[0] = "odd"
    probabilities = small(cls, max_epochs=20).fit_predict_proba(X, labels, cv=2)
    assert probabilities[0, 1] == 0 < probabilities[:, 1].max()
    assert_close(probabilities.sum(1), 1)
    assert (
        probabilities[labels == "slow", 2].mean() > probabilities[labels == "fast", 2].mean() + 0.2
    )


def test_the_model_that_fit_predict_leaves_knows_its_table(cls):
    clf = small(cls, max_epochs=1)
    clf.fit_predict(X[:, 0], y, cv=2)
    assert clf.n_features_in_ == 50
