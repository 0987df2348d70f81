"""Gather the held-out outputs of the networks and the ridges, and fit their blend to them."""

from dataclasses import astuple, replace

import numpy as np
import torch

from ..model.model import Blend, Model
from ..training.config import TrainingConfig
from .blending import HeldOut, blended, fit_blend, prior_blend, stands_in
from .job import Job, Split, Viewed
from .networks import Start, Trained, mean_outputs
from .stacker import Evidence


def weigh(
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

    networks = trained.outputs
    if (cases := split.valid) is not None:
        units = np.arange(len(cases)) if cases.groups is None else cases.groups
        ridges = (
            fitted
            and fitted.ridges(viewed.features.describe(cases.panel, blank.scaler, True)).cpu()
        )
        evidence = Evidence.from_data(cases, job.task, blank.prior)
    elif networks is not None:
        cases, units = split.data[viewed.sample[is_scored]], splitter.units[is_scored]
        ridges = fitted and fitted.outputs[torch.from_numpy(is_scored)]
        evidence = Evidence.from_data(cases, job.task, blank.prior, splitter.repetition)
        if ridges is not None:
            networks = evidence.capped(networks, ridges, split.recalled[viewed.sample[is_scored]])
    else:
        return prior, sampled and sampled[splitter.scorable]

    blend = fit_blend(evidence, prior, networks, ridges, units, proven=not afresh)
    whole = blended(blend, networks, ridges)
    if (
        sampled
        and ridges is not None
        and split.valid is None
        and stands_in(evidence, ridges, whole)
    ):
        outputs = sampled.outputs.index_put((torch.from_numpy(is_scored),), whole)
        return blend, replace(sampled, outputs=outputs)[splitter.scorable]
    return blend, HeldOut(cases, units, whole)


def reweigh_on_unseen(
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
    ridges, units = viewed.fitted.outputs[is_unseen], split.splitter.units[viewed.sample[is_unseen]]
    best = fit_blend(evidence, blend, networks, ridges, units, proven=True)
    pace = job.pace * (progress.share * is_unseen.mean()) ** 0.5
    pairs = zip(astuple(blend), astuple(best), strict=True)
    return Blend(*(float(old + pace * (new - old)) for old, new in pairs))
