import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from gtnkron import SeriesDetector, plot
from tests.helpers import assert_close
from tests.test_stream import streamed

STEPS = np.arange(2000)


def machine(seed):
    """Two channels that go together, a rhythm, a slow wander and noise."""
    x = np.random.default_rng(seed).normal(size=(5, 2000))
    x[1], x[2] = 0.95 * x[0] + 0.31 * x[1], np.sin(0.2 * STEPS + seed) + 0.2 * x[2]
    x[3] = pd.Series(x[3]).ewm(alpha=0.05, adjust=False).mean() * (STEPS > 50)
    return pd.DataFrame(x.T, pd.date_range("2024", periods=2000, freq="s"), list("abcde"))


@pytest.fixture(scope="module")
def fitted():
    return SeriesDetector().fit([machine(0), machine(1)])


FAULTS = {
    "shock": ("e", lambda x: x + 10 * (STEPS == 1000)),
    "shift": ("e", lambda x: x + 2),
    "flat line": ("e", lambda x: 0 * x),
    "new rhythm": ("c", lambda x: x + np.sin(0.4 * STEPS) - np.sin(0.2 * STEPS + 2)),
    "changed relation": ("b", lambda x: machine(9)["b"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_notices_a_fault_and_names_its_channel(fitted, fault):
    (channel, change), x = FAULTS[fault], machine(2)
    x[channel] = x[channel].where(STEPS < 1000, change(x[channel]))
    is_alarm = fitted.novelty([x])[0] > fitted.novelty_threshold_
    assert is_alarm[:1000].mean() < 0.05
    assert is_alarm.iloc[1000] if fault == "shock" else is_alarm[1050:].mean() > 0.9
    alarm = fitted.predict_segments([x]).sort_values("peak").iloc[-1]
    assert alarm["start"] >= x.index[1000]
    assert channel in alarm["channels"][:2]
    assert alarm["peak"] == fitted.novelty([x])[0].max()


@pytest.mark.parametrize("n_steps", [300, 2000])
def test_few_healthy_steps_pass_the_threshold(n_steps):
    detector = SeriesDetector().fit([machine(0)[-n_steps:]])
    scores = np.concatenate(detector.novelty([machine(seed) for seed in range(3, 6)]))
    assert np.mean(scores > detector.novelty_threshold_) < 0.05


@given(st.integers(0, 299), st.sampled_from([np.nan, 0, 1e9]))
def test_no_score_depends_on_the_future(fitted, now, later):
    x = machine(2).to_numpy().T[:, :300]
    whole, changed = fitted.novelty([x, np.where(np.arange(300) <= now, x, later)])
    assert_close(changed[: now + 1], whole[: now + 1], 0)


@pytest.mark.parametrize("size", [7, 5000])
def test_a_stream_gives_the_scores_of_the_whole_recording(fitted, size):
    x = machine(2)[:900].copy()
    x.iloc[100:110, 0], x.iloc[300, 1] = np.nan, 1e9
    x = x.drop(x.index[400:700])
    pd.testing.assert_series_equal(
        streamed(fitted.stream(), x, size), fitted.novelty([x])[0], atol=1e-3, check_freq=False
    )


def test_a_constant_channel_that_moves_is_an_alarm_and_a_missing_one_is_not():
    detector = SeriesDetector(missing_values=-999).fit([machine(0).assign(f=7.0)])
    moved, missing = detector.novelty([machine(1).assign(f=7.1), machine(1).assign(f=-999)])
    assert np.mean(missing > detector.novelty_threshold_) < 0.05
    assert np.mean(moved > detector.novelty_threshold_) > 0.95


def test_files_keep_the_model_and_a_threshold_that_was_set(tmp_path):
    detector, x = clone(SeriesDetector(context=16)).fit([machine(0)]), machine(2)
    detector.novelty_threshold_ = 1e6
    detector.to_safetensors(path := tmp_path / "model")
    for copy in (SeriesDetector.from_safetensors(path), pickle.loads(pickle.dumps(detector))):
        assert_close(copy.novelty([x[list("edcba")]]), detector.novelty([x]), 0)
        assert list(copy.predict_segments([x])) == ["case", "start", "stop", "peak", "channels"]
        assert copy.novelty_threshold_ == 1e6


def test_the_plot_shades_the_alarms(fitted):
    x = machine(2)
    x.iloc[1000:1200, 4] += 5
    top, _ = plot.alarms(fitted, x)
    shaded = top.patches[0].get_data().values
    np.testing.assert_array_equal(shaded, fitted.novelty([x])[0] > fitted.novelty_threshold_)


def test_too_few_steps_name_the_cure():
    with pytest.raises(ValueError, match=r"needs 192.*lower context"):
        SeriesDetector().fit([machine(0)[:100]])
    with pytest.raises(ValueError, match=r"pass \[X\]"):
        SeriesDetector().fit(machine(0))


def test_a_missing_or_slow_channel_hides_no_other_fault_and_is_watched_itself():
    def slow(x):
        return x.assign(e=x["e"].where(STEPS % 10 == 0))

    detector, x = SeriesDetector().fit([slow(machine(0))]), machine(2)
    unrelated = x.assign(b=machine(9)["b"], d=np.nan)
    scores = detector.novelty([slow(x), slow(unrelated), slow(x.assign(e=100))])
    assert_close(
        np.mean(np.array(scores)[:, 100::10] > detector.novelty_threshold_, 1), [0, 1, 1], 0.1
    )


@pytest.mark.parametrize("missing", [0, 0.01])
def test_a_clean_rhythm_raises_no_alarm_at_any_phase(missing):
    detector, rng = SeriesDetector().fit([np.sin(0.1 * STEPS)]), np.random.default_rng(0)
    X = [
        np.where(rng.random(300) < missing, np.nan, np.sin(0.1 * STEPS[:300] + i)) for i in range(9)
    ]
    assert np.mean(np.hstack(detector.novelty(X)) > detector.novelty_threshold_) < 0.05


def test_an_offset_changes_nothing_and_a_counter_may_go_on(fitted):
    moved = SeriesDetector().fit([machine(0) + 1e9, machine(1) + 1e9]).novelty([machine(2) + 1e9])
    assert_close(moved, fitted.novelty([machine(2)]), 0.01)
    count = np.random.default_rng(0).poisson(2, 8000).cumsum()
    detector = SeriesDetector().fit([machine(0).assign(n=count[:2000])])
    (scores,) = detector.novelty([machine(1).assign(n=count[6000:])])
    assert np.mean(scores > detector.novelty_threshold_) < 0.05
