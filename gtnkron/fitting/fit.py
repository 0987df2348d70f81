"""From checked data to a fitted record. A fresh fit and a warm one differ only in their start."""

import time
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch

from ..data import memory
from ..data.labelled import Labelled
from ..data.overlap import repetition
from ..data.schema import Schema
from ..model.model import Blend, Model
from ..model.probe import Probe, hedge
from ..model.scaling import Scaler, map_cases
from ..model.screen import report_unusable
from ..nn.backbone import Backbone, BackboneConfig
from ..tasks import Task
from ..training.augmenting import AUGMENTATIONS, jitter
from ..training.config import TrainingConfig
from ..training.devices import seeded
from ..training.feeding import Criterion, serve
from ..training.harmless import harmless_strengths
from ..training.run import Epochs, Observers, train
from . import defaults
from .division import Division, check_trainable, divide, needs_full_effort, probe_features
from .record import Record, architecture_name, new_network, skeleton

# In a warm start at a lower learning rate than this, the probe too moves only part of the way.
FULL_PACE = 3e-3


@dataclass(frozen=True)
class Start:
    """A model of the fit's own, and all else that the fit goes on from."""

    schema: Schema
    backbone: BackboneConfig
    model: Model
    params: Mapping[str, Any]
    seeds: np.random.Generator
    n_fits: int = 0
    probe_share: float | None = None
    """The probe's weight, if an earlier fit settled it."""


def begin(
    params: Mapping[str, Any],
    schema: Schema,
    task: Task,
    backbone: BackboneConfig,
    data: Labelled,
    device: torch.device,
    seeds: np.random.Generator,
) -> Start:
    """Start from the scaling of these cases, with nothing learned about their targets."""
    scaler = Scaler.learn(data.panel, data.strata, params["scale"]).place(device)
    with seeded(seeds, device):
        features = probe_features(params, task, data.panel, scaler)
    probe = None if features is None else Probe(features, task.n_outputs)
    model = Model(task, scaler, task.prior(data), probe=probe).place(device)
    return Start(schema, backbone, model, params, seeds)


def resume(
    params: Mapping[str, Any],
    record: Record,
    data: Labelled,
    device: torch.device,
    seeds: np.random.Generator,
) -> Start:
    """Start from a copy of a fitted model, with its scaling, architecture and parts."""
    model = deepcopy(record.model).place(device)
    model.scaler.screen.learn(data.panel, data.strata)
    model.scaler.warn_of_silenced(data.panel)
    size = len(model.members) or params["n_estimators"]
    params = {**params, "scale": record.training.scale, "n_estimators": size}
    share = record.training.probe_share if model.members else None
    # The same random_state repeats the validation split, but must not repeat the batches.
    seeds = np.random.default_rng([int(seeds.integers(2**63)), record.n_fits])
    return Start(record.schema, record.backbone, model, params, seeds, record.n_fits, share)


def finish(start: Start, data: Labelled, valid: Labelled | None, began: float) -> Record:
    """Fit the probe, train the networks, and blend the two."""
    model, seeds = start.model, start.seeds
    check_trainable(start.params, model.is_pretrained)
    if (examples := model.task.examples(data)) is not data:  # A whole window may be at rest.
        model.scaler.screen.learn(examples.panel, examples.strata)
    scaler, task, shell = model.scaler, model.task, skeleton(start.backbone, model.task)
    if valid is not None:
        usable = map_cases(lambda batch: batch.x[:, 0, 0], valid.panel, scaler)[1].numpy()
        report_unusable(usable, "no part in validation", "the validation data")
        valid = valid[usable]
    division = _fit_probe(start, data)
    # A network that may memorise a number for each window soon does, so overlap is measured.
    overlap = repetition(data.panel) if task.memorises else 1.0
    settings = (start.params, task, data.panel, shell.backbone, start.backbone.embedding, overlap)
    config = defaults.training_config(*settings, division.effort)
    histories: list[Epochs] = [[] for _ in model.members]
    if config.max_epochs:
        for part in filter(None, (data, valid)):
            memory.check_size(shell.backbone, part.panel, model.device, config.batch_size)
        with seeded(seeds, model.device):
            strengths = _strengths(model, shell.backbone, config, examples, overlap, division.slack)
        if needs_full_effort(model.is_pretrained, strengths):
            config = defaults.training_config(*settings, effort=1)
        config = replace(config, augment_strengths=strengths)
        histories = [_train(start, config, data, valid, i) for i in range(config.n_estimators)]

    share = division.probe_share if model.members else 1.0
    model.probe = model.probe if share else None
    config = replace(config, pretrained=model.is_pretrained, probe_share=share)
    model.blend = Blend((1 - share) * task.sharpness(config.label_smoothing), share)
    model.eval()
    if valid is not None:
        model.blend = _calibrated(model, shell.backbone, config, valid)
    if model.novelty:
        model.novelty.learn(data, scaler, seeds)
    seconds = time.perf_counter() - began
    return Record(
        start.schema, start.backbone, config, model, tuple(histories), start.n_fits + 1, seconds
    )


