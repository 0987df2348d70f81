"""Tell the layouts of frames apart, and take apart cells that hold several channels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from .numbers import as_numbers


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
