"""Take the static columns, which have one value for each case, out of X."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..data.panel import sentinels
from .arrays import is_collection
from .foreign import convert_case
from .frames import Names, check_levels, column_names, is_long, is_nested, series_columns
from .numbers import holds_numbers
from .table import FEW_CASES


def find_static(X: Any, codes: bool, states: bool = False) -> tuple[str, ...]:
    """Return the names of the columns that cannot be channels.

    With `codes`, include categories of numbers that have one value in each case. With `states`,
    leave out text that changes within more than a few cases.
    """
    if is_nested(X):  # A column of NaN alone is a channel that was never recorded.
        series = dict(series_columns(X))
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
            if not holds_numbers(frame.iloc[:, place]):
                found[name] = not states or _varying_share(frames, name) <= FEW_CASES
            elif is_code:
                found[name] = not _varying_share(frames, name)
    return tuple(str(name) for name, is_static in found.items() if is_static)


def check_no_static(X: Any, states: bool = False) -> None:
    if names := find_static(X, False, states):
        raise ValueError(
            f"The columns {list(names)} of X are not series of numbers, and only the classifiers "
            "and regressors take static columns. Drop them or, if they are channels, convert them "
            "with pd.to_numeric. A ColumnTransformer can give SeriesEncoder the series alone."
        )


def _varying_share(frames: list[pd.DataFrame], name: Any) -> float:
    """Return the share of the cases in which a column has several values."""
    columns = (frame[name] for frame in frames if name in frame)
    counts = (c.groupby(c.index.codes[0]).nunique() if is_long(c) else c.nunique() for c in columns)
    return float(np.mean(np.hstack(list(counts)) > 1))


def split_static(
    X: Any, names: Sequence[str], missing_values: tuple[float, ...] = (), channels: Names = None
) -> tuple[Any, pd.DataFrame | None]:
    """Return X without the columns with these names, and those with a row for each case."""
    if not names:
        return X, None
    if isinstance(X, pd.DataFrame) and is_long(X):
        rest, static = _split_long(X, names)
    elif is_nested(X):
        rest, static = _split_columns(X, names)
    elif isinstance(X, pd.DataFrame) and _split_columns(X, names)[0].isna().all(axis=None):
        rest, static = _split_columns(X, names)  # No case has a series to show the layout.
        rest = pd.DataFrame({name: [np.zeros(0)] * len(X) for name in channels or rest}, X.index)
    elif is_collection(X) and len(X):
        rest, static = _split_frames(list(map(convert_case, X)), names)
    else:
        raise ValueError(
            f"The model was fitted with the static columns {list(names)}, but X has no cases with "
            "both series and such columns. Pass a DataFrame with the series in its cells and those "
            "columns beside them, with NaN for a static entry that is not known."
        )
    if missing_values:
        static = static.mask(static.isin(sentinels(missing_values, np.dtype(float))))
    return rest, static


def _split_columns(X: pd.DataFrame, names: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    others, places = _positions(X.columns, names, "X")
    return X.take(others, axis=1), X.take(places, axis=1).set_axis(list(names), axis=1)


def _split_long(X: pd.DataFrame, names: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    check_levels(X)
    rest, rows = _split_columns(X, names)
    by_case = rows.reset_index(drop=True).groupby(pd.factorize(X.index.codes[0])[0])
    if len(varying := np.argwhere(by_case.nunique().to_numpy() > 1)):
        raise _not_constant(varying[0, 0], names[varying[0, 1]])
    return rest, by_case.first()


def _split_frames(frames: list[Any], names: Sequence[str]) -> tuple[list[Any], pd.DataFrame]:
    rest, entries, dtypes = [], np.full((len(frames), len(names)), None), {}
    for case, frame in enumerate(frames):
        others, places = _positions(getattr(frame, "columns", []), names, f"Case {case}")
        rest.append(frame.take(others, axis=1))
        for column, place in enumerate(places):
            distinct = frame[frame.columns[place]].array.unique()
            distinct = distinct[~distinct.isna()]
            if len(distinct) > 1:
                raise _not_constant(case, names[column])
            entries[case, column] = distinct[0] if len(distinct) else None
            if isinstance(distinct, pd.Categorical):
                dtypes[names[column]] = "category"
    return rest, pd.DataFrame(entries, columns=list(names), dtype=object).astype(dtypes)


def _positions(columns: Any, names: Sequence[str], owner: str) -> tuple[list[int], list[int]]:
    """Return where the other columns stand, and where those with these names do."""
    found = column_names(columns, owner)
    if missing := [name for name in names if name not in found]:
        raise ValueError(
            f"{owner} lacks the static columns {missing}. Add them, with NaN for what is not "
            "known. To pass one row of a DataFrame, keep it a DataFrame: X.iloc[[i]]."
        )
    return [i for i, name in enumerate(found) if name not in names], list(map(found.index, names))


def _not_constant(case: int, name: str) -> ValueError:
    return ValueError(
        f"Case {case} has several values in the column {name!r}, but a static column has one for "
        "each case. Drop it, move it to the index or, to make it a channel, convert it with "
        "pd.to_numeric."
    )
