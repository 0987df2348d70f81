"""A network that also reads static columns, and the choice of the columns that it reads."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.labelled import Labelled
from ..linear import Ridge
from ..nn.network import Network
from ..training.devices import seeded
from ..views.features import FeatureSet, Sketch, Table
from .base import TrainingSet

if TYPE_CHECKING:
    from ..model import Model


WIDTH = 64
# Training hides each column from this share of the cases, so that the network can do without it.
HIDDEN = 0.1
# The tests of a column read at most so many cases, and so many numbers of each view.
N_CASES, SKETCH_SIZE = 1500, 96
# A column passes with a statistic of so many standard deviations.
THRESHOLD = 4.0
# With so many distinct cases, a network sees each too seldom to learn it by heart.
PLENTY = 5000


class Conditioned(Network):
    """The static columns scale and shift the backbone's features (FiLM; Perez et al., 2018).

    `owners` gives the column of each static feature, and only the `chosen` columns are read.
    """

    positions: Tensor
    columns: Tensor

    def __init__(self, network: Network, owners: Sequence[int], chosen: Sequence[int]) -> None:
        nn.Module.__init__(self)
        self.backbone, self.head, self.chosen = network.backbone, network.head, tuple(chosen)
        positions = [i for i, owner in enumerate(owners) if owner in chosen]
        columns = [self.chosen.index(owners[i]) for i in positions]
        self.register_buffer("positions", torch.tensor(positions))
        self.register_buffer("columns", torch.tensor(columns))
        self.static = nn.Linear(len(positions), WIDTH)
        self.film = nn.Linear(WIDTH, 2 * self.backbone.n_features)
        nn.init.normal_(self.static.weight, std=len(chosen) ** -0.5)

    def forward(
        self, x: Tensor, lengths: Tensor | None = None, static: Tensor | None = None
    ) -> Tensor:
        return self.outputs(x, lengths, static)[0]

    def outputs(
        self, x: Tensor, lengths: Tensor | None = None, static: Tensor | None = None
    ) -> list[Tensor]:
        branches = self.backbone.branches(x, lengths) if self.training else None
        gain, shift = self._film(x, static)
        if branches:  # The columns must also predict alone, so that the series only adds to them.
            branches = [*branches, torch.zeros_like(gain)]
        return [
            self.head(torch.addcmul(shift, features, 1 + gain))
            for features in branches or [self.backbone.features(x, lengths)]
        ]

    def alone(self, static: Tensor) -> Tensor:
        """Return the outputs of the branch that reads no series."""
        return self.head(self._film(static, static)[1])

    def _film(self, x: Tensor, static: Tensor | None) -> tuple[Tensor, ...]:
        """Without `static`, every entry is unknown."""
        own = (
            x.new_zeros(len(x), len(self.columns)) if static is None else static[:, self.positions]
        )
        if self.training:
            shown = torch.rand(len(x), len(self.chosen), device=x.device) >= HIDDEN
            own = own * shown[:, self.columns]
        return self.film(F.gelu(self.static(own))).chunk(2, 1)


def arguments(network: nn.Module, batch: Any) -> tuple[Any, ...]:
    """Return the fields of a batch that this network takes."""
    return (batch.x, batch.lengths) + (batch.static,) * isinstance(network, Conditioned)


@torch.no_grad()
def choose_columns(model: Model, cases: TrainingSet) -> tuple[int, ...]:
    """Return the positions of the static columns that bear on the targets.

    A network learns a small set by heart from any column of noise. So a column must show a
    dependence: alone, beyond the series, or together with the series or another column.
    """
    encoder = model.scaler.static
    columns = np.unique(encoder.owners).tolist() if encoder else []
    if not (encoder and columns) or len(cases.data) / cases.data.repetition >= PLENTY:
        return tuple(columns)
    some = cases.sample.sample(N_CASES, np.random.default_rng(0))
    if not np.ptp((data := cases.sample[some]).groups):
        return ()
    table = {k: rows[torch.from_numpy(some)] for k, rows in cases.table.items() if k != "static"}
    series = _series(model, data, table)
    weights = torch.from_numpy(data.weights / data.weights.mean()).float()
    targets = (model.task.ideal(torch.from_numpy(data.targets)) - model.prior.cpu()).nan_to_num()
    errors = targets - Ridge(series, targets, weights, data.groups).held_out.nan_to_num(0, 0, 0)
    # Pairs within a group resemble each other for reasons that new cases will not share.
    apart = torch.from_numpy(data.groups[:, None] != data.groups)
    plain, left = (_gram(values * weights[:, None]) * apart for values in (targets, errors))
    static = encoder.load(data.panel)
    with_series, with_all, chosen = left * _gram(series), _gram(static), []
    for column in columns:
        own = _gram(static[:, torch.from_numpy(encoder.owners == column)])
        tests = [plain, left, with_series] + [left * (with_all - own)] * (len(columns) > 1)
        if max(_z_score(own * pairs) for pairs in tests) > THRESHOLD:
            chosen.append(column)
    return tuple(chosen)


def _series(model: Model, data: Labelled, table: Table) -> Tensor:
    """Return a short description of each series, from plain views if the model has none."""
    with seeded(np.random.default_rng(0), model.device):
        if not table:
            views = FeatureSet.for_data(("outline", "statistics"), data.panel, len(data))
            table = views.fit(data.panel, model.scaler)
        sketch = Sketch({name: rows.shape[1] for name, rows in table.items()}, SKETCH_SIZE)
        return sketch.randomize()({name: rows.cpu() for name, rows in table.items()})


def _gram(rows: Tensor) -> Tensor:
    rows = rows - rows.mean(0)
    return rows @ rows.T


def _z_score(products: Tensor) -> float:
    """Return a kernel test of dependence (HSIC): a sum over pairs, in its standard deviations."""
    return float(products.sum() / (2**0.5 * products.norm()).clamp(min=1e-12))
