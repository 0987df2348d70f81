"""Read other libraries' containers through their own interfaces, without importing them."""

import re
from collections.abc import Iterator, Mapping, ValuesView
from itertools import islice
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse

from .numbers import as_numbers

NATIVE = (np.ndarray, pd.DataFrame, pd.Series, list, tuple)
TIME_NAME = re.compile(
    r"(?!.*(?<![a-z])id$)(^|.*[^a-z])((date)?time(stamp|point|step)?|step|date|second|minute|hour"
    r"|tick|frame|day|cycle|t|m?s)s?($|[^a-z])",
    re.I,
)
CHANNEL_NAME = re.compile(r"ch|.*(chan|variable|feature|sensor|axis|lead|electrode|band)", re.I)


class Cube(NamedTuple):
    """A (cases, channels, time) array with the index of each dimension that has one."""

    values: Any
    ids: pd.Index | None
    channels: pd.Index | None
    times: pd.Index | None


class Stored:
    """An h5py, zarr or Dask array, of which numpy's indexing reads only what it selects."""

    def __init__(self, array: Any) -> None:
        self.array, self.dtype = array, np.dtype(array.dtype)
        self.shape, self.ndim = tuple(array.shape), len(array.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, *rest = key if isinstance(key, tuple) else (key,)
        if not isinstance(rows, np.ndarray):
            return as_numbers(self.array[key], "X")
        wanted, order = np.unique(rows, return_inverse=True)  # h5py takes only rising rows.
        whole = wanted[-1] - wanted[0] + 1 == len(wanted)
        chosen = slice(int(wanted[0]), int(wanted[-1]) + 1) if whole else wanted
        return as_numbers(self.array[(chosen, *rest)], "X")[order]


class OneChannel(Stored):
    """Such an array without an axis for its one channel."""

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.shape, self.ndim = (*self.shape[:-1], 1, self.shape[-1]), self.ndim + 1

    def __getitem__(self, key: Any) -> np.ndarray:
        *rows, _, steps = key
        return super().__getitem__((*rows, steps))[..., None, :]


def is_stored(X: Any) -> bool:
    return hasattr(X, "chunks") and hasattr(X, "dtype") and not is_xarray(X)


def is_xarray(X: Any) -> bool:
    return hasattr(type(X), "dims") and hasattr(type(X), "coords")


def convert(X: Any) -> Any:
    """Return a table as a pandas frame, an xarray as a `Cube`, and an iterator as a list."""
    if isinstance(X, NATIVE):
        return X
    if isinstance(X, Iterator | ValuesView):
        return list(X)
    if not is_xarray(X):
        _check_readable(X)
        return _from_table(X)
    X = _in_our_order(X, ("case", "channel", "time"))
    indexes = [X.indexes.get(dim) for dim in X.dims]
    if X.ndim == 2 and indexes[1] is not None:
        return Cube(X.data[:, None], indexes[0], None, indexes[1])
    return Cube(X.data, *indexes) if X.ndim == 3 else X.data


def convert_targets(y: Any) -> Any:
    """Return y as pandas or numpy holds it, if it is another kind of table or is sparse."""
    if hasattr(y, "compute"):
        return y.compute()
    if issparse(y):
        return y.toarray()
    return y if isinstance(y, NATIVE) else _from_table(y)


def convert_case(case: Any) -> Any:
    """Return one case as a pandas frame with a row a step, if it is a table or an xarray."""
    if isinstance(case, NATIVE):
        return case
    if is_xarray(case):
        case = _in_our_order(case, ("channel", "time"))
        return case.T.to_pandas() if case.indexes else case.data
    _check_readable(case)
    frame = _from_table(case)
    if isinstance(frame, pd.DataFrame):  # A table without an index keeps its times in a column.
        clocks = [name for name, dtype in frame.dtypes.items() if dtype.kind in "Mm"]
        return frame.set_index(clocks[0]) if len(clocks) == 1 else frame
    return frame


def _check_readable(X: Any) -> None:
    is_group = isinstance(X, Mapping) or hasattr(X, "array_keys")  # An h5py, npz or zarr file.
    if is_group and not issparse(X):
        raise TypeError(
            f"Got a {type(X).__name__} with the keys {list(islice(X.keys(), 5))}. Pass the one "
            "array that holds the cases, X[key], or a list of them: [X[key] for key in X]."
        )
    if hasattr(X, "compute_chunk_sizes") and np.isnan(X.shape).any():
        raise ValueError(
            f"X has a Dask array of unknown size, {X.shape}. Call its compute_chunk_sizes() first."
        )


def _from_table(X: Any) -> Any:
    table = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(table, nw.Series) and table.dtype.is_nested():
        return _column(table)
    if not isinstance(table, nw.DataFrame):
        return X
    frame = pd.DataFrame({name: _column(table[name]) for name in table.columns})
    for name, dtype in table.schema.items():
        if zone := getattr(dtype, "time_zone", None):
            frame[name] = frame[name].dt.tz_localize("UTC").dt.tz_convert(zone)
    return frame


def _column(column: nw.Series[Any]) -> Any:
    """Return a column's values. Lists become the cells of a nested frame."""
    if isinstance(column.dtype, nw.Struct):
        raise TypeError(f"The column {column.name!r} holds structs. Unnest it into its fields.")
    if not column.dtype.is_nested():
        return column.to_numpy()
    return pd.Series(column.to_list(), dtype=object)


def _in_our_order(array: Any, roles: tuple[str, ...]) -> Any:
    """Move the dimensions whose role is clear to their places. The others keep their order."""
    array = array.to_dataarray("channel") if hasattr(array, "data_vars") else array
    roles = roles if array.ndim == len(roles) else ("case", "time")
    if array.ndim != len(roles):
        return array

    def find(pattern: re.Pattern[str], kinds: str, among: list[Any]) -> Any:
        named = [dim for dim in among if pattern.match(str(dim))][-1:]
        typed = [dim for dim in among if dim in array.indexes and array[dim].dtype.kind in kinds]
        return next((found[0] for found in (named, typed) if len(found) == 1), None)

    rest, places = list(array.dims), {}
    for role, pattern, kinds in (("time", TIME_NAME, "Mm"), ("channel", CHANNEL_NAME, "")):
        if role in roles and (dim := find(pattern, kinds, rest)) is not None:
            places[role] = rest.pop(rest.index(dim))
    return array.transpose(*(places[role] if role in places else rest.pop(0) for role in roles))
