"""Keep a stray target, such as -999, from spoiling a regression, and keep real extremes."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ..data.panel import Panel
from ..model.scaling import Scaler, map_cases
from ..tasks.columns import read_numbers
from ..views.plain import Statistics

# At most this share of the targets can be stray, by lying this many ranges beyond all the others.
FEW, GAP = 0.05, 4


def saturate_stray_targets(panel: Panel, y: Any) -> Any:
    """Return y with far-off targets at the edge of the others, unless their series stand out."""
    values = read_numbers(y, len(panel), "y")
    saturated = values.copy()
    for column in saturated.T:
        for sign in (1, -1):
            far = _far_above(sign * column)
            if far.any() and not _stand_out(panel, far):
                edge = sign * np.nanmax(sign * column[~far])
                warnings.warn(
                    f"Cases {np.flatnonzero(far)[:20].tolist()} have targets such as "
                    f"{column[far][0]:g}, far beyond all others, but ordinary series. They train "
                    f"as {edge:g}. If such a value means unknown, leave those cases out.",
                    stacklevel=4,
                )
                column[far] = edge
    if np.array_equal(values, saturated, equal_nan=True):
        return y
    if isinstance(y, pd.DataFrame):
        return pd.DataFrame(saturated, y.index, y.columns)
    return saturated.reshape(np.shape(y))


def _far_above(column: np.ndarray) -> np.ndarray:
    known = np.sort(column[~np.isnan(column)])
    if len(known) < 10:
        return np.zeros(len(column), bool)
    few = max(1, int(FEW * len(known)))
    tops = known[-few - 1 :]
    ranges = tops[:-1] - known[few]
    edges = tops[:-1][(np.diff(tops) > GAP * ranges) & (ranges > 0)]
    return column > edges.min(initial=np.inf)


def _stand_out(panel: Panel, marked: np.ndarray) -> bool:
    """Whether some statistic of the marked series lies further out than chance would put it."""
    view, scaler = Statistics(panel.n_channels), Scaler.from_data(panel, scale=True)
    rows = map_cases(lambda batch: view(*batch[:2]).flatten(1), panel, scaler).rows.numpy()
    scores = (rows - rows[~marked].mean(0)) / (rows[~marked].std(0) + 1e-3)
    # An ordinary case's largest score, or that of the mean of as many cases, is the yardstick.
    usual = np.quantile(abs(scores[~marked]).max(1), 0.98)
    together = abs(scores[marked].mean(0)).max() * marked.sum() ** 0.5
    return max(together, np.median(abs(scores[marked]).max(1))) > 1.25 * usual
