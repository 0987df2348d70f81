"""Weights, confidence, sets and intervals all follow from held-out predictions."""

import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.frozen import FrozenEstimator
from skorch.callbacks import Callback

from gtnkron import GTNClassifier, GTNRegressor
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
