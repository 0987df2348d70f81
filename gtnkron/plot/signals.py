"""What a model makes of a signal, drawn over it or under it."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.patches import Patch
from sklearn.base import is_classifier

from ..inputs.foreign import convert_case
from ..inputs.recordings import row_labels, runs
from .drawing import MAX_POINTS, Case, as_batch, axes, bin_means, bin_starts, escape

MAX_BARS = 20


def attribution(clf: Any, case: Any, *, target: Any = None, ax: Any = None) -> Any:
    """Draw each channel on a colour: red where it speaks for the class, blue where against.

    A model with static columns gets a second panel, with a bar for each of them and one for the
    whole series. Needs the extra ``explain`` too.

    Parameters
    ----------
    clf : classifier or regressor
        A fitted estimator of this package.
    case : array, DataFrame or Series
        One series, or one row of a frame with static columns.
    target : label, optional
        As in `attribute`. By default, the predicted class.
    ax : matplotlib Axes, or two for a model with static columns, optional
        Where to draw.
    """
    series, panel = Case.read(clf, case), clf._read(as_batch(case))
    if target is None and is_classifier(clf):
        target = clf.classes_[clf.predict_proba(panel).argmax()]
    (shares,), (static,) = clf._attribute(panel, target)
    shares = np.pad(shares, ((0, 0), (0, series.values.shape[1] - shares.shape[1])))
    unit = "log odds" if is_classifier(clf) else "share of the prediction"
    if len(static):
        size = (13, max(series.height, 1.5 + 0.25 * min(len(static), MAX_BARS)))
        left, right = ax = axes(ax, size, columns=2, width_ratios=[3, 1])
        _draw_static(right, panel.static.astype(object).iloc[0], static, shares.sum())
        right.set_xlabel(unit)
    else:
        left = ax = axes(ax, (10, series.height))[0]
    starts = bin_starts(shares.shape[1], MAX_POINTS)
    rows, colours = np.arange(len(shares) + 1) - 0.5, bin_means(shares, starts)
    norm = CenteredNorm(halfrange=1.3 * abs(colours).max() or 1)  # The darkest shades hide lines.
    mesh = left.pcolormesh(series.edges(starts), rows, colours, cmap="RdBu_r", norm=norm)
    left.figure.colorbar(mesh, ax=left, label=f"{unit} for each step")
    series.draw(left)
    left.set_title(f"Evidence for {escape('a higher value' if target is None else target)}")
    return ax


def _draw_static(ax: Axes, entries: pd.Series, shares: np.ndarray, of_series: float) -> None:
    """Draw the series' total, and then the static columns from the largest share down."""
    order = np.argsort(-abs(shares), kind="stable")
    bars = [("the series", of_series)]
    bars += [(f"{entries.index[i]} = {_entry(entries.iloc[i])}", shares[i]) for i in order]
    if len(order) > MAX_BARS:
        others = order[MAX_BARS - 1 :]
        bars[MAX_BARS:] = [(f"{len(others)} other columns", shares[others].sum())]
    labels, widths = zip(*bars, strict=True)
    ax.barh(range(len(bars)), widths, color=colormaps["RdBu_r"](0.5 + 0.35 * np.sign(widths)))
    ax.axvline(0, color="0.3", linewidth=0.6)
    ax.set_yticks(range(len(bars)), map(escape, labels))
    ax.set(ylim=(len(bars) - 0.5, -0.5), title="Total of each input")


def _entry(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    text = f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)
    return text if len(text) <= 24 else f"{text[:23]}…"


