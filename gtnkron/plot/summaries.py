"""Plots over many cases or epochs: how a model trained, and how far to trust it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.stats import beta

from ..estimators.cases import CaseEstimator
from ..inputs.labels import check_order
from ..series_encoder import SeriesEncoder
from ..tasks import Classification, MultiLabel
from .drawing import axes, check_estimator, class_codes, escape


def gate_weights(clf: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a GTN's weight on the step tower for each case, by class (the paper's section 4.4).

    Parameters
    ----------
    clf : GTNClassifier
        A fitted classifier.
    X : array, list or DataFrame
        Series in any form that `fit` takes.
    y : array-like of shape (cases,)
        Their labels.
    ax : matplotlib Axes, optional
        Where to draw.
    """
    if not hasattr(check_estimator(clf), "gate_weights"):
        raise ValueError("Only a GTN has a gate.")
    weights = clf.gate_weights(X)[:, 1]
    classes, codes = class_codes(X, y, len(weights))
    rows = np.arange(len(classes))
    (panel,) = axes(ax, (7, min(2 + 0.2 * len(classes), 14)))
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
    panel.scatter(weights, codes + jitter, s=8, alpha=0.5, linewidths=0)
    panel.vlines(np.bincount(codes, weights) / np.bincount(codes), rows - 0.4, rows + 0.4, "black")
    size = "x-small" if len(classes) > 30 else "medium"
    panel.set_yticks(rows, [escape(label) for label in classes], fontsize=size)
    panel.set(xlim=(0, 1), ylim=(len(classes) - 0.5, -0.5), title="Gate weights and their means")
    panel.set(xlabel="weight on the step tower (the channel tower has the rest)", ylabel="class")
    return panel


def training_curves(clf: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the training loss, and any validation loss, of each member over the epochs.

    Parameters
    ----------
    clf : GTNClassifier or KronTimeClassifier
        A fitted classifier.
    ax : matplotlib Axes, optional
        Where to draw.
    """
    if not check_estimator(clf).nets_:
        raise ValueError("This model has no trained network. Fit with max_epochs above 0.")
    history = pd.DataFrame(clf.history_)
    (panel,) = axes(ax, (7, 4))
    losses = {"train_loss": "training", "valid_loss": "validation"}
    for i, (key, label) in enumerate(losses.items()):
        if key in history:
            curves = history.pivot(index="epoch", columns="member", values=key)
            marker = "." if len(curves) < 30 else ""
            panel.plot(curves, color=f"C{i}", marker=marker)[0].set_label(label)
    panel.set(xlabel="epoch", ylabel="loss", title="Training curves")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend()
    return panel


def novelty(clf: Any, sets: Mapping[Any, Any], *, ax: Axes | None = None) -> Axes:
    """Draw each case's `novelty` beside the threshold, with a row for each set of cases.

    Parameters
    ----------
    clf : classifier, regressor or SeriesEncoder
        A fitted estimator of this package.
    sets : dict
        From a name to series in any form that `fit` takes.
    ax : matplotlib Axes, optional
        Where to draw.
    """
    if not isinstance(clf, SeriesEncoder) and not isinstance(check_estimator(clf), CaseEstimator):
        raise ValueError("A segmenter has a novelty for each step. Draw it with plot.segments.")
    (panel,) = axes(ax, (8, 1.6 + 0.5 * len(sets)))
    rng, names = np.random.default_rng(0), []
    for row, (name, X) in enumerate(sets.items()):
        scores = clf.novelty(X)
        panel.scatter(scores, row + rng.uniform(-0.25, 0.25, len(scores)), s=10, alpha=0.6)
        names.append(f"{escape(name)}\n{np.mean(scores > clf.novelty_threshold_):.0%} above")
    panel.axvline(clf.novelty_threshold_, color="black", linewidth=1)
    panel.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    panel.set(xscale="log", xlabel="novelty", title="Novelty, and its threshold")
    return panel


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
