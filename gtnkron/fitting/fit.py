"""One fit, from checked data to a record.

Ridges on views and the networks each predict cases that they have not seen. Those predictions
decide how much each counts, and give the sets, the intervals and the held-out score.
"""

import math
import time
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data import memory
from ..data.labelled import Labelled
from ..data.panel import Panel
from ..data.schema import Schema
from ..exceptions import warn_unusable
from ..model.conformal import CONFORMAL, Conformal
from ..model.features import Features, FeatureSet, Static
from ..model.model import Blend, Model
from ..model.novelty import Novelty
from ..model.ridges import Table
from ..model.scaling import Scaler, map_cases
from ..nn.backbone import BackboneConfig
from ..tasks import Task
from ..training.config import TrainingConfig
from ..training.devices import seeded
from ..training.run import Observers
from ..views import ENCODER_VIEWS
from . import defaults
from .blending import HeldOut, blended, fit_blend, prior_blend, stands_in
from .networks import Start, Trained, augment_strengths, mean_outputs, train_networks
from .novelty import fit_novelty
from .overlap import fingerprints
from .record import CrossValidation, Record, skeleton
from .ridges import FittedRidges, fit_ridges, update_ridges
from .splitter import Splitter
from .stacker import Evidence
from .static import choose_columns
from .transfer import inherited_design, transferred_view
from .warm import Progress

# In a warm start at a lower learning rate than this, the ridges too move only part of the way.
FULL_PACE = 3e-3
# A warm start first tries the networks on at most so many of its cases.
N_TRIED = 500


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


class Split(NamedTuple):
    data: Labelled
    splitter: Splitter
    valid: Labelled | None
    """Cases on which nothing trains."""
    progress: Progress


class Viewed(NamedTuple):
    """The sample of the training cases that the ridges read, and what came of it."""

    sample: np.ndarray
    features: FeatureSet
    table: Table
    fitted: FittedRidges | None


def fit(job: Job, began: float) -> Record:
    split = _split(job)
    seeds = np.random.default_rng([int(job.seeds.integers(2**63)), _n_fits(job)])
    blank = _blank_model(job, split.data)
    split = split._replace(valid=_usable(split.valid, blank.scaler))
    job, start = _start(job, blank, split)
    with seeded(seeds, job.device):
        viewed = _fit_ridges(job, blank, split, seeds)
        config = _configure(job, blank, split, viewed)

    for_good = _holds_out_for_good(job, config, split, viewed)
    held = _hold_out(job, config, split, for_good, seeds)
    start = start._replace(holding=1) if for_good else start
    is_scored = (held & split.splitter.scorable)[viewed.sample]
    scored = split.data[viewed.sample[is_scored]] if held.any() else split.valid
    trained = _train(job, blank, start, config, split, held * is_scored.any(), scored, seeds)
    blend, held_out = _stack(job, blank, split, viewed, trained, is_scored, config)
    if trained.outputs is None:
        blend = _restack_on_unseen(job, blank, start, split, viewed, blend)

    ridges = viewed.fitted and viewed.fitted.ridges
    with seeded(seeds, job.device):
        novelty = _fit_novelty(job, blank, split, viewed, seeds)
    needed = {*ENCODER_VIEWS, *novelty.views, *(ridges.views if ridges else ())}
    parts = (trained.networks, viewed.features.only(needed), ridges, blend)
    conformal = _fit_conformal(job, blank, held_out)
    model = Model(job.task, blank.scaler, blank.prior, *parts, novelty, conformal).eval()
    return Record(
        job.schema,
        job.backbone,
        config,
        model,
        tuple(trained.histories),
        _cross_validation(job, blank, held_out),
        split.progress.after(bool(for_good and is_scored.any())),
        _n_fits(job) + 1,
        time.perf_counter() - began,
    )


def _n_fits(job: Job) -> int:
    return job.previous.n_fits if job.previous else 0


