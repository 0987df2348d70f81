"""Read X as the training data was read, and say how it differs from that."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.panel import Clock, Grid, Panel
from ..data.schema import Schema
from ..exceptions import warn
from .arrays import as_panel, case_ids, is_table
from .foreign import TIME_NAME, convert
from .numbers import as_missing
from .readings import find_grid, has_own_times, read_channels, to_panel
from .static import check_no_static, find_static, split_static
from .timeline import parse_times


def read_first(
    X: Any, missing_values: Any = (), static: bool = False, own_times: bool = False
) -> tuple[Schema, Panel]:
    """Return what later input must match, and X as a panel.

    The flags say whether X may have `static` columns, and channels with their `own_times`.
    """
    whole, missing_values = convert(X), as_missing(missing_values)
    if not static:
        check_no_static(whole, own_times)
    names = find_static(whole, codes=True, states=own_times) if static else ()
    X, columns = split_static(whole, names, missing_values)
    if own_times and has_own_times(X):
        channels, unit, ids = read_channels(X, missing_values)
        panel = to_panel(channels, unit, ids, find_grid(channels, unit), bool(names))
    else:
        panel = as_panel(X, missing_values=missing_values, has_static=bool(names))
    panel = _with_static(panel, whole, columns)
    if panel.is_empty.all():
        raise ValueError("Every series in X is empty or all NaN. At least one needs readings.")
    if isinstance(X, pd.DataFrame) and is_table(X):
        _check_rows_are_cases(X)
    if panel.channel_names is None:
        _check_layout(panel)
    return Schema(
        n_channels=panel.n_channels,
        channel_names=panel.channel_names,
        shape=_shape(X, panel),
        width=_width(X),
        columns=_columns(X),
        clock=panel.clock and (panel.clock.unit, panel.clock.period),
        missing_values=missing_values,
        static=() if panel.static is None else tuple(panel.static),
        grid=tuple(panel.grid or ()),
    ), panel


def _with_static(panel: Panel, X: Any, static: pd.DataFrame | None) -> Panel:
    return panel if isinstance(X, Panel) else replace(panel, static=static, ids=case_ids(X))


def conform(schema: Schema, X: Any) -> Panel:
    # Given None for the names or the clock, the cases of X would agree on one among themselves.
    names, clock = schema.channel_names or (), Clock(*schema.clock or ("", 0.0))
    return as_panel(X, names, clock, schema.missing_values, bool(schema.static))


def read_like(schema: Schema, X: Any, owner: str) -> Panel:
    """Return X as a panel, if it has the channels that the model `owner` was fitted on."""
    whole = convert(X)
    names = () if isinstance(X, Panel) else schema.static
    X, static = split_static(whole, names, schema.missing_values, schema.channel_names)
    if schema.grid and not isinstance(X, Panel):
        readings = read_channels(X, schema.missing_values)
        return _with_static(to_panel(*readings, Grid(*schema.grid), bool(names)), whole, static)
    try:
        return _with_static(_read_series(schema, X, owner), whole, static)
    except ValueError:  # An extra column shows first as a wrong channel, which hides the cause.
        known = schema.channel_names or ()
        if extra := [name for name in find_static(X, codes=False) if name not in known]:
            raise ValueError(
                f"X has the static columns {extra}, which {owner} was not fitted with. Drop them."
            ) from None
        raise


def _read_series(schema: Schema, X: Any, owner: str) -> Panel:
    if schema.columns and _columns(X) not in (None, schema.columns):
        raise ValueError(
            f"The feature names of X differ from those that {owner} was fitted on, or are in "
            "another order. Pass X[clf.feature_names_in_], or np.asarray(X)[:, None, :]."
        )
    if is_table(X) and tuple(map(str, getattr(X, "columns", ()))) == schema.channel_names:
        raise ValueError(
            f"X has the columns of one case, {list(schema.channel_names)}, with a row for each "
            "step. To predict one case, pass [X]."
        )
    panel = conform(schema, X)
    if panel.n_channels != schema.n_channels:
        raise ValueError(
            f"X has shape {_shape(X, panel)}, which means {panel.n_channels} channel(s), but "
            f"{owner} was fitted on {schema.shape}, with {schema.n_channels}. "
            + _cure(schema, X, panel)
        )
    if schema.reordered and panel.channel_names is None:
        raise ValueError(
            f"X does not name its channels, and {owner} was fitted on them in another order than "
            "its pretrained model. Pass DataFrames, as at fit."
        )
    if schema.width is not None and (width := _width(X)) not in (None, schema.width):
        raise ValueError(
            f"X has {width} features, but {owner} is expecting {schema.width} features "
            "as input. For series of another length, pass np.asarray(X)[:, None, :]."
        )
    return panel


def _cure(schema: Schema, X: Any, panel: Panel) -> str:
    if is_table(X) and isinstance(X, pd.DataFrame):
        return "If this frame is one case, with a row for each step, pass [X]."
    if is_table(X):
        return "Reshape your data: if this is one case, pass X[None]."
    if (panel.lengths == schema.n_channels).all():
        return "Put channels before time: X.transpose(0, 2, 1), or [case.T for case in X]."
    return "Pass the same channels, with NaN for any that was not recorded."


def _check_rows_are_cases(X: pd.DataFrame) -> None:
    """Look for signs that a flat table is one recording: times down it, or sensors across it."""
    if len(clocks := [c for c in X.columns if TIME_NAME.match(str(c))]) == 1 < X.shape[1]:
        warn(
            f"X is a flat table, so each of its {len(X):,} rows is read as a case, but it has the "
            f"column {clocks[0]!r}. If each row is a reading, use gtnkron.from_table or, for one "
            "recording, pass [X.set_index(...)]. If each row is a case, pass X.to_numpy()."
        )
        return
    n_stems = len({re.sub(r"[\W\d]", "", str(column)) for column in X.columns})
    has_sensors = n_stems > 1 and len(X) > 10 * X.shape[1]
    if (_is_time(X.index) or has_sensors) and not _is_time(X.columns):
        warn(
            f"X is a flat table, so it is read as {len(X):,} cases of {X.shape[1]:,} step(s), one "
            "for each row. If it is one recording with a column for each channel, pass [X], or cut "
            "it into cases: [X.iloc[i : i + size] for i in range(0, len(X), size)]. If each row "
            "is a case, pass X.to_numpy()."
        )


def _is_time(index: pd.Index) -> bool:
    is_dated = index.dtype.kind in "Mmf" or isinstance(index, pd.PeriodIndex)
    return is_dated or bool(TIME_NAME.match(str(index.name))) or parse_times(index) is not None


def _check_layout(panel: Panel) -> None:
    """Look for signs that the cases are (time, channels)."""
    longest, cure = panel.lengths.max(), "pass X.transpose(0, 2, 1) or [case.T for case in X]."
    if panel.has_gaps:
        lost = np.concatenate([_lost_channels(panel, indices) for indices in panel.chunks()])
        trailing, counts = (lost[:, 1:] >= lost[:, :-1]).all(), np.unique(lost.sum(1))
        if trailing and len(counts) >= (2 if panel.n_channels > longest else 5):
            raise ValueError(
                f"X has {panel.n_channels:,} channels of {longest} step(s), and in some cases the "
                "last channels are all NaN, which looks like padding in time. If its cases are "
                f"(time, channels), {cure} If not, name the channels: pass a list of DataFrames."
            )
    if panel.n_channels > max(32, 10 * longest) or (panel.has_gaps and _is_sparse_across(panel)):
        warn(
            f"X has {panel.n_channels:,} channels of {longest} step(s). If its cases are "
            f"(time, channels), {cure}"
        )


def _is_sparse_across(panel: Panel) -> bool:
    """Whether most values are missing, and they change less across channels than over time."""
    x = panel.read(next(panel.chunks()))[..., : panel.lengths.min()]
    if min(x.shape[1:]) < 2 or np.isnan(x).mean() < 0.5:
        return False
    changes = [
        [np.ma.masked_invalid(abs(np.diff(v, axis=i))).mean() for i in (1, 2)]
        for v in (x, 1.0 * np.isnan(x))
    ]
    return any(along > 1.25 * across for across, along in changes)


def _lost_channels(panel: Panel, indices: np.ndarray) -> np.ndarray:
    return np.isnan(panel.read(indices)).sum(2) == panel.lengths[indices, None]


def _columns(X: Any) -> tuple[str, ...] | None:
    named = isinstance(X, pd.DataFrame) and is_table(X) and X.columns.inferred_type == "string"
    return tuple(X.columns) if named else None


def _width(X: Any) -> int | None:
    return int(np.shape(X)[1]) if is_table(X) else None


def _shape(X: Any, panel: Panel) -> str:
    if is_table(X):
        return str((len(panel), _width(X)))
    if getattr(X, "ndim", None) == 3:
        return str(tuple(X.shape))
    shortest, longest = panel.lengths.min(), panel.lengths.max()
    time = longest if shortest == longest else f"{shortest} to {longest}"
    return f"({len(panel)}, {panel.n_channels}, {time})"
