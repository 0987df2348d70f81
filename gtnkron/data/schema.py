"""What a fitted model expects of X, and the errors for input that differs."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from .foreign import familiar
from .inputs import as_panel, is_table
from .panel import Panel
from .timeline import Clock


@dataclass(frozen=True)
class Schema:
    n_channels: int
    channel_names: tuple[str, ...] | None
    shape: str
    """The shape of the training data, for messages."""
    width: int | None
    """The number of columns, if the training data was a flat table."""
    columns: tuple[str, ...] | None
    """That table's column names, if they were text."""
    clock: tuple[str, float] | None = None
    """The unit and the period of the steps, if an index gave them."""

    @classmethod
    def learn(cls, X: Any) -> tuple[Self, Panel]:
        """Return what later input must match, and X as a panel."""
        X = familiar(X)
        panel = as_panel(X)
        if panel.channel_names is None:
            _check_layout(panel)
        names, clock = panel.channel_names, panel.clock and tuple(panel.clock)
        described = (_shape(X, panel), _width(X, panel), _columns(X))
        return cls(panel.n_channels, names, *described, clock), panel  # type: ignore[arg-type]

    def panel(self, X: Any) -> Panel:
        return as_panel(X, self.channel_names, self.clock and Clock(*self.clock))

    def read(self, X: Any, owner: str) -> Panel:
        """Return X as a panel, if it has the channels that the model `owner` was fitted on."""
        X = familiar(X)
        if self.columns and _columns(X) not in (None, self.columns):
            raise ValueError(
                f"The feature names of X differ from those that {owner} was fitted on, or are in "
                "another order. Pass X[clf.feature_names_in_], or np.asarray(X)[:, None, :]."
            )
        if is_table(X) and tuple(map(str, getattr(X, "columns", ()))) == self.channel_names:
            raise ValueError(
                f"X has the columns of one case, {list(self.channel_names)}, with a row for each "
                "step. To predict one case, pass [X]."
            )
        panel = self.panel(X)
        if panel.n_channels != self.n_channels:
            raise ValueError(
                f"X has shape {_shape(X, panel)}, which means {panel.n_channels} channel(s), but "
                f"{owner} was fitted on {self.shape}, with {self.n_channels}. "
                + self._cure(X, panel)
            )
        if self.width is not None and (width := _width(X, panel)) not in (None, self.width):
            raise ValueError(
                f"X has {width} features, but {owner} is expecting {self.width} features "
                "as input. For series of another length, pass np.asarray(X)[:, None, :]."
            )
        return panel

    def _cure(self, X: Any, panel: Panel) -> str:
        if is_table(X) and isinstance(X, pd.DataFrame):
            return "If this frame is one case, with a row for each step, pass [X]."
        if is_table(X):
            return "Reshape your data: if this is one case, pass X[None]."
        if (panel.lengths == self.n_channels).all():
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
