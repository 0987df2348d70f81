"""Weights, confidence, sets and intervals all follow from held-out predictions."""

import pickle

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import r2_score
from skorch.callbacks import Callback

from gtnkron import GTNClassifier, GTNRegressor
from gtnkron.fitting.stacker import Evidence
from tests.helpers import assert_close, small, waves


def whole(cls=GTNClassifier, **params):
    return small(cls, **{"pretrained": "auto", "batch_size": 32} | params)


def noisy_waves(n, seed):
    X, y = waves(n, 1, 24, seed)
    return X + 1.5 * np.random.default_rng(seed).normal(size=X.shape), y


def heights(n, seed):
    """The target is a level. Half of the cases are ten times as noisy."""
    rng, rough = np.random.default_rng(seed), np.arange(n) % 2 == 1
    y = rng.uniform(0, 10, n)
    return y[:, None] + np.where(rough, 5, 0.5)[:, None] * rng.normal(size=(n, 16)), y, rough


@pytest.mark.parametrize("pretrained", ["auto", False])
@pytest.mark.parametrize("kind", ["two classes", "five", "overlapping windows", "copies"])
def test_random_labels_get_no_confidence(kind, pretrained):
    excesses = []
    for rng in map(
        np.random.default_rng, range(3)
    ):  # In one draw of twenty, luck looks like skill.
        X, y = rng.normal(size=(120, 32)), np.arange(120) % (5 if kind == "five" else 2)
        if kind == "overlapping windows":
            X, y = sliding_window_view(X.ravel(), 32)[:800:4], rng.permutation(y[:20]).repeat(10)
        if kind == "copies":
            X, y = X[:60].repeat(2, 0), y[:60].repeat(2)
        clf = whole(pretrained=pretrained).fit(X, y)
        confidence = clf.predict_proba(rng.normal(size=(100, 32))).max(1).mean()
        excesses.append(np.array([confidence, clf.cv_score_]) - 1 / len(clf.classes_))
    assert (np.mean(excesses, 0) < [0.1, 0.15]).all()


def test_the_blend_is_no_worse_than_its_best_part():
    def correlated(seed):
        rng = np.random.default_rng(seed)
        (first, other), y = rng.normal(size=(2, 200, 64)), rng.uniform(-0.9, 0.9, (200, 1))
        return np.stack([first, y * first + (1 - y**2) ** 0.5 * other], 1), y[:, 0]

    models = [whole(GTNRegressor, **p) for p in ({}, {"pretrained": False}, {"max_epochs": 0})]
    blend, *parts = (model.fit(*correlated(0)).score(*correlated(1)) for model in models)
    assert blend > max(*parts, 0.9) - 0.02
    assert sum(models[0].part_weights_.values()) == pytest.approx(1)


def test_a_network_that_has_learned_nothing_gets_no_weight():
    X, y, _ = heights(200, 0)
    model = whole(GTNRegressor, learning_rate=1e-9, max_epochs=2).fit(X, y)
    assert model.part_weights_["network"] < 0.2
    assert model.score(*heights(200, 1)[:2]) > 0.85


