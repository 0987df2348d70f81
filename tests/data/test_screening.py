"""Faulty sensors and other units give the right answer, or none."""

import warnings

import numpy as np
import pytest

from gtnkron import GTNClassifier, GTNRegressor
from tests.helpers import assert_close, nan_padded, ragged, small, waves

X, y = waves()
X_test, y_test = waves(seed=1)


def with_value(cases, where, value):
    changed = cases.copy()
    changed[where] = value
    return changed


@pytest.mark.parametrize(
    ("where", "value"),
    [
        (np.s_[:, 1, 7], -999),
        (np.s_[:, :, 49], 32767),
        (np.s_[:, 1], 0.3),
        (np.s_[:, 1], 0),
        (np.s_[:, 1], 500 * X_test[:, 1]),
        (np.s_[:, 1], X_test[:, 1] / 500),
        (np.s_[:, 1], X_test[:, 1].clip(-0.1, 0.1)),
        (np.s_[:, 1], with_value(X_test, np.s_[..., 15:], 0.2)[:, 1]),
    ],
    ids=["sentinel", "last", "stuck", "zero", "strong", "faint", "saturated", "stuck later"],
)
def test_a_fault_is_as_if_missing(fitted, where, value):
    faulty = with_value(X_test, where, value)
    assert_close(
        fitted.predict_proba(faulty), fitted.predict_proba(with_value(X_test, where, np.nan))
    )
    assert fitted.score(faulty, y_test) == 1


def test_a_sentinel_in_training_is_as_if_missing(cls):
    spoiled, missing = (
        small(cls, pretrained=True, max_epochs=2).fit(with_value(X, (3, 1, 9), value), y)
        for value in (-9999, np.nan)
    )
    assert_close(spoiled.predict_proba(X_test), missing.predict_proba(X_test))
    with pytest.raises(ValueError, match="No case in X is usable"):
        spoiled.predict(1000 * X_test)


@pytest.mark.parametrize("gain", [1e-3, 1e3])
def test_a_rare_class_may_be_far_weaker_or_stronger_than_the_rest(gain):
    cases, labels = waves(100)[0], np.arange(100) < 3
    cases[labels] *= gain
    clf = GTNClassifier(max_epochs=0, random_state=0).fit(cases[1:], labels[1:])
    with warnings.catch_warnings(action="error"):
        assert clf.score(cases, labels) == 1


@pytest.mark.parametrize("noise", [0, 1e-16, 1e-6])
def test_a_channel_that_comes_alive_does_no_harm(cls, noise):
    clf = small(cls, pretrained=True).fit(X * [[1], [noise], [1]], y)
    lost = with_value(X_test, np.s_[:, 1], np.nan)
    assert_close(clf.predict_proba(X_test), clf.predict_proba(lost))
    assert clf.score(X_test, y_test) == 1


def test_losing_the_only_telling_channel_leaves_doubt():
    def one_telling(seed):
        cases, labels = waves(96, seed=seed)
        return with_value(
            cases, np.s_[:, 1:], waves(96, seed=seed + 9)[0][labels.argsort(), 1:]
        ), labels

    clf, (cases, labels) = (
        small(GTNClassifier, pretrained=True).fit(*one_telling(0)),
        one_telling(1),
    )
    assert clf.score(cases, labels) == 1
    assert clf.predict_proba(with_value(cases, np.s_[:, 0], np.nan)).max(1).mean() < 0.65


def test_zero_padding_that_training_never_had_is_padding(fitted):
    cases, _ = ragged(seed=1)
    assert_close(
        fitted.predict_proba(np.nan_to_num(nan_padded(cases))), fitted.predict_proba(cases)
    )


def test_zeros_at_the_end_are_data_if_training_had_them(cls):
    clf = small(cls, max_epochs=2).fit(with_value(X, np.s_[:4, :, 40:], 0), y)
    padded = with_value(X_test, np.s_[..., 40:], 0)
    assert abs(clf.predict_proba(padded) - clf.predict_proba(X_test[..., :40])).max() > 1e-3


