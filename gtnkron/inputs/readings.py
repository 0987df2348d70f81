"""Put channels that have their own times, or hold states, on one grid.

The grid's step is the usual interval of the fastest channel. A step without a reading is NaN, and
the readings within one step are averaged. Each state becomes a channel of zeros and ones, and a
last channel counts the readings that follow no clock.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from ..data.memory import free_memory
from ..data.panel import Blanked, Clock, Grid, Panel, some_of
from ..data.schema import Schema
from ..exceptions import UnusableInputWarning, name_cases, warn
from .arrays import case_ids, is_collection
from .foreign import convert_case
from .frames import (
    NOT_A_SERIES,
    Readings,
    check_levels,
    column_names,
    from_nested,
    is_long,
    is_nested,
    objects,
    one_channel_each,
    share_times,
)
from .numbers import holds_numbers
from .timeline import EVIDENCE, TOLERANCE, is_uneven, plain_times, read_times, without_jitter

# So many cases decide whether X has its own times.
N_CASES = 32
# A stretch without any reading grows as the log of its length, past so many steps.
LONG_GAP = 8
MAX_STATES = 64


class Channel(NamedTuple):
    """One channel's readings in all cases, by case and then by time."""

    cases: np.ndarray
    times: np.ndarray
    values: np.ndarray
    stamps: pd.Index
    """The times as the user gave them."""

    def of_cases(self) -> Iterator[slice]:
        return starmap(slice, pairwise([0, *np.flatnonzero(np.diff(self.cases, append=-1)) + 1]))


def has_own_times(X: Any) -> bool:
    """Whether X holds states, or times that no one grid can stand for."""
    if is_nested(X):
        X = one_channel_each(X.iloc[some_of(len(X), N_CASES)])
        cells = [
            cell for cell in X.to_numpy().flat if pd.api.types.is_list_like(cell) and len(cell)
        ]
        if not all(isinstance(cell, pd.Series | Readings) for cell in cells):
            return False
        rows = ({i: c for i, c in enumerate(row) if type(c) is Readings} for row in X.to_numpy())
        if not (all(map(share_times, rows)) and all(holds_numbers(cell.values) for cell in cells)):
            return True
        times = [
            read_times(cell.index, "a cell of X")
            for cell in objects(cells)[some_of(len(cells), 100)]
        ]
        try:
            from_nested(X.iloc[some_of(len(X), 8)], None, None)
        except ValueError:
            return all(times)
        return is_uneven(times)
    frames = _frames(X, N_CASES)
    has_text = any(
        not holds_numbers(f[name]) for f in frames for name in f.select_dtypes(exclude="number")
    )
    return has_text or is_uneven([read_times(frame.index, "a case") for frame in frames])


def _frames(X: Any, n_cases: int = sys.maxsize) -> list[pd.DataFrame]:
    """Return a frame for each case, or for a sample of them, if X has that form."""
    if is_long(X) and isinstance(X, pd.DataFrame):
        check_levels(X)
        codes = pd.factorize(X.index.codes[0])[0]
        kept = np.isin(codes, some_of(codes.max() + 1, n_cases))
        return [f.droplevel(0).rename_axis("time") for _, f in X[kept].groupby(codes[kept])]
    if not (is_collection(X) and len(X)):
        return []
    items = [convert_case(case) for case in objects(X)[some_of(len(X), n_cases)]]
    is_frames = all(isinstance(item, pd.DataFrame | pd.Series) for item in items)
    return list(map(pd.DataFrame, items)) if is_frames else []


