"""A real event is never erased, and a fault gets the same answer in any company."""

import warnings
from functools import cache
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import LocalOutlierFactor

from gtnkron import GTNClassifier, GTNRegressor, SeriesEncoder, UnusableInputWarning
from tests.helpers import assert_close, frames, nan_padded, ragged, small, waves

pytestmark = pytest.mark.filterwarnings("error::gtnkron.UnusableInputWarning")

X, y = waves()
X_test, y_test = waves(seed=1)


def with_value(cases, where, value):
    changed = cases.copy()
    changed[where] = value
    return changed


def impacts(sizes, seed=0):
    """A noisy sine, and a ringing impact of each size."""
    rng, steps = np.random.default_rng(seed), np.arange(128)
    sine = np.sin(0.3 * steps + rng.uniform(0, 7, (len(sizes), 1)))
    since = steps - rng.integers(20, 100, (len(sizes), 1))
    ring = (since >= 0) * np.exp(-abs(since) / 4) * np.cos(1.5 * since)
    return sine + 0.1 * rng.normal(size=sine.shape) + np.asarray(sizes)[:, None] * ring


@cache
def trained_on_impacts(kind):
    sizes = 3.0 * (np.arange(80) % 2)
    if kind is SeriesEncoder:
        return kind().fit(impacts(sizes))
    return small(kind, pretrained="auto", max_epochs=6).fit(impacts(sizes), sizes)


def reading(model, cases):
    """Return how much of an event each case is, where 0 is none and 1 is one from training."""
    if isinstance(model, SeriesEncoder):
        quiet, loud = (model.transform(impacts([size] * 10, 5)).mean(0) for size in (0, 3))
        return (model.transform(cases) - quiet) @ (loud - quiet) / np.sum((loud - quiet) ** 2)
    return (
        model.predict_proba(cases)[:, 1] if hasattr(model, "classes_") else model.predict(cases) / 3
    )


KINDS = pytest.mark.parametrize("kind", [GTNClassifier, GTNRegressor, SeriesEncoder])


@KINDS
@given(st.lists(st.floats(0.3, 6), min_size=1, max_size=3), st.integers(1, 99))
def test_a_bigger_event_is_never_less_of_one(kind, exponents, seed):
    model, gains = trained_on_impacts(kind), [1, *sorted(10**e for e in exponents)]
    cases = np.concatenate([impacts([3 * gain], seed) for gain in gains])
    assert (reading(model, cases) > 0.5).all()
    assert all(later >= earlier * (1 - 1e-4) for earlier, later in pairwise(model.novelty(cases)))


ODD = {
    "plain": lambda x: x,
    "flat": lambda x: 0 * x + 0.3,
    "zeros": lambda x: 0 * x,
    "strong": lambda x: 1000 * x,
    "weak": lambda x: x / 1000,
    "offset": lambda x: x + 4,
    "spike": lambda x: with_value(x, 7, -999),
    "gap": lambda x: with_value(x, np.s_[5:20], np.nan),
    "padded": lambda x: np.pad(x, (9, 30)),
}


@KINDS
@given(st.lists(st.sampled_from(list(ODD)), min_size=2, max_size=4), st.integers(1, 99))
def test_a_case_gets_the_same_answer_and_warning_in_any_company(kind, changes, seed):
    model, plain = trained_on_impacts(kind), impacts([0, 3, 0, 3], seed)
    cases = [ODD[change](x) for change, x in zip(changes, plain, strict=False)]
    answer = getattr(model, "transform", None) or getattr(model, "predict_proba", model.predict)
    with warnings.catch_warnings(record=True, action="always") as caught:
        together, n_together = answer(cases), len(caught)
        alone, warned = answer(cases[:1]), caught[n_together:]
    assert_close(together[:1], alone, 0.02 if kind is SeriesEncoder else 1e-4)
    assert any(str(w.message).startswith("Cases [0") for w in caught[:n_together]) == bool(warned)
    np.testing.assert_allclose(model.novelty(cases)[:1], model.novelty(cases[:1]), 1e-2)


