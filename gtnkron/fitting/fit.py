"""One fit, from checked data to a record.

Ridges on views and the networks each predict cases that they have not seen. Those predictions
decide how much each counts, and give the sets, the intervals and the held-out score.
"""

import time
from dataclasses import replace

import numpy as np

from ..data import memory
from ..model.model import Model
from ..nn.backbone import BackboneConfig
from ..training.config import TrainingConfig
from ..training.devices import seeded
from ..views import ENCODER_VIEWS
from . import defaults
from .assessment import cross_validation, fit_conformal, fit_model_novelty
from .job import Job, Split, Viewed
from .networks import augment_strengths, find_start, train_networks
from .preparation import plan_holdout, prepare
from .record import Record, skeleton
from .static import choose_columns
from .viewing import fit_views
from .weighing import weigh


def fit(job: Job, began: float) -> Record:
    split, blank = prepare(job)
    seeds = np.random.default_rng([int(job.seeds.integers(2**63)), job.n_fits])
    start = find_start(job, blank, split)
    with seeded(seeds, job.device):
        viewed = fit_views(job, blank, split, start, seeds)
        config = _configure(job, blank, split, viewed, start.design)
    plan = plan_holdout(job, config, split, viewed, start, seeds)
    trained = train_networks(job, blank, split, start.reading(viewed.features), config, plan, seeds)

    blend, held_out = weigh(job, blank, split, viewed, start, trained, plan.is_scored, config)
    with seeded(seeds, job.device):
        novelty = fit_model_novelty(job, blank, split, viewed)
    conformal = fit_conformal(job, blank, held_out)

    ridges = viewed.fitted and viewed.fitted.ridges
    needed = {*ENCODER_VIEWS, *novelty.views, *(ridges.views if ridges else ())}
    parts = (trained.networks, viewed.features.only(needed), ridges, blend)
    model = Model(job.task, blank.scaler, blank.prior, *parts, novelty, conformal).eval()
    return Record(
        job.schema,
        start.design,
        config,
        model.share_texture(),
        tuple(trained.histories),
        cross_validation(job, blank, held_out),
        split.progress.after,
        job.n_fits + 1,
        time.perf_counter() - began,
    )


def _configure(
    job: Job, blank: Model, split: Split, viewed: Viewed, design: BackboneConfig
) -> TrainingConfig:
    data, backbone = split.data, skeleton(design, job.task).backbone
    share, views = split.progress.share**0.5, list(viewed.features)
    n_distinct = job.task.n_distinct(len(data), split.splitter.repetition)
    config = defaults.training_config(
        job.params, job.task, data.panel, backbone, design.embedding, n_distinct, share, views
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