@pytest.mark.parametrize("gain", [0, 1e-3, 1e3])
def test_a_case_without_a_usable_channel_claims_nothing(cls, gain):
    labels, cases = np.arange(24) % 4 == 0, X_test.copy()
    cases[[2, 5]] *= gain
    clf = small(cls, max_epochs=1).fit(X, labels)
    with pytest.warns(UserWarning, match=r"Cases \[2, 5\].*units") as caught:
        probabilities = clf.predict_proba(cases)
    assert len(caught) == 1
    assert_close(probabilities[[2, 5]], [[0.75, 0.25]] * 2)
    assert_close(probabilities[6:], clf.predict_proba(X_test[6:]))
    with pytest.raises(ValueError, match=r"No case in X is usable.*units"):
        clf.predict(gain * X_test)
    with pytest.warns(UserWarning, match=r"Cases \[2, 5\]"):
        assert_close(small(GTNRegressor, max_epochs=1).fit(X, 7 + labels).predict(cases)[2], 7.25)


def test_scaling_each_case_allows_any_units(cls):
    clf = small(cls, scale="case", pretrained=True).fit(X, y)
    assert_close(clf.predict_proba(1000.0 * X_test + 5), clf.predict_proba(X_test), 1e-4)


def test_novelty_flags_gains_noise_and_new_kinds_and_few_clean_cases():
    clf = small(GTNClassifier, max_epochs=1).fit(*waves(200))
    clean = waves(400, seed=1)[0]
    noise = clean.std() * np.random.default_rng(0).normal(size=clean.shape)
    other_rate = waves(400, length=100, seed=2)[0][..., ::2]
    flagged = [
        np.mean(clf.novelty(cases) > clf.novelty_threshold_)
        for cases in (clean, 9.81 * clean, noise, other_rate, 0 * clean)
    ]
    assert 0.01 < flagged[0] < 0.1
    assert min(flagged[1:]) > 0.95
    assert_close(clf.novelty([clean[0], np.tile(clean[1], 3)])[0], clf.novelty(clean[:1]), 1e-4)


def test_after_a_warm_start_both_old_and_new_data_are_familiar():
    clf = small(GTNClassifier, max_epochs=1, warm_start=True).fit(*waves(100))
    assert (clf.novelty(2 * X_test) > clf.novelty_threshold_).all()
    clf.fit(2 * waves(100, seed=2)[0], waves(100)[1])
    assert np.mean(clf.novelty([*X_test, *2 * X_test]) > clf.novelty_threshold_) < 0.1


def test_zero_padding_in_front_is_padding_too(fitted):
    cases, _ = ragged(3, seed=1)
    padded = np.stack([np.pad(case, ((0, 0), (120 - case.shape[1], 0))) for case in cases])
    assert_close(fitted.predict_proba(padded), fitted.predict_proba(cases))
    spans = fitted.embed_steps(padded[:1])[0].spans
    assert (spans.min(), spans.max()) == (120 - cases[0].shape[1], 120)


def test_a_few_cases_that_are_strong_throughout_are_data():
    gains = np.where(np.arange(200) < 2, 200.0, 1.0)
    cases = waves(200, 1)[0] * gains[:, None, None]
    model = GTNRegressor(max_epochs=0, random_state=0).fit(cases, gains)
    assert model.predict(cases[:2]).min() > 100


def test_novelty_holds_when_each_class_is_one_group_or_is_at_rest():
    cases, labels = waves(90)[0], np.arange(90) % 2
    cases[60:], labels[60:] = 0, 2
    clf = small(GTNClassifier, max_epochs=1).fit(cases, labels, groups=labels)
    for odd in (3 * X_test, 1000 * X_test):
        assert (clf.novelty(odd) > clf.novelty_threshold_).all()
