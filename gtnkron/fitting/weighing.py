"""Gather the held-out outputs of the networks and the ridges, and fit their blend to them."""

from dataclasses import replace

import numpy as np
import torch

from ..model.model import Blend, Model
from ..model.transferred import TRANSFERRED
from ..training.config import TrainingConfig
from .blending import HeldOut, blended, fit_blend, prior_blend, stands_in
from .job import Job, Split, Viewed
from .networks import Start, Trained
from .stacker import Evidence


def weigh(
    job: Job,
    blank: Model,
    split: Split,
    viewed: Viewed,
    start: Start,
    trained: Trained,
    is_scored: np.ndarray,
    config: TrainingConfig,
) -> tuple[Blend, HeldOut | None]:
    """Return the blend, and honest outputs for all the cases that the model can give them for.

    What was learned before this fit may recall any label in X. So then only `X_val`, or else
    ridges that this fit made, can say how good the model is. Other parts can only show it worse.
    """
    fitted, splitter, networks = viewed.fitted, split.splitter[viewed.sample], trained.outputs
    share_read, sharpness = len(viewed.sample) / len(split.data), 1 + 3 * config.label_smoothing
    prior = prior_blend(fitted and fitted.loss, share_read, bool(trained.networks), sharpness)
    is_kept = job.previous is not None and not viewed.is_fresh
    if job.previous and is_kept:
        prior = job.previous.model.blend
    sampled = None
    if fitted and viewed.is_fresh and splitter.scorable.any():
        sampled = HeldOut(split.data[viewed.sample], splitter.units, fitted.outputs)
    ridges_alone = sampled and sampled[splitter.scorable]

    if (cases := split.valid) is not None:
        units = np.arange(len(cases)) if cases.groups is None else cases.groups
        table = fitted and viewed.features.describe(cases.panel, blank.scaler, True)
        ridges = fitted and fitted.ridges(table).cpu()
        evidence = Evidence.from_data(cases, job.task, blank.prior)
    elif networks is not None:
        cases, units = split.data[viewed.sample[is_scored]], splitter.units[is_scored]
        ridges = fitted and fitted.outputs[torch.from_numpy(is_scored)]
        evidence = Evidence.from_data(cases, job.task, blank.prior, splitter.repetition)
    else:
        return prior, ridges_alone

    inherits = is_kept or not start.is_random or bool(viewed.features.only(TRANSFERRED))
    may_recall = inherits and job.valid is None
    if may_recall:
        if ridges is None or is_kept:
            return prior, None
        if networks is not None and not start.is_random:
            networks = evidence.capped(networks, ridges)
    blend = fit_blend(evidence, prior, networks, ridges, units, proven=is_kept)
    whole = blended(blend, networks, ridges)
    if may_recall and ridges is not None:
        is_worse = evidence.loss(whole) > evidence.loss(ridges)
        return blend, HeldOut(cases, units, whole) if is_worse else ridges_alone
    if sampled and ridges is not None and not split.valid and stands_in(evidence, ridges, whole):
        outputs = sampled.outputs.index_put((torch.from_numpy(is_scored),), whole)
        return blend, replace(sampled, outputs=outputs)[splitter.scorable]
    return blend, HeldOut(cases, units, whole)
