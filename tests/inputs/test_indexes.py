"""What an index or a name says is heard, in every container."""

import dask.array
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from gtnkron import GTNClassifier
from gtnkron.inputs.arrays import as_panel
from gtnkron.inputs.schema import read_first, read_like
from tests.helpers import NAMES, assert_close, frames, multiindex, nan_padded, ragged, small, waves

X, y = waves()
CLOCKS = {
    "dates": lambda steps: pd.to_datetime(1.7e12 + 20 * steps, unit="ms", utc=True),
    "durations": lambda steps: pd.to_timedelta(20 * steps, unit="ms"),
    "seconds": lambda steps: pd.Index(100 + steps / 50),
    "ticks": lambda steps: pd.Index((200 * steps).round().astype(int), name="time"),
}
CONTAINERS = {
    "list": list,
    "multiindex": lambda cases: pd.concat(dict(enumerate(cases))),
    "nested": lambda cases: pd.DataFrame([dict(case.items()) for case in cases]),
}


def timed(cases, pace=1.0, clock="dates"):
    return [f.set_axis(CLOCKS[clock](pace * np.arange(len(f)))) for f in frames(cases)]


def values(held):
    panel = as_panel(held)
    return [panel.case(i)[:, :length] for i, length in enumerate(panel.lengths)]


@pytest.fixture(scope="module")
def clf():
    return small(GTNClassifier, max_epochs=2).fit(timed(X), y)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("clock", CLOCKS)
@given(st.integers(0, 999), st.sampled_from([0, 0.3]), st.sampled_from([0, 0.1]))
def test_rows_follow_their_times_and_absent_ones_are_missing(
    container, clock, seed, absent, jitter
):
    rng, held, expected = np.random.default_rng(seed), [], []
    for frame in frames(X[:3]):
        kept = (rng.random(50) >= absent) | (np.arange(50) % 49 == 0)
        index = CLOCKS[clock](np.arange(50) + rng.uniform(-jitter, jitter, 50))
        held.append(frame.set_axis(index)[kept].sample(frac=1, random_state=rng))
        expected.append(np.where(kept, frame.T, np.nan))
    np.testing.assert_array_equal(values(CONTAINERS[container](held)), expected)


@given(st.integers(0, 999), st.floats(0.1, 0.45))
def test_heavy_jitter_adds_no_step(seed, jitter):
    rng = np.random.default_rng(seed)
    held = [f.set_axis(np.arange(50) + rng.uniform(-jitter, jitter, 50)) for f in frames(X[:3])]
    np.testing.assert_array_equal(values(held), X[:3])


@pytest.mark.parametrize(
    "index",
    [
        np.arange(50) ** 2,
        np.random.default_rng(0).permutation(50),
        [f"row {i}" for i in range(50)],
        np.random.default_rng(0).exponential(size=50).cumsum(),
        pd.to_datetime(np.arange(50) // 10, unit="s"),
        pd.date_range("2020", periods=50, freq="MS"),
        pd.bdate_range("2020", periods=50),
        pd.to_timedelta((np.arange(10)[:, None] * 100 + np.arange(5)).ravel(), unit="ms"),
    ],
    ids=[
        "row numbers",
        "shuffled numbers",
        "names",
        "irregular",
        "coarse",
        "months",
        "weekdays",
        "packets",
    ],
)
def test_an_index_that_is_no_even_clock_leaves_the_rows_as_they_are(index):
    np.testing.assert_array_equal(values([f.set_axis(index) for f in frames(X[:2])]), X[:2])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("pace", "hertz"), [(2, "25"), (0.5, "100"), (1.25, "40")])
def test_another_rate_is_an_error_that_gives_both(clf, container, pace, hertz):
    with pytest.raises(ValueError, match=rf"Case 0.*\({hertz} Hz\).*training.*\(50 Hz\)"):
        clf.predict(CONTAINERS[container](timed(X, pace)))
    with pytest.raises(ValueError, match=rf"Case 3.*\({hertz} Hz\).*most cases.*\(50 Hz\)"):
        as_panel(CONTAINERS[container](timed(X[:3]) + timed(X[:1], pace)))


def test_the_rate_is_saved_and_other_kinds_of_index_are_not_compared_with_it(clf, tmp_path):
    clf.to_safetensors(tmp_path / "model")
    with pytest.raises(ValueError, match="25 Hz"):
        GTNClassifier.from_safetensors(tmp_path / "model").predict(timed(X, 2))
    for held in (X, multiindex(X), timed(X, clock="durations")):
        assert_close(clf.predict_proba(held), clf.predict_proba(timed(X)), 0)