def segments(segmenter: Any, recording: Any, y: Any = None, *, ax: Any = None) -> np.ndarray:
    """Draw a recording, and under it the true and the predicted labels, and the novelty.

    The novelty is on a log scale, and red where it passes the threshold.

    Parameters
    ----------
    segmenter : KronTimeSegmenter
        A fitted segmenter.
    recording : array or DataFrame
        One recording.
    y : array-like or DataFrame, optional
        Its true labels, in any form that `fit` takes for one recording.
    ax : two matplotlib Axes, optional
        Where to draw.
    """
    recording = convert_case(recording)
    series, bands = Case.read(segmenter, recording), {}
    if y is not None:
        (bands["true"],) = row_labels([recording], [recording], [y], "y")
    bands["predicted"] = np.asarray(segmenter.predict([recording])[0])
    shown = pd.Index(segmenter.classes_).append(pd.Index(np.concatenate([*bands.values()])))
    labels = shown.dropna().unique()
    colours = colormaps["tab10" if len(labels) <= 10 else "tab20"](np.arange(len(labels)) % 20)
    # A model from an earlier release has no novelty, and a threshold of 0.
    rows = [*bands, "novelty"] if segmenter.novelty_threshold_ else [*bands]
    heights = [series.height, 0.4 * len(rows)]
    top, bottom = ax = axes(ax, (11, sum(heights) + 0.6), 2, sharex=True, height_ratios=heights)
    series.draw(top)
    for height, band in enumerate(bands.values()):
        codes = series.by_step(labels.get_indexer(band), -1)
        starts = runs(codes)[:-1]
        edges, known = series.edges(starts), codes[starts] >= 0
        spans = np.column_stack([edges[:-1], np.diff(edges)])[known]
        bottom.broken_barh(spans, (height - 0.4, 0.8), facecolors=colours[codes[starts][known]])
    if "novelty" in rows:
        ratios = np.asarray(segmenter.novelty([recording])[0]) / segmenter.novelty_threshold_
        _draw_novelty(bottom, series, series.by_step(ratios, np.nan), len(bands))
    bottom.set(yticks=range(len(rows)), yticklabels=rows, ylim=(len(rows) - 0.5, -0.5))
    series.label_time(bottom.xaxis)
    top.set_xlabel("")
    patches = [Patch(color=colour) for colour in colours]
    top.legend(patches, map(escape, labels), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def alarms(detector: Any, recording: Any, *, ax: Any = None) -> np.ndarray:
    """Draw a recording with its alarms shaded, and under it the scores and their threshold.

    Parameters
    ----------
    detector : SeriesDetector
        A fitted detector.
    recording : array or DataFrame
        One recording.
    ax : two matplotlib Axes, optional
        Where to draw.
    """
    recording = convert_case(recording)
    series, threshold = Case.read(detector, recording), detector.novelty_threshold_
    scores = series.by_step(np.asarray(detector.novelty([recording])[0]), np.nan)
    starts, heights = bin_starts(len(scores), MAX_POINTS), [series.height, 1.4]
    peaks, edges = np.fmax.reduceat(scores, starts), series.edges(starts)
    top, bottom = ax = axes(ax, (11, sum(heights) + 0.6), 2, sharex=True, height_ratios=heights)
    series.draw(top)
    shade = {"fill": True, "color": "red", "alpha": 0.2, "transform": top.get_xaxis_transform()}
    top.stairs(1.0 * (peaks > threshold), edges, **shade)
    top.set(xlabel="", title="Alarms")
    bottom.stairs(peaks, edges, baseline=None, color="0.15", linewidth=0.7)
    bottom.axhline(threshold, color="red", linewidth=0.8)
    bottom.set(yscale="log", ylim=(threshold / 10, None), ylabel="novelty")
    series.label_time(bottom.xaxis)
    return ax


def _draw_novelty(ax: Axes, series: Case, ratios: np.ndarray, row: int) -> None:
    """Draw from a third of the threshold to three times it, with the threshold at the centre."""
    starts = bin_starts(len(ratios), MAX_POINTS)
    peaks = np.fmax.reduceat(ratios, starts).clip(1 / 3, 3)
    tops, edges = row - 0.45 * np.log(np.append(peaks, peaks[-1])) / np.log(3), series.edges(starts)
    style: dict[str, Any] = {"step": "post", "linewidth": 0}
    ax.fill_between(edges, row + 0.45, tops, color="0.75", **style)
    ax.fill_between(edges, row, tops.clip(max=row), color="red", **style)
    ax.axhline(row, color="0.3", linewidth=0.5, linestyle=":")
