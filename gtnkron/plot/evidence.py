"""Plots of how far a model can be trusted, and of what it rests on."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.stats import beta

from ..inputs.labels import check_order
from ..tasks import Classification, MultiLabel
from .drawing import axes, check_estimator


def reliability(clf: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how often a classifier is right against how sure it is, with 90% intervals.

    Parameters
    ----------
    clf : GTNClassifier or KronTimeClassifier
        A fitted classifier. With several labels, each label of each case counts once.
    X : array, list, DataFrame or None
        New series, or None for the training cases that were held out.
    y : array-like
        Their labels.
    ax : matplotlib Axes, optional
        Where to draw.
    """
    task = check_estimator(clf)._task
    if type(task) not in (Classification, MultiLabel):
        raise ValueError("Only a classifier has a plot of reliability.")
    check_order(X, y=y)
    values = clf.cv_predictions_ if X is None else clf.predict_proba(X)
    if isinstance(task, MultiLabel):
        truth = task.encode(y, len(values), "y")
        sure, right = np.maximum(values, 1 - values) + 0 * truth, (values > 0.5) == truth
    else:
        sure, right = values.max(1), task.hits(values, y)
    cases = pd.DataFrame({"sure": sure.ravel(), "right": right.ravel()}).dropna()
    if cases.empty:
        raise ValueError("This fit held no training case out. Pass new cases as X.")
    n_bins = int(np.clip(len(cases) // 25, 1, 10))
    bins = cases.groupby((cases["sure"].rank(method="first") - 1) * n_bins // len(cases))
    means, hits, sizes = bins.mean(), bins["right"].sum(), bins.size()
    low, high = (beta.ppf(q, hits + 0.5, sizes - hits + 0.5) for q in (0.05, 0.95))

    (panel,) = axes(ax, (5, 4.6))
    start = max(0, min(low.min(), means["sure"].min()) - 0.03)
    panel.plot([start, 1], [start, 1], color="0.6", linestyle=":", label="calibrated")
    panel.vlines(means["sure"], low, high, "C0", alpha=0.5)
    panel.plot(means["sure"], means["right"], "o-", label=f"{len(cases):,} predictions")
    panel.set(xlabel="confidence", ylabel="share that is right", title="Reliability")
    panel.legend(loc="lower right")
    return panel


def part_weights(clf: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the share that the network and each ridge have in a prediction.

    Parameters
    ----------
    clf : classifier or regressor
        A fitted estimator of this package.
    ax : matplotlib Axes, optional
        Where to draw.
    """
    check_estimator(clf).check_is_fitted()
    weights = pd.Series(clf.part_weights_).sort_values()
    (panel,) = axes(ax, (6, 1.2 + 0.28 * len(weights)))
    colours = np.where(weights.index == "network", "C1", "C0")
    panel.bar_label(panel.barh(weights.index, weights, color=colours), fmt="{:.0%}", padding=3)
    panel.set(xlim=(0, 1.15 * weights.max()), xlabel="weight", title="The parts of the model")
    return panel
