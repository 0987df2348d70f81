"""One fit, from checked data to a model.

Each part learns, and predicts some cases that it has not seen. Those predictions decide how much
each part counts, and then give the sets, the intervals and the held-out score.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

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
from .views.features import Features, FeatureSet, Static


def fit(job: Job, schema: Schema, task: Task, design: BackboneConfig) -> Model:
    """`NeuralEstimator.fit` has read X and y, and chosen the task and the networks' design."""
    if job.source and (inherited := inherited_design(job.source, design, job.params)):
        design, job = inherited, replace(job, start=job.source.networks.backbones[0])
    data, valid = take_validation(split.with_groups(job.data), job)
    scaler = Scaler.from_data(data.panel, job.params["scale"])
    features = choose_views(job, data.panel, scaler, design)
    networks = Networks(design, defaults.training_config(job.params, task, data, design, features))
    model = Model(schema, task, scaler, task.prior(data), features, networks).place(job.device)
    return fit_parts(model, data, valid, job)


def fit_parts(model: Model, data: Labelled, valid: Labelled | None, job: Job) -> Model:
    cases = training_set(model, data, valid, job)
    cases = replace(cases, table=model.features.fit(cases.sample.panel, model.scaler))
    by_ridges = model.ridges.fit(model, cases, job) if model.ridges else None
    by_networks = model.networks.fit(model, cases, job)
    calibrate(model, weigh(model, cases, by_ridges, by_networks, job), job)

    model.novelty = Novelty.for_table(cases.table, model.schema.n_channels, model.task.n_strata)
    doubt = model.doubt_of(by_ridges.shifts.to(model.device)) if by_ridges else None
    # `embed` reads the encoder's views, even if no ridge does.
    used = {*ENCODER_VIEWS, *model.novelty.views, *(model.ridges.views if model.ridges else ())}
    model.features = model.features.only(used)
    return finish(model, cases, doubt, job)


def finish(model: Model, cases: TrainingSet, doubt: Tensor | None, job: Job) -> Model:
    """Make the cases known to `novelty`, and count them."""
    model.novelty.fit(
        cases.sample if cases.table else cases.examples, model.scaler, cases.table, doubt
    )
    model.experience = model.experience.adding(job.data)
    return model.share_texture().eval()


def weigh(
    model: Model,
    cases: TrainingSet,
    by_ridges: HeldOut | None,
    by_networks: HeldOut | None,
    job: Job,
) -> HeldOut | None:
    """Set the parts' weights. Return the model's shifts for all cases that can judge it fairly."""
    if valid := model.unseen_validation(cases, job):
        return stack.weigh_parts(model, valid, model.part_shifts(valid))
    by_ridges = by_ridges and by_ridges[by_ridges.data.is_scorable]
    if not by_networks:  # The networks keep any weight that they earned in an earlier fit.
        model.weights = (
            model.weights if model.weights.get("networks") else stack.prior_weights(model)
        )
        return by_ridges
    shifts = {"networks": by_networks.shifts}
    if not by_ridges:
        return stack.weigh_parts(model, by_networks.data, shifts)
    # Both parts have predicted the networks' few cases, and the ridges all the others too.
    shifts["ridges"] = by_ridges.shifts[by_ridges.positions(by_networks.data)]
    by_model = stack.weigh_parts(model, by_networks.data, shifts, model.networks.is_inherited)
    return stack.widened(by_model, by_ridges, model)


def take_validation(data: Labelled, job: Job) -> tuple[Labelled, Labelled | None]:
    """Return the cases that train, and any that are scored after each epoch."""
    if job.user_valid or not defaults.needs_validation(job.params):
        return data, job.user_valid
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
    n_cases = min(len(panel), defaults.n_ridge_cases(job.params))
    features = FeatureSet.for_data(defaults.view_names(job.params, panel), panel, n_cases)
    if job.source and not (features or job.start):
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
    if job.params["max_epochs"] != 0 and job.start is None:
        features.pool_by_patch(design)
    return features


def training_set(model: Model, data: Labelled, valid: Labelled | None, job: Job) -> TrainingSet:
    """Draw the ridges' sample, show the screen any pieces, and drop unusable validation cases."""
    if (examples := model.task.examples(data)) is not data:  # A whole window may be at rest.
        model.scaler.screen.fit(examples.panel)
    if valid:
        _, usable, faulty = map_cases(lambda batch: batch.x[:, 0, 0], valid.panel, model.scaler)
        if not usable.any():
            raise ValueError("No case in the validation data is usable. Check its units.")
        warn_unusable(usable, faulty, valid.panel.channel_names, "no part in validation")
        valid = valid[usable]
    n_cases = defaults.n_ridge_cases(job.params, sum(model.features.widths.values()))
    return TrainingSet(data, valid, examples, data.thinned(n_cases, job.seeds), {})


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
        if task.per_case and not job.user_valid:
            rows = pd.Index(job.panel.rows).get_indexer(data.panel.rows)
            values = task.link(outputs).numpy()
    model.cv = CrossValidation(score, len(job.panel), rows, values)
