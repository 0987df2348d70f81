"""Choose the static columns that the networks read.

A network learns a small set by heart from any column of noise. So a column must first show that
it bears on the targets: alone, beyond the series, or together with the series or another column.
"""

import numpy as np
import torch
from torch import Tensor

from ..data.labelled import Labelled
from ..model.features import FeatureSet, Sketch
from ..model.linear import Ridge
from ..model.model import Model
from ..model.ridges import Table
from ..training.devices import seeded
from .splitter import Splitter

# The tests read at most so many cases, and so many numbers of each view.
N_CASES, SKETCH_SIZE = 1500, 96
# A column passes with a statistic of so many standard deviations.
THRESHOLD = 4.0
# With so many distinct cases, a network sees each too seldom to learn it by heart.
PLENTY = 5000


@torch.no_grad()
def choose_columns(
    blank: Model, data: Labelled, splitter: Splitter, sample: np.ndarray, table: Table
) -> tuple[int, ...]:
    """Return positions among the columns. `table` has the features of the cases in `sample`."""
    if (encoder := blank.scaler.static) is None:
        return ()
    columns = np.unique(encoder.owners).tolist()
    if not columns or len(data) / splitter.repetition >= PLENTY:
        return tuple(columns)
    some = splitter[sample].sample(N_CASES, np.random.default_rng(0))
    data, units = data[sample[some]], splitter.units[sample[some]]
    if not np.ptp(units):
        return ()
    rows = torch.from_numpy(some)
    series = _series(blank, data, {k: v[rows] for k, v in table.items() if k != "static"})
    weights = torch.from_numpy(data.weights / data.weights.mean()).float()
    targets = (blank.task.ideal(torch.from_numpy(data.targets)) - blank.prior.cpu()).nan_to_num()
    errors = targets - Ridge(series, targets, weights, units).held_out.nan_to_num(0, 0, 0)
    # Pairs within a unit resemble each other for reasons that new cases will not share.
    apart = torch.from_numpy(units[:, None] != units)
    plain, left = (_gram(values * weights[:, None]) * apart for values in (targets, errors))
    static = encoder.load(data.panel)
    with_series, with_all, chosen = left * _gram(series), _gram(static), []
    for column in columns:
        own = _gram(static[:, torch.from_numpy(encoder.owners == column)])
        tests = [plain, left, with_series] + [left * (with_all - own)] * (len(columns) > 1)
        if max(_z_score(own * pairs) for pairs in tests) > THRESHOLD:
            chosen.append(column)
    return tuple(chosen)


def _series(blank: Model, data: Labelled, table: Table) -> Tensor:
    """Return a short description of each series, from plain views if the model has none."""
    with seeded(np.random.default_rng(0), blank.device):
        if not table:
            views = FeatureSet.for_data(("outline", "statistics"), data.panel, len(data))
            table = views.fit(data.panel, blank.scaler)
        sketch = Sketch({name: rows.shape[1] for name, rows in table.items()}, SKETCH_SIZE)
        return sketch.randomize()({name: rows.cpu() for name, rows in table.items()})


def _gram(rows: Tensor) -> Tensor:
    rows = rows - rows.mean(0)
    return rows @ rows.T


def _z_score(products: Tensor) -> float:
    """Return a kernel test of dependence (HSIC): a sum over pairs, in its standard deviations."""
    return float(products.sum() / (2**0.5 * products.norm()).clamp(min=1e-12))