def test_held_out_cases_sit_out_the_first_epochs_only():
    seen = []

    class Note(Callback):
        def on_epoch_begin(self, net, **_):
            seen.append(set())

        def on_batch_begin(self, net, batch, **_):
            seen[-1] |= set(batch[0].x[:, 0, 0].tolist())

    X, y = waves(40)
    clf = small(GTNClassifier, max_epochs=4, augment=False, scale=False, callbacks=[Note()])
    held = ~np.isnan(clf.fit(X, y, groups=np.arange(40) // 4).cv_predictions_[:, 0])
    assert seen == [set(X[~held, 0, 0].tolist())] * 2 + [set(X[:, 0, 0].tolist())] * 2
    assert set(held.reshape(10, 4).sum(1)) == {0, 4}
    seen.clear()
    GTNClassifier.from_paper(d_model=8, n_layers=0, max_epochs=2, callbacks=[Note()]).fit(X, y)
    assert [len(epoch) for epoch in seen] == [40, 40]


def test_the_held_out_score_and_the_sets_hold_on_new_cases():
    (X, y), (X_new, y_new) = noisy_waves(300, 0), noisy_waves(1000, 1)
    clf = pickle.loads(pickle.dumps(whole().fit(X, y, sample_weight=np.arange(300) > 0)))
    held = ~np.isnan(clf.cv_predictions_[:, 0])
    assert held.sum() == held[1:].sum() > 50
    assert clf.cv_score_ == pytest.approx(np.mean(clf.cv_predictions_[held].argmax(1) == y[held]))
    assert clf.cv_score_ == pytest.approx(clf.score(X_new, y_new), abs=0.06)

    scores = [np.sort(1 - clf.cv_predictions_[held & (y == c), c]) for c in (0, 1)]
    bounds = [own[int(np.ceil((len(own) + 1) * 0.95)) - 1] for own in scores]
    sets = clf.predict_set(X_new, 0.95)
    np.testing.assert_array_equal(sets, 1 - clf.predict_proba(X_new) <= bounds)
    assert sets[np.arange(1000), y_new].mean() == pytest.approx(0.95, abs=0.03)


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


def test_several_labels_are_calibrated_without_the_ridges():
    def labelled(seed):
        X, y = waves(200, seed=seed)
        loud = np.arange(200) // 2 % 2
        return X * (1 + 2 * loud[:, None, None]), np.column_stack([y, loud, y & loud])

    clf, (X, Y) = whole(pretrained=False, max_epochs=20).fit(*labelled(0)), labelled(1)
    assert clf.score(X, Y) == 1
    assert abs(clf.predict_proba(X) - Y).mean() < 0.04
    assert (clf.predict_set(X) >= Y).all(1).mean() >= 0.85


def test_one_case_for_each_class_gives_a_usable_confidence_and_no_score():
    rng = np.random.default_rng(0)
    shapes = rng.normal(size=(15, 2, 60)).cumsum(2)
    clf = whole(max_epochs=0).fit(shapes + 0.3 * rng.normal(size=shapes.shape), np.arange(15))
    probabilities = clf.predict_proba(shapes + 0.3 * rng.normal(size=shapes.shape))
    assert (probabilities.argmax(1) == np.arange(15)).mean() > 0.9
    assert probabilities.max(1).mean() > 0.7
    assert not hasattr(clf, "cv_score_")
    assert np.isnan(clf.cv_predictions_).all()


@pytest.mark.parametrize("shape", [(24, 2, 50), (8, 1, 4200)])
def test_the_resolved_parameters_fit_the_same_model(cls, shape):
    X, y = waves(*shape)
    first = small(cls, pretrained="auto", embedding="auto", batch_size="auto", max_epochs=3).fit(
        X, y
    )
    assert_close(
        cls(**first.resolved_params_).fit(X, y).predict_proba(X), first.predict_proba(X), 0
    )


def test_a_class_from_one_subject_is_still_predicted():
    (X, _), y = waves(90), np.arange(90) % 3
    X, groups = X * (1 + 0.3 * y[:, None, None]), np.where(y == 2, -1, np.arange(90) // 15)
    clf = whole(max_epochs=0).fit(X, y, groups=groups)
    assert np.mean(clf.predict(1.6 * waves(seed=1)[0]) == 2) > 0.9


@pytest.mark.parametrize("epochs", [0, 8])
def test_labels_that_a_pretrained_model_recalls_give_no_confidence(epochs):
    (X, X_new), y = np.random.default_rng(0).normal(size=(2, 100, 32)), np.arange(100) % 2
    source = FrozenEstimator(whole(max_epochs=20, augment=False, d_model=32).fit(X, y))
    fresh, clf = (whole(pretrained=p, max_epochs=epochs, d_model=32) for p in ("auto", source))
    assert clf.fit(X, y).cv_score_ < fresh.fit(X, y).cv_score_ + 0.05
    assert clf.predict_proba(X_new).max(1).mean() < fresh.predict_proba(X_new).max(1).mean() + 0.03


def test_the_sources_own_cases_can_teach_another_target():
    (X, y), (X_new, _) = noisy_waves(60, 0), noisy_waves(60, 1)
    source = FrozenEstimator(whole(max_epochs=2).fit(X, y))
    reg = whole(GTNRegressor, pretrained=source, max_epochs=3).fit(X, X.mean((1, 2)))
    assert min(reg.cv_score_, reg.score(X_new, X_new.mean((1, 2)))) > 0.9


def test_the_ridges_count_where_each_class_has_one_case():
    clf = whole(max_epochs=2).fit(*waves(2))
    assert clf.part_weights_["network"] < 0.5


@pytest.mark.parametrize(("agreement", "worth"), [(0.0, 2000), (0.1, 690), (1.0, 100)])
def test_cases_that_agree_within_their_group_count_as_fewer(agreement, worth):
    """The oracle is n / (1 + 19 * agreement), for groups of 20."""
    rng, groups = np.random.default_rng(0), np.arange(2000) // 20
    shared, own = rng.normal(size=100)[groups], rng.normal(size=2000)
    differences = torch.tensor(agreement**0.5 * shared + (1 - agreement) ** 0.5 * own)
    evidence = Evidence(None, None, None, torch.full((2000,), 1 / 2000), 2000)
    assert evidence.clustered(groups, differences).n_cases == pytest.approx(worth, rel=0.25)
