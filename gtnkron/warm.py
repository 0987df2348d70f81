"""A warm start: go on from a fitted model, on more cases of the same task.

The model may have seen any case in X, perhaps in another form. So nothing here asks which cases are
new, only how many there are, and only X_val can say how good the result is.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from . import defaults, split, stack
from .data.labelled import Labelled
from .data.schema import Schema
from .fit import calibrate, choose_views, finish, fit_parts, take_validation, training_set
from .guards.novelty import Novelty
from .model import Experience, Model
from .nn.backbone import BackboneConfig
from .nn.krontime import level_sizes
from .nn.layers import ceil_div
from .parameters import is_source
from .parts.base import Job
from .parts.ridges import TRANSFERRED
from .stack import Evidence
from .tasks import Classification, Task

# A fit with this many times the cases of all earlier ones fits the ridges and novelty afresh.
OUTGROWN = 2
# At a lower learning rate than this, the ridges too move only part of the way.
FULL_RATE = 3e-3
# The networks are first tried on at most so many of the cases.
N_TRIED = 500
# The parameters that a warm start keeps, besides those of the architecture.
FIXED = ("pretrained", "ridges", "scale", "lookahead")


def resume(job: Job, schema: Schema, task: Task, fitted: Model) -> Model:
    """Return a new model. The `fitted` one is left as it is."""
    model, before = deepcopy(fitted).place(job.device), fitted.experience
    model.schema, model.task, networks = schema, task, model.networks
    data, valid = take_validation(split.with_groups(job.data), job)
    task.check_can_learn(data, model.prior)
    model.scaler.update(data.panel)

    n_cases, contrasts = Experience().adding(job.data).total_cases, _contrasts(data, model)
    # A fit as large as any before may hold all of their cases.
    share = 1.0 if n_cases >= before.most_cases else n_cases / (n_cases + before.most_cases)
    is_outgrown = n_cases >= OUTGROWN * before.total_cases and contrasts == 1
    adds_networks = not networks.members and job.params["max_epochs"] != 0
    if adds_networks and min(share, contrasts) < 1:
        raise ValueError(
            "The fitted model has no network, and a new one would know only these cases. "
            "Pass the earlier cases too, or keep max_epochs=0."
        )
    config = defaults.training_config(
        job.params, task, data, networks.design, model.features, share
    )
    networks.config = replace(config, static_inputs=networks.config.static_inputs)

    if model.ridges and (is_outgrown or adds_networks):
        model.features = choose_views(job, data.panel, model.scaler, networks.design)
        model.features.update(deepcopy(fitted.features.only(TRANSFERRED).by_name))
        return fit_parts(model, data, valid, job)

    cases = training_set(model, data, valid, job)
    cases = replace(cases, table=model.features.describe(cases.sample.panel, model.scaler))
    gentleness = min(1, job.params["learning_rate"] / FULL_RATE)
    doubt = model.doubt(cases.table)  # Before the ridges learn these cases.
    networks.update(model, cases, job, contrasts * _network_pace(model, data, share))
    if model.ridges:
        model.ridges.update(
            model, cases, job, gentleness * n_cases / (n_cases + before.total_cases)
        )
    held_out = None
    if job.user_valid and cases.valid:
        held_out = stack.weigh_parts(model, cases.valid, model.part_shifts(cases.valid))
    calibrate(model, held_out, job)
    if is_outgrown:
        model.novelty = Novelty.for_table(cases.table, schema.n_channels, task.n_strata)
    return finish(model, cases, doubt, job)


def _network_pace(model: Model, data: Labelled, share: float) -> float:
    """Networks move less the better they know the cases already.

    Muon and Adam take steps of full size even where the loss is low, which only makes them forget.
    """
    if share == 1 or not model.networks.members:
        return 1.0
    some = data.thinned(N_TRIED, np.random.default_rng(0))
    evidence = Evidence(some, model)
    shifts = model.map_shifts(partial(model.shift, weights={"networks": 1}), some)
    loss = float(evidence.loss(shifts) / evidence.loss(0 * shifts).clamp(min=1e-9))
    return (share * min(1, share + loss)) ** (1 / 3)


def _contrasts(data: Labelled, model: Model) -> float:
    """Return the share of the contrasts between the model's classes that these cases show.

    From cases of one class alone, a network would learn to give that class to everything.
    """
    n_classes = int(model.prior.count_nonzero())
    if not isinstance(model.task, Classification) or n_classes == 1:
        return 1.0
    return min(1, (int(model.task.prior(data).count_nonzero()) - 1) / (n_classes - 1))


def check_unchanged(
    params: Mapping[str, Any], resolved: Mapping[str, Any], backbone: BackboneConfig
) -> None:
    """Raise if a parameter that a warm start cannot apply differs from the `resolved` one."""
    wanted = {name: params[name] for name in params.keys() & {*asdict(backbone), *FIXED}}
    if wanted.get("levels", "auto") != "auto":
        wanted["levels"] = level_sizes(params["levels"], ceil_div(backbone.length, backbone.stride))
    for name, value in sorted(wanted.items()):
        keeps_source = name == "pretrained" and is_source(value) and is_source(resolved[name])
        if value not in ("auto", resolved[name]) and not keeps_source:
            raise ValueError(
                f"{name}={params[name]!r} differs from the fitted model's {resolved[name]!r}, "
                "which a warm start keeps. Set it back, or fit afresh with warm_start=False."
            )
