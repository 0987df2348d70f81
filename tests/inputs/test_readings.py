"""Channels with their own times, rates and states, and the tables that hold them."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

from gtnkron import (
    GTNClassifier,
    GTNRegressor,
    KronTimeClassifier,
    KronTimeSegmenter,
    SeriesEncoder,
    UnusableInputWarning,
    from_table,
    plot,
)
from gtnkron.inputs.schema import read_first, read_like
from tests.helpers import assert_close, multiindex, small, waves

KEYS = {"case": "stay", "time": "minute", "channel": "variable", "value": "value"}


def quick(cls=GTNClassifier, **params):
    return cls(max_epochs=0, random_state=0, **params)


def stays(n=40, seed=0):
    """A pulse that is higher in the ill, 0 to 2 laboratory results, and a state."""
    rng, rows = np.random.default_rng(seed), []
    for stay in range(n):
        readings = [("pulse", 70 + 30 * (stay % 2) + rng.normal(0, 5)) for _ in range(20)]
        readings += [("lactate", rng.lognormal()) for _ in range(stay % 3)]
        readings += [("mode", rng.choice(["idle", "load"])) for _ in range(3)]
        own = {"stay": f"s{stay:03}", "age": 20.5 + stay % 7, "ill": stay % 2}
        rows += [
            own | {"minute": rng.uniform(0, 600), "variable": k, "value": v} for k, v in readings
        ]
    return pd.DataFrame(rows)


def cases(rows):
    X = from_table(rows, **KEYS)
    return X, X.pop("ill")


ROWS = stays()


@pytest.fixture(scope="module")
def fitted():
    return small(GTNClassifier, pretrained="auto", max_epochs=4).fit(*cases(ROWS))


@given(st.integers(0, 999), st.booleans())
def test_each_cell_holds_its_own_rows_whatever_their_order(seed, as_polars):
    rows = stays(4, seed).query("variable != 'mode'").astype({"value": float})
    shuffled = rows.sample(frac=1, random_state=seed)
    X = from_table(pl.DataFrame(shuffled.to_dict("list")) if as_polars else shuffled, **KEYS)
    assert (list(X), X["age"].tolist()) == (
        ["lactate", "pulse", "age", "ill"],
        [20.5, 21.5, 22.5, 23.5],
    )
    assert X["lactate"].isna().tolist() == [True, False, False, True]
    for (stay, variable), own in rows.sort_values("minute").groupby(["stay", "variable"]):
        assert X.loc[stay, variable].to_series().to_dict() == dict(own[["minute", "value"]].values)


def test_a_table_on_an_even_grid_gives_what_its_array_does():
    X, y = waves()
    wide = multiindex(X).reset_index().sample(frac=1, random_state=0)
    long = wide.melt(["case", "time"])
    expected = quick().fit(X, y).predict_proba(X)
    for table in (
        from_table(wide, case="case", time="time"),
        from_table(long, case="case", time="time", channel="variable", value="value"),
    ):
        assert_close(quick().fit(table, y).predict_proba(table), expected)
    labels = [np.arange(50) // 25] * len(X)
    assert len(KronTimeSegmenter(max_epochs=1).fit(table, labels).predict(table)[0]) == 50


def test_a_long_table_goes_through_splits_searches_and_files(fitted, tmp_path):
    X, X_test, y, y_test = train_test_split(*cases(ROWS), random_state=0)
    search = GridSearchCV(make_pipeline(quick()), {"gtnclassifier__scale": [True]}, cv=2).fit(X, y)
    assert min(search.score(X_test, y_test), fitted.score(*cases(stays(seed=1)))) > 0.9
    assert (fitted.channel_names_, fitted.static_names_) == (("pulse", "lactate", "mode"), ("age",))
    fitted.to_safetensors(tmp_path / "model")
    for model in (fitted.from_safetensors(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert_close(model.predict_proba(X), fitted.predict_proba(X), 0)
    assert model.set_params(warm_start=True).fit(X, y).score(X_test, y_test) > 0.9
    with pytest.raises(ValueError, match="own times"):
        fitted.to_onnx(tmp_path / "model.onnx")
    with pytest.raises(ValueError, match="own times"):
        quick(pretrained=FrozenEstimator(fitted)).fit(X, y)


def test_a_case_gets_the_same_alone_and_at_another_hour(fitted):
    alone = cases(ROWS.query("stay == 's003'").assign(minute=lambda rows: rows.minute + 1e6))[0]
    assert "lactate" not in alone
    assert_close(fitted.predict_proba(alone), fitted.predict_proba(cases(ROWS)[0])[3:4])


def test_the_regressors_and_the_encoder_take_them(tmp_path):
    (X, y), (X_new, y_new) = cases(ROWS), cases(stays(seed=1))
    assert quick(GTNRegressor).fit(X, 1.0 * y).score(X_new, y_new) > 0.9
    encoder = SeriesEncoder().set_output(transform="pandas").fit(X.drop(columns="age"))
    encoder.to_safetensors(tmp_path / "encoder")
    table = encoder.transform(X_new.drop(columns="age"))
    assert table.index.equals(X_new.index)
    assert np.corrcoef(table["summary_0_4"], y_new)[0, 1] > 0.9
    assert_close(
        encoder.from_safetensors(tmp_path / "encoder").transform(X_new.iloc[:, :3]), table, 0
    )


def test_novelty_and_the_screen_see_other_units(fitted):
    rows = stays(seed=1)
    assert np.mean(fitted.novelty(cases(rows)[0]) > fitted.novelty_threshold_) < 0.3
    rows.loc[rows.variable != "mode", "value"] *= 1000
    X = cases(rows.query("stay == 's001'"))[0]
    assert fitted.novelty(X) > 100 * fitted.novelty_threshold_
    with pytest.warns(UnusableInputWarning, match="every channel"):
        assert_close(fitted.predict_proba(X), [[0.5, 0.5]])


def test_each_reading_gets_its_share(fitted):
    X = cases(ROWS)[0].iloc[[1]]
    shares = fitted.attribute(X).iloc[0]
    (steps,), static = fitted._attribute(fitted._read(X), None)
    assert shares["pulse"].index.equals(X["pulse"].iloc[0].index)
    totals = shares.map(np.sum)
    assert totals.sum() == pytest.approx(steps.sum() + static.sum(), abs=1e-4)
    assert totals.idxmax() == "pulse"
    assert plot.attribution(fitted, X)[0].get_yticklabels()[2].get_text() == "mode=idle"


def only_differing_in(kind, seed):
    """Return frames, with 30 readings of noise unless the kind says otherwise."""
    rng, y, frames = np.random.default_rng(seed), np.arange(60) % 2, []
    for label in y:
        gaps, values = rng.exponential(size=30), rng.normal(size=30)
        if kind == "bursts":
            gaps = np.where(np.arange(30) % 6, 0.1, 5.5) if label else np.ones(30)
            gaps = gaps * rng.uniform(0.9, 1.1, 30)
        elif kind == "gaps":
            gaps *= 1 + 9 * label
        elif kind == "often":
            kept = np.flatnonzero(rng.random(100) < 0.2 + 0.6 * label)
            gaps, values = np.diff(kept, prepend=0), np.sin(kept / 15 + rng.uniform(0, 7))
        elif kind == "states":
            values = np.where(rng.random(30) < 0.2 + 0.6 * label, "load", "idle")
        elif kind == "tails":
            values = np.exp(3 * values + 4 * label)
        frames.append(pd.DataFrame({"x": values}, gaps.cumsum().astype(float)))
    return frames, y


@pytest.mark.parametrize("kind", ["bursts", "gaps", "often", "states", "tails"])
@pytest.mark.parametrize(
    "params", [{"max_epochs": 0}, {"ridges": False, "max_epochs": 15}], ids=str
)
def test_labels_in_times_states_and_heavy_tails_are_learned(kind, params):
    clf = KronTimeClassifier(**params, random_state=0).fit(*only_differing_in(kind, 0))
    assert clf.score(*only_differing_in(kind, 1)) > 0.9


def test_how_often_a_channel_was_measured_is_learned_from_nan_too():
    def measured(seed):
        rng, y = np.random.default_rng(seed), np.arange(60) % 2
        X = np.arange(100) / 50 + rng.normal(size=(60, 1))
        return np.where(rng.random(X.shape) < 0.2 + 0.6 * y[:, None], X, np.nan)[:, None], y

    assert quick().fit(*measured(0)).score(*measured(1)) > 0.9


def wearable(seed, jitters=(0, 0), hertz=50, tones=(18, 22)):
    """The label is a tone in the fast channel, which the slow one's rate could not show."""
    rng, noise, y, rows = *np.random.default_rng(seed).spawn(2), np.arange(24) % 2, []
    for label in y:
        fast, slow = (
            (np.arange(4 * rate) + jitters[label] * noise.uniform(-1, 1, 4 * rate)) / rate
            for rate in (hertz, 2)
        )
        tone = np.sin(2 * np.pi * tones[label] * np.arange(len(fast)) / hertz + rng.uniform(0, 7))
        rows.append({"acc": pd.Series(tone, fast), "skin": pd.Series(rng.normal(size=8), slow)})
    return pd.DataFrame(rows), y