def _start(job: Job, blank: Model, split: Split) -> tuple[Job, Start]:
    """Find the networks' first weights. With those of a pretrained model comes its architecture."""
    if job.previous:
        networks = [deepcopy(network).to(job.device) for network in job.previous.model.networks]
        loss = 1.0
        if networks and split.progress.pace(0) < 1:
            some = split.data[split.splitter.sample(N_TRIED, np.random.default_rng(0))]
            evidence = Evidence.from_data(some, job.task, blank.prior)
            outputs = mean_outputs(blank, networks, some)
            loss = float(evidence.loss(outputs) / evidence.loss(0 * outputs).clamp(min=1e-9))
        return job, Start(networks, pace=split.progress.pace(loss))
    if job.source and (design := inherited_design(job.source, job.backbone, job.params)):
        return replace(job, backbone=design), Start(backbone=job.source.model.networks[0].backbone)
    return job, Start()


def _split(job: Job) -> Split:
    """Take validation cases from the data, if training needs them and the user gave none."""
    data, params, prints = job.data, job.params, fingerprints(job.data.panel)
    splitter = Splitter.from_data(data, prints)
    progress = Progress.from_data(job.previous.experience if job.previous else None, data, prints)
    if job.valid is not None or not defaults.needs_validation(params):
        return Split(data, splitter, job.valid, progress)
    held = splitter.hold_out(defaults.validation_fraction(params), job.seeds)
    if not held.any():
        raise ValueError(
            f"No {'case' if data.groups is None else 'group'} can be held out for validation, "
            "since validation_fraction is 0 or a whole class would leave training. Pass X_val "
            "and y_val, or set early_stopping=False and checkpoint='last'."
        )
    valid = held & splitter.separate if (held & splitter.separate).any() else held
    cases = replace(data, groups=splitter.units)[valid]
    return Split(data[~held], splitter[~held], cases, progress)


def _blank_model(job: Job, data: Labelled) -> Model:
    """Return a model with the scaling and the prior, and no parts."""
    if job.previous is None:
        scaler, prior = Scaler.from_data(data.panel, job.params["scale"]), job.task.prior(data)
    else:
        scaler, prior = deepcopy(job.previous.model.scaler), job.previous.model.prior
        scaler.screen.fit(data.panel)
        scaler.warn_of_silenced(data.panel)
    if (examples := job.task.examples(data)) is not data:  # A whole window may be at rest.
        scaler.screen.fit(examples.panel)
    return Model(job.task, scaler, prior).place(job.device)


def _usable(valid: Labelled | None, scaler: Scaler) -> Labelled | None:
    if valid is None:
        return None
    _, usable, faulty = map_cases(lambda batch: batch.x[:, 0, 0], valid.panel, scaler)
    if not usable.any():
        raise ValueError("No case in the validation data is usable. Check its units and sensors.")
    warn_unusable(usable, faulty, "no part in validation")
    return valid[usable]


def _fit_ridges(job: Job, blank: Model, split: Split, seeds: np.random.Generator) -> Viewed:
    old, panel = job.previous and job.previous.model, split.data.panel
    if old:
        features = deepcopy(old.features).to(job.device)
    else:
        n_cases = min(len(panel), defaults.n_ridge_cases(job.params, 1))
        features = FeatureSet.for_data(defaults.view_names(job.params, panel), panel, n_cases)
        if features and (static := blank.scaler.static) and static.width:
            features["static"] = Features(Static(panel.n_channels, static.width), panel.n_channels)
        if job.source:
            features["pretrained"] = transferred_view(job.source, blank.scaler)
    if not features:
        if job.params["max_epochs"] == 0:
            raise ValueError(
                "max_epochs=0 would train nothing without the pretrained encoder. Raise "
                "max_epochs, or fit afresh with pretrained=True where the estimator has it."
            )
        return Viewed(split.splitter.sample(defaults.RIDGE_CASES_ALONE, seeds), features, {}, None)
    n_cases = defaults.n_ridge_cases(job.params, sum(features.widths.values()))
    sample = split.splitter.sample(n_cases, seeds)
    problem = (split.data[sample], split.splitter[sample], job.task, blank.prior)
    table = (features.describe if old and old.ridges else features.fit)(panel[sample], blank.scaler)
    if old and old.ridges and not split.progress.covers:
        fitted = update_ridges(deepcopy(old.ridges).to(job.device), table, *problem, _pace(job))
    else:
        fitted = fit_ridges(table, *problem)
    return Viewed(sample, features, table, fitted)


def _pace(job: Job) -> float:
    return min(1, job.params["learning_rate"] / FULL_PACE)


