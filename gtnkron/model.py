"""A fitted model as one PyTorch module, from raw series to probabilities or numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .data import memory
from .data.labelled import Labelled
from .data.panel import Panel
from .data.schema import Schema
from .guards.conformal import CONFORMAL
from .guards.novelty import Novelty
from .nn.series import pad_steps
from .parts.base import Job, Part, TrainingSet
from .parts.networks import Networks
from .parts.ridges import Ridges
from .preprocessing.scaling import Mapped, Scaler, map_cases
from .preprocessing.screen import Screened
from .tasks import Task
from .training.net import Net
from .views.features import FeatureSet, Table


@dataclass(frozen=True)
class CrossValidation:
    """The model's score on the cases that were held out, and its values for those in X."""

    score: float | None
    n_cases: int
    rows: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Experience:
    """What all of a model's fits have had. They may have had the same cases."""

    n_fits: int = 0
    total_cases: float = 0
    most_cases: float = 0

    def adding(self, data: Labelled) -> Experience:
        """A case counts by the share of it that has a label."""
        size = float((data.weights > 0).reshape(len(data), -1).mean(1).sum())
        return Experience(self.n_fits + 1, self.total_cases + size, max(self.most_cases, size))


class Model(nn.Module):
    """All that a fit leaves behind. `fit.py` fills it in, and `saving/format.py` stores it."""

    prior: Tensor
    """The values for a case of which nothing is known."""
    weights: dict[str, float]
    """The weight of each part's shift."""
    novelty: Novelty
    cv: CrossValidation
    fit_seconds: float

    def __init__(
        self,
        schema: Schema,
        task: Task,
        scaler: Scaler,
        prior: Tensor,
        features: FeatureSet,
        networks: Networks,
    ) -> None:
        super().__init__()
        self.schema, self.task, self.scaler = schema, task, scaler
        scaler.screen.is_causal = task.is_causal
        self.features, self.networks = features, networks
        self.ridges = Ridges({}, {}, task.n_outputs) if features else None
        self.conformal: Any = None
        if kind := CONFORMAL.get(task.kind):
            self.conformal = kind(0, task.n_outputs, schema.n_channels)
        self.weights, self.experience, self.one_pass = {}, Experience(), False
        self.register_buffer("prior", prior)

    @property
    def parts(self) -> dict[str, Part]:
        return ({"ridges": self.ridges} if self.ridges else {}) | {"networks": self.networks}

    @property
    def inherits(self) -> bool:
        return any(part.is_inherited for part in self.parts.values())

    def unseen_validation(self, cases: TrainingSet, job: Job) -> Labelled | None:
        """An earlier model may recall any label in X, so then only X_val can judge this one."""
        return cases.valid if job.user_valid or not self.inherits else None

    @property
    def base(self) -> Tensor:
        """The outputs for the prior."""
        return self.task.unlink(self.prior)

    @property
    def device(self) -> torch.device:
        return self.scaler.device

    @property
    def part_weights(self) -> dict[str, float]:
        """Return the share that the networks and each ridge have in the outputs."""
        shares = self.ridges.shares if self.ridges else {}
        weights = {"network": self.weights["networks"]} if self.networks.members else {}
        weights |= {name: self.weights["ridges"] * share for name, share in shares.items()}
        return {name: weight / sum(weights.values()) for name, weight in weights.items()}

    @cached_property
    def nets(self) -> list[Net]:
        return [self.networks.net(member, self) for member in range(len(self.networks.members))]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "nets"}

    def share_texture(self) -> Self:
        """Compute the texture once for all parts, if they have the same thresholds.

        Networks that came from a checkpoint have their own.
        """
        view, patches = self.features.patch_texture, [b.patches for b in self.networks.backbones]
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
        """Return the logits, or a regression's standardised values."""
        return self.base + self.shift(batch, self.weights)

    def shift(self, batch: Screened, weights: Mapping[str, float]) -> Tensor:
        """Return the weighted sum of the parts' shifts. A part without weight is not computed."""
        if self.one_pass and weights.get("networks") and (view := self.features.patch_texture):
            batch = batch._replace(texture=view.patches(batch.x, batch.lengths))
        if self.ridges and weights.get("ridges"):
            batch = batch._replace(features=self.features(batch, self.ridges.views))
        shifts = [w * self.parts[name](batch, self.base) for name, w in weights.items() if w]
        return sum(shifts[1:], shifts[0])

    def doubt(self, table: Table) -> Tensor | None:
        """Return how unsure the ridges are of cases with these features, if the task can tell."""
        return self.doubt_of(self.ridges.shift(table)) if self.ridges else None

    def doubt_of(self, shifts: Tensor) -> Tensor | None:
        return self.task.doubt(self.task.link(self.base + shifts))

    def map(self, function: Callable[[Screened], Tensor], panel: Panel) -> Mapped:
        """Apply `function` to screened and scaled batches of a size that the parts can take."""
        return map_cases(function, panel, self.scaler, self.batch_steps(panel))

    @torch.no_grad()
    def map_shifts(self, function: Callable[[Screened], Tensor], data: Labelled) -> Tensor:
        """Return the cases' shifts on the CPU. Those for each step are padded like the targets."""

        def padded(batch: Screened) -> Tensor:
            shifts = function(batch)
            return shifts if self.task.per_case else pad_steps(shifts, data.targets.shape[2])

        return self.map(padded, data.panel).rows.cpu()

    def part_shifts(self, data: Labelled) -> dict[str, Tensor]:
        names = [name for name in self.parts if name != "networks" or self.networks.members]
        return {
            name: self.map_shifts(partial(self.shift, weights={name: 1}), data) for name in names
        }

    def batch_steps(self, panel: Panel) -> int:
        """Return the most padded steps in a batch, or raise if a case is out of reach."""
        self.check_size(panel, self.device)
        sized = [*self.networks.backbones[:1], *self.features.views]
        return memory.prediction_steps(sized, panel, self.device)

    def check_size(self, panel: Panel, device: torch.device) -> None:
        for backbone in self.networks.backbones[:1]:
            memory.check_size(backbone, panel, device, None)
        memory.check_views(self.features.views, panel, device)

    def place(self, device: torch.device) -> Self:
        vars(self).pop("nets", None)
        self.scaler.place(device)
        self.prior = self.prior.to(device)
        for child in self.children():
            if child is not self.scaler:
                child.to(device)
        return self
