"""One fit, from checked data to a record.

Ridges on views and the networks each predict cases that they have not seen. Those predictions
decide how much each counts, and give the sets, the intervals and the held-out score.
"""

import math
import time
from copy import deepcopy
from dataclasses import replace

import numpy as np

from ..data import memory
from ..data.labelled import Labelled
from ..exceptions import warn_unusable
from ..model.features import Features, FeatureSet, Static
from ..model.model import Model
from ..model.scaling import Scaler, map_cases
from ..training.config import TrainingConfig
from ..training.devices import seeded
from ..training.run import Observers
from ..views import ENCODER_VIEWS
from . import defaults
from .assessment import cross_validation, earlier_outputs, fit_conformal, fit_model_novelty
from .job import Job, Split, Viewed
from .networks import Start, Trained, augment_strengths, mean_outputs, train_networks
from .overlap import fingerprints
from .record import Record, skeleton
from .ridges import fit_ridges, update_ridges
from .splitter import Splitter
from .stacker import Evidence
from .static import choose_columns
from .transfer import inherited_design, transferred_views
from .warm import Progress
from .weighing import reweigh_on_unseen, weigh

# A warm start first tries the networks on at most so many of its cases.
N_TRIED = 500


def fit(job: Job, began: float) -> Record:
    split = _split(job)
    seeds = np.random.default_rng([int(job.seeds.integers(2**63)), job.n_fits])
    blank = _blank_model(job, split.data, split.examples)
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
    blend, held_out = weigh(job, blank, split, viewed, trained, is_scored, config)
    if trained.outputs is None:
        blend = reweigh_on_unseen(job, blank, start, split, viewed, blend)

    ridges = viewed.fitted and viewed.fitted.ridges
    with seeded(seeds, job.device):
        novelty = fit_model_novelty(job, blank, split, viewed)
    needed = {*ENCODER_VIEWS, *novelty.views, *(ridges.views if ridges else ())}
    parts = (trained.networks, viewed.features.only(needed), ridges, blend)
    conformal = fit_conformal(job, blank, held_out or earlier_outputs(job, split, viewed))
    model = Model(job.task, blank.scaler, blank.prior, *parts, novelty, conformal).eval()
    return Record(
        job.schema,
        job.backbone,
        config,
        model,
        tuple(trained.histories),
        cross_validation(job, blank, held_out),
        split.progress.after(bool(for_good and is_scored.any())),
        job.n_fits + 1,
        time.perf_counter() - began,
    )


def _start(job: Job, blank: Model, split: Split) -> tuple[Job, Start]:
    """Find the networks' first weights. With those of a pretrained model comes its architecture."""
    if job.previous:
        networks = [deepcopy(network).to(job.device) for network in job.previous.model.networks]
        loss = 1.0
        if networks and split.progress.interpolation(0) < 1:
            some = split.data[split.splitter.sample(N_TRIED, np.random.default_rng(0))]
            evidence = Evidence.from_data(some, job.task, blank.prior)
            loss = evidence.relative_loss(mean_outputs(blank, networks, some))
        return job, Start(networks, pace=split.progress.interpolation(loss))
    if job.source and (design := inherited_design(job.source, job.backbone, job.params)):
        return replace(job, backbone=design), Start(backbone=job.source.model.networks[0].backbone)
    return job, Start()


def _split(job: Job) -> Split:
    """Take validation cases from the data, if training needs them and the user gave none."""
    data, params, prints = job.data, job.params, fingerprints(job.data.panel)
    splitter = Splitter.from_data(data, prints)
    if job.source:  # Its features already know the labels of the cases that it trained on.
        is_new = ~np.isin(prints, job.source.experience.fingerprints)
        splitter = replace(splitter, separate=splitter.separate & is_new)
    progress = Progress.from_data(job.previous.experience if job.previous else None, data, prints)
    if job.valid is not None or not defaults.needs_validation(params):
        return Split(data, splitter, job.valid, progress, job.task.examples(data))
    held = splitter.hold_out(defaults.validation_fraction(params), job.seeds)
    if not held.any():
        raise ValueError(
            f"No {'case' if data.groups is None else 'group'} can be held out for validation, "
            "since validation_fraction is 0 or a whole class would leave training. Pass X_val "
            "and y_val, or set early_stopping=False and checkpoint='last'."
        )
    valid = held & splitter.separate if (held & splitter.separate).any() else held
    cases = replace(data, groups=splitter.units)[valid]
    data = data[~held]
    return Split(data, splitter[~held], cases, progress, job.task.examples(data))


def _blank_model(job: Job, data: Labelled, examples: Labelled) -> Model:
    """Return a model with the scaling and the prior, and no parts."""
    if job.previous is None:
        scaler, prior = Scaler.from_data(data.panel, job.params["scale"]), job.task.prior(data)
    else:
        scaler, prior = deepcopy(job.previous.model.scaler), job.previous.model.prior
        scaler.screen.fit(data.panel)
        scaler.warn_of_silenced(data.panel)
    if examples is not data:  # A whole window may be at rest.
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
            job.source.model.batch_steps(panel)
            features.update(transferred_views(job.source, blank.scaler))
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
        fitted = update_ridges(deepcopy(old.ridges).to(job.device), table, *problem, job.pace)
    else:
        fitted = fit_ridges(table, *problem)
    return Viewed(sample, features, table, fitted)


def _configure(job: Job, blank: Model, split: Split, viewed: Viewed) -> TrainingConfig:
    data, task, backbone = split.data, job.task, skeleton(job.backbone, job.task).backbone
    share = split.progress.update_share
    if viewed.fitted:
        read = len(viewed.sample) / len(data)
        sizes = (job.backbone.embedding, data.panel.n_channels)
        share *= defaults.update_share(viewed.fitted.loss, read, *sizes)
    n_distinct = task.n_distinct(len(data), split.splitter.repetition)
    config = defaults.training_config(
        job.params,
        task,
        data.panel,
        backbone,
        job.backbone.embedding,
        n_distinct,
        share,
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
    strengths = augment_strengths(blank, backbone, config, split.examples, noisy)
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