def _configure(job: Job, blank: Model, split: Split, viewed: Viewed) -> TrainingConfig:
    data, task, backbone = split.data, job.task, skeleton(job.backbone, job.task).backbone
    loss = viewed.fitted.loss if viewed.fitted else 1
    n_distinct = task.n_distinct(len(data), split.splitter.repetition)
    config = defaults.training_config(
        job.params,
        task,
        data.panel,
        backbone,
        job.backbone.embedding,
        n_distinct,
        defaults.network_effort(loss, len(viewed.sample) / len(data), job.backbone.embedding)
        * split.progress.effort,
        "texture" in viewed.features or ("auto" if viewed.features else False),
    )
    if job.previous and job.previous.model.members:
        config = replace(config, static_inputs=job.previous.training.static_inputs)
    elif config.max_epochs:
        columns = choose_columns(blank, data, split.splitter, viewed.sample, viewed.table)
        config = replace(config, static_inputs=columns)
    if not config.max_epochs:
        return config
    for part in filter(None, (data, split.valid)):
        memory.check_size(backbone, part.panel, job.device, config.batch_size)
    noisy = len(data) > 2 * n_distinct
    strengths = augment_strengths(blank, backbone, config, task.examples(data), noisy)
    return replace(config, augment_strengths=strengths)


def _holds_out_for_good(job: Job, config: TrainingConfig, split: Split, viewed: Viewed) -> bool:
    """In a loop of warm starts, only cases that never train can weigh the networks."""
    is_loop = job.previous or (job.params["warm_start"] and job.params["max_epochs"] != "auto")
    is_new = not (job.previous and job.previous.model.members)
    is_fair = split.progress.covers if is_new else split.progress.is_held_out
    return bool(is_loop and is_fair and viewed.fitted and config.max_epochs and not split.valid)


def _hold_out(
    job: Job, config: TrainingConfig, split: Split, for_good: bool, seeds: np.random.Generator
) -> np.ndarray:
    """Mark the cases that the networks leave out at first. A warm start may have seen any."""
    if for_good:
        return split.progress.hold_out(split.splitter, config.validation_fraction)
    n_batches = config.max_epochs * math.ceil(len(split.data) / config.batch_size)
    if split.valid is not None or job.previous or n_batches < 3:
        return np.zeros(len(split.data), bool)
    return split.splitter.hold_out(config.validation_fraction, seeds)


def _train(
    job: Job,
    blank: Model,
    start: Start,
    config: TrainingConfig,
    split: Split,
    held: np.ndarray,
    scored: Labelled | None,
    seeds: np.random.Generator,
) -> Trained:
    if not config.max_epochs:
        mean = mean_outputs(blank, start.networks, scored) if start.networks and scored else None
        return Trained(start.networks, [[] for _ in start.networks], mean)
    observers = Observers(job.params["callbacks"] or (), job.params["verbose"])
    cases = (split.data, split.valid, held, scored)
    return train_networks(blank, start, job.backbone, config, job.schema, *cases, observers, seeds)


def _stack(
    job: Job,
    blank: Model,
    split: Split,
    viewed: Viewed,
    trained: Trained,
    is_scored: np.ndarray,
    config: TrainingConfig,
) -> tuple[Blend, HeldOut | None]:
    """Return the blend, and the whole model's outputs for all cases that it can give them for."""
    fitted, splitter, old = viewed.fitted, split.splitter[viewed.sample], job.previous
    sharpness = 1 + 3 * config.label_smoothing
    prior = prior_blend(
        fitted and fitted.loss,
        len(viewed.sample) / len(split.data),
        bool(trained.networks),
        sharpness,
    )
    # With every earlier case at hand, new evidence replaces the old.
    afresh = not old or (
        split.progress.covers and (trained.outputs is not None or not trained.networks)
    )
    if old and not afresh and len(old.model.members) == len(trained.networks):
        prior = old.model.blend
    sampled = None
    if fitted and afresh and splitter.scorable.any():
        sampled = HeldOut(split.data[viewed.sample], splitter.units, fitted.outputs)

    if (cases := split.valid) is not None:
        units = np.arange(len(cases)) if cases.groups is None else cases.groups
        ridges = (
            fitted
            and fitted.ridges(viewed.features.describe(cases.panel, blank.scaler, True)).cpu()
        )
        evidence = Evidence.from_data(cases, job.task, blank.prior)
    elif trained.outputs is not None:
        cases, units = split.data[viewed.sample[is_scored]], splitter.units[is_scored]
        ridges = fitted and fitted.outputs[torch.from_numpy(is_scored)]
        evidence = Evidence.from_data(cases, job.task, blank.prior, splitter.repetition)
    else:
        return prior, sampled and sampled[splitter.scorable]

    blend = fit_blend(evidence, prior, trained.outputs, ridges, proven=not afresh)
    whole = blended(blend, trained.outputs, ridges)
    if (
        sampled
        and ridges is not None
        and split.valid is None
        and stands_in(evidence, ridges, whole)
    ):
        outputs = sampled.outputs.index_put((torch.from_numpy(is_scored),), whole)
        return blend, replace(sampled, outputs=outputs)[splitter.scorable]
    return blend, HeldOut(cases, units, whole)


