"""Attention maps, beside the distances that they may reflect."""

from typing import Any

import numpy as np
import pandas as pd
from dtaidistance import dtw
from sklearn.metrics.pairwise import nan_euclidean_distances

from .drawing import (
    MAX_POINTS,
    Case,
    as_batch,
    axes,
    bin_means,
    bin_starts,
    check_estimator,
    escape,
    name_ticks,
)

# Dynamic time warping is quadratic, so longer channels are averaged down to this many points.
DTW_POINTS = 300
# Distances have the reversed colours, so that near pairs look like strong attention.
COLOURS = ("viridis", "viridis_r")


def channel_attention(clf: Any, case: Any, *, layer: int = -1, ax: Any = None) -> np.ndarray:
    """Draw a GTN's channel attention beside the channels' DTW distances (the paper's Figure 2).

    Parameters
    ----------
    clf : GTNClassifier
        A fitted classifier.
    case : array or DataFrame
        One series.
    layer : int, default=-1
        The layer whose heads are averaged.
    ax : two matplotlib Axes, optional
        Where to draw.
    """
    weights, series = _gtn_map(clf, case, "channel", layer)[0], Case.read(clf, case)
    filled = pd.DataFrame(series.values.T).interpolate(limit_direction="both").fillna(0)
    coarse = bin_means(filled.to_numpy(float).T, bin_starts(len(filled), DTW_POINTS))
    distances = dtw.distance_matrix_fast(np.ascontiguousarray(coarse), parallel=False)
    ax = axes(ax, (11, 4.8), columns=2)
    panels = {"Channel attention": weights, "DTW distance": distances}
    for panel, (title, matrix), colours in zip(ax, panels.items(), COLOURS, strict=True):
        panel.figure.colorbar(panel.imshow(matrix, colours), ax=panel)
        panel.set_title(title)
        name_ticks(panel.xaxis, series.names, rotation=90)
        name_ticks(panel.yaxis, series.names)
    ax[0].set(xlabel="attended channel", ylabel="attending channel")
    return ax


def step_attention(clf: Any, case: Any, *, layer: int = -1, ax: Any = None) -> np.ndarray:
    """Draw a GTN's step attention beside the steps' Euclidean distances (the paper's Figure 2).

    Parameters
    ----------
    clf : GTNClassifier
        A fitted classifier.
    case : array or DataFrame
        One series.
    layer : int, default=-1
        The layer whose heads are averaged.
    ax : two matplotlib Axes, optional
        Where to draw.
    """
    (weights, spans), series = _gtn_map(clf, case, "step", layer), Case.read(clf, case)
    tokens = np.repeat(np.arange(len(spans)), np.diff(spans)[:, 0])
    steps = pd.DataFrame(series.values.T, dtype=float).groupby(tokens).mean()
    distances = nan_euclidean_distances(steps - steps.mean())
    ax, edges = axes(ax, (11, 4.8), columns=2), series.edges(spans[:, 0])
    panels = {"Step attention": weights, "Euclidean distance": distances}
    for panel, (title, matrix), colours in zip(ax, panels.items(), COLOURS, strict=True):
        mesh = panel.pcolormesh(edges, edges, matrix, cmap=colours, rasterized=True)
        panel.figure.colorbar(mesh, ax=panel)
        panel.set(title=title, ylim=edges[[-1, 0]], box_aspect=1)
        series.label_time(panel.xaxis)
        series.label_time(panel.yaxis)
    return ax


def channel_pairs(
    clf: Any, case: Any, *, n: int = 2, layer: int = -1, ax: Any = None
) -> np.ndarray:
    """Draw the pairs of channels with the most and the least attention (the paper's Figure 3).

    Parameters
    ----------
    clf : GTNClassifier
        A fitted classifier.
    case : array or DataFrame
        One series.
    n : int, default=2
        How many pairs of each kind, if there are that many.
    layer : int, default=-1
        The layer whose heads are averaged.
    ax : 2 × n matplotlib Axes, optional
        Where to draw.
    """
    weights, series = _gtn_map(clf, case, "channel", layer)[0], Case.read(clf, case)
    if len(weights) < 2:
        raise ValueError("A model of one channel has no pairs of channels to draw.")
    # A masked tower attends one way only, so each pair counts by its stronger direction.
    strength = np.maximum(weights, weights.T)
    pairs = sorted(
        ((i, j) for i in range(len(weights)) for j in range(i)), key=lambda p: -strength[p]
    )
    n = min(n, len(pairs))
    ax = axes(ax, (4.5 * n, 5), rows=2, columns=n)
    chosen = [("Most", p) for p in pairs[:n]] + [("Least", p) for p in pairs[::-1][:n]]
    for panel, (kind, pair) in zip(ax, chosen, strict=True):
        lines = [panel.plot(*series.line(channel), linewidth=1)[0] for channel in pair]
        panel.legend(lines, [escape(series.names[channel]) for channel in pair])
        panel.set_title(f"{kind} attended: {strength[pair]:.2g}")
        series.label_time(panel.xaxis)
    return ax


def level_attention(clf: Any, case: Any, *, ax: Any = None) -> np.ndarray:
    """Draw a series, and under it how much attention KronTime gives each patch at each level.

    Parameters
    ----------
    clf : KronTimeClassifier
        A fitted classifier.
    case : array or DataFrame
        One series.
    ax : 1 + levels matplotlib Axes, optional
        Where to draw.
    """
    maps, series = check_estimator(clf).attention_maps(as_batch(case))[0], Case.read(clf, case)
    if not hasattr(maps, "levels"):
        raise ValueError("Only KronTime has levels. For a GTN, use step_attention.")
    starts = bin_starts(len(maps.spans), MAX_POINTS)
    received, edges = bin_means(maps.received(), starts), series.edges(maps.spans[starts, 0])
    heights = [series.height - 0.5] + [1.2] * len(received)
    ax = axes(ax, (10, sum(heights) + 0.6), len(heights), sharex=True, height_ratios=heights)
    series.draw(ax[0])
    ax[0].set(xlabel="", title="Attention received, from the coarsest level down (1 is even)")
    for panel, row, level in zip(ax[1:], received, maps.levels, strict=True):
        panel.stairs(row, edges, fill=True)
        panel.axhline(1, color="0.3", linewidth=0.6)
        panel.set_ylabel(f"rows of {level.shape[-1]}")
    series.label_time(ax[-1].xaxis)
    return ax


def _gtn_map(clf: Any, case: Any, tower: str, layer: int) -> tuple[np.ndarray, np.ndarray]:
    maps = check_estimator(clf).attention_maps(as_batch(case))[0]
    if (layers := getattr(maps, tower, None)) is None:
        raise ValueError(f"This model has no {tower} tower. For KronTime, use level_attention.")
    if layer not in range(-len(layers), len(layers)):
        raise ValueError(f"layer={layer!r}, but the model has {len(layers)}, counted from 0.")
    return layers[layer].mean(0), maps.spans
