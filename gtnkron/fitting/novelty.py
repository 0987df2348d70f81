"""Fit `novelty`, for the estimators with targets and for `SeriesEncoder` alike."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from ..data.panel import Panel
from ..model.novelty import Novelty
from ..model.ridges import Table
from ..model.scaling import Scaler
from .splitter import Splitter

# The views in which a case is compared with the training cases.
NOVELTY_VIEWS = ("texture", "shape", "statistics", "bands", "lines", "covariance", "static")


def fit_novelty(
    fitted: Novelty | None,
    panel: Panel,
    scaler: Scaler,
    splitter: Splitter,
    n_strata: int,
    table: Table,
    doubt: Tensor | None = None,
) -> Novelty:
    """Fit on a sample of the cases. A `fitted` one is copied, and keeps what it knew."""
    widths = {name: table[name].shape[1] for name in NOVELTY_VIEWS if name in table}
    novelty = deepcopy(fitted) if fitted else Novelty(widths, panel.n_channels, n_strata, [*widths])
    affordable = np.clip(2**22 * len(panel) // panel.n_values, 200, 2000)
    sample = splitter.sample(len(panel) if table else affordable, np.random.default_rng(0))
    own, rows = splitter[sample], torch.from_numpy(sample)
    # If a stratum left whole with its unit, its cases would look new and not ordinary.
    apart = own.units.max() + 1 + np.arange(len(own))
    units = np.where(own.keeps(own.strata), own.units, apart)
    own = Splitter(own.strata, units, own.separate)
    doubt = doubt if doubt is None else doubt[rows].to(scaler.device)
    cases = (panel[sample], scaler, own.strata, units, own.folds, own.separate)
    novelty.to(scaler.device).fit(*cases, table, doubt)
    return novelty
