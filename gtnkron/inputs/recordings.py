"""Recordings with a label for each row, and their tables of segments.

A segment runs from its start up to, and without, its stop. Both are values of the recording's
index if that tells the time or counts upwards, and otherwise positions.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from .foreign import Cube, convert, convert_case, convert_targets
from .frames import Readings, aligned, check_levels, is_long, is_nested, objects, one_channel_each
from .labels import as_labels, check_order, check_present
from .numbers import as_numbers, holds_numbers
from .static import check_no_static
from .timeline import parse_times, read_times

COLUMNS = ["start", "stop", "label"]
# With more numeric labels than this, they may be measurements.
MANY_CLASSES = 20


def as_recordings(X: Any) -> Any:
    """Return X as an array, or as a list with one item for each recording."""
    X = convert(X)
    if isinstance(X, Cube):
        return [pd.DataFrame(np.asarray(case).T, X.times, X.channels) for case in X.values]
    if is_long(X):
        check_levels(X)
        return _split(X)
    if is_nested(X):
        check_no_static(X)
        X = aligned(one_channel_each(X))
        return [_side_by_side(row, X.columns) for row in X.to_numpy()]
    if isinstance(X, pd.DataFrame):
        raise ValueError(
            "X is one table. If it is one recording, pass [X], and [y] for its labels."
        )
    listed = isinstance(X, list | tuple | pd.Series)
    return [convert_case(case) for case in X] if listed else X


def _side_by_side(cells: np.ndarray, names: pd.Index) -> pd.DataFrame:
    """Return one row of a nested frame as a frame. Aligning indexes is slow, so avoid it."""
    cells = objects([cell.to_series() if isinstance(cell, Readings) else cell for cell in cells])
    if all(isinstance(cell, pd.Series) and cell.index.equals(cells[0].index) for cell in cells):
        values = as_numbers([cell.values for cell in cells], "X")
        return pd.DataFrame(values.T, cells[0].index, names, copy=False)
    return pd.DataFrame(dict(zip(names, cells, strict=True)))


def _split(long: Any) -> list[Any]:
    parts = (part.droplevel(0) for _, part in long.groupby(level=0, sort=False))
    # The second level orders the rows even if it has no name.
    return [
        part if part.index.name or part.index.is_monotonic_increasing else part.rename_axis("time")
        for part in parts
    ]


def row_indexes(recordings: Any) -> list[pd.Index]:
    if not isinstance(recordings, list):
        return [pd.RangeIndex(recordings.shape[-1])] * recordings.shape[0]
    return [
        item.index if has_index(item) else pd.RangeIndex(np.shape(item)[-1]) for item in recordings
    ]


def has_index(recording: Any) -> bool:
    return isinstance(recording, pd.DataFrame | pd.Series)


def row_labels(X: Any, recordings: Any, y: Any, name: str) -> list[np.ndarray]:
    """Return each recording's labels in the order of its rows, with NaN or None for unlabelled."""
    check_present(y, name)
    if is_long(X) and (is_long(y) or (np.ndim(y) == 1 if has_index(y) else _is_flat(y))):
        by_row = _by_row(y.squeeze(axis=1) if isinstance(y, pd.DataFrame) else y, X.index, name)
        y = [part.to_numpy() for part in _split(pd.Series(by_row, X.index))]
    elif isinstance(y, pd.DataFrame) or _is_flat(y):
        raise ValueError(
            f"{name} must hold one item for each recording: a label for each of its steps, or a "
            f"table of {COLUMNS}. For one recording, pass [X] and [{name}]."
        )
    check_order(X, **{name: y})
    indexes, items = row_indexes(recordings), [convert_targets(item) for item in y]
    if len(items) != len(indexes):
        raise ValueError(f"X has {len(indexes)} recordings but {name} has {len(items)}.")
    for i, item in enumerate(items):  # An array has no index to match a Series with.
        if isinstance(item, pd.Series) and not has_index(recordings[i]):
            items[i] = item.reset_index(drop=True)
    labels = []
    for i, (item, index) in enumerate(zip(items, indexes, strict=True)):
        read = _from_table if _is_table(item) else _by_row
        try:
            labels.append(read(item, index, f"{name}[{i}]"))
        except ValueError as error:
            shape: Any = () if has_index(recordings[i]) else np.shape(recordings[i])
            if len(shape) != 2 or shape[0] <= shape[1]:
                raise
            raise ValueError(
                f"Recording {i} has shape {shape}, which means {shape[0]:,} channels of {shape[1]} "
                "steps. If it is (time, channels), transpose it: [x.T for x in X]."
            ) from error
    _warn_if_isolated(labels, name)
    return labels