def test_attribution_comes_back_on_the_users_rows(clf):
    (case,) = timed(X[:1])
    holed = case.drop(case.index[[5, 6, 20]]).iloc[::-1]
    (expected,) = clf.attribute([holed.reindex(case.index)])
    pd.testing.assert_frame_equal(clf.attribute([holed])[0], expected.loc[holed.index])


def test_shuffled_rows_do_not_shuffle_the_labels(clf):
    shuffled = multiindex(X).sample(frac=1, random_state=0)
    for method in (small(GTNClassifier).fit, clf.score):
        with pytest.raises(ValueError, match=r"y\.loc\[X.index.unique\(0\)\].*to_numpy"):
            method(shuffled, pd.Series(y))
    assert clf.score(shuffled, pd.Series(y).loc[shuffled.index.unique(0)]) == clf.score(X, y)
    table = pd.DataFrame(X[:, 0]).iloc[::-1]
    assert small(GTNClassifier).fit(table, pd.Series(y[::-1])).score(X[:, 0], y) > 0.9


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (CONTAINERS["multiindex"](timed(X)).swaplevel(), "swaplevel"),
        (multiindex(X).swaplevel(), "swaplevel"),
        (nan_padded(ragged()[0]).transpose(0, 2, 1), r"padding in time.*transpose\(0, 2, 1\)"),
        (torch.utils.data.TensorDataset(torch.tensor(X)), r"\(cases, channels, time\).*Dataset"),
        ([f.set_axis(np.r_[:49, 10**6] / 1) for f in frames(X)], "Cut it at its long breaks"),
        ([f.set_axis(np.r_[:49, np.nan]) for f in frames(X)], "missing time"),
        ([f.set_axis(np.r_[:49, 3.0]) for f in frames(X)], "repeated times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguous_layout_names_its_cure(bad, message):
    with pytest.raises((TypeError, ValueError), match=message):
        small(GTNClassifier).fit(bad, y)


CUBE = xr.DataArray(X, dims=["case", "channel", "time"], coords={"channel": NAMES})
DATED = CUBE.assign_coords(time=CLOCKS["durations"](np.arange(50)))


@pytest.mark.parametrize(
    "held",
    [
        CUBE.sel(channel=["z", "x", "y"]),
        CUBE.transpose("case", "time", "channel"),
        CUBE.rename(case="trial", channel="sensor").transpose("time", "sensor", "trial"),
        DATED.isel(time=slice(None, None, -1)).rename(time="when").transpose("when", ...),
        CUBE.to_dataset("channel")[["y", "z", "x"]],
        list(CUBE.transpose("case", "time", "channel").sel(channel=["z", "x", "y"])),
        [pl.DataFrame(dict(zip(NAMES, case, strict=True))).select("z", "x", "y") for case in X],
        [
            pl.DataFrame({"at": DATED.time.values, **dict(zip(NAMES, case, strict=True))}).reverse()
            for case in X
        ],
    ],
    ids=range(8),
)
def test_xarray_and_polars_are_matched_by_name(clf, held):
    assert_close(clf.predict_proba(held), clf.predict_proba(X), 0)


def test_attribution_of_an_xarray_keeps_its_layout(clf):
    held = CUBE[:1].sel(channel=["z", "x", "y"]).transpose("time", ...)
    shares = clf.attribute(held).sel(channel=NAMES).transpose(*CUBE.dims)
    assert_close(shares, clf.attribute(X[:1]), 0)


def test_a_flat_polars_table_is_held_to_its_columns_as_pandas_is():
    table = pl.DataFrame(X[:, 0])
    clf = small(GTNClassifier, max_epochs=1).fit(table, y)
    assert_close(clf.predict_proba(table), clf.predict_proba(X[:, 0]), 0)
    with pytest.raises(ValueError, match="another order"):
        clf.predict(table.select(table.columns[::-1]))


@pytest.mark.parametrize("library", ["h5py", "zarr", "dask"])
@pytest.mark.parametrize("data", [X, X[:, 0], list(X), list(X[:, 0])], ids=range(4))
def test_stored_arrays_are_read_in_batches(library, data, tmp_path, monkeypatch):
    monkeypatch.setattr("gtnkron.data.panel.CHUNK_VALUES", 200)
    clf = small(GTNClassifier, max_epochs=1, batch_size=4)
    expected = clf.fit(data, y).predict_proba(data)
    with h5py.File(tmp_path / "X.h5", "w") as file:
        store = {
            "h5py": lambda array: file.create_dataset(str(len(file)), data=array),
            "zarr": zarr.array,
            "dask": lambda array: dask.array.from_array(array, chunks=25),
        }[library]
        held = list(map(store, data)) if isinstance(data, list) else store(data)
        monkeypatch.setattr("gtnkron.training.batches.Store", None)
        if library != "dask":  # Which turns what it has selected into numpy that way.
            monkeypatch.setattr(type(store(X)), "__array__", None)
        assert_close(clf.fit(held, y).predict_proba(held), expected)


@pytest.mark.parametrize(
    "hold", [lambda i: i.astype(str), lambda i: i.time, lambda i: i.astype(object)]
)
def test_times_held_as_text_or_objects_order_the_rows(hold):
    held = [f.set_axis(hold(f.index)).iloc[::-1] for f in timed(X[:2])]
    np.testing.assert_array_equal(values(held), X[:2])


def test_after_irregular_training_times_no_call_invents_a_rate():
    rng = np.random.default_rng(0)
    held = [f.set_axis(rng.exponential(size=7).cumsum()) for f in frames(waves(60, length=7)[0])]
    clf = small(GTNClassifier, max_epochs=1).fit(held, np.arange(60) % 2)
    assert_close([clf.predict_proba([case])[0] for case in held], clf.predict_proba(held))


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("training", [X, timed(X, clock="ticks")], ids=["arrays", "other units"])
def test_without_a_training_rate_each_case_has_its_own(training, container):
    rng, kept = np.random.default_rng(0), np.arange(50) // 10 != 2
    uneven = [f.set_axis(CLOCKS["dates"](rng.exponential(size=50).cumsum())) for f in frames(X[:4])]
    schema, holed = read_first(training)[0], timed(X[:1])[0][kept]
    for others in ([], uneven, timed(X[:4], pace=2)):
        panel = read_like(schema, CONTAINERS[container]([holed, *others]), "it")
        np.testing.assert_array_equal(panel.case(0), np.where(kept, X[0], np.nan))
        for i in range(len(others)):
            np.testing.assert_array_equal(panel.case(i + 1), X[i])


def test_no_other_case_decides_the_order_of_a_frames_channels():
    first, second = frames(X[:2])
    panel = read_like(read_first([first])[0], [X[0], second[["z", "x", "y"]]], "it")
    np.testing.assert_array_equal(panel.case(1), X[1])
    with pytest.raises(ValueError, match="Case 1 has its columns in another order"):
        read_like(read_first(X)[0], [first, second[["z", "x", "y"]]], "it")


@pytest.mark.parametrize("name", ["timeseries_id", "candidate", "ticker", "day_id"])
def test_a_name_that_only_contains_a_word_for_time_is_none(name):
    np.testing.assert_array_equal(values(multiindex(X).rename_axis([name, None])), X)


def test_one_channel_of_an_xarray_follows_its_times_and_channels_must_start_together():
    np.testing.assert_array_equal(values(DATED[:, 0, ::-1]), X[:, :1])
    (case,) = timed(X[:1])
    with pytest.raises(ValueError, match="start at different times"):
        as_panel(pd.DataFrame([{"x": case["x"].iloc[5:], "y": case["y"].iloc[:-5]}]))


def on(indexes):
    """Return cases with these indexes, and their values."""
    cases = [np.sin(np.arange(len(index)) + i)[None] for i, index in enumerate(indexes)]
    return [pd.DataFrame(c.T, index) for c, index in zip(cases, indexes, strict=True)], cases


def assert_rows_are_steps(indexes, container):
    """At fit, and later for each case alone."""
    held, cases = on(indexes)
    schema, panel = read_first(CONTAINERS[container](held))
    for i, case in enumerate(cases):
        np.testing.assert_array_equal(panel.case(i), case)
        np.testing.assert_array_equal(read_like(schema, held[i : i + 1], "it").case(0), case)
    return schema


@pytest.mark.parametrize("hertz", [60, 70, 80, 90, 40, 12.8, 96])
@settings(max_examples=6)
@given(
    st.integers(0, 999), st.sampled_from([np.round, np.floor]), st.sampled_from(list(CONTAINERS))
)
def test_times_with_too_few_digits_add_no_step(hertz, seed, rounding, container):
    rng = np.random.default_rng(seed)
    ticks = [rounding(100 * (start + np.arange(128) / hertz)) for start in (0, *rng.random(3))]
    indexes = [pd.to_datetime(t, unit="ms") if seed % 2 else pd.Index(t / 100) for t in ticks]
    period = assert_rows_are_steps(indexes, container).clock[1]
    assert period == pytest.approx((0.1 if seed % 2 else 1) / hertz, rel=0.02)


@pytest.mark.parametrize("hertz", [60, 30, 12.8])
def test_rounded_times_still_show_absent_rows_and_other_rates(hertz):
    (frame,), (case,) = on([(np.arange(200) / hertz).round(2)])
    kept = ~np.isin(np.arange(200), [30, 90, 91, 92])
    schema, panel = read_first([frame[kept]])
    np.testing.assert_array_equal(panel.case(0), np.where(kept, case, np.nan))
    with pytest.raises(ValueError, match="Resample"):
        read_like(schema, [frame.iloc[::2]], "it")


@pytest.mark.parametrize("hertz", [98, 97])
def test_lightly_rounded_times_add_no_step(hertz):
    indexes = [(np.arange(100) / hertz).round(2), (np.arange(7, 47) / hertz).round(2)]
    assert assert_rows_are_steps(indexes, "list").clock[1] == pytest.approx(1 / hertz)


@pytest.mark.parametrize("absent", [[50], [30, 80], [10, 59], [20, 50, 90]])
def test_a_few_absent_rows_are_not_taken_for_rounding(absent):
    (frame,), (case,) = on([(np.arange(102) / 100).round(2)])
    kept = ~np.isin(np.arange(102), absent)
    np.testing.assert_array_equal(values([frame[kept]])[0], np.where(kept, case, np.nan))


def trading_days(rng, n, week="Mon Tue Wed Thu Fri"):
    days = pd.bdate_range("2020", periods=300, freq="C", weekmask=week)[rng.integers(99) :]
    return days[rng.random(len(days)) > 0.04][:n]


def beats(rng, n):
    breath = 0.02 * np.sin(np.arange(n) * rng.uniform(0.5, 1.5))
    return pd.Index((rng.uniform(0.5, 1.2) + breath + rng.normal(0, 0.03, n)).cumsum().round(3))


EVENTS = {
    "trading days": trading_days,
    "another weekend": lambda rng, n: trading_days(rng, n, "Sun Mon Tue Wed Thu"),
    "in a time zone": lambda rng, n: trading_days(rng, n).tz_localize("America/New_York"),
    "trading hours": lambda rng, n: (
        trading_days(rng, n).repeat(7) + pd.to_timedelta(np.tile(np.arange(9, 16), n), "h")
    ),
    "beats": beats,
    "visits": lambda rng, n: pd.to_datetime(rng.integers(1, 4, n).cumsum(), unit="D"),
    "day numbers": lambda rng, n: pd.Index(rng.integers(2, 4, n).cumsum(), name="day"),
}


@pytest.mark.parametrize("kind", EVENTS)
@pytest.mark.parametrize(("n_rows", "container"), [(15, "multiindex"), (60, "list")])
def test_calendars_and_events_have_a_step_for_each_row(kind, n_rows, container):
    rng = np.random.default_rng(0)
    assert_rows_are_steps([EVENTS[kind](rng, n_rows) for _ in range(20)], container)


def test_days_absent_from_a_daily_series_are_missing():
    (frame,), (case,) = on([pd.date_range("2024-01-01", periods=40)])
    kept = ~np.isin(np.arange(40), [5, 6, 17])  # The first two are a weekend.
    np.testing.assert_array_equal(values([frame[kept]])[0], np.where(kept, case, np.nan))


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("hold", [lambda a: a, list, lambda a: a[:, 0], lambda a: list(a[:, 0])])
def test_the_mask_of_a_dask_array_is_kept(hold, dtype):
    data = (100 * X[:4]).astype(dtype)
    lazy = dask.array.ma.masked_greater(dask.array.from_array(data, chunks=25), 80)
    panel, expected = as_panel(hold(lazy)), as_panel(hold(np.where(data > 80, np.nan, data)))
    np.testing.assert_array_equal(panel.read(panel.rows), expected.read(panel.rows))


def test_polars_list_columns_are_channels(clf):
    cases = ragged(4)[0]
    table = pl.DataFrame({name: [c[i].tolist() for c in cases] for i, name in enumerate(NAMES)})
    assert_close(
        clf.attribute(table[:1].select(NAMES[::-1]))["x"][0], clf.attribute(cases[:1])[0][0]
    )
    for i, case in enumerate(cases):
        np.testing.assert_array_equal(values(table)[i], case)
        np.testing.assert_array_equal(values(table["y"])[i], case[1:2])
    np.testing.assert_array_equal(values(pl.DataFrame({"x": X[:, 0]})), X[:, :1])
    np.testing.assert_array_equal(values(pl.Series([[1, None, 3]])), [[[1, np.nan, 3]]])
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        GTNClassifier().fit(X[:2], pl.Series([["a"], ["a", "b"]]))


def test_unknown_sizes_and_whole_files_name_the_cure(tmp_path):
    lazy = dask.array.from_array(X)
    for held in (lazy[lazy[:, 0, 0] > 0], [lazy[0][:, lazy[0, 0] > 0]]):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            GTNClassifier().fit(held, y)
    with h5py.File(tmp_path / "X.h5", "w") as file:
        for group in (file, zarr.group()):
            group["signals"] = X
            with pytest.raises(TypeError, match=r"keys \['signals'\].*X\[key\]"):
                GTNClassifier().fit(group, y)
