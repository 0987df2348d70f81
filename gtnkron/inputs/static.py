"""Take the static columns, which have one value for each case, out of X."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..data.panel import sentinels
from .arrays import is_collection
from .cells import series_columns
from .foreign import convert_case
from .frames import check_levels, is_long, is_nested
from .numbers import holds_numbers


def find_static(X: Any, codes: bool) -> tuple[str, ...]:
    """Return the names of the columns that cannot be channels.

    With `codes`, include categories of numbers that have one value in each case.
    """
    if is_nested(X):  # A column of NaN alone is a channel that was never recorded.
        series = series_columns(X)
        return tuple(str(c) for c, own in X.items() if c not in series and own.notna().any())
    frames = [X] if is_long(X) else list(map(convert_case, X)) if is_collection(X) else []
    frames = [frame for frame in frames if isinstance(frame, pd.DataFrame)]
    if not frames:
        return ()
    # A column that the first case lacks may hold text in the others.
    shown = frames if len(frames) > 1 and frames[0].isna().all().any() else frames[:1]
    found = {}
    for frame in shown:
        for place, (name, dtype) in enumerate(frame.dtypes.items()):
            if dtype.kind != "O" or name in found:
                continue
            is_code = codes and isinstance(dtype, pd.CategoricalDtype) and frame.shape[1] > 1
            if not holds_numbers(frame.iloc[:, place]) or (is_code and _is_constant(frames, name)):
                found[name] = str(name)
    return tuple(found.values())


def _is_constant(frames: list[pd.DataFrame], name: Any) -> bool:
    """Whether a column has at most one value in each case."""
    columns = (frame[name] for frame in frames if name in frame)
    counts = (c.groupby(c.index.codes[0]).nunique() if is_long(c) else c.nunique() for c in columns)
    return all(np.all(count <= 1) for count in counts)


def split_static(
    X: Any, names: Sequence[str], missing_values: tuple[float, ...] = ()
) -> tuple[Any, pd.DataFrame | None]:
    """Return X without the columns with these names, and those with a row for each case."""
    if not names:
        return X, None
    if isinstance(X, pd.DataFrame) and is_long(X):
        check_levels(X)
        rest, rows = _take(X, names, "X")
        static = _per_case(rows, pd.factorize(X.index.codes[0])[0])
    elif is_nested(X):
        rest, static = _take(X, names, "X")
    elif is_collection(X) and len(X):
        parts = [_take(convert_case(case), names, f"Case {i}") for i, case in enumerate(X)]
        rest, rows = [part[0] for part in parts], [part[1] for part in parts]
        owners = np.arange(len(rows)).repeat([len(own) for own in rows])
        static = _per_case(pd.concat([own.astype(object) for own in rows]), owners)
        static = static.reindex(range(len(rows)))
        coded = [name for name, dtype in rows[0].dtypes.items() if dtype == "category"]
        static = static.astype(dict.fromkeys(coded, "category"))
    else:
        raise ValueError(
            f"The model was fitted with the static columns {list(names)}, and X has none. Pass a "
            "DataFrame with the series and those columns, with NaN for what is not known."
        )
    if missing_values:
        static = static.mask(static.isin(sentinels(missing_values, np.dtype(float))))
    return rest, static


def _take(frame: Any, names: Sequence[str], owner: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    found = [str(column) for column in getattr(frame, "columns", ())]
    if missing := [name for name in names if name not in found]:
        raise ValueError(
            f"{owner} lacks the static columns {missing}. Add them, with NaN for what is not known."
        )
    if len(set(found)) < len(found):
        raise ValueError(f"{owner} has repeated column names, {found}. Give each its own.")
    static = frame.take([found.index(name) for name in names], axis=1)
    static.columns = list(names)
    return frame.take([i for i, name in enumerate(found) if name not in names], axis=1), static


def _per_case(rows: pd.DataFrame, owners: np.ndarray) -> pd.DataFrame:
    by_case = rows.reset_index(drop=True).groupby(owners)
    if len(varying := np.argwhere(by_case.nunique().to_numpy() > 1)):
        case, name = varying[0, 0], rows.columns[varying[0, 1]]
        raise ValueError(
            f"Case {case} has several values in the column {name!r}, but a static column has one "
            "for each case. Drop it, move it to the index or, to make it a channel, convert it "
            "with pd.to_numeric."
        )
    return by_case.first()
