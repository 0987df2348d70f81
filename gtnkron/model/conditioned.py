"""A network that also reads static columns."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..nn.network import Network

WIDTH = 64
# Training hides each column from this share of the cases, so that the network can do without it.
HIDDEN = 0.1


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
