"""The dataset, the iterator and the criterion that the skorch nets are given."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from skorch.dataset import Dataset
from torch import Tensor, nn

from ..data import memory
from ..data.labelled import Labelled
from ..data.panel import Panel
from ..inputs.arrays import as_panel
from ..model.scaling import Scaler
from ..nn.backbone import Backbone
from ..tasks import Task
from .augmenting import Change
from .batches import Batches, PatchBatches
from .cache import N_COPIES


class Cases(Dataset):
    """Series in any form that the estimators take, with encoded targets."""

    def __init__(
        self,
        X: Any,
        y: Any = None,
        weights: np.ndarray | None = None,
        read: Callable[[Any], Panel] = as_panel,
    ) -> None:
        self.X, self.y, self.weights = read(X), y, weights

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, index: int) -> tuple[np.ndarray, Any]:
        return self.X.read(np.array([index]))[0], None if self.y is None else self.y[index]

    def labelled(self) -> Labelled:
        none = np.zeros(len(self), int)
        weights = np.ones(len(self)) if self.weights is None else self.weights
        return Labelled(self.X, none if self.y is None else np.array(self.y), weights, none)


def serve(
    data: Cases | Labelled,
    batch_size: int,
    scaler: Scaler,
    backbone: Backbone,
    shuffle: bool = False,
    changes: Sequence[tuple[Change, float]] = (),
    once: bool = False,
    n_epochs: int = 1,
    **options: Any,
) -> Batches:
    """Return batches that fit in memory. Unless they are read only `once`, they may be kept.

    Those that are read `once` hold series, whatever the embedding.
    """
    data = data.labelled() if isinstance(data, Cases) else data
    max_steps = memory.training_steps(backbone, data.panel, batch_size)
    keep = not (once or data.panel.is_on_disk) and memory.can_keep(
        data.panel.n_values, scaler.device
    )
    fields = data, scaler, batch_size, max_steps, keep, shuffle, changes
    if once or backbone.patches is None:
        return Batches(*fields, **options)
    n_versions = 1 + N_COPIES * any(strength for _, strength in changes)
    n_floats = n_versions * int(backbone.patches.n_floats(data.panel.lengths).sum())
    if n_epochs <= n_versions or not memory.can_keep(n_floats, scaler.device):
        n_versions = 0
    return PatchBatches(*fields, **options, backbone=backbone, n_versions=n_versions)


class Criterion(nn.Module):
    """A task's weighted loss. Smoothing moves the targets towards the prior, and so keeps it."""

    prior: Tensor

    def __init__(self, task: Task, prior: Tensor, smoothing: float, branch_weight: float) -> None:
        super().__init__()
        self.task, self.smoothing, self.branch_weight = task, smoothing, branch_weight
        self.register_buffer("prior", prior.clone(), persistent=False)

    def forward(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        ideal = torch.lerp(self.task.ideal(targets), self.prior, self.smoothing)
        return (self.task.loss(outputs, ideal) * weights).mean()

    def metric(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        return {self.task.metric_name: self.task.metric(outputs, targets, weights)}
