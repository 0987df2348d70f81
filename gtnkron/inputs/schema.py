"""Read X as the training data was read, and say how it differs from that."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.panel import Clock, Panel
from ..data.schema import Schema
from .arrays import as_panel, case_ids, is_table
from .foreign import convert
from .numbers import as_missing
from .static import blanked, split_static


def read_first(X: Any, missing_values: Any = (), static: bool = False) -> tuple[Schema, Panel]:
    """Return what later input must match, and X as a panel. It may have `static` columns."""
    whole = convert(X)
    X, columns = split_static(whole, None if static else ())
    panel = _with_static(as_panel(X, missing_values=missing_values), whole, columns, missing_values)
    if panel.channel_names is None:
        _check_layout(panel)
    names, clock = panel.channel_names, panel.clock and tuple(panel.clock)
    described = (_shape(X, panel), _width(X, panel), _columns(X), clock, as_missing(missing_values))
    static_names = () if panel.static is None else tuple(panel.static)
    return Schema(panel.n_channels, names, *described, static_names), panel  # type: ignore[arg-type]


def _with_static(panel: Panel, X: Any, static: pd.DataFrame | None, missing_values: Any) -> Panel:
    if static is None:
        return panel
    return replace(panel, static=blanked(static, as_missing(missing_values)), ids=case_ids(X))


def conform(schema: Schema, X: Any) -> Panel:
    clock = schema.clock and Clock(*schema.clock)
    return as_panel(X, schema.channel_names, clock, schema.missing_values)


def read_like(schema: Schema, X: Any, owner: str) -> Panel:
    """Return X as a panel, if it has the channels that the model `owner` was fitted on."""
    whole = convert(X)
    X, static = split_static(whole, schema.static)
    if schema.static and static is None and not isinstance(X, Panel):
        raise ValueError(
            f"{owner} was fitted with the static columns {list(schema.static)}, and X has none. "
            "Pass a DataFrame with the series and those columns, with NaN for what is not known."
        )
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
    panel = _with_static(conform(schema, X), whole, static, schema.missing_values)
    if panel.n_channels != schema.n_channels:
        raise ValueError(
            f"X has shape {_shape(X, panel)}, which means {panel.n_channels} channel(s), but "
            f"{owner} was fitted on {schema.shape}, with {schema.n_channels}. "
            + _cure(schema, X, panel)
        )
    if schema.width is not None and (width := _width(X, panel)) not in (None, schema.width):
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
    if panel.n_channels > max(32, 10 * longest):
        warnings.warn(
            f"X has {panel.n_channels:,} channels of {longest} step(s). If its cases are "
            f"(time, channels), {cure}",
            stacklevel=4,
        )


def _lost_channels(panel: Panel, indices: np.ndarray) -> np.ndarray:
    return np.isnan(panel.read(indices)).sum(2) == panel.lengths[indices, None]


def _columns(X: Any) -> tuple[str, ...] | None:
    named = isinstance(X, pd.DataFrame) and is_table(X) and X.columns.inferred_type == "string"
    return tuple(X.columns) if named else None


def _width(X: Any, panel: Panel) -> int | None:
    return int(np.shape(X)[1]) if is_table(X) else None


def _shape(X: Any, panel: Panel) -> str:
    if is_table(X):
        return str((len(panel), _width(X, panel)))
    if getattr(X, "ndim", None) == 3:
        return str(tuple(X.shape))
    shortest, longest = panel.lengths.min(), panel.lengths.max()
    time = longest if shortest == longest else f"{shortest} to {longest}"
    return f"({len(panel)}, {panel.n_channels}, {time})"
