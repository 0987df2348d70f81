"""A fitted model as one PyTorch module, from raw series to probabilities or numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor, nn

from ..nn.network import Network
from ..tasks import Task
from .novelty import Novelty
from .probe import Probe
from .scaling import Scaler
from .screen import Screened


@dataclass(frozen=True)
class Blend:
    """The factors on the networks' mean outputs and on the probe's, both less the prior's."""

    networks: float = 1.0
    probe: float = 0.0


class Model(nn.Module):
    """The scaler, the ensemble's networks, the probe, and how their outputs are blended."""

    prior: Tensor
    """The values for a case of which nothing is known."""

    def __init__(
        self,
        task: Task,
        scaler: Scaler,
        prior: Tensor,
        networks: Iterable[Network] = (),
        probe: Probe | None = None,
        blend: Blend = Blend(),
    ) -> None:
        super().__init__()
        self.task, self.scaler, self.probe, self.blend = task, scaler, probe, blend
        self.members = nn.ModuleList(networks)
        self.novelty = Novelty(task.n_strata, len(scaler.center)) if task.per_case else None
        self.register_buffer("prior", prior)

    @property
    def networks(self) -> list[Network]:
        return cast(list[Network], list(self.members))

    @property
    def is_pretrained(self) -> bool:
        return self.probe is not None and self.probe.is_pretrained

    @property
    def device(self) -> torch.device:
        return self.scaler.device

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return the values for raw series."""
        return self.task.restore(self.answer(self.scaler(x, lengths)))

    def answer(self, batch: Screened) -> Tensor:
        """Return the values for scaled series, and the prior where nothing was usable."""
        values = self.task.link(self.outputs(batch.x, batch.lengths))
        if batch.seen is None:
            return values
        return torch.where(self.task.answerable(batch.seen), values, self.prior)

    def outputs(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        """Return the blended outputs, such as logits, for scaled series."""
        return self.blended(self.blend, *self.parts(x, lengths))

    def parts(self, x: Tensor, lengths: Tensor | None) -> tuple[Tensor | float, Tensor | float]:
        """Return what the networks and the probe each add to the outputs of the prior."""
        base, n_members = self.task.unlink(self.prior), len(self.members)
        trained = sum(((network(x, lengths) - base) / n_members for network in self.members), 0.0)
        return trained, 0.0 if self.probe is None else self.probe(x, lengths)

    def blended(self, blend: Blend, trained: Tensor | float, probed: Tensor | float) -> Tensor:
        return self.task.unlink(self.prior) + blend.networks * trained + blend.probe * probed

    def place(self, device: torch.device) -> Self:
        self.scaler.place(device)
        self.prior = self.prior.to(device)
        for part in filter(None, (self.members, self.probe, self.novelty)):
            part.to(device)
        return self