def read_channels(X: Any, missing_values: tuple[float, ...]) -> tuple[dict[str, Channel], str, Any]:
    """Return the channels without their missing values, the unit of time, and the case ids."""
    if isinstance(X, pd.DataFrame) and not is_long(X):
        X = one_channel_each(X)
        columns = dict(zip(column_names(X.columns, "X"), X.to_numpy(object).T, strict=True))
    elif frames := _frames(X):
        named = [frame.set_axis(column_names(frame.columns, "A case"), axis=1) for frame in frames]
        names = dict.fromkeys(name for frame in named for name in frame.columns)
        columns = {name: [frame.get(name, np.nan) for frame in named] for name in names}
    else:
        raise ValueError(
            "The model was fitted on readings with their own times, and X has none. Pass frames "
            "with a time index, or what gtnkron.from_table returns."
        )
    ids = pd.RangeIndex(len(X)) if (ids := case_ids(X)) is None else ids
    parts = {name: _gather(cells, name, ids) for name, cells in columns.items()}
    stamps = [own[1] for own in parts.values() if len(own[1])] or [pd.Index([], float)]
    kinds = {own.name for own in stamps}
    times = read_times(stamps[0].append(stamps[1:]).rename("time"), "X")
    if times is None or len(kinds) > 1:
        raise ValueError("The times of X are of different kinds. Give all as dates, or as numbers.")
    channels, stop = {}, 0
    for name, (cases, own, values) in parts.items():
        start, stop = stop, stop + len(cases)
        values = _typed(values, cases, name, ids, missing_values)
        channel = Channel(cases, times.values[start:stop], values, own)
        order = np.flatnonzero(pd.notna(values))
        if ((np.diff(channel.times) < 0) & (np.diff(cases) == 0)).any():
            order = order[np.lexsort((channel.times[order], cases[order]))]
        channels[name] = Channel._make(field[order] for field in channel)
    unit = "units" if times.unit == "ticks" else times.unit or "s"
    return channels, unit if "time" in kinds else "row numbers", ids


def _gather(cells: Any, name: str, ids: pd.Index) -> tuple[np.ndarray, pd.Index, np.ndarray]:
    """Return the case, the time and the value of each of a channel's readings."""
    sizes, times, values, kind = np.zeros(len(cells), int), [], [], "time"
    for i, cell in enumerate(cells):
        if isinstance(cell, pd.Series) and len(cell):
            kind = "row" if cell.index.dtype.kind in "iu" and cell.index.name is None else kind
            cell = Readings(plain_times(cell.index), cell.to_numpy())
        if isinstance(cell, Readings):
            sizes[i] = len(cell.values)
            times.append(cell.times)
            values.append(cell.values)
        elif np.size(cell) and (np.ndim(cell) or pd.notna(cell)):
            raise ValueError(
                f"Case {ids[i]} has no times in {name!r}. Give it a Series with a time index."
                if np.ndim(cell)
                else NOT_A_SERIES.format(ids[i], name)
            )
    is_mixed = len({own.dtype.kind in "Mm" for own in times}) > 1
    stamps = pd.Index(
        np.concatenate(times or [np.zeros(0)], dtype=object if is_mixed else None), name=kind
    )
    return np.arange(len(cells)).repeat(sizes), stamps, np.concatenate(values or [np.zeros(0)])


def _typed(
    values: np.ndarray,
    cases: np.ndarray,
    name: str,
    ids: pd.Index,
    missing_values: tuple[float, ...],
) -> np.ndarray:
    """Return floats, or else states as text. Either has NaN for what is missing."""
    if values.dtype.kind not in "fiub":
        if pd.api.types.infer_dtype(values).startswith(("date", "time")):
            raise ValueError(f"The column {name!r} holds times. Drop it, or make it the index.")
        places, distinct = pd.factorize(values)
        numbers = pd.to_numeric(
            pd.Series(distinct, dtype=object).replace({"True": 1, "False": 0}), errors="coerce"
        ).to_numpy(float)
        if np.isnan(numbers).all() and len(distinct):
            return np.append(distinct.astype(str).astype(object), np.nan)[places]
        if (is_text := np.append(np.isnan(numbers), False)[places]).any():
            raise ValueError(
                f"Case {ids[cases[is_text.argmax()]]} has {values[is_text.argmax()]!r} among the "
                f"numbers of {name!r}. Replace it with NaN or, if all are states, give each a name."
            )
        values = np.append(numbers, np.nan)[places]
    values = np.asarray(Blanked(values, missing_values), float)
    if np.isinf(values).any():
        raise ValueError(
            f"Case {ids[cases[np.isinf(values).argmax()]]} has inf in channel {name!r}. Replace it "
            "with NaN, or name it in missing_values, to treat it as missing."
        )
    return values


