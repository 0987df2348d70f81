"""Put values computed for each channel and step back into the form that X had."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.schema import Schema
from .arrays import is_table
from .foreign import convert, convert_case, is_xarray
from .frames import Readings, channel_columns, is_long, is_nested, objects, one_channel_each
from .schema import conform
from .static import split_static


def shaped_with_static(X: Any, cases: list[np.ndarray], static: np.ndarray, schema: Schema) -> Any:
    """Also lay out (cases, columns) values. Where a case has many rows, they share its value."""
    X = convert(X)
    series = shaped_like(split_static(X, schema.static)[0], cases, schema)

    def joined(out: pd.DataFrame, values: np.ndarray, like: pd.DataFrame) -> pd.DataFrame:
        labels = {str(column): column for column in like}
        for name, own in zip(schema.static, values.T, strict=True):
            out[labels[name]] = own
        return out[like.columns]

    if not isinstance(X, pd.DataFrame):
        triples = zip(series, static, map(convert_case, X), strict=True)
        return [joined(out, own / len(out), like) for out, own, like in triples]
    if is_long(X):
        owners = pd.factorize(X.index.codes[0])[0]
        static = (static / np.bincount(owners)[:, None])[owners]
    return joined(series, static, X)


def shaped_like(X: Any, cases: list[np.ndarray], schema: Schema) -> Any:
    """Return `cases`, each (channels, time), laid out like X, with zeros for its padding."""
    schema = replace(schema, missing_values=())  # The number of a cell may equal one of them.

    def traced(shape: tuple[int, ...], as_X: Callable[[np.ndarray], Any], own: Any) -> np.ndarray:
        """Number the cells of a container and read it again, to see where each value went."""
        out = np.zeros(np.prod(shape), np.float32)
        panel = conform(schema, as_X(np.arange(out.size).reshape(shape)))
        for i, case in enumerate(own):
            origins = panel.case(i)[:, : case.shape[1]]
            held = ~np.isnan(origins)
            out[origins[held].astype(int)] = case[held]
        return out.reshape(shape)

    def like_item(item: Any, case: np.ndarray) -> Any:
        if isinstance(item, pd.DataFrame):
            return _frame(traced(item.shape, lambda a: [_frame(a, item)], [case]), item)
        if isinstance(item, pd.Series):
            return traced(item.shape, lambda a: [pd.Series(a, item.index)], [case])
        return _padded(case, np.shape(item)[-1]).reshape(np.shape(item))

    if is_xarray(X):
        X = X.to_dataarray("channel") if hasattr(X, "data_vars") else X
        return X.copy(data=traced(X.shape, lambda a: X.copy(data=a), cases))
    if is_nested(table := convert(X)):  # Such as polars's.
        X = table
    if isinstance(X, pd.DataFrame) and is_long(X):
        return _frame(traced(X.shape, lambda a: _frame(a, X), cases), X)
    if is_nested(X):
        if channel_columns(X):
            return _regrouped(shaped_like(one_channel_each(X), cases, schema), X)
        names = schema.channel_names
        order = [names.index(str(column)) for column in X] if names else slice(None)
        rows = zip(X.to_numpy(), cases, strict=True)
        cells = [
            [_like_cell(*pair, schema) for pair in zip(row, case[order], strict=True)]
            for row, case in rows
        ]
        return pd.DataFrame(cells, X.index, X.columns)
    if is_table(X) or getattr(X, "ndim", None) == 3:
        shape = tuple(np.shape(X))
        out = np.stack([_padded(case, shape[-1]) for case in cases]).reshape(shape)
        return _frame(out, X) if isinstance(X, pd.DataFrame) else out
    return [like_item(convert_case(item), case) for item, case in zip(X, cases, strict=True)]


def _regrouped(channels: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
    """Put the channels that shared a cell of X back into one."""
    out = channels.reindex(columns=X.columns)
    for column, keys in channel_columns(X).items():
        rows = channels[list(keys)].to_numpy()
        cells = [
            pd.concat(list(row), axis=1, keys=list(keys.values()))[cell.columns]
            if isinstance(cell, pd.DataFrame)
            else np.stack(list(row))
            for row, cell in zip(rows, X[column], strict=True)
        ]
        out[column] = objects(cells)
    return out


def _like_cell(cell: Any, channel: np.ndarray, schema: Schema) -> pd.Series:
    cell = cell.to_series() if isinstance(cell, Readings) else cell
    if not isinstance(cell, pd.Series):
        return pd.Series(_padded(channel[None], max(np.size(cell), len(channel)))[0])
    return pd.Series(shaped_like([cell], [channel[None]], schema)[0], cell.index)


def _frame(values: np.ndarray, like: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(values, like.index, like.columns)


def _padded(case: np.ndarray, length: int) -> np.ndarray:
    return np.pad(case, ((0, 0), (0, length - case.shape[1])))