def _restack_on_unseen(
    job: Job, blank: Model, start: Start, split: Split, viewed: Viewed, blend: Blend
) -> Blend:
    """Move a warm start's blend by how the parts did on the new cases, before training on them."""
    progress = split.progress
    if split.valid or not (start.networks and viewed.fitted and progress.is_recorded):
        return blend
    if not (is_unseen := progress.unseen[viewed.sample]).any():
        return blend
    cases = split.data[viewed.sample[is_unseen]]
    evidence = Evidence.from_data(cases, job.task, blank.prior, split.splitter.repetition)
    networks = mean_outputs(blank, start.networks, cases)
    best = fit_blend(evidence, blend, networks, viewed.fitted.outputs[is_unseen], proven=True)
    pace = _pace(job) * (progress.share * is_unseen.mean()) ** 0.5
    pairs = zip(astuple(blend), astuple(best), strict=True)
    return Blend(*(float(old + pace * (new - old)) for old, new in pairs))


def _fit_novelty(
    job: Job, blank: Model, split: Split, viewed: Viewed, seeds: np.random.Generator
) -> Novelty:
    old = job.previous.model.novelty if job.previous else None
    data, splitter = split.data[viewed.sample], split.splitter[viewed.sample]
    if (examples := job.task.examples(data)) is not data:
        data, splitter = examples, Splitter.from_data(examples)
    doubt = None
    if viewed.fitted:
        values = job.task.link(job.task.unlink(blank.prior).cpu() + viewed.fitted.outputs)
        doubt = job.task.doubt(values)
    return fit_novelty(
        old, data.panel, blank.scaler, splitter, job.task.n_strata, viewed.table, doubt
    )


def _values(blank: Model, held_out: HeldOut) -> Tensor:
    return blank.task.link(blank.task.unlink(blank.prior) + held_out.outputs.to(blank.device))


@torch.no_grad()
def _fit_conformal(job: Job, blank: Model, held_out: HeldOut | None) -> Conformal | None:
    if (kind := CONFORMAL.get(job.task.kind)) is None:
        return None
    if held_out is None and job.previous:
        return deepcopy(job.previous.model.conformal).to(job.device)  # type: ignore[union-attr]
    conformal = kind(0, job.task.n_outputs, job.schema.n_channels).to(job.device)
    if held_out is not None:
        ideal = job.task.ideal(torch.from_numpy(held_out.data.targets)).to(job.device)
        cases = (held_out.data.panel, blank.scaler, held_out.units)
        conformal.fit(_values(blank, held_out), ideal, *cases)
    return conformal


def _cross_validation(job: Job, blank: Model, held_out: HeldOut | None) -> CrossValidation:
    rows, values = np.zeros(0, int), np.zeros((0, job.task.n_outputs), np.float32)
    if held_out is None:
        return CrossValidation(None, len(job.panel), rows, values)
    data, outputs = held_out.data, job.task.unlink(blank.prior).cpu() + held_out.outputs
    score = job.task.held_out_score(outputs, *map(torch.from_numpy, (data.targets, data.weights)))
    if job.valid is None and data.panel.cases is job.panel.cases:  # Not windows cut from X.
        rows = pd.Index(job.panel.rows).get_indexer(data.panel.rows)
        values = job.task.link(outputs).numpy()
    return CrossValidation(score, len(job.panel), rows, values)