def find_grid(channels: dict[str, Channel], unit: str) -> Grid:
    """Find each channel's clock or states. Those of numbers come first, the busiest first."""
    counts = {name: len(own.cases) for name, own in channels.items() if len(own.cases)}
    if not counts:
        raise ValueError("Every series in X is empty or all NaN. At least one needs readings.")
    names = sorted(counts, key=lambda k: (channels[k].values.dtype == object, -counts[k], k))
    periods, states, intervals = [], [], []
    for name, own in ((name, channels[name]) for name in names):
        is_gap = (np.diff(own.cases) == 0) & (np.diff(own.times) > 0)
        gaps = np.diff(own.times)[is_gap]
        periods.append(_period(gaps, own.cases[1:][is_gap]) if len(gaps) else 0.0)
        if periods[-1] or (len(gaps) and 2 * counts[name] >= max(counts.values())):
            intervals.append(periods[-1] or float(np.median(gaps)))
        states.append(tuple(sorted(set(own.values))) if own.values.dtype == object else ())
        if len(states[-1]) > MAX_STATES:
            raise ValueError(
                f"The channel {name!r} holds {len(states[-1]):,} different texts, such as "
                f"{states[-1][0]!r}; the limit is {MAX_STATES} states. Drop it, merge its rare "
                "states or, if it holds the time, move it to the index."
            )
    return Grid(unit, min(intervals, default=1.0), tuple(names), tuple(periods), tuple(states))


def _period(gaps: np.ndarray, cases: np.ndarray) -> float:
    """Return the period if, in nearly every case, most intervals are one clock's. Otherwise 0."""
    is_single = abs(gaps / np.median(gaps) - 1) < 0.5
    if len(gaps) < EVIDENCE or is_single.mean() < 0.7:
        return 0.0
    period, by_case = (
        gaps[is_single].mean(),
        pd.Series(np.where(is_single, gaps, np.nan)).groupby(cases),
    )
    agrees = abs(by_case.mean() / period - 1) < TOLERANCE + 0.4 / by_case.count()
    return (
        float(period) if np.mean(agrees & (2 * by_case.count() >= by_case.size())) >= 0.97 else 0.0
    )


def to_panel(channels: dict[str, Channel], unit: str, ids: Any, grid: Grid, static: bool) -> Panel:
    """A case without readings is one missing step, if it has `static` columns."""
    _check_channels(channels, unit, grid)
    columns, edges = _columns(channels, grid, ids)
    n_steps, owners = int(edges[-1]), np.arange(len(ids)).repeat(np.diff(edges))
    if (size := 8 * grid.n_rows * n_steps) > free_memory(torch.device("cpu")) / 2:
        raise MemoryError(
            f"X needs {size / 1e9:,.1f} GB, for {grid.n_rows:,} channels at the fastest rate; "
            "the limit is half of the free memory. Pass fewer cases, drop rare channels, or lower "
            "the fastest one's rate."
        )
    rows, counts, is_read = [], np.zeros(n_steps), np.zeros(len(ids), bool)
    for name, period, states in zip(grid.names, grid.periods, grid.states, strict=True):
        own = channels[name] if name in columns else Channel._make([np.zeros(0)] * 4)
        at = columns.get(name, np.zeros(0, int))
        is_read[owners[at]] = True
        counts += 0 if period else np.bincount(at, minlength=n_steps)
        rows += (
            _state_rows(own, at, states, owners, name, ids)
            if states
            else [_means(own.values, at, n_steps)]
        )
    if not (static or is_read.all()):
        raise ValueError(f"Case {ids[is_read.argmin()]} has no readings. Remove it.")
    rows += [np.where(is_read[owners], counts, np.nan).astype("f4")] * (not all(grid.periods))
    cases = np.split(np.stack(rows), edges[1:-1], 1)
    return Panel(cases, np.arange(len(ids)), np.diff(edges), grid.row_names, True, grid=grid)


def _check_channels(channels: dict[str, Channel], unit: str, grid: Grid) -> None:
    states = dict(zip(grid.names, grid.states, strict=True))
    for name, own in ((name, own) for name, own in channels.items() if len(own.cases)):
        if name not in states:
            warn(
                f"The channel {name!r} had no readings at fit, so it is ignored.",
                UnusableInputWarning,
            )
            continue
        if (own.values.dtype == object) != bool(states[name]):
            kind = "states" if states[name] else "numbers"
            raise ValueError(
                f"The channel {name!r} held {kind} at fit, and now has {own.values[0]}."
            )
        if unit != grid.unit:
            raise ValueError(
                f"The times of X are in {unit}, but those of training were in {grid.unit}."
            )


