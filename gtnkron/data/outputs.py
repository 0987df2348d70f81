"""Put values computed for each channel and step back into the form that X had."""

from typing import Any

import numpy as np
import pandas as pd

from .inputs import Names, as_panel, is_table


def shaped_like(X: Any, cases: list[np.ndarray], names: Names) -> Any:
    """Return `cases`, each (channels, time), laid out like X, with zeros for its padding."""
    if isinstance(X, pd.DataFrame) and isinstance(X.index, pd.MultiIndex):
        return _like_frame(X, cases, names, lambda numbered: numbered)
    if is_table(X) or getattr(X, "ndim", None) == 3:
        shape = tuple(np.shape(X))
        out = np.stack([_padded(case, shape[-1]) for case in cases]).reshape(shape)
        return pd.DataFrame(out, X.index, X.columns) if isinstance(X, pd.DataFrame) else out
    if isinstance(X, pd.DataFrame):
        order = [names.index(str(column)) for column in X] if names else slice(None)
        rows = zip(X.to_numpy(), cases, strict=True)
        cells = [list(map(_like_cell, row, case[order])) for row, case in rows]
        return pd.DataFrame(cells, X.index, X.columns)
    return [_like_item(item, case, names) for item, case in zip(X, cases, strict=True)]


def _like_cell(cell: Any, channel: np.ndarray) -> pd.Series:
    size = max(np.size(cell), len(channel))
    return pd.Series(
        _padded(channel[None], size)[0], cell.index if isinstance(cell, pd.Series) else None
    )


def _like_item(item: Any, case: np.ndarray, names: Names) -> Any:
    if isinstance(item, pd.DataFrame):
        return _like_frame(item, [case], names, lambda numbered: [numbered])
    return _padded(case, np.shape(item)[-1]).reshape(np.shape(item))


def _like_frame(frame: pd.DataFrame, cases: list[np.ndarray], names: Names, as_X: Any) -> Any:
    """Number the frame's cells and read it again, to see where each value came from."""
    numbers = np.arange(frame.size).reshape(frame.shape)
    origins = as_panel(as_X(pd.DataFrame(numbers, frame.index, frame.columns)), names).cases
    out = np.zeros(frame.size, np.float32)
    for origin, case in zip(origins, cases, strict=True):
        out[origin[:, : case.shape[1]]] = case
    return pd.DataFrame(out.reshape(frame.shape), frame.index, frame.columns)


def _padded(case: np.ndarray, length: int) -> np.ndarray:
    return np.pad(case, ((0, 0), (0, length - case.shape[1])))
