"""Sets and intervals hold the truth at the rate asked."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

from gtnkron import GTNClassifier, GTNRegressor
from tests.helpers import assert_close, waves
from tests.test_stack import heights, whole


def faint_classes(counts, seed):
    rng, y = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    return rng.normal(size=(len(y), 16)) + 0.3 * (y[:, None] > 0), y


@pytest.mark.parametrize("counts", [(230, 20), (200, 6, 6, 6, 6, 6)], ids=["alone", "pooled"])
def test_sets_cover_rare_classes(counts):
    """The rate holds on average over training sets."""
    X, y = faint_classes([100] * len(counts), 99)
    fits = (whole(max_epochs=0).fit(*faint_classes(counts, seed)) for seed in range(5))
    rates = np.mean([clf.predict_set(X) for clf in fits], 0)
    covered = rates[np.arange(len(y)), y]
    assert_close([covered[y == 0].mean(), covered[y > 0].mean()], 0.9, 0.07)
    assert rates[y == 0, 1:].mean() < 0.95


@pytest.mark.parametrize(("counts", "coverage"), [((100, 5), 0.9), ((95, 10), 0.99)])
def test_a_class_with_too_few_cases_never_takes_a_common_class_bound(counts, coverage):
    X, y = faint_classes(counts, 0)
    clf = whole(max_epochs=0).fit(X, y)
    with pytest.warns(UserWarning, match=rf"has {counts[1]}\. .* columns \[1\]"):
        assert clf.predict_set(X, coverage)[:, 1].all()


def test_sets_cover_a_rare_label_and_all_labels_at_once():
    def labelled(n, seed):
        rng = np.random.default_rng(seed)
        Y = rng.random((n, 4)) < [0.6, 0.6, 0.6, 0.06]
        return rng.normal(size=(n, 4, 12)) + 0.3 * Y[..., None], Y

    X, Y = labelled(1500, 1)
    sets = whole(max_epochs=0).fit(*labelled(500, 0)).predict_set(X)
    assert sets[Y[:, 3], 3].mean() > 0.8
    assert 0.86 < (sets >= Y).all(1).mean() < 0.96


@pytest.mark.parametrize("pretrained", ["auto", False])
def test_intervals_cover_and_widen_where_the_model_errs(pretrained):
    (X, y, _), (X_new, y_new, rough) = heights(600, 0), heights(1000, 1)
    model = whole(GTNRegressor, pretrained=pretrained, augment=False).fit(X, y)
    (low, high), held = model.predict_interval(X_new).T, ~np.isnan(model.cv_predictions_)
    assert np.mean((low <= y_new) & (y_new <= high)) == pytest.approx(0.9, abs=0.06)
    assert (high - low)[rough].mean() > 1.4 * (high - low)[~rough].mean()
    assert_close((low + high) / 2, model.predict(X_new), 1e-4)
    assert model.cv_score_ == pytest.approx(
        r2_score(y[held], model.cv_predictions_[held]), abs=1e-4
    )


def test_unknown_targets_are_left_out_of_the_ridges_and_the_intervals():
    X, y, _ = heights(200, 0)
    Y = np.column_stack([y, np.where(np.arange(200) % 3, np.nan, -y)])
    model, (X_new, y_new, _) = whole(GTNRegressor, max_epochs=0).fit(X, Y), heights(300, 1)
    assert model.score(X_new, np.column_stack([y_new, -y_new])) > 0.8
    low, high = model.predict_interval(X_new, 0.8)[:, 1].T
    assert np.mean((low <= -y_new) & (-y_new <= high)) == pytest.approx(0.8, abs=0.12)


def test_too_few_cases_for_the_coverage_rule_nothing_out():
    X, y = waves(12)
    clf, model = (whole(cls, max_epochs=0).fit(X, y) for cls in (GTNClassifier, GTNRegressor))
    with pytest.warns(UserWarning, match="needs 99 that were held out, and this model has 12"):
        assert clf.predict_set(X, 0.99).all()
    with pytest.warns(UserWarning, match="Too few cases"):
        assert (model.predict_interval(X, 0.99) == [-np.inf, np.inf]).all()
    with pytest.raises(ValueError, match="between 0 and 1"):
        clf.predict_set(X, 90)
