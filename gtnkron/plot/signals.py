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
from .drawing import MAX_POINTS, Case, axes, means, plain, stretches


def attribution(clf: Any, case: Any, *, target: Any = None, ax: Axes | None = None) -> Axes:
    """Draw each channel on a colour: red where it speaks for the class, blue where against.

    Needs the extra ``explain`` too.

    Parameters
    ----------
    clf : classifier or regressor
        A fitted estimator of this package.
    case : array or DataFrame
        One series.
    target : label, optional
        As in `attribute`. By default, the predicted class.
    ax : matplotlib Axes, optional
        Where to draw.
    """
    series = Case.read(clf, case)
    if target is None and is_classifier(clf):
        target = clf.classes_[clf.predict_proba([case]).argmax()]
    (shares,) = clf.attribute([series.values], target)
    starts = stretches(shares.shape[1], MAX_POINTS)
    (panel,) = axes(ax, (10, series.height))
    rows, colours = np.arange(len(shares) + 1) - 0.5, means(shares, starts)
    norm = CenteredNorm(halfrange=1.3 * abs(colours).max() or 1)  # The darkest shades hide lines.
    mesh = panel.pcolormesh(series.edges(starts), rows, colours, cmap="RdBu_r", norm=norm)
    unit = "log odds" if is_classifier(clf) else "share of the prediction"
    panel.figure.colorbar(mesh, ax=panel, label=f"{unit} for each step")
    series.draw(panel)
    panel.set_title(f"Evidence for {plain('a higher value' if target is None else target)}")
    return panel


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
    top.legend(patches, map(plain, labels), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _draw_novelty(ax: Axes, series: Case, ratios: np.ndarray, row: int) -> None:
    """Draw from a third of the threshold to three times it, with the threshold at the centre."""
    starts = stretches(len(ratios), MAX_POINTS)
    peaks = np.fmax.reduceat(ratios, starts).clip(1 / 3, 3)
    tops, edges = row - 0.45 * np.log(np.append(peaks, peaks[-1])) / np.log(3), series.edges(starts)
    style: dict[str, Any] = {"step": "post", "linewidth": 0}
    ax.fill_between(edges, row + 0.45, tops, color="0.75", **style)
    ax.fill_between(edges, row, tops.clip(max=row), color="red", **style)
    ax.axhline(row, color="0.3", linewidth=0.5, linestyle=":")
