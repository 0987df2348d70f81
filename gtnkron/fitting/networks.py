"""Train the networks of an ensemble, and get their outputs for cases that they have not seen."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import memory
from ..data.labelled import Labelled
from ..data.schema import Schema
from ..model.architectures import architecture_name
from ..model.conditioned import arguments
from ..model.model import Model
from ..model.scaling import map_cases
from ..model.screen import Screened
from ..nn.backbone import Backbone, BackboneConfig
from ..nn.network import Network
from ..training.augmenting import AUGMENTATIONS, jitter
from ..training.batches import Holdout
from ..training.config import TrainingConfig
from ..training.devices import seeded
from ..training.feeding import serve
from ..training.harmless import harmless_strengths
from ..training.run import Epochs, Observers, train
from .record import conditioned, new_network

# The share of its epochs for which a network leaves the held-out cases out.
HOLDING = 0.75


class Start(NamedTuple):
    """Where training starts: at the networks of a warm start, at a backbone, or else at random."""

    networks: Sequence[Network] = ()
    backbone: Backbone | None = None
    pace: float = 1.0
    """The share of the way from the `networks` to their trained weights that is kept."""
    holding: float = HOLDING


class Trained(NamedTuple):
    networks: Sequence[Network] = ()
    histories: Sequence[Epochs] = ()
    outputs: Tensor | None = None
    """The networks' mean outputs for the scored cases, less the prior's, on the CPU."""


def augment_strengths(
    blank: Model, backbone: Backbone, config: TrainingConfig, examples: Labelled, noisy: bool
) -> dict[str, float]:
    """Return the strength of each augmentation. With `noisy`, noise is one of them."""
    if not isinstance(config.augment, str):
        return {}
    classes = replace(examples, targets=examples.strata)
    batches = serve(classes, config.batch_size, blank.scaler, backbone, shuffle=True, once=True)
    chosen = harmless_strengths((jitter,) * noisy + AUGMENTATIONS[config.augment], batches.sample())
    always = ("silence",) * (examples.panel.n_channels > 1) + blank.task.augmentations
    return {change.__name__: strength for change, strength in chosen} | dict.fromkeys(always, 1.0)


def train_networks(
    blank: Model,
    start: Start,
    backbone: BackboneConfig,
    config: TrainingConfig,
    schema: Schema,
    data: Labelled,
    valid: Labelled | None,
    held: np.ndarray,
    scored: Labelled | None,
    observers: Observers,
    seeds: np.random.Generator,
) -> Trained:
    """Train copies of the networks in `start`, or else new ones.

    `blank` gives the task, the scaler and the prior. The `scored` cases are `valid`, or are among
    the training cases that are `held` out at first.
    """
    networks, histories, outputs = [], [], []

    def score(network: Network) -> None:
        assert scored is not None
        was_training = network.training
        outputs.append(network_outputs(blank, network, scored))
        network.train(was_training)

    for member in range(config.n_estimators):
        with seeded(seeds, blank.device):
            network = (
                deepcopy(start.networks[member])
                if start.networks
                else _new(blank, start.backbone, backbone, config, data)
            )
            n_holding = int(start.holding * config.max_epochs) or start.holding
            holdout = Holdout(held, n_holding, partial(score, network)) if held.any() else None
            title = f"{architecture_name(backbone)} {member + 1}/{config.n_estimators}"
            epochs = train(network, blank, config, schema, data, valid, observers, title, holdout)
        if start.networks and start.pace < 1:
            _pull_back(network, start.networks[member], start.pace)
        if valid is not None:
            score(network)
        networks.append(network)
        histories.append(epochs)
    return Trained(networks, histories, torch.stack(outputs).mean(0) if outputs else None)


def mean_outputs(blank: Model, networks: Sequence[Network], data: Labelled) -> Tensor:
    return torch.stack([network_outputs(blank, network, data) for network in networks]).mean(0)


@torch.no_grad()
def network_outputs(blank: Model, network: Network, data: Labelled) -> Tensor:
    def outputs(batch: Screened) -> Tensor:
        values = network(*arguments(network, batch)) - blank.task.unlink(blank.prior)
        # Outputs for each step are padded as their targets are.
        return (
            F.pad(values, (0, data.targets.shape[2] - values.shape[2]))
            if values.ndim > 2
            else values
        )

    max_steps = memory.prediction_steps([network.eval().backbone], data.panel, blank.device)
    return map_cases(outputs, data.panel, blank.scaler, max_steps).rows.cpu()


@torch.no_grad()
def _pull_back(network: Network, old: Network, pace: float) -> None:
    """Between its old and its new weights, a network keeps both skills (Wortsman et al., 2022)."""
    for new, before in zip(network.state_dict().values(), old.state_dict().values(), strict=True):
        if new.is_floating_point():
            new.lerp_(before, 1 - pace)


def _new(
    blank: Model,
    start: Backbone | None,
    backbone: BackboneConfig,
    config: TrainingConfig,
    data: Labelled,
) -> Network:
    network = conditioned(new_network(backbone, blank.task), blank.scaler, config).to(blank.device)
    if start is None:
        batches = serve(data, config.batch_size, blank.scaler, network.backbone, True, once=True)
        network.adapt(batch[:2] for batch in batches.sample())
    else:
        network.backbone.load_state_dict(start.state_dict())
    network.head.start_at(blank.task.unlink(blank.prior).flatten())
    return network
