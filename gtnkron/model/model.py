"""A fitted model as one PyTorch module, from raw series to probabilities or numbers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor, nn

from ..data import memory
from ..data.panel import Panel
from ..nn.network import Network
from ..tasks import Task
from .conditioned import Conditioned, arguments
from .conformal import Conformal
from .features import FeatureSet
from .novelty import Novelty
from .ridges import Ridges, Table
from .scaling import Mapped, Scaler, map_cases
from .screen import Screened


@dataclass(frozen=True)
class Blend:
    """The weights of the networks' mean outputs and of the ridges', both less the prior's."""

    networks: float = 1.0
    ridges: float = 0.0


class Model(nn.Module):
    """The scaler, the parts that predict, their blend, and what judges an answer."""

    prior: Tensor
    """The values for a case of which nothing is known."""

    def __init__(
        self,
        task: Task,
        scaler: Scaler,
        prior: Tensor,
        networks: Iterable[Network] = (),
        features: FeatureSet | None = None,
        ridges: Ridges | None = None,
        blend: Blend = Blend(),
        novelty: Novelty | None = None,
        conformal: Conformal | None = None,
        one_pass: bool = False,
    ) -> None:
        """With `one_pass`, the networks read the patches of the ridges' texture."""
        super().__init__()
        self.task, self.scaler, self.members = task, scaler, nn.ModuleList(networks)
        self.features, self.ridges, self.blend = features or FeatureSet(), ridges, blend
        self.novelty, self.conformal, self.one_pass = novelty, conformal, one_pass
        self.register_buffer("prior", prior)

    @property
    def networks(self) -> list[Network]:
        return cast(list[Network], list(self.members))

    @property
    def device(self) -> torch.device:
        return self.scaler.device

    @property
    def part_weights(self) -> dict[str, float]:
        """Return each part's share of the blend."""
        shares = self.ridges.shares if self.ridges else {}
        weights = {"network": self.blend.networks} if self.members else {}
        weights |= {name: self.blend.ridges * share for name, share in shares.items()}
        return {name: weight / sum(weights.values()) for name, weight in weights.items()}

    def share_texture(self) -> Self:
        """Compute the texture once for all parts, if they have the same thresholds.

        Networks that came from a checkpoint have their own.
        """
        view, patches = self.features.patch_texture, [n.backbone.patches for n in self.networks]
        self.one_pass = bool(view and all(p and p.ramps.equal(view.ramps) for p in patches))
        return self

    def forward(
        self, x: Tensor, lengths: Tensor, codes: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the values for raw series and static `codes`, and whether each case was usable."""
        batch = self.scaler(x, lengths)
        if self.scaler.static:
            batch = batch._replace(static=self.scaler.static(codes))
        usable = batch.usable(batch.seen.any(1, keepdim=True))[:, 0]
        return self.task.restore(self.answer(batch)), usable

    def answer(self, batch: Screened) -> Tensor:
        """Return the values for scaled series, and the prior where nothing was usable."""
        values = self.task.link(self.outputs(batch))
        if batch.seen is None:
            return values
        return torch.where(batch.usable(self.task.answerable(batch.seen)), values, self.prior)

    def outputs(self, batch: Screened) -> Tensor:
        """Return the blended outputs, such as logits. A part without weight is not computed."""
        base = outputs = self.task.unlink(self.prior)
        read = batch
        if self.one_pass and self.blend.networks and (view := self.features.patch_texture):
            batch = batch._replace(texture=view.patches(batch.x, batch.lengths))
        for network in self.networks if self.blend.networks else ():
            weight = self.blend.networks / len(self.members)
            if batch.texture is not None and (patches := network.backbone.patches):
                read = batch._replace(x=patches(batch.x, batch.lengths, batch.texture))
            own = network(*arguments(network, read))
            if batch.static is not None and batch.empty is not None:
                alone = network.alone(batch.static) if isinstance(network, Conditioned) else base
                own = torch.where(batch.empty[:, None], alone, own)
            outputs = outputs + weight * (own - base)
        if self.ridges and self.blend.ridges:
            table = self.features(batch, self.ridges.views)
            outputs = outputs + self.blend.ridges * self.ridges(table)
        return outputs

    def doubt(self, table: Table) -> Tensor | None:
        """Return how unsure the ridges are of cases with these features, if the task can tell."""
        if self.ridges is None:
            return None
        return self.task.doubt(self.task.link(self.task.unlink(self.prior) + self.ridges(table)))

    def map(self, function: Callable[[Screened], Tensor], panel: Panel) -> Mapped:
        """Apply `function` to screened and scaled batches of a size that the parts can take."""
        return map_cases(function, panel, self.scaler, self.batch_steps(panel))

    def batch_steps(self, panel: Panel) -> int:
        """Return the most padded steps in a batch, or raise if a case is out of reach."""
        self.check_size(panel, self.device)
        backbones = [network.backbone for network in self.networks[:1]]
        return memory.prediction_steps([*backbones, *self.features.views], panel, self.device)

    def check_size(self, panel: Panel, device: torch.device) -> None:
        for network in self.networks[:1]:
            memory.check_size(network.backbone, panel, device, None)
        memory.check_views(self.features.views, panel, device)

    def place(self, device: torch.device) -> Self:
        self.scaler.place(device)
        self.prior = self.prior.to(device)
        for child in self.children():
            if child is not self.scaler:
                child.to(device)
        return self
