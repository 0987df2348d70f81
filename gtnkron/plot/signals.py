"""Attribution, drawn over the signal."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from .drawing import MAX_POINTS, Case, axes, means, plain, stretches


def attribution(clf: Any, case: Any, *, target: Any = None, ax: Axes | None = None) -> Axes:
    """Draw each channel on a colour: red where it speaks for the class, blue where against.

    Needs the extra ``explain`` too.

    Parameters
    ----------
    clf : GTNClassifier or KronTimeClassifier
        A fitted classifier.
    case : array or DataFrame
        One series.
    target : label, optional
        The class to explain. By default, the predicted one.
    ax : matplotlib Axes, optional
        Where to draw.
    """
    series = Case.of(clf, case)
    target = clf.predict([case])[0] if target is None else target
    (shares,) = clf.attribute([series.values], target)
    starts = stretches(shares.shape[1], MAX_POINTS)
    (panel,) = axes(ax, (10, series.height))
    rows, colours = np.arange(len(shares) + 1) - 0.5, means(shares, starts)
    norm = CenteredNorm(halfrange=1.3 * abs(colours).max() or 1)  # The darkest shades hide lines.
    mesh = panel.pcolormesh(series.edges(starts), rows, colours, cmap="RdBu_r", norm=norm)
    panel.figure.colorbar(mesh, ax=panel, label="log odds for each step")
    series.draw(panel)
    panel.set_title(f"Evidence for {plain(target)}")
    return panel