@pytest.mark.parametrize("gain", [0, 1e-3, 1e3])
def test_a_case_without_a_usable_channel_claims_nothing(cls, gain):
    labels, cases = np.arange(24) % 4 == 0, X_test.copy()
    cases[[2, 5]] *= gain
    clf = small(cls, max_epochs=2).fit(X, labels)
    with pytest.warns(UnusableInputWarning, match=r"Cases \[2, 5\].*units") as caught:
        probabilities = clf.predict_proba(cases)
    assert len(caught) == 1
    assert_close(probabilities[[2, 5]], [[0.75, 0.25]] * 2)
    assert_close(probabilities[6:], clf.predict_proba(X_test[6:]))
    with pytest.warns(UnusableInputWarning, match=r"Cases \[0, 1, 2"):
        assert clf.score(gain * X_test, labels) == 0.75
    with pytest.warns(UnusableInputWarning, match="every class"):
        assert clf.predict_set(cases[2:3], 0.5).all()
    assert clf.novelty(cases[2:3]) > clf.novelty_threshold_


def test_onnx_gives_the_same_answers_and_says_which_were_usable(tmp_path):
    model = small(GTNRegressor, max_epochs=1, towers="channel").fit(impacts([0, 3] * 9), [0, 3] * 9)
    model.to_onnx(tmp_path / "graph", max_length=200)
    cases = [change(impacts([3])[0])[None] for change in ODD.values()]
    inputs = nan_padded(cases, 200).astype(np.float32), np.array([c.shape[1] for c in cases])
    session = onnxruntime.InferenceSession(tmp_path / "graph")
    values, usable = session.run(
        ["predictions", "usable"], dict(zip(["series", "lengths"], inputs, strict=True))
    )
    with pytest.warns(UnusableInputWarning, match=r"Cases \[1, 2, 3, 4\]"):
        assert_close(values[:, 0], model.predict(cases), 1e-4)
    assert np.flatnonzero(~usable).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("value", [0.3, 0])
def test_a_stuck_channel_is_missing_with_a_warning(fitted, value):
    expected = fitted.predict_proba(with_value(X_test, np.s_[:, 1], np.nan))
    with pytest.warns(UnusableInputWarning, match="have a channel that is stuck"):
        assert_close(fitted.predict_proba(with_value(X_test, np.s_[:, 1], value)), expected)
    assert (expected.argmax(1) == y_test).all()


def test_the_warning_names_the_stuck_channel(fitted):
    stuck = with_value(X_test[:2], np.s_[1, 2], 0.3)
    for held, name in ((stuck, "2"), (frames(stuck), "'z'")):
        with pytest.warns(UnusableInputWarning, match=rf"Cases \[1\].*channels \[{name}\]"):
            fitted.predict(held)


@pytest.mark.parametrize(("share", "steps"), [(0.2, np.s_[::9]), (0.2, np.s_[:]), (1, np.s_[::9])])
def test_equal_readings_in_a_sparse_channel_are_data(share, steps):
    rng, (cases, labels) = np.random.default_rng(0), waves(60)
    oxygen = np.where(labels, 98, 90)[:, None] + rng.integers(-2, 3, (60, 50))
    cases[:, 0], cases[:, 1:] = np.where(rng.random((60, 50)) < share, oxygen, np.nan), X[0, 1:]
    clf = GTNClassifier(max_epochs=0, random_state=0).fit(cases, labels)
    new = with_value(cases[:2], np.s_[:, 0], np.nan)
    new[:, 0, steps] = [[90], [98]]
    assert clf.predict(new).tolist() == [0, 1]


def test_a_stray_value_or_an_offset_does_little_harm(fitted):
    assert fitted.score(with_value(X_test, np.s_[:, 1, 7], -999), y_test) == 1
    assert fitted.score(X_test + 4, y_test) > 0.9


def test_one_huge_training_value_harms_neither_the_others_nor_the_check_on_units(cls):
    clf = small(cls, pretrained=True).fit(with_value(X, np.s_[3, :, 9], -1e7), y)
    assert clf.score(X_test, y_test) == 1
    with pytest.warns(UnusableInputWarning):
        clf.predict(1000 * X_test)


@pytest.mark.parametrize("gain", [1e-3, 1e3])
def test_a_rare_class_may_be_far_weaker_or_stronger_than_the_rest(gain):
    cases, labels = waves(100)[0], np.arange(100) < 3
    cases[labels] *= gain
    clf = GTNClassifier(max_epochs=0, random_state=0).fit(cases[1:], labels[1:])
    assert clf.score(cases, labels) == 1


def test_rare_surges_are_learned():
    def surges(seed):
        cases = impacts(np.where(np.arange(300) % 75, 0, 80 + np.arange(300) / 50), seed)
        return cases, cases.max(1)

    assert GTNRegressor(max_epochs=0, random_state=0).fit(*surges(0)).score(*surges(1)) > 0.9


