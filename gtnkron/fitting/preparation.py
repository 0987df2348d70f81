"""Decide which cases train and which are held out, and fit the scaling to those that train."""

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np

from ..data.labelled import Labelled
from ..exceptions import warn_unusable
from ..model.model import Model
from ..model.scaling import Scaler, map_cases
from ..training.config import TrainingConfig
from . import defaults
from .job import HoldoutPlan, Job, Split, Viewed
from .networks import Start
from .record import Record
from .splitter import Splitter
from .warm import Progress

# Unusable cases in a warm start are faults if they are at most this share of all earlier cases.
FEW_FAULTS = 0.02


def prepare(job: Job) -> tuple[Split, Model]:
    """Return the cases, and a model with the scaling and the prior but no parts."""
    data = _without_faults(job.data, job.previous) if job.previous else job.data
    splitter = Splitter.from_data(data)
    old = job.previous
    adds_networks = bool(old and not old.model.members and job.params["max_epochs"] != 0)
    progress = Progress.from_data(old.experience if old else None, data, job.task, adds_networks)
    valid = job.valid
    if valid is None and defaults.needs_validation(job.params):
        held, valid = _take_validation(job, data, splitter)
        data, splitter = data[~held], splitter[~held]
    examples = job.task.examples(data)
    blank = _blank_model(job, data, examples)
    valid = valid and _usable(valid, blank.scaler)
    return Split(data, splitter, valid, progress, examples), blank


def _without_faults(data: Labelled, previous: Record) -> Labelled:
    """Leave out a few cases that `predict` would set aside, or they would widen the limits."""
    _, usable, faulty = map_cases(lambda batch: batch.x[:, 0, 0], data.panel, previous.model.scaler)
    if usable.all() or (~usable).sum() > FEW_FAULTS * previous.experience.total:
        return data
    if not usable.any():
        raise ValueError(
            "Every new case is missing, stuck, or far stronger or weaker than the earlier ones. "
            "Check the units and the sensors. If they are right, fit afresh on all cases."
        )
    warn_unusable(usable, np.zeros_like(faulty), None, "no part in training")
    return data[usable]


def _take_validation(job: Job, data: Labelled, splitter: Splitter) -> tuple[np.ndarray, Labelled]:
    """Mark the cases that leave training, and return those of them that can validate."""
    held = splitter.hold_out(defaults.validation_fraction(job.params), job.seeds)
    if not held.any():
        raise ValueError(
            f"No {'case' if data.groups is None else 'group'} can be held out for validation, "
            "since validation_fraction is 0 or a whole class would leave training. Pass X_val "
            "and y_val, or set early_stopping=False and checkpoint='last'."
        )
    valid = held & splitter.separate if (held & splitter.separate).any() else held
    return held, replace(data, groups=splitter.units)[valid]


def _blank_model(job: Job, data: Labelled, examples: Labelled) -> Model:
    if job.previous is None:
        scaler, prior = Scaler.from_data(data.panel, job.params["scale"]), job.task.prior(data)
    else:
        scaler, prior = deepcopy(job.previous.model.scaler), job.previous.model.prior
        scaler.screen.fit(data.panel)
        scaler.warn_of_silenced(data.panel)
        job.task.check_can_learn(data, prior)
        if scaler.static:
            scaler.static.check_can_learn(data.panel)
    if examples is not data:  # A whole window may be at rest.
        scaler.screen.fit(examples.panel)
    return Model(job.task, scaler, prior).place(job.device)


def _usable(valid: Labelled, scaler: Scaler) -> Labelled:
    _, usable, faulty = map_cases(lambda batch: batch.x[:, 0, 0], valid.panel, scaler)
    if not usable.any():
        raise ValueError("No case in the validation data is usable. Check its units and sensors.")
    warn_unusable(usable, faulty, valid.panel.channel_names, "no part in validation")
    return valid[usable]


def plan_holdout(
    job: Job,
    config: TrainingConfig,
    split: Split,
    viewed: Viewed,
    start: Start,
    seeds: np.random.Generator,
) -> HoldoutPlan:
    """Choose the cases that the networks leave out, if their outputs for those can be of use."""
    n_batches = config.max_epochs * math.ceil(len(split.data) / config.batch_size)
    held = np.zeros(len(split.data), bool)
    can_score = n_batches >= 3 or (start.networks and not n_batches)
    if split.valid is None and can_score and (start.is_random or viewed.is_fresh):
        held = split.splitter.hold_out(config.validation_fraction, seeds)
    is_scored = (held & split.splitter.scorable)[viewed.sample]
    if not is_scored.any():
        return HoldoutPlan(np.zeros_like(held), is_scored, split.valid)
    return HoldoutPlan(held, is_scored, split.data[viewed.sample[is_scored]])
