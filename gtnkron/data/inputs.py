"""Turn whatever users pass as X into a checked `Panel`."""

from collections.abc import Iterator, Sequence, ValuesView
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import issparse
from sklearn.utils import check_array

from .panel import Panel

Names = tuple[str, ...] | None
Cases = np.ndarray | list[np.ndarray]

LAYOUTS = (
    "(cases, channels, time), (cases, time) for one channel, or a list of (channels, time) arrays"
)


def is_table(X: Any) -> bool:
    """Whether X is a flat (cases, time) table, to which scikit-learn's rules on columns apply."""
    if isinstance(X, pd.DataFrame):
        return not isinstance(X.index, pd.MultiIndex) and not _is_nested(X)
    if isinstance(X, list) and X and all(isinstance(row, list) and row for row in X):
        return np.isscalar(X[0][0]) and len({len(row) for row in X}) == 1
    return getattr(X, "ndim", None) == 2


def as_panel(X: Any, channel_names: Names = None) -> Panel:
    """Check X and describe it. Named channels are put in the order of `channel_names`."""
    if isinstance(X, pd.DataFrame) and isinstance(X.index, pd.MultiIndex):
        cases, names = _from_multiindex(X, channel_names)
    elif isinstance(X, pd.DataFrame) and _is_nested(X):
        cases, names = _from_nested(X, channel_names)
    elif _is_collection(X):
        cases, names = _from_collection(list(X), channel_names)
    else:
        cases, names = _from_array(X), None
    panel = Panel(cases, np.arange(len(cases)), _lengths(cases), names)
    return _find_missing(panel)


def _is_nested(X: pd.DataFrame) -> bool:
    return X.size > 0 and any(
        isinstance(cell, pd.Series | np.ndarray | list) for cell in X.iloc[0, :99]
    )


def _is_collection(X: Any) -> bool:
    if isinstance(X, np.ndarray | pd.Series):
        return X.dtype == object and X.ndim == 1
    return isinstance(X, list | tuple | Iterator | ValuesView)


def _from_array(X: Any) -> np.ndarray:
    if X is None or issparse(X) or isinstance(X, str | dict):
        kind = "sparse data" if issparse(X) else type(X).__name__
        raise TypeError(f"X must be dense: {LAYOUTS}. Got {kind}.")
    if (
        isinstance(X, pd.DataFrame)
        and isinstance(X.columns, pd.MultiIndex)
        and X.columns.levshape[0] > 1
    ):
        raise ValueError(
            "X has several levels of columns, such as (channel, time). Move time to the index "
            "with X.stack(), so that the rows are (case, time) and the columns are channels."
        )
    array = _frame_values(X, "X") if isinstance(X, pd.DataFrame) else _numbers(X, "X")
    if array.ndim not in (2, 3):
        raise ValueError(
            f"X has shape {array.shape}. Reshape your data to {LAYOUTS}; "
            "X[None] makes a batch of one case."
        )
    if array.size == 0:
        check_array(array, allow_nd=True)  # Raises in scikit-learn's words for 2D input.
    return array[:, None] if array.ndim == 2 else array


def _from_collection(items: list[Any], order: Names) -> tuple[Cases, Names]:
    if not items:
        raise ValueError("X has no cases.")
    names = None
    if isinstance(items[0], pd.DataFrame):
        names = _choose_names(items[0].columns, order)
    cases, columns, positions = [], None, None
    for i, item in enumerate(items):
        if isinstance(item, pd.DataFrame):
            if columns is None or not item.columns.equals(columns):
                columns, positions = item.columns, _positions(item.columns, names, f"Case {i}")
            case = _frame_values(item, f"Case {i}").T
            cases.append(case if positions is None else case[positions])
            continue
        if hasattr(item, "columns"):  # As an array, its rows would be taken for channels.
            raise TypeError(f"Case {i} is a table, but not pandas's. Convert it with .to_pandas().")
        case = _numbers(item, f"Case {i}")
        if case.ndim not in (1, 2):
            raise ValueError(f"Case {i} has shape {case.shape}. Reshape your data to {LAYOUTS}.")
        cases.append(case[None] if case.ndim == 1 else case)
    return cases, names


def _from_nested(X: pd.DataFrame, order: Names) -> tuple[Cases, Names]:
    names = _choose_names(X.columns, order)
    positions = _positions(X.columns, names, "X")
    cases = []
    for i, cells in enumerate(X.to_numpy() if positions is None else X.to_numpy()[:, positions]):
        channels = [cell.values if isinstance(cell, pd.Series) else cell for cell in cells]
        shapes = [np.shape(channel) for channel in channels]
        if () in shapes:  # A bare NaN stands for a channel that was not recorded.
            channels = [
                np.full(max(shapes), np.nan) if not shape and pd.isna(channel) else channel
                for channel, shape in zip(channels, shapes, strict=True)
            ]
            shapes = [np.shape(channel) for channel in channels]
        if len(set(shapes)) > 1:
            raise ValueError(
                f"The channels of case {i} have different lengths, "
                f"{[np.size(channel) for channel in channels]}. Resample them to one rate, "
                "or mark the missing steps with NaN."
            )
        cases.append(_numbers(channels, f"Case {i}"))
    return cases, names


