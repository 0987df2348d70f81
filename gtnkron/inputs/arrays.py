"""Turn whatever users pass as X into a checked `Panel`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import check_array
from torch.utils.data import DataLoader, Dataset

from ..data.panel import Clock, Panel
from . import foreign, frames
from .frames import Names, Read, is_long, is_nested
from .numbers import as_missing, as_numbers, frame_values
from .timeline import Times, place_rows, read_times, spread_rows

LAYOUTS = (
    "(cases, channels, time), (cases, time) for one channel, or a list of (channels, time) arrays"
)


def is_table(X: Any) -> bool:
    """Whether X is a flat (cases, time) table, to which scikit-learn's rules on columns apply."""
    if isinstance(X, pd.DataFrame):
        return not is_long(X) and not is_nested(X)
    if isinstance(X, list) and X and all(isinstance(row, list) and row for row in X):
        return np.isscalar(X[0][0]) and len({len(row) for row in X}) == 1
    return len(getattr(X, "shape", ())) == 2


def as_panel(
    X: Any,
    channel_names: Names = None,
    clock: Clock | None = None,
    missing_values: Any = (),
    has_static: bool = False,
) -> Panel:
    """Check X and describe it. Its channels follow `channel_names`, and its times `clock`.

    Both are None at fit. If X `has_static` columns, a case without readings is one missing step.
    """
    X = foreign.convert(X)
    if isinstance(X, Panel):
        return X
    if isinstance(X, foreign.Cube):
        read = _from_cube(X, channel_names, clock)
    elif isinstance(X, pd.DataFrame) and is_long(X):
        read = frames.from_multiindex(X, channel_names, clock)
    elif is_nested(X):
        read = _from_nested(X, channel_names, clock)
    elif is_collection(X):
        read = _from_collection(list(X), channel_names, clock)
    else:
        read = Read(_from_array(X))
    if has_static and isinstance(read.cases, list):
        cases = [c if c.shape[1] else np.full((c.shape[0], 1), np.nan, "f4") for c in read.cases]
        read = read._replace(cases=cases)
    rows, lengths = np.arange(len(read.cases)), _lengths(read.cases)
    panel = Panel(rows=rows, lengths=lengths, ids=case_ids(X), **read._asdict())
    return _find_missing(panel.blanking(as_missing(missing_values)), has_static)


def case_ids(X: Any) -> pd.Index | None:
    if isinstance(X, pd.DataFrame) and is_long(X):
        return X.index.unique(0)
    if isinstance(X, foreign.Cube):
        return X.ids
    return X.index if isinstance(X, pd.DataFrame | pd.Series) else None


def is_collection(X: Any) -> bool:
    if isinstance(X, np.ndarray | pd.Series):
        return X.dtype == object and X.ndim == 1
    return isinstance(X, list | tuple)


def _from_array(X: Any) -> Any:
    if X is None or issparse(X) or isinstance(X, str | Dataset | DataLoader):
        kind = "sparse data" if issparse(X) else type(X).__name__
        raise TypeError(f"X must be dense: {LAYOUTS}. Got {kind}.")
    columns = getattr(X, "columns", None)
    if isinstance(columns, pd.MultiIndex) and columns.levshape[0] > 1:
        raise ValueError(
            "X has several levels of columns, such as (channel, time). Move time to the index "
            "with X.stack(), so that the rows are (case, time) and the columns are channels."
        )
    array = frame_values(X, "X") if isinstance(X, pd.DataFrame) else _array(X, "X")
    if array.ndim not in (2, 3):
        raise ValueError(
            f"X has shape {array.shape}. Reshape your data to {LAYOUTS}; "
            "X[None] makes a batch of one case."
        )
    if 0 in array.shape:
        check_array(np.empty(array.shape), allow_nd=True)  # Raises in scikit-learn's words.
    return array if array.ndim == 3 else _one_channel(array)


def _array(values: Any, owner: str) -> Any:
    """Return an array of real numbers. One that is stored elsewhere stays there."""
    if not foreign.is_stored(values):
        return as_numbers(values, owner)
    as_numbers(np.empty(0, values.dtype), owner)
    return foreign.Stored(values)


def _one_channel(array: Any) -> Any:
    stored = isinstance(array, foreign.Stored)
    return foreign.OneChannel(array.array) if stored else array[..., None, :]


def _from_cube(X: foreign.Cube, order: Names, clock: Clock | None) -> Read:
    values, names = X.values, None
    if X.channels is not None:
        names = frames.choose_names(X.channels, order)
        if isinstance(places := frames.positions(X.channels, names, "X"), list):
            values = values[:, places]  # Even a slice would read a stored array.
    (steps,), clock = place_rows([None if X.times is None else read_times(X.times, "X")], clock)
    cases = _from_array(values if steps is None else spread_rows(as_numbers(values, "X"), steps))
    return Read(cases, names, clock)


def _from_nested(X: pd.DataFrame, order: Names, clock: Clock | None) -> Read:
    cells = list(X.to_numpy().flat) if X.shape[1] == 1 else []
    if cells and all(isinstance(cell, pd.DataFrame) for cell in cells):
        return _from_collection(cells, order, clock)  # Far faster than channel by channel.
    return frames.from_nested(X, order, clock)


def _from_collection(items: list[Any], order: Names, clock: Clock | None) -> Read:
    if not items:
        raise ValueError("X has no cases.")
    items = list(map(foreign.convert_case, items))
    first = next((item for item in items if isinstance(item, pd.DataFrame)), None)
    names = None if first is None else frames.choose_names(first.columns, order)
    cases, columns, places = [], None, None
    times: list[Times | None] = []
    for i, item in enumerate(items):
        owner, indexed = f"Case {i}", isinstance(item, pd.DataFrame | pd.Series)
        times.append(read_times(item.index, owner.lower()) if indexed else None)
        if isinstance(item, pd.DataFrame):
            if columns is None or not item.columns.equals(columns):
                columns, places = item.columns, frames.positions(item.columns, names, owner)
            if order == () and isinstance(places, list):
                raise ValueError(
                    f"{owner} has its columns in another order than the frames before it, and the "
                    "model was fitted without names. Give every frame the order used at fit."
                )
            cases.append(frame_values(item, owner).T[places])
            continue
        if hasattr(item, "columns"):  # As an array, its rows would be taken for channels.
            raise TypeError(f"{owner} is an unknown kind of table. Convert it with .to_pandas().")
        case = _array(item, owner)
        if case.ndim not in (1, 2):
            raise ValueError(f"{owner} has shape {case.shape}. Reshape your data to {LAYOUTS}.")
        cases.append(case if case.ndim == 2 else _one_channel(case))
    return frames.on_grid(cases, times, names, clock)


def _lengths(cases: Any) -> np.ndarray:
    shapes: Sequence[tuple[int, ...]]
    shapes = [case.shape for case in cases] if isinstance(cases, list) else [cases.shape[1:]]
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


def _find_missing(panel: Panel, may_be_empty: bool) -> Panel:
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
                "Replace it with NaN, or name it in missing_values, to treat it as missing."
            )
        steps, missing = np.arange(x.shape[2]), np.isnan(x)
        seen = ~missing.all(1) & (steps < lengths[indices, None])
        if not may_be_empty and not seen.any(1).all():
            raise ValueError(f"Case {indices[seen.any(1).argmin()]} is all NaN. Remove it.")
        lengths[indices] = (seen * (steps + 1)).max(1).clip(min=1)
        has_gaps |= bool((missing.any(1) & (steps < lengths[indices, None])).any())
    return replace(panel, lengths=lengths, has_gaps=has_gaps)
