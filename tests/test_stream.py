import pickle

import numpy as np
import pandas as pd
import pytest

from tests.helpers import assert_close
from tests.test_segmenter import recording, trained

frame, truth = recording(9)
x = frame.to_numpy().T


@pytest.fixture
def fitted():
    return trained()


def streamed(stream, whole, size):
    if isinstance(whole, pd.DataFrame):
        chunks = [whole.iloc[i : i + size] for i in range(0, len(whole), size)]
        return pd.concat([*map(stream.update, chunks), stream.flush()])
    chunks = [whole[:, i : i + size] for i in range(0, whole.shape[1], size)]
    return np.concatenate([*map(stream.update, chunks), stream.flush()])


@pytest.mark.parametrize("delay", [0, 5, 40, 300])
def test_each_step_comes_once_and_on_time_whatever_the_chunks(fitted, delay):
    stream, parts, now = fitted.stream(delay), [], 0
    for size in (0, 1, 1, 30, 0, 200, 7, 111):
        parts.append(stream.update(x[:, now : (now := now + size)]))
        assert sum(map(len, parts)) == max(0, now - delay)
    labels = np.concatenate([*parts, stream.flush()])
    assert (labels == streamed(stream, x[:, :now], 1000)).all()
    assert (labels == truth[:now]).mean() > 0.75
    stream = fitted.stream(delay, probabilities=True)
    assert_close(streamed(stream, x[:, :now], 13), streamed(stream, x[:, :now], 1000))
    assert len(stream.flush()) == 0


@pytest.mark.parametrize("length", [1, 64, 100, 128, 192, 500])
def test_a_long_delay_gives_what_predict_gives(fitted, length):
    actual = streamed(fitted.stream(fitted.window_, probabilities=True), x[:, :length], 50)
    assert_close(actual, fitted.predict_proba([x[:, :length]])[0])


@pytest.mark.parametrize("size", [7, 250])
def test_gaps_and_faults_are_handled_as_in_predict(fitted, size):
    broken = frame.copy()
    broken.iloc[20:30, 0], broken.iloc[100:200] = -999, np.nan
    broken = pd.concat([broken[:400], broken[400:].shift(freq="20s")]).drop(frame.index[300:303])
    with pytest.warns(UserWarning, match="stream has stretches"):
        actual = streamed(fitted.stream(200, probabilities=True), broken[["y", "x"]], size)
    with pytest.warns(UserWarning, match="have stretches"):
        (expected,) = fitted.predict_proba([broken])
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5, check_freq=False)


def test_a_stream_holds_no_more_as_it_goes_on_or_after_a_long_break(fitted):
    stream, sizes = fitted.stream(20), []
    for day in range(4):
        stream.update(frame.shift(day, "D"))
        sizes.append(len(pickle.dumps(stream)))
    assert sizes[3] < 1.02 * sizes[1]


def test_streams_share_a_model_and_survive_bad_chunks(fitted):
    expected, first, second = streamed(fitted.stream(), frame, 99), fitted.stream(), fitted.stream()
    parts = [first.update(frame[:300])]
    second.update(x[:, ::-1])
    for chunk, message in [
        (frame[200:400], "starts before"),
        (frame[300:] * np.inf, "inf"),
        (frame[300::3], "Resample"),
        (frame[300:].rename(columns={"x": "z"}), "other channels"),
        (x.T, "Transpose"),
        (x, "not both"),
    ]:
        with pytest.raises(ValueError, match=message):
            first.update(chunk)
    actual = pd.concat([*parts, first.update(frame[300:]), first.flush()])
    pd.testing.assert_series_equal(actual, expected)
    with pytest.raises(ValueError, match="delay is in steps"):
        fitted.stream(1.5)


@pytest.mark.parametrize("size", [1, 5, 100])
def test_a_far_lower_rate_is_refused(fitted, size):
    with pytest.raises(ValueError, match=r"4.167 Hz.*50 Hz.*Resample"):
        streamed(fitted.stream(), frame[::12], size)


def test_a_repeated_boundary_row_is_refused_and_coarse_times_are_not(fitted):
    seconds = frame.set_axis(np.arange(len(frame)) / 50)  # Training had no rate in these units.
    for whole in (frame, seconds):
        stream = fitted.stream()
        stream.update(whole.iloc[:26])
        with pytest.raises(ValueError, match="Pass each row once"):
            stream.update(whole.iloc[25:51])
    coarse = seconds.set_axis(seconds.index // 1)
    assert (streamed(fitted.stream(), coarse, 26) == streamed(fitted.stream(), x, 26)).all()


def test_the_warnings_name_the_stuck_channel(fitted):
    stuck = frame.assign(y=0.3)
    with pytest.warns(UserWarning, match=r"stream has .* stuck.*channels \['y'\]"):
        fitted.stream().update(stuck)
    with pytest.warns(UserWarning, match=r"Recordings \[1\] .* stuck.*channels \['y'\]"):
        fitted.predict([frame, stuck])