def test_the_encoder_keeps_strange_cases_strange():
    spiked = np.arange(200) % 25 == 0
    cases, encoder = with_value(impacts(np.zeros(200)), np.s_[spiked, 50], 60), SeriesEncoder()
    assert roc_auc_score(spiked, np.linalg.norm(encoder.fit_transform(cases), axis=1)) == 1

    detector = LocalOutlierFactor(novelty=True).fit(encoder.fit_transform(cases[~spiked]))
    new = impacts(np.zeros(10), 1)
    for odd in (10 * new, 0 * new, with_value(new, np.s_[:, 50], 30)):
        assert (detector.predict(encoder.transform(odd)) == -1).all()
        assert (encoder.novelty(odd) > encoder.novelty_threshold_).all()


def test_quiet_days_are_no_stuck_sensor():
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.5, 4, 200)
    model = GTNRegressor(max_epochs=0, random_state=0).fit(
        rng.poisson(rates[:, None], (200, 28)), rates
    )
    assert (model.predict([np.zeros(28), np.eye(28)[9], np.eye(28)[0] + np.eye(28)[20]]) < 1).all()


def test_zeros_are_data_if_training_had_runs_of_them():
    cases, tripped = impacts(np.zeros(60)), np.arange(60) % 2 == 1
    cases[tripped, 40:70] = 0
    clf = GTNClassifier(max_epochs=0, random_state=0).fit(cases, tripped)
    for start in (0, 60):
        assert clf.predict(with_value(impacts(np.zeros(9), 1), np.s_[:, start:], 0)).all()


@pytest.mark.parametrize("front", [False, True])
def test_zero_padding_that_training_never_had_is_padding(fitted, front):
    cases, _ = ragged(3, seed=1)
    pads = [(120 - case.shape[1], 0)[:: 1 if front else -1] for case in cases]
    padded = np.stack([np.pad(c, ((0, 0), pad)) for c, pad in zip(cases, pads, strict=True)])
    assert_close(fitted.predict_proba(padded), fitted.predict_proba(cases))
    spans = fitted.embed_steps(padded[:1])[0].spans
    assert (spans.min(), spans.max()) == (pads[0][0], 120 - pads[0][1])


@pytest.mark.parametrize("odd", [0 * X[0], X[0] + 1000], ids=["flat", "offset"])
def test_one_odd_case_leaves_every_fold_a_score(odd):
    clf = small(GTNClassifier, max_epochs=1)
    with pytest.warns(UnusableInputWarning):
        scores = cross_val_score(clf, with_value(X[:6], 0, odd), y[:6], cv=LeaveOneOut())
    assert np.isfinite(scores).all()


def test_a_channel_that_never_varied_is_ignored(cls):
    clf = small(cls, pretrained=True).fit(X * [[1], [0], [1]], y)
    assert_close(clf.predict_proba(X_test), clf.predict_proba(X_test * [[1], [0], [1]]))


def test_losing_the_only_telling_channel_leaves_doubt():
    def one_telling(seed):
        cases, labels = waves(96, seed=seed)
        others = waves(96, seed=seed + 9)[0][labels.argsort(), 1:]
        return with_value(cases, np.s_[:, 1:], others), labels

    clf, (cases, labels) = (
        small(GTNClassifier, pretrained=True).fit(*one_telling(0)),
        one_telling(1),
    )
    assert clf.score(cases, labels) == 1
    assert clf.predict_proba(with_value(cases, np.s_[:, 0], np.nan)).max(1).mean() < 0.7


def test_scaling_each_case_allows_any_units(cls):
    clf = small(cls, scale="case", pretrained=True).fit(X, y)
    assert_close(clf.predict_proba(1000.0 * X_test + 5), clf.predict_proba(X_test), 1e-4)


def test_a_regressor_warns_of_cases_far_longer_than_it_knows():
    model, long = trained_on_impacts(GTNRegressor), np.tile(impacts([3], 1), 3)[:, None]
    with pytest.warns(UserWarning, match="384 steps, but the training cases had 128"):
        model.predict(long)
    assert model.novelty(long) > model.novelty_threshold_


def test_a_huge_event_may_fill_nearly_a_whole_case():
    stepped, steps = np.arange(60) % 2, np.arange(128)
    cases = impacts(np.zeros(60)) + 3 * stepped[:, None] * (steps > np.arange(5, 65)[:, None])
    clf = GTNClassifier(max_epochs=0, random_state=0).fit(cases, stepped)
    assert clf.predict(impacts([0, 0], 1) + np.array([[30], [3e6]]) * (steps > 5)).all()