def row_numbers(X: Any, recordings: Any, y: Any, name: str) -> list[pd.DataFrame]:
    """Return each recording's targets in the order of its rows, with a column for each."""
    check_present(y, name)

    def as_table(item: Any, index: pd.Index, owner: str) -> pd.DataFrame:
        item = item.to_series() if isinstance(item, Readings) else convert_case(item)
        if has_index(item) and index.dtype.kind in "iu" and index.name is None:
            item = item.rename_axis("row")  # Two slices of one table are matched by their rows.
        if np.ndim(item) not in (1, 2) or not (len(item) == len(index) or has_index(item)):
            raise ValueError(
                f"{owner} has shape {np.shape(item)}, but its recording has {len(index):,} steps. "
                "Give each step a number or a row of numbers, with NaN for what is not known."
            )
        columns = (
            pd.DataFrame(item).set_axis([0], axis=1) if np.ndim(item) == 1 else pd.DataFrame(item)
        )
        table = pd.DataFrame({k: _by_row(own, index, owner) for k, own in columns.items()}, index)
        if not all(holds_numbers(own) for _, own in table.items()):
            raise ValueError(
                f"{owner} does not hold numbers. Convert it with pd.to_numeric or, for a class at "
                "each step, use KronTimeSegmenter."
            )
        table.attrs = {"is_flat": np.ndim(item) == 1, "is_array": not has_index(item)}
        return table

    if is_long(X) and (has_index(y) or len(y) == len(X)):
        return _split(as_table(y, X.index, name))
    check_order(X, **{name: y})
    indexes = row_indexes(recordings)
    if isinstance(y, pd.DataFrame) or _is_flat(y) or len(y) != len(indexes):
        raise ValueError(
            f"{name} must hold an item for each of the {len(indexes)} recordings, with numbers for "
            f"each of its steps. For one recording, pass [X] and [{name}]. For one number a "
            "recording, use KronTimeRegressor."
        )
    # An array has no index to match a Series with.
    pairs = zip(y, recordings, strict=True)
    items = [
        own.reset_index(drop=True) if has_index(own) and not has_index(x) else own
        for own, x in pairs
    ]
    return [as_table(item, indexes[i], f"{name}[{i}]") for i, item in enumerate(items)]


def _warn_if_isolated(recordings: list[np.ndarray], name: str) -> None:
    """Single labelled steps far apart usually stand for the epochs that start there."""
    known = np.concatenate([pd.notna(labels) for labels in recordings])
    if 0 < known.mean() <= 0.25 and not (known[1:] & known[:-1]).any():
        warnings.warn(
            f"{name} labels only single steps, and leaves {1 - known.mean():.1%} of the steps "
            "unlabelled. If each label holds for an epoch, pass segments: pd.DataFrame({'start': "
            "y.index, 'stop': y.index + epoch, 'label': y.to_numpy()}).",
            stacklevel=5,
        )


def check_are_classes(labels: np.ndarray, sizes: np.ndarray) -> None:
    """Refuse measurements in place of classes, given each segment's label and length."""
    if pd.api.types.infer_dtype(labels) not in ("integer", "floating", "mixed-integer-float"):
        return
    values, ranks = np.unique(labels.astype(float), return_inverse=True)
    many = len(values) > MANY_CLASSES
    message = (
        f"y has {len(values):,} different numbers, which look like a continuous quantity and not "
        "classes. The segmenter predicts classes: for a number at each step, use "
        "KronTimeStepRegressor. If they are classes, convert them to text."
    )
    if (values % 1).any() or (many and np.median(sizes) <= 2):
        raise ValueError(message)
    # A slow quantity moves to nearby values, but so do classes that are numbered in their order.
    if many and np.median(abs(np.diff(ranks))) <= len(values) / MANY_CLASSES:
        warnings.warn(message, stacklevel=6)


def _is_flat(y: Any) -> bool:
    return pd.api.types.is_scalar(next(iter(y), None))


def _is_table(item: Any) -> bool:
    if isinstance(item, pd.DataFrame):
        return item.shape[1] != 1
    return len(item) == 0 or np.ndim(next(iter(item))) > 0


def _by_row(item: Any, index: pd.Index, name: str) -> np.ndarray:
    """A Series with an index of its own is matched by that, and anything else by position."""
    item = item.iloc[:, 0] if isinstance(item, pd.DataFrame) else item
    if isinstance(item, pd.Series) and item.name == "ilocs":
        raise ValueError(
            f"{name} is a table of change points, which has no labels. Pass a table of {COLUMNS}."
        )
    if isinstance(item, pd.Series) and not _follows_rows(item.index, index):
        item = item.dropna()
        if not (item.index.is_unique and item.index.isin(index).all()):
            raise ValueError(
                f"The index of {name} does not match its recording's. Give both the same times, "
                "or pass an array to match by position."
            )
        item = item.astype(object).reindex(index)
    labels = as_labels(
        item.astype(object) if isinstance(item, pd.Series) and item.hasnans else item
    )
    if labels.shape != (len(index),):
        raise ValueError(
            f"{name} has shape {labels.shape}, but its recording has {len(index):,} steps. Give "
            f"each step a label, or None; or pass a table of {COLUMNS}."
        )
    return labels


