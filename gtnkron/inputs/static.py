"""Take the static columns, which have one value for each case, out of X."""

from collections.abc import Iterator, Sequence, ValuesView
from typing import Any

import numpy as np
import pandas as pd

from ..data.panel import sentinels
from .cells import series_columns
from .foreign import convert_case
from .frames import check_levels
from .numbers import holds_numbers

Names = Sequence[str] | None


def split_static(X: Any, names: Names = None) -> tuple[Any, pd.DataFrame | None]:
    """Return X without its static columns, and those with a row for each case.

    They are the columns with these `names` or, at fit, those that cannot be channels.
    """
    if names is not None and not names:
        return X, None
    if isinstance(X, pd.DataFrame) and isinstance(X.index, pd.MultiIndex):
        return _from_multiindex(X, names)
    if isinstance(X, pd.DataFrame):
        return _from_nested(X, names)
    is_objects = isinstance(X, np.ndarray | pd.Series) and X.dtype == object and X.ndim == 1
    if isinstance(X, Iterator | ValuesView):
        X = list(X)
    if is_objects or isinstance(X, list | tuple):
        return _from_collection(X, names)
    return X, None


def blanked(static: pd.DataFrame, missing_values: tuple[float, ...]) -> pd.DataFrame:
    """Return the columns with NaN for `missing_values`."""
    if not missing_values:
        return static
    return static.mask(static.isin(sentinels(missing_values, np.dtype(float))))


def _from_nested(X: pd.DataFrame, names: Names) -> tuple[Any, pd.DataFrame | None]:
    if not (series := series_columns(X)):
        return X, None
    if names is None:  # A column of NaN alone is a channel that was never recorded.
        names = [str(c) for c, own in X.items() if c not in series and own.notna().any()]
    return _take(X, names, "X") if names else (X, None)


def _from_multiindex(X: pd.DataFrame, names: Names) -> tuple[Any, pd.DataFrame | None]:
    if not (names := names or _text_columns(X)):
        return X, None
    check_levels(X)
    rest, rows = _take(X, names, "X")
    return rest, _per_case(rows, pd.factorize(X.index.codes[0])[0])


def _from_collection(X: Any, names: Names) -> tuple[Any, pd.DataFrame | None]:
    if not len(X) or not isinstance(first := convert_case(next(iter(X))), pd.DataFrame):
        return X, None
    if names is None:
        # A column that the first case lacks may hold text in the others.
        shown = map(convert_case, X) if first.isna().all().any() else [first]
        found = (name for c in shown if isinstance(c, pd.DataFrame) for name in _text_columns(c))
        names = list(dict.fromkeys(found))
    if not names:
        return X, None
    cases = enumerate(map(convert_case, X))
    rest, rows = zip(*(_take(case, names, f"Case {i}") for i, case in cases), strict=True)
    owners = np.arange(len(rows)).repeat([len(own) for own in rows])
    static = _per_case(pd.concat([own.astype(object) for own in rows]), owners)
    return list(rest), static.reindex(range(len(rows)))


def _text_columns(frame: pd.DataFrame) -> list[str]:
    """Categories that are numbers can be a channel, and so they are one."""
    return [
        str(name)
        for (name, dtype) in frame.dtypes.items()
        if dtype.kind == "O" and not holds_numbers(pd.Series(np.ravel(frame[name].dropna())))
    ]


def _take(frame: Any, names: Sequence[str], owner: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    found = [str(column) for column in getattr(frame, "columns", ())]
    if missing := [name for name in names if name not in found]:
        raise ValueError(
            f"{owner} lacks the static columns {missing}. Add them, with NaN for what is not known."
        )
    if len(set(found)) < len(found):
        raise ValueError(f"{owner} has repeated column names, {found}. Give each its own.")
    static = frame.iloc[:, [found.index(name) for name in names]].set_axis(list(names), axis=1)
    return frame.iloc[:, [i for i, name in enumerate(found) if name not in names]], static


def _per_case(rows: pd.DataFrame, owners: np.ndarray) -> pd.DataFrame:
    by_case = rows.reset_index(drop=True).groupby(owners)
    if len(varying := np.argwhere(by_case.nunique().to_numpy() > 1)):
        case, name = varying[0, 0], rows.columns[varying[0, 1]]
        raise ValueError(
            f"Case {case} has a column {name!r} of values that are not numbers, and that change. "
            "Channels hold real numbers, and a static column has one value for each case. Drop "
            "it, move it to the index, or convert it with pd.to_numeric."
        )
    return by_case.first()
