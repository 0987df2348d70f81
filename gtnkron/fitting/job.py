"""What the stages of a fit hand to each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..data.labelled import Labelled
from ..data.panel import Panel
from ..data.schema import Schema
from ..model.features import FeatureSet
from ..model.ridges import Table
from ..nn.backbone import BackboneConfig
from ..tasks import Task
from ..training.callbacks import Subtasks
from .record import Record
from .ridges import FittedRidges
from .splitter import Splitter
from .warm import Progress

# In a warm start at a lower learning rate than this, the ridges too move only part of the way.
FULL_PACE = 3e-3


@dataclass(frozen=True)
class Job:
    """What a fit is given."""

    params: Mapping[str, Any]
    schema: Schema
    task: Task
    backbone: BackboneConfig
    panel: Panel
    """X, with its cases of weight zero."""
    data: Labelled
    valid: Labelled | None
    """The user's validation cases."""
    device: torch.device
    seeds: np.random.Generator
    previous: Record | None
    """The fit that a warm start goes on from."""
    source: Record | None
    """The model that `pretrained` names."""
    subtasks: Subtasks

    @property
    def n_fits(self) -> int:
        return self.previous.n_fits if self.previous else 0

    @property
    def pace(self) -> float:
        return min(1, self.params["learning_rate"] / FULL_PACE)


class Split(NamedTuple):
    data: Labelled
    splitter: Splitter
    valid: Labelled | None
    """Cases on which nothing trains."""
    progress: Progress
    examples: Labelled
    """What `Task.examples` makes of `data`."""


class Viewed(NamedTuple):
    """The sample of the training cases that the ridges read, and what came of it."""

    sample: np.ndarray
    features: FeatureSet
    table: Table
    fitted: FittedRidges | None
    is_fresh: bool = False
    """Whether this fit made the ridges, so that their held-out outputs are honest."""


class HoldoutPlan(NamedTuple):
    """The cases on which the networks are scored."""

    held: np.ndarray
    """Marks the training cases that they leave out of their first epochs."""
    is_scored: np.ndarray
    """Marks those of the ridges' sample that are held out and stand for new cases."""
    scored: Labelled | None
    """These cases, or else the validation cases."""
