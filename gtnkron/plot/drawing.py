"""What the plots share: axes, users' text, and one case on its own time axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import ConciseDateFormatter, date2num

from ..detector import SeriesDetector
from ..estimators.supervised import NeuralEstimator
from ..inputs.foreign import convert_case
from ..inputs.frames import is_nested
from ..inputs.labels import check_labels, check_order

MAX_POINTS = 2000
MAX_TICKS = 32


def axes(
    ax: Any, size: tuple[float, float], rows: int = 1, columns: int = 1, **options: Any
) -> Any:
    """Return `ax` as a flat array of the right size, or the axes of a new figure."""
    if ax is None:
        ax = plt.subplots(rows, columns, figsize=size, layout="constrained", **options)[1]
    if np.size(ax) != rows * columns:
        raise ValueError(f"ax must hold {rows * columns} axes; got {np.size(ax)}.")
    return np.ravel(ax)


def check_estimator(clf: Any) -> Any:
    """Return `clf`, unless it is a wrapper such as a Pipeline, which has no network to draw."""
    if not isinstance(clf, NeuralEstimator | SeriesDetector):
        raise TypeError(
            f"Pass a gtnkron estimator, not a {type(clf).__name__}: a search's "
            "best_estimator_, or pipeline[-1] with data from pipeline[:-1].transform."
        )
    return clf


def as_batch(case: Any) -> Any:
    """Return one case as an X. It may be one row of a frame that has series in its cells."""
    if isinstance(case, pd.Series) and case.dtype == object and is_nested(row := case.to_frame().T):
        return row
    if not is_nested(case):
        return [case]
    if len(case) != 1:
        raise ValueError(f"This plot draws one case; got {len(case)}. Pass X.iloc[[i]].")
    return case


def class_codes(X: Any, y: Any, n_cases: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes in y, and each case's position among them."""
    check_order(X, y=y)
    return np.unique(check_labels(y, n_cases), return_inverse=True)


def escape(text: Any) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return str(text).replace("$", r"\$")


def name_ticks(axis: Axis, names: Sequence[Any], **style: Any) -> None:
    """Label whole-numbered positions, thinned to as many as can be read."""
    shown = range(0, len(names), -(-len(names) // MAX_TICKS))
    size = "x-small" if len(shown) > 12 else "medium"
    axis.set_ticks(shown, [escape(names[i]) for i in shown], fontsize=size, **style)


@dataclass(frozen=True)
class Case:
    values: np.ndarray
    """(channels, time), in the model's order of channels and without padding."""
    names: Sequence[str]
    index: pd.Index
    steps: np.ndarray | None
    """The step of each of the user's rows, if the two differ."""

    @classmethod
    def read(cls, clf: Any, case: Any) -> Self:
        return cls.first(clf, as_batch(case))

    @classmethod
    def first(cls, clf: Any, X: Any) -> Self:
        panel = check_estimator(clf)._read(X)
        values = panel.read(np.array([0]))[0]
        names = panel.channel_names or clf.channel_names_ or [str(i) for i in range(len(values))]
        case = convert_case(X[0]) if isinstance(X, list | tuple) and not panel.grid else None
        index = case.index if isinstance(case, pd.DataFrame | pd.Series) else None
        steps = panel.steps[0] if panel.steps and index is not None else None
        if index is None or index.dtype.kind not in "fiuMm":
            index = pd.RangeIndex(values.shape[1], name="step")
        elif steps is not None:  # Reordered, or with gaps.
            index = pd.Index(pd.Series(index, steps).reindex(range(steps.max() + 1)).interpolate())
        return cls(values, names, index[: values.shape[1]], steps)

    def by_step(self, rows: np.ndarray, absent: float) -> np.ndarray:
        """Put a value for each of the user's rows on the time axis."""
        return pd.Series(rows, self.steps).reindex(range(len(self.index)), fill_value=absent).values

    @property
    def time(self) -> np.ndarray:
        if isinstance(self.index, pd.DatetimeIndex):
            return date2num(self.index.tz_localize(None).to_numpy())
        if isinstance(self.index, pd.TimedeltaIndex):
            return self.index.total_seconds().to_numpy()
        return self.index.to_numpy(float)

    def edges(self, starts: np.ndarray) -> np.ndarray:
        """Return the borders in time of the stretches that begin at these steps."""
        time = self.time
        half = (time[-1] - time[0]) / (len(time) - 1) / 2 if len(time) > 1 else 0.5
        return np.append(time[starts] - half, time[-1] + half)

    def label_time(self, axis: Axis) -> None:
        unit = " (s)" if isinstance(self.index, pd.TimedeltaIndex) else ""
        axis.set_label_text(escape(self.index.name or "time") + unit)
        if isinstance(self.index, pd.DatetimeIndex):
            axis.axis_date()
            axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))

    def line(self, channel: int) -> tuple[np.ndarray, np.ndarray]:
        """Return points to draw. A long series is cut to its extremes, which look the same."""
        values = self.values[channel]
        if len(values) <= MAX_POINTS:
            return self.time, values
        starts = bin_starts(len(values), MAX_POINTS // 2)
        extremes = [pick.reduceat(values, starts) for pick in (np.fmin, np.fmax)]
        return self.time[starts].repeat(2), np.column_stack(extremes).ravel()

    def draw(self, ax: Axes) -> None:
        """Draw channel i around height i, scaled to fit, with the first on top."""
        for channel in range(len(self.values)):
            time, values = self.line(channel)
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
            height = 0.9 * (values - (low + high) / 2) / (high - low or 1)
            ax.plot(time, channel - height, color="0.15", linewidth=0.7)
        ax.set(xlim=self.edges(np.array([0])), ylim=(len(self.values) - 0.5, -0.5))
        name_ticks(ax.yaxis, self.names)
        self.label_time(ax.xaxis)

    @property
    def height(self) -> float:
        """A figure's height, in inches, at which the channels can be told apart."""
        return min(2.2 + 0.25 * len(self.values), 12)


def bin_starts(length: int, most: int) -> np.ndarray:
    """Return the first steps of at most `most` equal stretches."""
    return np.arange(0, length, -(-length // most))


def bin_means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Average the last axis over the stretches that begin at `starts`."""
    return np.add.reduceat(values, starts, -1) / np.diff(starts, append=values.shape[-1])
