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
from ..model.architectures import architecture_name
from ..model.conditioned import arguments
from ..model.features import FeatureSet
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
from .job import HoldoutPlan, Job, Split
from .record import conditioned, new_network
from .stacker import Evidence
from .transfer import inherited_design

# The share of its epochs for which a network leaves the held-out cases out. The default schedule
# keeps its full rate until then, so that they can still be learned.
HOLDING = 0.5
# A warm start first tries the networks on at most so many of its cases.
N_TRIED = 500


class Start(NamedTuple):
    """Where training starts: at the networks of a warm start, at a backbone, or else at random."""

    design: BackboneConfig
    networks: Sequence[Network] = ()
    backbone: Backbone | None = None
    interpolation: float = 1.0
    """The share of the way from the `networks` to their trained weights that is kept."""
    ramps: Tensor | None = None
    """The thresholds of the ridges' texture, if new networks can read that."""

    @property
    def is_random(self) -> bool:
        return not self.networks and self.backbone is None

    def reading(self, features: FeatureSet) -> Start:
        return self._replace(ramps=features.patch_texture.ramps) if features.patch_texture else self


class Trained(NamedTuple):
    networks: Sequence[Network] = ()
    histories: Sequence[Epochs] = ()
    outputs: Tensor | None = None
    """The networks' mean outputs for the scored cases, less the prior's, on the CPU."""


def find_start(job: Job, blank: Model, split: Split) -> Start:
    """Find the networks' first weights. With those of a pretrained model comes its architecture."""
    if job.previous:
        networks = [deepcopy(network).to(job.device) for network in job.previous.model.networks]
        loss = 1.0
        if networks and split.progress.interpolation(0) < 1:
            some = split.data[split.splitter.sample(N_TRIED, np.random.default_rng(0))]
            evidence = Evidence.from_data(some, job.task, blank.prior)
            loss = evidence.relative_loss(mean_outputs(blank, networks, some))
        return Start(job.backbone, networks, interpolation=split.progress.interpolation(loss))
    if job.source and (design := inherited_design(job.source, job.backbone, job.params)):
        return Start(design, backbone=job.source.model.networks[0].backbone)
    return Start(job.backbone)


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
    job: Job,
    blank: Model,
    split: Split,
    start: Start,
    config: TrainingConfig,
    plan: HoldoutPlan,
    seeds: np.random.Generator,
) -> Trained:
    """Train copies of the networks in `start`, or else new ones."""
    if not config.max_epochs:
        mean = None
        if start.networks and plan.scored:
            mean = mean_outputs(blank, start.networks, plan.scored)
        return Trained(start.networks, [[] for _ in start.networks], mean)
    networks, histories, outputs = [], [], []
    observers = Observers(job.params["callbacks"] or (), job.params["verbose"], job.subtasks)
    n_holding = config.max_epochs * HOLDING

    def score(network: Network) -> None:
        assert plan.scored is not None
        was_training = network.training
        outputs.append(network_outputs(blank, network, plan.scored))
        network.train(was_training)

    for member in range(config.n_estimators):
        title = f"{architecture_name(start.design)} {member + 1}/{config.n_estimators}"
        old = start.networks[member] if start.networks else None
        with seeded(seeds, blank.device):
            network = deepcopy(old) if old else _new(blank, start, config, split.data)
            holdout = None
            if plan.held.any():
                holdout = Holdout(plan.held, n_holding, partial(score, network))
            cases = job.schema, split.data, split.valid
            histories.append(train(network, blank, config, *cases, observers, title, holdout))
        if old and start.interpolation < 1:
            _pull_back(network, old, start.interpolation)
        if split.valid is not None:
            score(network)
        networks.append(network)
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
def _pull_back(network: Network, old: Network, interpolation: float) -> None:
    """Between its old and its new weights, a network keeps both skills (Wortsman et al., 2022)."""
    for new, before in zip(network.state_dict().values(), old.state_dict().values(), strict=True):
        if new.is_floating_point():
            new.lerp_(before, 1 - interpolation)


def _new(blank: Model, start: Start, config: TrainingConfig, data: Labelled) -> Network:
    network = new_network(start.design, blank.task)
    network = conditioned(network, blank.scaler, config).to(blank.device)
    if start.backbone is None:
        batches = serve(data, config.batch_size, blank.scaler, network.backbone, True, once=True)
        network.backbone.adapt((batch[:2] for batch in batches.sample()), start.ramps)
    else:
        network.backbone.load_state_dict(start.backbone.state_dict())
    network.head.start_at(blank.task.unlink(blank.prior).flatten())
    return network
