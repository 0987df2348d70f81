"""All that a fit leaves behind."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..data.schema import Schema
from ..model.architectures import build
from ..model.conditioned import Conditioned
from ..model.model import Model
from ..model.scaling import Scaler
from ..nn.backbone import BackboneConfig
from ..nn.network import Network
from ..tasks import Task
from ..training.config import TrainingConfig
from ..training.net import Net
from ..training.run import Epochs, make_net
from .warm import Experience


def conditioned(network: Network, scaler: Scaler, config: TrainingConfig) -> Network:
    """Give a new network the inputs for its static columns, if it has any."""
    if scaler.static is None or not config.static_inputs:
        return network
    return Conditioned(network, scaler.static.owners.tolist(), config.static_inputs)


def new_network(config: BackboneConfig, task: Task) -> Network:
    return build(config, task.n_outputs, task.head)


def skeleton(config: BackboneConfig, task: Task) -> Network:
    """Return a network that has shapes and no values, and so takes no memory or random numbers."""
    with torch.device("meta"):
        return new_network(config, task)


@dataclass(frozen=True)
class CrossValidation:
    """The model's score on the cases that were held out, and its values for those in X."""

    score: float | None
    n_cases: int
    rows: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Record:
    """A fitted model. `gtnkron.saving` stores it, and the fitted attributes are read off it."""

    schema: Schema
    backbone: BackboneConfig
    training: TrainingConfig
    model: Model
    histories: tuple[Epochs, ...]
    """skorch's history of each member's last fit."""
    cv: CrossValidation
    experience: Experience
    n_fits: int
    fit_seconds: float

    @cached_property
    def nets(self) -> list[Net]:
        return [
            make_net(network, self.model, self.training, self.schema, epochs)
            for network, epochs in zip(self.model.networks, self.histories, strict=True)
        ]


def epoch_numbers(epoch: dict[str, Any]) -> dict[str, float]:
    """Return the numbers of an epoch, without its batches and flags."""
    return {
        key: value if isinstance(value, int) else float(value)
        for key, value in epoch.items()
        if isinstance(value, int | float) and not key.endswith(("_best", "_batch_count"))
    }
