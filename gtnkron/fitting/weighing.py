"""Gather the held-out outputs of the networks and the ridges, and fit their blend to them."""

from dataclasses import replace

import numpy as np
import torch

from ..model.model import Blend, Model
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
    ridges that this fit made, can say how good the model is.
    """
    fitted, splitter, networks = viewed.fitted, split.splitter[viewed.sample], trained.outputs
    share_read, sharpness = len(viewed.sample) / len(split.data), 1 + 3 * config.label_smoothing
    prior = prior_blend(fitted and fitted.loss, share_read, bool(trained.networks), sharpness)
    old = job.previous and job.previous.model
    if is_kept := bool(old and not viewed.is_fresh and len(old.members) == len(trained.networks)):
        prior = old.blend  # type: ignore[union-attr]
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

    is_honest = job.valid is not None or not job.has_learned_before
    if networks is not None and not (is_honest or start.is_random):
        if ridges is None or not viewed.is_fresh:
            return prior, ridges_alone
        networks = evidence.capped(networks, ridges)
    blend = fit_blend(evidence, prior, networks, ridges, units, proven=is_kept)
    if not is_honest:
        return blend, ridges_alone
    whole = blended(blend, networks, ridges)
    if sampled and ridges is not None and not split.valid and stands_in(evidence, ridges, whole):
        outputs = sampled.outputs.index_put((torch.from_numpy(is_scored),), whole)
        return blend, replace(sampled, outputs=outputs)[splitter.scorable]
    return blend, HeldOut(cases, units, whole)