def test_a_fast_channel_keeps_its_rate_and_another_rate_is_named():
    clf = quick().fit(*wearable(0))
    assert clf.score(*wearable(1)) == 1
    with pytest.raises(ValueError, match=r"'acc' of case 0 has a row every 0.04.* every 0.02"):
        clf.predict(wearable(1, hertz=25)[0])


def test_jitter_does_not_tell_recordings_apart():
    schema, exact = read_first(wearable(0)[0], own_times=True)
    jittered = read_like(schema, wearable(0, (0.02, 0.2))[0], "it")
    np.testing.assert_array_equal(jittered.read(exact.rows), exact.read(exact.rows))
    clf = quick().fit(*wearable(0, (0.02, 0.2), tones=(18, 18)))
    assert clf.predict_proba(wearable(1, (0.02, 0.2), tones=(18, 18))[0]).max(1).mean() < 0.7


@pytest.mark.parametrize(
    "times",
    [
        lambda rng: np.arange(50) + rng.uniform(-0.45, 0.45, 50),
        lambda rng: rng.normal(1, 0.05, 50).cumsum(),
        lambda rng: np.arange(50) // 5 * 100 + np.arange(50) % 5 + rng.uniform(0, 0.9, 50),
        lambda rng: pd.bdate_range("2020", periods=70)[rng.random(70) > 0.04][:50],
        lambda rng: pd.to_datetime(np.arange(50) // 10, unit="s"),
    ],
    ids=["jitter", "drift", "packets", "trading days", "coarse"],
)
def test_rows_that_keep_a_pace_stay_steps(times):
    rng, X = np.random.default_rng(0), waves()[0]
    panel = read_first([pd.DataFrame(x.T, times(rng)) for x in X], own_times=True)[1]
    np.testing.assert_array_equal(panel.read(panel.rows), X)


def test_two_readings_at_one_time_are_averaged_and_a_state_holds_until_the_next():
    rows = [(0, "x", 1), (0, "x", 3), (1, "x", 5), (4, "x", 7), (5, "x", 9)]
    rows = pd.DataFrame([*rows, (1, "m", "a"), (4, "m", "b")], columns=list(KEYS.values())[1:])
    panel = read_first(from_table(rows.assign(stay=0), **KEYS), own_times=True)[1]
    expected = {
        "x": [2, 5, np.nan, np.nan, 7, 9],
        "m=a": [np.nan, 1, 1, 1, 0, 0],
        "m=b": [np.nan, 0, 0, 0, 1, 1],
        "number of readings": [2, 2, 0, 0, 2, 1],
    }
    np.testing.assert_equal(dict(zip(panel.channel_names, panel.case(0), strict=True)), expected)


def test_memory_follows_the_readings_and_not_the_span(monkeypatch):
    rows = ROWS.assign(minute=np.where(ROWS.index % 10, ROWS.minute, 1e9 * ROWS.minute))
    X = cases(rows)[0]
    tracemalloc.start()
    read_first(X, static=True, own_times=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * len(rows)
    monkeypatch.setattr("gtnkron.inputs.readings.free_memory", lambda _: 10**4)
    with pytest.raises(MemoryError, match="half of the free memory"):
        quick().fit(*cases(ROWS))


def test_a_stay_without_readings_is_predicted_from_its_static_columns(fitted):
    X = cases(pd.concat([ROWS, pd.DataFrame({"stay": ["new"], "age": 22.5})]))[0]
    assert X.loc["new"].isna().tolist() == [True, True, True, False]
    assert np.isfinite(fitted.predict_proba(X.loc[["new"]])).all()


def spoiled(column, value):
    rows = ROWS.copy()
    rows.loc[25, column] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (spoiled("stay", None), "'stay' is missing in row 25"),
        (spoiled("minute", np.nan), "'minute' is missing in row 25, of case s001"),
        (spoiled("age", 99), "Case s001 has several values in the column 'age'"),
        (spoiled("value", "<5"), "Case s001 has '<5' among the numbers of 'pulse'"),
        (spoiled("value", np.inf), "Case s001 has inf in channel 'pulse'"),
        (ROWS.assign(value=pd.to_datetime(ROWS.index)), "'value' holds times"),
        (ROWS.drop(columns="minute"), r"lacks the columns \['minute'\]"),
        (ROWS.assign(minute="noon"), "'minute' does not hold times"),
        (ROWS.assign(minute=pd.to_timedelta(ROWS.minute, "min")), "those of training"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_column_and_the_case(fitted, rows, message):
    with pytest.raises(ValueError, match=message):
        fitted.predict(cases(rows)[0])


def test_a_new_state_gets_a_warning(fitted):
    rows = ROWS.assign(value=ROWS.value.where(ROWS.index != 22, "fault"))
    with pytest.warns(UnusableInputWarning, match=r"\['s000'\] .* 'mode' .* \['fault'\]"):
        fitted.predict(cases(rows)[0])
    with pytest.warns(UnusableInputWarning, match="'pH' had no readings at fit"):
        fitted.predict(cases(spoiled("variable", "pH"))[0])


def test_a_rare_channel_may_be_absent_from_a_fold():
    X, y = cases(spoiled("variable", "alarm").assign(value=spoiled("value", "on").value))
    with pytest.warns(UnusableInputWarning, match="'alarm'"):
        assert quick().fit(X[10:], y[10:]).score(X[:10], y[:10]) == 1


def test_a_brief_state_shows_and_the_last_one_holds():
    times = pd.Series(["ok", "fault", "ok"], [0.0, 2.0, 2.1])
    X = pd.DataFrame([{"x": pd.Series(range(5), np.arange(5.0)), "m": times}])
    assert read_first(X, own_times=True)[1].case(0)[1].tolist() == [0, 0, 1, 0, 0]


def test_dropouts_neither_change_the_rate_nor_let_jitter_through():
    def thinned(X):
        rng = np.random.default_rng(0)
        return X.map(
            lambda cell: cell[(rng.random(len(cell)) > 0.12) | (cell.index == cell.index[0])]
        )

    schema, jittered = read_first(thinned(wearable(0, (0.02, 0.2))[0]), own_times=True)
    exact = read_like(schema, thinned(wearable(0)[0]), "it")
    assert schema.grid[1] == pytest.approx(0.02, rel=0.01)
    np.testing.assert_array_equal(jittered.read(exact.rows), exact.read(exact.rows))


def test_a_model_of_one_clock_takes_lost_repeated_and_absent_readings():
    X, y = waves(channels=3)
    rows = multiindex(X).reset_index().melt(["case", "time"]).set_axis(list(KEYS.values()), axis=1)
    clf, own = quick().fit(from_table(rows, **KEYS), y), rows.query("stay == 0 and variable != 'z'")
    twice = pd.concat([own[1:], own[5:6].assign(value=own.value.iloc[5] + 0.2)])
    expected = X[:1].copy()
    expected[0, 0, 0], expected[0, 0, 5], expected[0, 2] = np.nan, X[0, 0, 5] + 0.1, np.nan
    assert_close(clf.predict_proba(from_table(twice, **KEYS)), clf.predict_proba(expected))


def test_row_numbers_are_not_taken_for_times():
    frames, y = only_differing_in("gaps", 0)
    with pytest.raises(ValueError, match="row numbers"):
        quick().fit(frames, y).predict([frames[0].reset_index(drop=True)])


def test_tables_that_are_given_as_they_are_name_from_table():
    with pytest.raises(ValueError, match="from_table"):
        quick().fit(ROWS.drop(columns="ill"), ROWS.ill)
    rows = pd.DataFrame({"unit": np.arange(40) // 10, "time": np.arange(40) % 10, "value": 1.0})
    with pytest.warns(UserWarning, match="from_table"):
        quick().fit(rows, rows.unit % 2)


def test_a_sparse_array_with_time_before_channels_gets_the_warning_and_no_other_does(recwarn):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 1, 37)) + 0.2 * rng.normal(size=(20, 48, 37))
    X[rng.random(X.shape) < 0.8] = np.nan
    read_first(X.transpose(0, 2, 1))
    assert not recwarn
    with pytest.warns(UserWarning, match="transpose"):
        read_first(X)


def test_the_repeated_autumn_hour_names_the_time_zone():
    times = pd.date_range("2024-10-26 22:00", periods=50, freq="7min", tz="UTC")
    local = times.tz_convert("Europe/Oslo").tz_localize(None)
    with pytest.raises(ValueError, match="time zone"):
        read_first([pd.DataFrame({"x": range(50)}, local)], own_times=True)
    rows = pd.DataFrame({"unit": 0, "at": local, "x": range(50)})
    with pytest.raises(ValueError, match="time zone"):
        from_table(rows, case="unit", time="at")
    X = from_table(rows.assign(at=times.tz_convert("Europe/Oslo")), case="unit", time="at")
    assert list(X["x"][0]) == list(range(50))
