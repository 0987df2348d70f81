"""Turn a table with a row for each reading into a frame with a row for each case."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from .foreign import convert
from .frames import Readings, column_names, objects
from .timeline import check_clock_change, plain_times

# A column that is never missing, and varies in at most this share of the cases, looks like a slip.
FEW_CASES = 0.05


def from_table(
    rows: Any, *, case: Any, time: Any, channel: Any = None, value: Any = None
) -> pd.DataFrame:
    """Return an X with a row for each case, in order of their ids, and a column for each channel.

    Each cell holds a channel's readings with their times, or NaN if it has none. Every other column
    of the table must be constant within each case, and becomes a static column.

    Parameters
    ----------
    rows : pandas or polars DataFrame
        The readings, in any order.
    case, time : column names
        Whose reading a row is, and when it was taken: a number, a date, a duration or ISO text.
    channel : column name, optional
        What was measured. Leave it out if each channel has its own column.
    value : column name, or list of them
        With `channel`, the column of the readings: numbers, or states as text. Without, the
        channels' columns; by default, those that vary within a case.

    Examples
    --------
    >>> rows = pd.DataFrame(
    ...     [(1, 0, "pulse", 80, "ICU"), (1, 25, "pulse", 95, "ICU"), (2, 5, "pH", 7, "ward")],
    ...     columns=["stay", "minute", "variable", "value", "place"],
    ... )
    >>> X = from_table(rows, case="stay", time="minute", channel="variable", value="value")
    >>> list(X), X.loc[1, "pulse"].to_series().to_dict()
    (['pH', 'pulse', 'place'], {0: 80, 25: 95})
    """
    values = [] if value is None else list(value) if pd.api.types.is_list_like(value) else [value]
    keys = [case, time] + [channel] * (channel is not None)
    rows = _checked(convert(rows), keys, values)
    cases, ids = pd.factorize(rows[case], sort=True)
    by_case = rows.drop(columns=keys + values).groupby(cases, observed=True)
    varying = by_case.nunique() > 1
    if not values:
        is_slip = (varying.mean() <= FEW_CASES) & rows[varying.columns].notna().all()
        values = list(varying.columns[varying.any() & ~is_slip])
        varying = varying.drop(columns=values)
    if len(places := np.argwhere(varying)):
        raise ValueError(
            f"Case {ids[places[0, 0]]} has several values in the column "
            f"{varying.columns[places[0, 1]]!r}, but a static column has one for each case. "
            "Correct or drop it"
            + ("." if channel else ", or list all the channels in value=[...].")
        )
    if not values:
        raise ValueError("No column varies within a case. List the channels in value=[...].")
    static, is_timed = by_case.first()[varying.columns], rows[keys].notna().all(axis=1).to_numpy()
    rows, cases = (rows, cases) if is_timed.all() else (rows[is_timed], cases[is_timed])
    if channel is None:
        names, times = values, _times(rows[time], cases)
        cells = [_cells(cases, len(ids), times, rows[name]) for name in values]
    else:
        codes, names = pd.factorize(rows[channel], sort=True)
        names = [int(n) if isinstance(n, float) and n % 1 == 0 else n for n in names]
        codes, shape = codes * len(ids) + cases, (len(names), len(ids))
        times = _times(rows[time], codes)
        cells = list(_cells(codes, shape[0] * shape[1], times, rows[value]).reshape(shape))
    series = pd.DataFrame(dict(zip(names, cells, strict=True)), range(len(ids)))
    X = pd.concat([series, static], axis=1).set_axis(pd.Index(ids, name=case))
    column_names(X.columns, "The result")
    return X


def _checked(rows: Any, keys: list[Any], values: list[Any]) -> pd.DataFrame:
    if not isinstance(rows, pd.DataFrame) or rows.empty:
        raise ValueError("from_table takes a pandas or polars DataFrame with at least one row.")
    if absent := [name for name in keys + values if name not in rows]:
        raise ValueError(f"The table lacks the columns {absent}. It has {list(rows.columns)}.")
    if len(keys) == 3 and len(values) != 1:
        raise ValueError("With channel, value must name the one column that holds the readings.")
    for name in keys:
        missing = rows[name].isna()
        if (
            name != keys[0] and values
        ):  # A row without a value may stand for a case without readings.
            missing &= rows[values].notna().any(axis=1)
        if missing.any():
            row = int(missing.argmax())
            owner = "" if name == keys[0] else f", of case {rows[keys[0]].iloc[row]}"
            raise ValueError(
                f"The column {name!r} is missing in row {row}{owner}. Fill or drop it."
            )
    return rows


def _times(column: pd.Series, series: np.ndarray) -> np.ndarray:
    """`series` has a code for each row's case and channel."""
    check_clock_change(pd.Index(column), "The table", series)
    times = plain_times(pd.Index(column))
    if times.dtype.kind not in "iufMm" or np.isinf(times).any():
        raise ValueError(
            f"The column {column.name!r} does not hold times. Convert it with pd.to_datetime or "
            "pd.to_numeric."
        )
    return times


def _cells(codes: np.ndarray, n_cells: int, times: np.ndarray, values: pd.Series) -> np.ndarray:
    """Return each cell's `Readings`, which are views of two sorted arrays."""
    if values.dtype.kind in "Mm":
        raise ValueError(
            f"The column {values.name!r} holds times, and varies within cases. Drop it."
        )
    ranks, distinct = pd.factorize(times, sort=True)
    order, stops = (
        np.argsort(codes * len(distinct) + ranks),
        np.bincount(codes, None, n_cells).cumsum(),
    )
    times, plain = times[order], values.to_numpy()[order]
    spans = pairwise([0, *stops.tolist()])
    return objects([Readings(times[a:b], plain[a:b]) if a < b else np.nan for a, b in spans])