def _fit_probe(start: Start, data: Labelled) -> Division:
    """Fit the probe, if there is one. Return what that leaves for the networks."""
    model = start.model
    if model.probe is None:
        return Division()
    pace = min(1, start.params["learning_rate"] / FULL_PACE) if start.n_fits else 1
    loss = model.probe.learn(data, model.scaler, model.task, model.prior, start.seeds, pace)
    division = divide(model.task, data.panel, start.backbone.embedding, model.is_pretrained, loss)
    if start.probe_share is None:
        return division
    return replace(division, probe_share=start.probe_share)


def _strengths(
    model: Model,
    backbone: Backbone,
    config: TrainingConfig,
    examples: Labelled,
    overlap: float,
    slack: float,
) -> dict[str, float]:
    if not isinstance(config.augment, str):
        return {}
    classes = replace(examples, targets=examples.strata)
    sample = serve(
        classes, config.batch_size, model.scaler, backbone, shuffle=True, once=True
    ).sample()
    changes = AUGMENTATIONS[config.augment]
    chosen = harmless_strengths((jitter, *changes) if overlap > 2 else changes, sample, slack)
    always = ("silence",) * (examples.panel.n_channels > 1) + model.task.augmentations
    return {change.__name__: strength for change, strength in chosen} | dict.fromkeys(always, 1.0)


def _train(
    start: Start, config: TrainingConfig, data: Labelled, valid: Labelled | None, member: int
) -> Epochs:
    """Train one member of the ensemble, which is made first if the model lacks it."""
    model, params = start.model, start.params
    with seeded(start.seeds, model.device):
        if member == len(model.members):
            network = new_network(start.backbone, model.task).to(model.device)
            batches = serve(
                data, config.batch_size, model.scaler, network.backbone, True, once=True
            )
            network.adapt(batch[:2] for batch in batches.sample())
            network.head.start_at(model.task.unlink(model.prior).flatten())
            model.members.append(network)
        observers = Observers(params["callbacks"] or (), params["verbose"])
        title = f"{architecture_name(start.backbone)} {member + 1}/{config.n_estimators}"
        network = model.networks[member]
        return train(network, model, config, start.schema, data, valid, observers, title)


@torch.no_grad()
def _calibrated(model: Model, backbone: Backbone, config: TrainingConfig, valid: Labelled) -> Blend:
    """Rescale both factors of the blend, as far as the validation cases give reason to."""
    octaves = np.arange(-8, 7) / 3
    moves = list(product(*(octaves if part else [0] for part in (model.members, model.probe))))
    blends = [Blend(model.blend.networks * 2**a, model.blend.probe * 2**b) for a, b in moves]
    criterion = Criterion(model.task, model.prior, hedge(len(valid)), 0.0)
    totals = model.prior.new_tensor([a**2 + b**2 for a, b in moves])  # A doubling costs one nat.
    for batch in serve(valid, config.batch_size, model.scaler, backbone, once=True).batches():
        parts = model.parts(batch.x, batch.lengths)
        losses = [criterion(model.blended(b, *parts), batch.targets, batch.weights) for b in blends]
        totals += len(batch.x) * torch.stack(losses)
    best = blends[int(totals.argmin())]
    return Blend(float(best.networks), float(best.probe))
