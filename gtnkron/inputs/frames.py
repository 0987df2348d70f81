"""Read the cases out of pandas frames: channels by their names, and steps by their times."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.panel import Clock
from .cells import one_channel_each
from .foreign import TIME_NAME
from .numbers import as_numbers, frame_values
from .timeline import Times, place_rows, read_times, spread_rows

Names = tuple[str, ...] | None


class Read(NamedTuple):
    """The fields of a `Panel` that depend on the form of X."""

    cases: Any
    channel_names: Names = None
    clock: Clock | None = None
    steps: list[np.ndarray | None] | None = None


def on_grid(rows: list[Any], times: list[Times | None], names: Names, clock: Clock | None) -> Read:
    """Return cases of shape (channels, time), from their (channels, rows) and the rows' times."""
    steps, clock = place_rows(times, clock)
    return Read(list(map(spread_rows, rows, steps, strict=True)), names, clock, steps)


def from_nested(X: pd.DataFrame, order: Names, clock: Clock | None) -> Read:
    X = one_channel_each(X)
    names = choose_names(X.columns, order)
    cells = X.to_numpy()[:, positions(X.columns, names, "X")]
    channels, times = [], []
    for cell in cells.flat:
        indexed = isinstance(cell, pd.Series)
        channels.append(cell.values if indexed else cell)
        times.append(read_times(cell.index, "a cell of X") if indexed else None)
    width = len(names)
    steps, clock = place_rows(times, clock, np.arange(len(X)).repeat(width).tolist())
    for i, at in enumerate(steps):
        if at is not None:
            channels[i] = spread_rows(as_numbers(channels[i], "X"), at)
    cases = []
    for i, row in enumerate(cells):
        _check_aligned(row, clock, i)
        cases.append(_stack(channels[i * width : (i + 1) * width], names, i))
    return Read(cases, names, clock)


def _stack(channels: list[Any], names: tuple[str, ...], case: int) -> np.ndarray:
    shapes = [own.shape if isinstance(own, np.ndarray) else np.shape(own) for own in channels]
    longest = max(*shapes, (0,))
    for i, shape in enumerate(shapes):
        if shape == longest:
            continue
        if not shape and not longest[0] and pd.notna(channels[i]):
            raise ValueError(f"Case {case} has one value in {names[i]!r}, and not a series.")
        if shape or not pd.isna(channels[i]):
            raise ValueError(
                f"The channels of case {case} have different lengths: {names[i]!r} has "
                f"{np.size(channels[i]):,} step(s), and {names[shapes.index(longest)]!r} has "
                f"{longest[0]:,}. Resample them to one rate or, if one ended early, pad it with "
                "NaN."
            )
        channels[i] = np.full(longest, np.nan)  # A bare NaN is a channel that was not recorded.
    return as_numbers(channels, f"Case {case}")


def _check_aligned(cells: np.ndarray, clock: Clock | None, case: int) -> None:
    indexes = [cell.index for cell in cells if isinstance(cell, pd.Series) and len(cell)]
    if all(index.equals(indexes[0]) for index in indexes[1:]):
        return
    firsts = read_times(pd.Index([i.min() for i in indexes], name=indexes[0].name), "a cell of X")
    if firsts and clock and firsts.unit != clock.unit:
        clock = place_rows([read_times(indexes[0], "a cell of X")], None)[1]
    if firsts and clock and clock.period and np.ptp(firsts.values) > 0.9 * clock.period:
        raise ValueError(
            f"The channels of case {case} start at different times. Align them on one index, as "
            "pd.concat(channels, axis=1) does, and pass a list of such frames."
        )


def from_multiindex(X: pd.DataFrame, order: Names, clock: Clock | None) -> Read:
    """Cases come in order of first appearance, and each case's rows in order of time."""
    check_levels(X)
    names = choose_names(X.columns, order)
    places = positions(X.columns, names, "X")
    values = frame_values(X, "X").T[places]
    case, level, moment = pd.factorize(X.index.codes[0])[0], X.index.levels[1], X.index.codes[1]
    key = case * len(level) + level.argsort().argsort()[moment]
    if (np.diff(key) <= 0).any():
        by_time = np.argsort(key, kind="stable")
        if len(repeats := by_time[1:][np.diff(key[by_time]) == 0]):
            raise ValueError(
                f"X has two rows for (case, time) {X.index[repeats[0]]}. Keep one of them."
            )
        values, moment = values[:, by_time], moment[by_time]
    spans = [slice(*ends) for ends in pairwise([0, *np.bincount(case).cumsum().tolist()])]
    known = read_times(level, "X")
    times = [known and Times(known.unit, known.values[moment[span]]) for span in spans]
    return on_grid([values[:, span] for span in spans], times, names, clock)


def check_levels(X: pd.DataFrame) -> None:
    if X.index.nlevels != 2 or X.empty:
        raise ValueError(
            "A MultiIndex frame needs rows, and two index levels, (case, time); "
            f"X has {len(X)} rows and {X.index.nlevels} levels."
        )
    if min(codes.min() for codes in X.index.codes) < 0:
        raise ValueError("The index of X has a missing case or time. Drop or fill those rows.")
    first, second = X.index.levels
    named = [bool(TIME_NAME.match(str(level.name))) for level in (first, second)]
    dated = [
        level.dtype.kind in "Mm" or isinstance(level, pd.PeriodIndex) for level in (first, second)
    ]
    if (dated[0] or named[0]) and not (
        dated[1] or named[1] or str(second.name).startswith("sample")
    ):
        raise ValueError(
            "The index of X seems to be (time, case), and must be (case, time). Swap the levels "
            "with X.swaplevel() or, if the first does name the cases, call the second 'time'."
        )
    if pd.api.types.is_string_dtype(second):
        raise ValueError(
            f"The time level of X holds text, such as {second[0]!r}, whose order is ambiguous. "
            "Convert it with pd.to_datetime or pd.to_numeric."
        )


def choose_names(columns: pd.Index, order: Names) -> tuple[str, ...]:
    return order or tuple(str(column) for column in columns)


def column_names(columns: Any, owner: str) -> list[str]:
    names = [str(column) for column in np.asarray(columns, object)]
    if len(set(names)) < len(names):
        raise ValueError(f"{owner} has repeated column names, {names}. Give each its own.")
    return names


def positions(columns: pd.Index, names: Names, owner: str) -> list[int] | slice:
    """Return where `names` stand in `columns`. In the same order, a slice avoids a copy."""
    found = column_names(columns, owner)
    if names is None or found == list(names):
        return slice(None)
    if set(found) != set(names):
        raise ValueError(
            f"{owner} has other channels than expected. "
            f"Missing: {[name for name in names if name not in found]}. "
            f"Unexpected: {[name for name in found if name not in names]}. "
            "Rename or drop columns; fill a channel that was not recorded with NaN."
        )
    return [found.index(name) for name in names]
