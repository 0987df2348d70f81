"""The prior weights of the networks and the ridges, and how evidence moves them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..data.labelled import Labelled
from ..model.model import Blend
from .stacker import Evidence, stack

# The weights before any evidence.
RIDGES, NETWORKS = 0.62, 0.38
# Logits may sum to more, since two classifiers that agree are surer than either.
AGREEMENT = 1.16
# How firmly the stacker holds to them. One network alone has only its temperature to fit.
PULL, PULL_ALONE = 20.0, 4.0


@dataclass(frozen=True)
class HeldOut:
    """Cases, their units, and outputs for them from a model that had not seen them."""

    data: Labelled
    units: np.ndarray
    outputs: Tensor

    def __getitem__(self, chosen: np.ndarray) -> HeldOut:
        outputs = self.outputs[torch.from_numpy(chosen)]
        return HeldOut(self.data[chosen], self.units[chosen], outputs)


def prior_blend(
    ridge_loss: float | None, share_read: float, has_networks: bool, sharpness: float
) -> Blend:
    """The ridges count for less if they read few of the cases, or have a loss near chance's 1."""
    if ridge_loss is None or not has_networks:
        return Blend(sharpness * has_networks, float(ridge_loss is not None))
    skill = min(max(1 - ridge_loss, 0) / 0.1, 1) * share_read**0.5
    return Blend(
        sharpness * (1 - skill * (1 - NETWORKS)), min(sharpness, AGREEMENT) * skill * RIDGES
    )


def fit_blend(
    evidence: Evidence,
    prior: Blend,
    networks: Tensor | None,
    ridges: Tensor | None,
    units: np.ndarray,
    proven: bool,
) -> Blend:
    """Stack the outputs. Networks that are not yet `proven` lose weight if chance beats them."""
    total, skill = prior.networks + prior.ridges, min(prior.ridges / RIDGES, 1)
    if networks is not None and not proven:
        # Where the ridges found a signal, a network is more likely to have found one too.
        luck = (1.5 if ridges is not None else 0) - 2.5 * skill
        trust = max(evidence.credibility(evidence.best_gain(networks)[0] * networks, luck), 0.05)
        prior = Blend(trust * prior.networks, 1 - trust * (1 - prior.ridges))
    if networks is not None and ridges is not None:
        evidence = evidence.clustered(units, evidence.losses(ridges) - evidence.losses(networks))
    parts = {"networks": networks, "ridges": ridges}
    outputs = {name: values for name, values in parts.items() if values is not None}
    start = np.array([getattr(prior, name) for name in outputs]).clip(min=0.01)
    pull = PULL_ALONE + (PULL - PULL_ALONE) * skill * (len(outputs) > 1)
    weights = stack(evidence, torch.stack(list(outputs.values())), start, total, pull)
    if not evidence.task.has_logits and len(outputs) > 1:
        weights /= max(weights.sum(), 1)
    return Blend(**dict.fromkeys(parts, 0.0) | dict(zip(outputs, weights.tolist(), strict=True)))


def blended(blend: Blend, networks: Tensor | None, ridges: Tensor | None) -> Tensor:
    pairs = ((blend.networks, networks), (blend.ridges, ridges))
    return torch.stack([weight * values for weight, values in pairs if values is not None]).sum(0)


def stands_in(evidence: Evidence, ridges: Tensor, whole: Tensor) -> bool:
    """Whether the ridges alone predict about as well as the whole model, as far as can be told."""
    excess = evidence.losses(ridges) - 1.2 * evidence.losses(whole)
    return bool(excess.mean() <= excess.std(correction=0) / evidence.n_cases**0.5)
