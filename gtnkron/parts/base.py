"""The interface of a part, and what a fit hands to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ..data.labelled import Labelled
from ..data.panel import Panel
from ..nn.backbone import Backbone
from ..preprocessing.screen import Screened
from ..training.callbacks import Subtasks
from ..views.features import Table

if TYPE_CHECKING:
    from ..model import Model


@dataclass(frozen=True)
class Job:
    """What a call to `fit` was given."""

    params: Mapping[str, Any]
    panel: Panel
    """All of X, with its cases of weight zero."""
    data: Labelled
    user_valid: Labelled | None
    """X_val and y_val."""
    source: Model | None
    """The model that `pretrained` names."""
    device: torch.device
    seeds: np.random.Generator
    subtasks: Subtasks
    start: Backbone | None = None
    """The source's backbone, if new networks can start from it."""


@dataclass(frozen=True)
class TrainingSet:
    data: Labelled
    valid: Labelled | None
    """Cases on which nothing trains: X_val, or those that early stopping took."""
    examples: Labelled
    """Cases that each lie in one stratum: `data` itself, or pieces of a segmenter's windows."""
    sample: Labelled
    """The share of `data` that the ridges read, and on which the parts are scored."""
    table: Table
    """The sample's features."""


@dataclass(frozen=True)
class HeldOut:
    """Cases, with shifts for them from a part or a model that had not seen them."""

    data: Labelled
    shifts: Tensor
    """On the CPU."""

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, chosen: np.ndarray) -> HeldOut:
        return HeldOut(self.data[chosen], self.shifts[torch.from_numpy(chosen)])

    def positions(self, others: Labelled) -> np.ndarray:
        """Return where these cases stand among its own."""
        return pd.Index(self.data.panel.rows).get_indexer(others.panel.rows)


class Part(nn.Module):
    """A predictor whose *shifts* the model weighs, and adds to its outputs for the prior."""

    is_inherited = False
    """Whether its fit began with what an earlier model had learned, perhaps from the same cases."""

    def fit(self, model: Model, cases: TrainingSet, job: Job) -> HeldOut | None:
        """Learn from the cases. Return shifts for any of their sample that it held out."""
        raise NotImplementedError

    def update(self, model: Model, cases: TrainingSet, job: Job, pace: float) -> None:
        """Go this share of the way to what further cases teach."""
        raise NotImplementedError

    def forward(self, batch: Screened, base: Tensor) -> Tensor:
        """Return a batch's shifts from `base`, the outputs for the prior."""
        raise NotImplementedError

    @property
    def settings(self) -> dict[str, Any]:
        """What builds it again, given its tensors."""
        raise NotImplementedError
