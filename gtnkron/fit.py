"""One fit, from checked data to a model.

Each part learns, and predicts some cases that it has not seen. Those predictions decide how much
each part counts, and then give the sets, the intervals and the held-out score.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

from . import defaults, split, stack
from .data.labelled import Labelled
from .data.panel import Panel
from .data.schema import Schema
from .exceptions import warn_unusable
from .guards.novelty import Novelty
from .model import CrossValidation, Model
from .nn.backbone import BackboneConfig
from .parts.base import HeldOut, Job, TrainingSet
from .parts.networks import Networks
from .parts.transferred import inherited_design, transferred_views
from .preprocessing.scaling import Scaler, map_cases
from .tasks import Task
from .views import ENCODER_VIEWS
from .views.features import Features, FeatureSet, Static, Table


def fit(job: Job, schema: Schema, task: Task, design: BackboneConfig) -> Model:
    data, valid = take_validation(split.with_groups(job.data), job)
    scaler = Scaler.from_data(data.panel, job.params["scale"])
    design = (job.source and inherited_design(job.source, design, job.params)) or design
    features = choose_views(job, data.panel, scaler, design)
    config = defaults.training_config(job.params, task, data, design, features)
    networks = Networks(design, config)
    model = Model(schema, task, scaler, task.prior(data), features, networks).place(job.device)
    return fit_parts(model, training_set(model, data, valid, job, features.fit), job)


def fit_parts(model: Model, cases: TrainingSet, job: Job) -> Model:
    held_out = {name: part.fit(model, cases, job) for name, part in model.parts.items()}
    by_ridges = held_out.get("ridges")
    calibrate(model, weigh(model, cases, by_ridges, held_out["networks"], job), job)

    doubt = model.doubt_of(by_ridges.shifts.to(model.device)) if by_ridges else None
    model.novelty = Novelty.for_table(cases.table, model.schema.n_channels, model.task.n_strata)
    model.novelty.fit(
        cases.sample if cases.table else cases.examples, model.scaler, cases.table, doubt
    )

    used = {*ENCODER_VIEWS, *model.novelty.views, *(model.ridges.views if model.ridges else ())}
    model.features = model.features.only(used)
    model.experience = model.experience.adding(cases.data)
    return model.share_texture().eval()


def weigh(
    model: Model, cases: TrainingSet, ridges: HeldOut | None, networks: HeldOut | None, job: Job
) -> HeldOut | None:
    """Set the parts' weights. Return the model's shifts for all cases that can judge it honestly.

    What an earlier model learned may recall any label in X, so only X_val can show that it helps.
    """
    model.weights, ridges = stack.prior_weights(model), ridges and ridges[ridges.data.is_scorable]
    if cases.valid and (job.valid or not model.inherits):
        return stack.weigh_parts(model, cases.valid, model.part_shifts(cases.valid))
    if not networks:
        return ridges
    shifts = {"networks": networks.shifts}
    if ridges:
        shifts["ridges"] = ridges.shifts[ridges.positions(networks.data)]
    whole = stack.weigh_parts(model, networks.data, shifts, model.networks.is_inherited)
    return stack.widened(whole, ridges, model) if ridges else whole


def take_validation(data: Labelled, job: Job) -> tuple[Labelled, Labelled | None]:
    """Return the cases that train, and any that are scored after each epoch."""
    if job.valid or not defaults.needs_validation(job.params):
        return data, job.valid
    held = data.hold_out(defaults.validation_fraction(job.params), job.seeds)
    if not held.any():
        raise ValueError(
            "No case or group can be held out for validation, since validation_fraction is 0 or a "
            "whole class would leave training. Pass X_val and y_val, or set early_stopping=False "
            "and checkpoint='last'."
        )
    separate = held & data.is_separate
    return data[~held], data[separate if separate.any() else held]


def choose_views(job: Job, panel: Panel, scaler: Scaler, design: BackboneConfig) -> FeatureSet:
    """Return what the ridges will read, which is nothing if there are to be none."""
    n_cases = min(len(panel), defaults.n_ridge_cases(job.params, 1))
    features = FeatureSet.for_data(defaults.view_names(job.params, panel), panel, n_cases)
    is_inherited = job.source is not None and inherited_design(job.source, design, job.params)
    if job.source and not (features or is_inherited):
        raise ValueError(
            "With ridges=False, only the pretrained model's network can be used, and it has none "
            "of this architecture for cases of about this length. Give this estimator its class "
            "and its sizes, or set ridges=True."
        )
    if features and scaler.static and scaler.static.width:
        features["static"] = Features(
            Static(panel.n_channels, scaler.static.width), panel.n_channels
        )
    if features and job.source:
        job.source.check_size(panel, job.device)
        features.update(transferred_views(job.source, scaler))
    if job.params["max_epochs"] != 0 and not is_inherited:
        features.pool_by_patch(design)
    return features


def training_set(
    model: Model,
    data: Labelled,
    valid: Labelled | None,
    job: Job,
    describe: Callable[[Panel, Scaler], Table],
) -> TrainingSet:
    """Draw the ridges' sample and `describe` it, and keep the validation cases that are usable."""
    if (examples := model.task.examples(data)) is not data:  # A whole window may be at rest.
        model.scaler.screen.fit(examples.panel)
    if valid:
        _, usable, faulty = map_cases(lambda batch: batch.x[:, 0, 0], valid.panel, model.scaler)
        if not usable.any():
            raise ValueError("No case in the validation data is usable. Check its units.")
        warn_unusable(usable, faulty, valid.panel.channel_names, "no part in validation")
        valid = valid[usable]
    n_cases = defaults.n_ridge_cases(job.params, sum(model.features.widths.values()))
    sample = data.thinned(n_cases, job.seeds)
    return TrainingSet(data, valid, examples, sample, describe(sample.panel, model.scaler))


@torch.no_grad()
def calibrate(model: Model, held_out: HeldOut | None, job: Job) -> None:
    """Fit the sets or intervals, and the score. Without held-out cases, there is no score."""
    task, rows = model.task, np.zeros(0, int)
    values, score = np.zeros((0, task.n_outputs), np.float32), None
    if held_out:
        data, outputs = held_out.data, model.base.cpu() + held_out.shifts
        targets, weights = torch.from_numpy(data.targets), torch.from_numpy(data.weights)
        score = task.held_out_score(outputs, targets, weights)
        if model.conformal:
            pair = (own.to(model.device) for own in (task.link(outputs), task.ideal(targets)))
            model.conformal.fit(*pair, data, model.scaler)
        if task.per_case and not job.valid:
            rows = pd.Index(job.panel.rows).get_indexer(data.panel.rows)
            values = task.link(outputs).numpy()
    model.cv = CrossValidation(score, len(job.panel), rows, values)