def _follows_rows(own: pd.Index, recording: pd.Index) -> bool:
    """Whether the index of some labels is the recording's, or only numbers the rows."""
    numbers_rows = own.dtype.kind in "iu" and own.name is None
    if numbers_rows and own.equals(pd.RangeIndex(len(own))):
        return True
    if len(own) != len(recording):
        return False
    if own.dtype.kind == recording.dtype.kind == "f":
        return np.allclose(own, recording, rtol=1e-12, atol=1e-12)
    return own.equals(recording) or (numbers_rows and not own.isin(recording).all())


def _from_table(item: Any, index: pd.Index, name: str) -> np.ndarray:
    table = pd.DataFrame(item) if len(item) else pd.DataFrame(columns=COLUMNS)
    if list(table.columns) == [0, 1, 2]:
        table.columns = COLUMNS
    if not set(COLUMNS) <= set(table.columns):
        raise ValueError(f"{name} needs the columns {COLUMNS}; got {list(table.columns)}.")
    order, times = timeline(index)
    labels = np.full(len(index), None, object)
    for start, stop, label in table[COLUMNS].itertuples(index=False):
        where = f"The segment ({start!r}, {stop!r}, {label!r}) of {name}"
        try:
            empty = not start < stop or start > times[-1] or stop <= times[0]
            rows = order[times.searchsorted(start) : times.searchsorted(stop)]
        except TypeError as error:
            raise ValueError(f"{where} is not in the recording's times, {times.dtype}.") from error
        if times.dtype.kind in "iu" and (start % 1 or stop % 1):
            raise ValueError(
                f"{where} is not in whole steps. Give the recording an index in those units."
            )
        if empty:
            raise ValueError(
                f"{where} is empty, or lies outside its recording, {times[0]} to {times[-1]}."
            )
        if (pd.notna(labels[rows]) & (labels[rows] != label)).any():
            raise ValueError(f"{where} overlaps another. A segment ends just before its stop.")
        labels[rows] = label
    return labels


def timeline(index: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Return the rows in order of time, and their times."""
    counts_up = index.dtype.kind in "iu" and index.is_monotonic_increasing
    if not counts_up and read_times(index, "a recording") is None:
        index = pd.RangeIndex(len(index))
    index = index if (parsed := parse_times(index)) is None else parsed
    order = np.arange(len(index)) if index.is_monotonic_increasing else index.argsort(kind="stable")
    return order, index[order]


def runs(codes: np.ndarray) -> np.ndarray:
    """Return where each run of equal values starts, and then the end of the last."""
    return np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1], [True]]))


def segments(
    index: pd.Index, codes: np.ndarray, confidence: np.ndarray, classes: np.ndarray, hole: int
) -> pd.DataFrame:
    """Return a row for each run of one class. A code of -1 belongs to no segment.

    A run also ends where the next row comes more than `hole` usual intervals later.
    """
    order, times = timeline(index)
    codes, confidence = codes[order], confidence[order]
    ticks = times.asi8 if times.dtype.kind in "MmO" else times.to_numpy()
    gaps = np.diff(ticks)
    if (moving := np.flatnonzero(gaps > 0)).size:
        at = moving[gaps[moving[:1000]].argsort()[min(len(moving), 1000) // 2]]
        usual, breaks = times[at + 1] - times[at], np.append(gaps > hole * gaps[at], True)
    else:
        usual = 1 if times.dtype.kind in "iu" else times[0] - times[0]
        breaks = np.append(gaps > 0, True)
    edges = np.union1d(runs(codes), np.flatnonzero(breaks) + 1)
    firsts, lasts = edges[:-1], edges[1:] - 1
    following = times[edges[1:].clip(max=len(times) - 1)]
    table = {
        "start": times[firsts],
        "stop": following.where(~breaks[lasts], times[lasts] + usual),
        "label": classes[codes[firsts]],
        "confidence": np.add.reduceat(confidence, firsts, dtype=float) / np.diff(edges),
    }
    return pd.DataFrame(table)[codes[firsts] >= 0]


def like(X: Any, items: Any, results: list[np.ndarray], columns: Any = None) -> Any:
    """Put each recording's result, which has an entry for each row, on the index that X has."""
    if is_long(X):
        rows = np.argsort(pd.factorize(X.index.codes[0])[0], kind="stable")
        return with_index(np.concatenate(results)[rows.argsort()], X.index, columns)
    if not isinstance(items, list):
        return results
    pairs = zip(results, items, strict=True)
    return [with_index(own, item.index, columns) if has_index(item) else own for own, item in pairs]


def with_index(values: np.ndarray, index: pd.Index, columns: Any) -> Any:
    if values.ndim == 1:
        return pd.Series(values, index)
    return pd.DataFrame(values.reshape(len(index), len(columns)), index, columns, copy=False)


def joined(X: Any, tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Join a table for each recording, under its position or its id in a MultiIndex."""
    ids = X.index.unique(0) if is_long(X) else range(len(tables))
    return pd.concat(tables, keys=ids, names=["case"]).reset_index(0).reset_index(drop=True)
