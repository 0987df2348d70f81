"""Read the cases out of pandas frames: channels by their names, and steps by their times."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.panel import Clock
from .foreign import TIME_NAME
from .numbers import as_numbers, frame_values
from .timeline import Times, place_rows, read_times, spread_rows

Names = tuple[str, ...] | None
NOT_A_SERIES = (
    "Case {} has one value in {!r}, and not a series. If from_table took this channel for a static "
    "column, list the channels in its value=[...]. If X is one case, pass [X]."
)


class Readings:
    """One channel of one case, in order of time. A pandas Series takes 30 times as long to make."""

    __slots__ = ("times", "values")

    def __init__(self, times: np.ndarray, values: np.ndarray) -> None:
        self.times, self.values = times, values

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values.tolist())

    def __repr__(self) -> str:
        return f"<{len(self):,} reading{'s' * (len(self) != 1)}>"

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.times, name="time")

    def to_series(self) -> pd.Series:
        """Return the values, indexed by their times."""
        return pd.Series(self.values, self.index)


class Read(NamedTuple):
    """The fields of a `Panel` that depend on the form of X."""

    cases: Any
    channel_names: Names = None
    clock: Clock | None = None
    steps: list[np.ndarray | None] | None = None


def is_long(X: Any) -> bool:
    """Whether X has a row for each case and time."""
    return isinstance(X, pd.DataFrame | pd.Series) and isinstance(X.index, pd.MultiIndex)


def is_nested(X: Any) -> bool:
    """Whether X has a row for each case, and series in its cells."""
    return isinstance(X, pd.DataFrame) and not is_long(X) and any(series_columns(X))


def series_columns(X: pd.DataFrame) -> Iterator[tuple[Any, Any]]:
    """Yield each column whose first cell that is not missing is a series, with that cell."""
    for place, dtype in enumerate(X.dtypes.values):
        if dtype.kind == "O":
            first = next((cell for cell in X.iloc[:, place].array if not _is_missing(cell)), None)
            if pd.api.types.is_list_like(first):
                yield X.columns[place], first


def channel_columns(X: pd.DataFrame) -> dict[Any, dict[str, Any]]:
    """For each column of 2D cells, map its channels' names to their keys within a cell."""
    found = {}
    for column, first in series_columns(X):
        if isinstance(first, pd.DataFrame) or (len(first) and np.ndim(next(iter(first))) == 1):
            keys = first.columns if isinstance(first, pd.DataFrame) else range(len(first))
            found[column] = {f"{column}.{key}" if X.shape[1] > 1 else str(key): key for key in keys}
    return found


def one_channel_each(X: pd.DataFrame) -> pd.DataFrame:
    """Give each channel of a (channels, time) array or of a frame its own column."""
    if not (wide := channel_columns(X)):
        return X
    columns = []
    for column, cells in X.items():
        if column not in wide:
            columns.append(pd.Series(cells.to_numpy(), name=column))
            continue
        keys = list(wide[column].values())
        rows = [_channels(cell, keys, f"{column!r} of case {i}") for i, cell in enumerate(cells)]
        for name, own in zip(wide[column], zip(*rows, strict=True), strict=True):
            columns.append(pd.Series(objects(own), name=name))
    return pd.concat(columns, axis=1).set_axis(X.index)


def objects(cells: Any) -> np.ndarray:
    """Return a 1D array of the cells, which numpy would otherwise stack."""
    return np.fromiter(cells, object, len(cells))


def _channels(cell: Any, keys: list[Any], owner: str) -> list[Any]:
    if _is_missing(cell):
        return [np.nan] * len(keys)
    if isinstance(cell, pd.DataFrame):
        if cell.shape[1] != len(keys) or set(cell.columns) != set(keys):
            raise ValueError(f"The cell {owner} has the columns {list(cell)}, and not {keys}.")
        return [cell[key] for key in keys]
    array = as_numbers(cell, f"The cell {owner}")
    if array.ndim != 2 or len(array) != len(keys):
        raise ValueError(
            f"The cell {owner} has shape {array.shape}, but must be (channels, time) with "
            f"{len(keys)} channels, as the first is. If it is (time, channels), transpose it."
        )
    return list(array)


def _is_missing(cell: Any) -> bool:
    return not pd.api.types.is_list_like(cell) and bool(pd.isna(cell))


def on_grid(rows: list[Any], times: list[Times | None], names: Names, clock: Clock | None) -> Read:
    """Return cases of shape (channels, time), from their (channels, rows) and the rows' times."""
    steps, clock = place_rows(times, clock)
    return Read(list(map(spread_rows, rows, steps, strict=True)), names, clock, steps)


def aligned(X: pd.DataFrame, order: Names = None) -> pd.DataFrame:
    """Put each case's `Readings` on one index, with the mean of any that share a time."""
    if not any(isinstance(cell, Readings) for _, cell in series_columns(X)):
        return X
    X = X.assign(**dict.fromkeys(set(order or ()) - set(map(str, X.columns)), np.nan))
    cells = X.to_numpy(object, copy=True)
    for row in cells:
        if not share_times(own := {i: c for i, c in enumerate(row) if isinstance(c, Readings)}):
            means = {
                i: pd.to_numeric(c.to_series()).groupby(level=0).mean() for i, c in own.items()
            }
            row[list(own)] = objects([c for _, c in pd.DataFrame(means).sort_index().items()])
    return pd.DataFrame(cells, X.index, X.columns)


def share_times(cells: dict[Any, Readings]) -> bool:
    """Whether they all have the same times, and none of them twice."""
    times = [cell.times for cell in cells.values()]
    return all(np.array_equal(t, times[0]) and (t[1:] > t[:-1]).all() for t in times)


def from_nested(X: pd.DataFrame, order: Names, clock: Clock | None) -> Read:
    X = aligned(one_channel_each(X), order)
    names = choose_names(X.columns, order)
    cells = X.to_numpy()[:, positions(X.columns, names, "X")]
    channels, times = [], []
    for cell in cells.flat:
        indexed = isinstance(cell, pd.Series | Readings)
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
            raise ValueError(NOT_A_SERIES.format(case, names[i]))
        if shape or not pd.isna(channels[i]):
            raise ValueError(
                f"The channels of case {case} have different lengths: {names[i]!r} has "
                f"{np.size(channels[i]):,} step(s), and {names[shapes.index(longest)]!r} has "
                f"{longest[0]:,}. If one ended early, pad it with NaN. Resample them to one rate "
                "or, at fit, give each its times, as gtnkron.from_table does."
            )
        channels[i] = np.full(longest, np.nan)  # A bare NaN is a channel that was not recorded.
    return as_numbers(channels, f"Case {case}")


def _check_aligned(cells: np.ndarray, clock: Clock | None, case: int) -> None:
    indexes = [cell.index for cell in cells if isinstance(cell, pd.Series | Readings) and len(cell)]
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