def _columns(
    channels: dict[str, Channel], grid: Grid, ids: Any
) -> tuple[dict[str, Any], np.ndarray]:
    """Lay all cases end to end. Return each reading's column there, and the cases' edges."""
    origins, keys = np.full(len(ids), np.nan), {}
    for name, period in zip(grid.names, grid.periods, strict=True):
        if (own := channels.get(name)) is None or not len(own.cases):
            continue
        # Time counts from the busiest channel's first reading, so no other's jitter can move it.
        firsts = np.flatnonzero(np.diff(own.cases, prepend=-1))
        firsts = firsts[np.isnan(origins[own.cases[firsts]])]
        origins[own.cases[firsts]] = own.times[firsts]
        times = own.times - origins[own.cases]
        for span in own.of_cases() if period else ():
            owner = f"The channel {name!r} of case {ids[own.cases[span.start]]}"
            times[span] = without_jitter(times[span], Clock(grid.unit, period), owner)
        keys[name] = (own.cases << 38) + np.floor(times / grid.step + 0.5).clip(
            -(2**36), 2**36
        ).astype(int)
    places, steps = pd.factorize(
        np.concatenate([*keys.values(), np.arange(len(ids)) << 38]), sort=True
    )
    gaps, is_first = np.diff(steps), np.diff((steps + 2**37) >> 38, prepend=-1) > 0
    gaps = np.minimum(gaps, LONG_GAP * (1 + np.log(gaps.clip(min=LONG_GAP) / LONG_GAP))).astype(int)
    columns = np.append(0, np.where(is_first[1:], 1, gaps).cumsum())
    parts = np.split(columns[places], np.cumsum([len(own) for own in keys.values()], dtype=int))
    return dict(zip(keys, parts, strict=False)), np.append(columns[is_first], columns[-1] + 1)


def _means(values: np.ndarray, columns: np.ndarray, n_steps: int) -> np.ndarray:
    """Use float32, unless a large offset would leave too few of its digits."""
    with np.errstate(invalid="ignore"):
        means = np.bincount(columns, values, n_steps) / np.bincount(columns, None, n_steps)
    return (
        means if len(values) and 0 < np.ptp(values) < 1e-3 * abs(values[0]) else means.astype("f4")
    )


def _state_rows(
    own: Channel, at: np.ndarray, states: Sequence[str], owners: np.ndarray, name: str, ids: Any
) -> list[np.ndarray]:
    """A step has each state that was read in it, and the last of them holds until the next."""
    hot = pd.Index(states).get_indexer(own.values)[:, None] == np.arange(len(states))
    if (is_new := ~hot.any(1)).any():
        warn(
            f"{name_cases(ids[np.unique(own.cases[is_new])].tolist())} have states in {name!r} "
            f"that the model has not learned: {sorted(set(own.values[is_new]))[:20]}.",
            UnusableInputWarning,
        )
    read, steps = pd.DataFrame(hot, at, dtype="f4"), range(len(owners))
    is_last = own.times == pd.Series(own.times).groupby(at).transform("max").to_numpy()
    held = read[is_last].groupby(level=0).mean().reindex(steps).groupby(owners).ffill()
    return list(read.groupby(level=0).max().reindex(steps).fillna(held).to_numpy().T)


def shares_by_reading(X: Any, schema: Schema, cases: list[np.ndarray]) -> pd.DataFrame:
    """From each case's (rows, steps) shares, return a Series for each of its channels.

    A step's share goes to the channel's nearest reading. The count's goes to all that it counts.
    """
    grid, (channels, _, ids) = Grid(*schema.grid), read_channels(X, schema.missing_values)
    (columns, edges), shares = _columns(channels, grid, ids), np.hstack(cases)
    periods = dict(zip(grid.names, grid.periods, strict=True))
    n_counted: Any = sum(
        np.bincount(channels[k].cases, None, len(ids)) for k in columns if not periods[k]
    )
    rows = dict(
        zip(
            grid.names,
            np.split(shares, np.cumsum([len(s) or 1 for s in grid.states])),
            strict=False,
        )
    )
    cells = {name: np.full(len(ids), np.nan, object) for name in channels}
    for name, own in ((name, channels[name]) for name in columns):
        running = np.append(0, rows[name].sum(0).cumsum())
        for span in own.of_cases():
            case = own.cases[span.start]
            at, places, ties = np.unique(
                columns[name][span], return_inverse=True, return_counts=True
            )
            borders = np.r_[edges[case], (at[:-1] + at[1:]) // 2 + 1, edges[case + 1]]
            values = (np.diff(running[borders]) / ties)[places]
            values += 0 if periods[name] else cases[case][-1].sum() / n_counted[case]
            cells[name][case] = pd.Series(values, own.stamps[span])
    return pd.DataFrame(cells, ids)
