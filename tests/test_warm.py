"""Going on from a fitted model moves it as far as the cases warrant, and claims no more."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator

from gtnkron import (
    GTNClassifier,
    GTNRegressor,
    KronTimeClassifier,
    KronTimeSegmenter,
)
from tests.helpers import small, waves

X, y = waves(60, 1, 20)


@pytest.fixture(scope="module")
def stacked():
    return small(GTNClassifier, max_epochs=2, pretrained=True, warm_start=True).fit(X, y)


def test_one_new_case_takes_few_steps_and_undoes_nothing():
    reg = small(GTNRegressor, learning_rate=3e-3, warm_start=True).fit(X, 1.0 * y)
    before = reg.score(X, y)
    reg = pickle.loads(pickle.dumps(reg)).set_params(max_epochs="auto")
    reg.fit(waves(1, 1, 20, seed=1)[0], [0.0])
    assert reg.n_iter_ < 60
    assert reg.score(X, y) > before - 0.02


def test_one_odd_case_leaves_the_threshold_of_novelty_as_it_was():
    clf = GTNClassifier(max_epochs=0, warm_start=True).fit(*waves(120, 1, 20))
    noise = np.random.default_rng(0).normal(size=(1, 1, 20))
    assert clf.novelty_threshold_ == clf.fit(noise, y[:1]).novelty_threshold_


def test_new_classes_name_the_cure(stacked):
    with pytest.raises(ValueError, match="pretrained=FrozenEstimator"):
        copy.deepcopy(stacked).fit(X, y + 1)


def test_validation_data_weighs_the_network_again(stacked):
    clf, (X_val, y_val) = copy.deepcopy(stacked), waves(200, 1, 20, seed=1)
    clf._model.weights = before = {"networks": 0.01, "ridges": 0.1}
    assert clf.set_params(max_epochs=6).fit(X, y)._model.weights == before
    assert not hasattr(clf, "cv_score_")
    assert clf.fit(X, y, X_val=X_val, y_val=y_val)._model.weights["networks"] > 0.05
    assert clf.cv_score_ == clf.score(X_val, y_val)


@pytest.mark.parametrize("from_the_start", [False, True])
def test_cases_learned_by_heart_are_no_evidence(from_the_start):
    noise = np.random.default_rng(0).normal(size=(160, 1, 20))
    confidences = []
    for seed in range(3):  # With twelve held-out cases, one network may be lucky.
        clf = small(GTNClassifier, max_epochs=8, pretrained=True, augment=False, random_state=seed)
        for i in range(3):
            clf.set_params(warm_start=from_the_start or i > 0).fit(noise[:60], y)
        confidences.append(clf.predict_proba(noise[60:]).max(1).mean())
    assert np.mean(confidences) < 0.65


def subjects(ids, seed, each=10):
    """Each subject has a shape that names it, and an error in its targets that nothing explains."""
    rng, groups = np.random.default_rng(seed), np.repeat(ids, each)
    traits = np.random.default_rng(0).normal(size=(1000, 25))[groups]
    levels = rng.normal(size=len(groups))
    shapes = traits[:, 1:] - traits[:, 1:].mean(1, keepdims=True)
    cases = levels[:, None] + shapes + 0.1 * rng.normal(size=shapes.shape)
    return cases, levels + traits[:, 0], groups


def regressor(max_epochs, **params):
    return small(GTNRegressor, **{"pretrained": "auto", "max_epochs": max_epochs} | params)


def assert_honest(model):
    cases, targets, _ = subjects(range(500, 800), 9, each=1)
    low, high = model.predict_interval(cases).T
    assert 0.82 < np.mean((low <= targets) & (targets <= high)) < 0.98
    assert getattr(model, "cv_score_", 0) < model.score(cases, targets) + 0.15


@pytest.mark.parametrize("max_epochs", [0, 4])
@pytest.mark.parametrize("kind", ["same subjects", "same cases", "two models back"])
def test_what_a_source_has_seen_does_not_pass_for_skill(kind, max_epochs):
    cases, targets, groups = subjects(range(60), 0, each=5)
    source = regressor(max_epochs).fit(cases, targets, groups=groups)
    if kind == "same subjects":
        cases, targets, groups = subjects(range(60), 1, each=5)
    if kind == "two models back":
        source = regressor(max_epochs, pretrained=FrozenEstimator(source))
        source.fit(*subjects(range(60, 70), 2)[:2])
    model = regressor(max_epochs, pretrained=FrozenEstimator(source))
    assert_honest(model.fit(cases.astype(np.float32), targets, groups=groups))


@pytest.mark.parametrize("max_epochs", [0, 4])
@pytest.mark.parametrize("kind", ["same subjects", "same cases", "easy cases", "many more"])
def test_intervals_hold_after_a_warm_start(kind, max_epochs):
    cases, targets, groups = subjects(range(60), 0, each=5)
    model = regressor(max_epochs, warm_start=True).fit(cases, targets, groups=groups)
    if kind == "easy cases":
        cases, _, groups = subjects(range(60, 85), 1, each=1)
        targets = model.predict(cases)
    elif kind != "same cases":
        cases, targets, groups = subjects(range(60), 1, each=10 if kind == "many more" else 2)
    assert_honest(model.fit(cases.astype(np.float32), targets, groups=groups))


@pytest.mark.parametrize("value", [0.0, 0.1])
def test_a_target_that_was_constant_needs_a_fresh_fit(value):
    model = regressor(0, warm_start=True).fit(X, np.full(60, value)).fit(X, np.full(60, value))
    with pytest.raises(ValueError, match=r"constant in the first fit.*afresh"):
        model.fit(X, 1.0 * y)


def test_a_label_that_never_occurred_needs_a_fresh_fit():
    labels = np.column_stack([y, 1 - y, 0 * y])
    clf = GTNClassifier(max_epochs=0, warm_start=True).fit(X, labels).fit(X, labels)
    with pytest.raises(ValueError, match=r"Columns \[2\] of y were constant"):
        clf.fit(X, labels[:, [0, 1, 0]])


def test_many_cases_of_one_class_erase_no_other(stacked):
    cases, labels = waves(240, 1, 20, seed=1)
    clf = copy.deepcopy(stacked).fit(cases[labels == 0], labels[labels == 0])
    assert clf.score(X, y) > 0.9
    assert not hasattr(clf, "cv_score_")


def test_a_new_network_needs_the_earlier_cases_and_is_scored_on_them():
    model = regressor(0, warm_start=True).fit(X, 1.0 * y).set_params(max_epochs=3)
    with pytest.raises(ValueError, match="Pass the earlier cases"):
        model.fit(X[:10], 1.0 * y[:10])
    assert model.fit(X, 1.0 * y).cv_score_ > 0.8


@pytest.mark.filterwarnings("ignore:The static column 'id'")
def test_ignored_ids_do_not_stop_a_warm_start():
    frame = pd.DataFrame({"series": list(X), "id": np.arange(60)})
    clf = GTNClassifier(max_epochs=0, warm_start=True).fit(frame, y)
    assert clf.fit(frame[:8], y[:8]).score(frame, y) > 0.9


@pytest.mark.parametrize(("old", "new"), [(["a", "b"], ["a", "c"]), ([1.5, 1.5], [1.5, 2.5])])
def test_static_values_without_a_feature_need_a_fresh_fit(old, new):
    first, second = (pd.DataFrame({"series": list(X), "site": own * 30}) for own in (old, new))
    model = regressor(0, warm_start=True).fit(first, 1.0 * y).fit(first[:9], 1.0 * y[:9])
    with pytest.raises(ValueError, match=r"'site' has values.*afresh"):
        model.fit(second, 1.0 * y)


def test_a_segmenter_keeps_briefer_events_than_it_first_saw():
    def events(length):
        labels = np.tile(np.repeat([0, 1], [600, length]), 4)
        return [labels + np.random.default_rng(0).normal(size=len(labels))], [labels]

    segmenter = KronTimeSegmenter(max_epochs=1, context=101, warm_start=True).fit(*events(600))
    assert segmenter.fit(*events(24))._task.shortest == (600, 24)


def test_many_cases_after_a_few_give_the_novelty_of_a_fresh_fit():
    cases, labels = waves(400, 1, 30, seed=1)
    fresh = GTNClassifier(max_epochs=0, random_state=0).fit(cases, labels)
    warm = GTNClassifier(max_epochs=0, warm_start=True, random_state=0).fit(*waves(10, 1, 30))
    warm.fit(cases, labels)
    assert warm.novelty_threshold_ == pytest.approx(fresh.novelty_threshold_, rel=0.2)
    assert warm.cv_score_ == pytest.approx(fresh.cv_score_, abs=0.02)


def test_missing_values_carry_over_from_a_source():
    marked = np.where(np.random.default_rng(0).random(X.shape) < 0.1, -999, X)
    source = FrozenEstimator(GTNClassifier(max_epochs=0, missing_values=-999).fit(marked, y))
    clf = GTNClassifier(max_epochs=0, pretrained=source).fit(marked, y)
    blank = np.where(marked == -999, np.nan, marked)
    np.testing.assert_array_equal(clf.predict_proba(marked), clf.predict_proba(blank))


@pytest.mark.parametrize(
    "change",
    [{"dropout": 0.3}, {"pretrained": False}, {"d_model": 8}, {"scale": False}, {"levels": 1}],
    ids=str,
)
def test_a_parameter_that_cannot_be_applied_is_refused(change):
    clf = small(KronTimeClassifier, pretrained=True, levels=2, max_epochs=1, warm_start=True)
    clf.fit(X, y).fit(X, y)
    with pytest.raises(ValueError, match=f"{next(iter(change))}=.*warm_start=False"):
        clf.set_params(**change).fit(X, y)


@pytest.mark.parametrize("classes", [[0], [0, 1]])
def test_a_fifth_as_many_cases_of_some_classes_undo_nothing(classes):
    def tones(n, seed):
        rng, labels = np.random.default_rng(seed), np.arange(n) % 4
        angles = (0.4 + 0.2 * labels[:, None]) * np.arange(30) + rng.uniform(0, 7, (n, 1))
        return np.sin(angles) + 0.3 * rng.normal(size=(n, 30)), labels

    clf = small(GTNClassifier, max_epochs=20, warm_start=True).fit(*tones(100, 0))
    before, (cases, labels) = clf.score(*tones(200, 1)), tones(80 // len(classes), 2)
    clf.fit(cases[np.isin(labels, classes)], labels[np.isin(labels, classes)])
    assert clf.score(*tones(200, 1)) > before - 0.03 > 0.85


def test_cases_that_early_stopping_takes_and_weightless_classes_are_not_missed():
    labels = np.where(np.arange(60) < 6, 2, y)
    clf = small(GTNClassifier, pretrained="auto", max_epochs=0, class_weight={2: 0}).fit(X, labels)
    assert clf.set_params(warm_start=True, max_epochs=2, early_stopping=True).fit(X, labels).nets_


def test_an_unscored_network_keeps_the_weight_that_it_earned(stacked):
    clf = copy.deepcopy(stacked).set_params(max_epochs=0).fit(*waves(150, 1, 20, seed=1))
    assert clf.part_weights_["network"] == pytest.approx(stacked.part_weights_["network"])