def _from_multiindex(X: pd.DataFrame, order: Names) -> tuple[Cases, Names]:
    """Cases come in order of first appearance, and each case's rows in order of time."""
    if X.index.nlevels != 2 or X.empty:
        raise ValueError(
            "A MultiIndex frame needs rows, and two index levels, (case, time); "
            f"X has {len(X)} rows and {X.index.nlevels} levels."
        )
    if min(codes.min() for codes in X.index.codes) < 0:
        raise ValueError("The index of X has a missing case or time. Drop or fill those rows.")
    names = _choose_names(X.columns, order)
    positions = _positions(X.columns, names, "X")
    values = _frame_values(X, "X").T
    values = values if positions is None else values[positions]
    case, ids = pd.factorize(X.index.codes[0])
    times = X.index.levels[1]
    if pd.api.types.is_string_dtype(times):
        raise ValueError(
            f"The time level of X holds text, such as {times[0]!r}, whose order is ambiguous. "
            "Convert it with pd.to_datetime or pd.to_numeric."
        )
    key = case * len(times) + times.argsort().argsort()[X.index.codes[1]]
    if (np.diff(key) <= 0).any():
        by_time = np.argsort(key, kind="stable")
        values, repeats = values[:, by_time], by_time[1:][np.diff(key[by_time]) == 0]
        if len(repeats):
            raise ValueError(
                f"X has two rows for (case, time) {X.index[repeats[0]]}. Keep one of them."
            )
    edges = [0, *np.bincount(case, minlength=len(ids)).cumsum().tolist()]
    return [values[:, start:stop] for start, stop in pairwise(edges)], names


def _choose_names(columns: pd.Index, order: Names) -> Names:
    return order or tuple(str(column) for column in columns)


def _positions(columns: pd.Index, names: Names, owner: str) -> list[int] | None:
    """Return where each of `names` stands in `columns`, or None if they are in order already."""
    found = [str(column) for column in columns]
    if len(set(found)) < len(found):
        raise ValueError(f"{owner} has repeated column names, {found}. Give each channel its own.")
    if names is None or found == list(names):
        return None
    if set(found) != set(names):
        raise ValueError(
            f"{owner} has other channels than expected. "
            f"Missing: {[name for name in names if name not in found]}. "
            f"Unexpected: {[name for name in found if name not in names]}. "
            "Rename or drop columns; fill a channel that was not recorded with NaN."
        )
    return [found.index(name) for name in names]


def _frame_values(frame: pd.DataFrame, owner: str) -> np.ndarray:
    values = frame.values
    if values.dtype.kind in "fiub":
        return values
    for name, column in frame.items():
        kind = pd.api.types.infer_dtype(column.dropna())
        if kind not in ("floating", "integer", "mixed-integer-float", "boolean", "empty"):
            raise ValueError(
                f"{owner} has a column {name!r} of {kind} values, but channels hold real numbers. "
                "Drop it, move it to the index, or convert it with pd.to_numeric."
            )
    return frame.astype("Float64").to_numpy(np.float64, na_value=np.nan)


def _numbers(values: Any, owner: str) -> np.ndarray:
    """Return a real array, as a view where there is one."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    elif isinstance(values, list | tuple) and np.ma.MaskedArray in map(type, values):
        values = [_numbers(part, owner) for part in values]
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
    except ValueError as error:
        raise ValueError(f"{owner} is not a rectangular array of numbers: {error}") from error
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the two parts as two channels.")
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{owner} holds {array.dtype} values, not numbers. Convert it to float.")
    return array


def _lengths(cases: Cases) -> np.ndarray:
    shapes: Sequence[tuple[int, ...]]
    shapes = [cases.shape[1:]] if isinstance(cases, np.ndarray) else [case.shape for case in cases]
    for i, shape in enumerate(shapes):
        if 0 in shape:
            raise ValueError(f"Case {i} is empty: its shape is {shape}. Remove it.")
        if shape[0] != shapes[0][0]:
            transposed = shape[1] == shapes[0][1]
            raise ValueError(
                f"Case {i} has shape {shape} and case 0 has {shapes[0]}, but every case must be "
                "(channels, time) with the same channels. "
                + (
                    "If these are (time, channels), pass [case.T for case in X]."
                    if transposed
                    else "Fill a channel that was not recorded with NaN."
                )
            )
    return np.full(len(cases), [shape[1] for shape in shapes])


def _find_missing(panel: Panel) -> Panel:
    """Refuse inf, take trailing NaN off the lengths, and note whether other NaN remain."""
    lengths, has_gaps = panel.lengths.copy(), False
    for indices in panel.chunks():
        x = panel.read(indices)
        if np.isfinite(x).all():
            continue
        if np.isinf(x).any():
            case, channel, step = np.argwhere(np.isinf(x))[0]
            name = repr(panel.channel_names[channel]) if panel.channel_names else channel
            raise ValueError(
                f"Case {indices[case]} has inf in channel {name} at step {step}. "
                "Replace it with NaN to treat it as missing."
            )
        steps, missing = np.arange(x.shape[2]), np.isnan(x)
        seen = ~missing.all(1) & (steps < lengths[indices, None])
        if not seen.any(1).all():
            raise ValueError(f"Case {indices[seen.any(1).argmin()]} is all NaN. Remove it.")
        lengths[indices] = x.shape[2] - seen[:, ::-1].argmax(1)
        has_gaps |= bool((missing.any(1) & (steps < lengths[indices, None])).any())
    return replace(panel, lengths=lengths, has_gaps=has_gaps)
