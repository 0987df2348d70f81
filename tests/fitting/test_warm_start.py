"""A warm start moves a model as far as its cases warrant."""

import copy
import pickle

import numpy as np
import pytest

from gtnkron import GTNClassifier, GTNRegressor, UnusableInputWarning
from gtnkron.model.model import Blend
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


def test_one_odd_case_leaves_the_guards_as_they_were(stacked):
    clf, noise = copy.deepcopy(stacked), np.random.default_rng(0).normal(size=X.shape)
    with pytest.raises(ValueError, match="Check the units"):
        clf.fit(1000 * X[:1], y[:1])
    with pytest.warns(UnusableInputWarning, match=r"Cases \[1\] get no part in training"):
        clf.fit(X[:2] * [[[1.01]], [[1000]]], y[:2])
    with pytest.warns(UnusableInputWarning):
        clf.predict(1000 * X)
    clf = GTNClassifier(max_epochs=0, warm_start=True).fit(*waves(120, 1, 20))
    assert clf.novelty_threshold_ == clf.fit(noise[:1], y[:1]).novelty_threshold_


def test_new_classes_name_the_cure(stacked):
    with pytest.raises(ValueError, match="pretrained=FrozenEstimator"):
        copy.deepcopy(stacked).fit(X, y + 1)


def distrusting(stacked):
    clf = copy.deepcopy(stacked)
    clf._record.model.blend = Blend(0.01, 0.6)
    return clf


def test_a_loop_on_the_same_cases_weighs_the_network_again(stacked):
    clf, order = distrusting(stacked), np.arange(60)[::-1]
    assert clf.set_params(max_epochs=6).fit(X[order], y[order]).part_weights_["network"] > 0.3
    assert clf._record.experience.n_cases == 60


def test_a_loop_on_new_cases_weighs_the_network_by_them(stacked):
    clf = distrusting(stacked)
    clf._record.model.blend = Blend(0.01, 0.1)
    for seed in (1, 2):
        clf.fit(*waves(60, 1, 20, seed))
    assert clf._record.model.blend.networks > 0.05
    assert clf._record.experience.n_cases == 180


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
