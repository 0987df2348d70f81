"""t-SNE maps of what the network computes."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE

from .drawing import Case, axes, check_estimator, class_codes, escape

# t-SNE gets a sample of at most this many points.
MAX_MAPPED = 1500


def feature_map(clf: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a t-SNE map of the cases' features, by class (the GTN paper's Figure 6).

    Parameters
    ----------
    clf : GTNClassifier or KronTimeClassifier
        A fitted classifier.
    X : array, list or DataFrame
        Series in any form that `fit` takes. At most 1,500 are drawn.
    y : array-like of shape (cases,)
        Their labels.
    ax : matplotlib Axes, optional
        Where to draw.
    """
    features = check_estimator(clf).embed(X)
    classes, codes = class_codes(X, y, len(features))
    shown, points = _tsne(features)
    codes = codes[shown]
    few = len(classes) <= 10
    (panel,) = axes(ax, (7, 6) if few else (10, 9))
    panel.scatter(*points.T, s=12, c=colormaps["tab10" if few else "tab20"](codes % 20))
    # Names sit on their clusters, since nobody can match dozens of colours to a legend.
    style = {
        "ha": "center",
        "textcoords": "offset points",
        "path_effects": [withStroke(linewidth=2.5, foreground="white")],
    }
    for code in np.unique(codes):
        label, own = classes[code], points[codes == code]
        centre = own[np.linalg.norm(own - np.median(own, 0), axis=1).argmin()]
        panel.annotate(escape(label), centre, (0, 6), size="large" if few else "x-small", **style)
    panel.set(title="Features by class (t-SNE)", xticks=[], yticks=[])
    return panel


def step_clusters(clf: Any, X: Any, *, n_clusters: int = 5, ax: Any = None) -> np.ndarray:
    """Draw a t-SNE map of the steps' embeddings, and colour its clusters onto the first case.

    These are Figures 4 and 5 of the GTN paper. Each case's embeddings are centred, so that the
    k-means clusters are kinds of step and not kinds of case.

    Parameters
    ----------
    clf : GTNClassifier or KronTimeClassifier
        A fitted classifier.
    X : array, list or DataFrame
        Series in any form that `fit` takes.
    n_clusters : int, default=5
        How many kinds of step to find.
    ax : two matplotlib Axes, optional
        Where to draw.
    """
    series, steps = Case.first(clf, X), clf.embed_steps(X)
    centred = [case.values - case.values.mean(0) for case in steps]
    values = np.concatenate(centred)
    shown, points = _tsne(values)
    clusters = KMeans(min(n_clusters, len(shown)), random_state=0).fit(values[shown])
    ax = axes(ax, (12, max(4.5, series.height)), columns=2, width_ratios=[2, 3])
    colours = {"cmap": "tab10" if n_clusters <= 10 else "tab20", "vmin": -0.5}
    colours["vmax"] = 9.5 if n_clusters <= 10 else 19.5
    ax[0].scatter(*points.T, s=10, c=clusters.labels_, **colours)
    ax[0].set(title="Step embeddings (t-SNE)", xticks=[], yticks=[], box_aspect=1)
    edges, heights = series.edges(steps[0].spans[:, 0]), [-0.5, len(series.values) - 0.5]
    ax[1].pcolormesh(edges, heights, clusters.predict(centred[0])[None], alpha=0.45, **colours)
    series.draw(ax[1])
    ax[1].set_title("The first case, by cluster")
    return ax


def _tsne(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which rows were mapped, and where to."""
    if len(values) < 4:
        raise ValueError(
            f"A t-SNE map needs at least 4 points; got {len(values)}. Pass more cases."
        )
    shown = np.random.default_rng(0).permutation(len(values))[:MAX_MAPPED]
    tsne = TSNE(perplexity=min(30, (len(shown) - 1) / 3), max_iter=500, random_state=0)
    return shown, tsne.fit_transform(values[shown])
