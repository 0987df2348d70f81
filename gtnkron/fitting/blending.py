"""Weigh the networks against the ridges, and gather the whole model's held-out predictions."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..data.labelled import Labelled
from ..model.model import Blend
from .stacker import Evidence, stack

# The weights before any evidence. They sum to over 1, since two models that agree are surer.
RIDGES, NETWORKS = 0.72, 0.38
# How firmly the stacker holds to them. One network alone has only its temperature to fit.
PULL, PULL_ALONE = 20.0, 4.0


@dataclass(frozen=True)
class HeldOut:
    """Cases, their units, and outputs for them from a model that had not seen them."""

    data: Labelled
    units: np.ndarray
    outputs: Tensor

    def __getitem__(self, chosen: np.ndarray) -> "HeldOut":
        outputs = self.outputs[torch.from_numpy(chosen)]
        return HeldOut(self.data[chosen], self.units[chosen], outputs)


def prior_blend(ridge_loss: float | None, has_networks: bool, sharpness: float = 1.0) -> Blend:
    """The networks take over as the ridges' loss nears 1, which is that of chance."""
    if ridge_loss is None or not has_networks:
        return Blend(sharpness * has_networks, float(ridge_loss is not None))
    skill = min(max(1 - ridge_loss, 0) / 0.1, 1)
    return Blend(sharpness * (1 - skill * (1 - NETWORKS)), RIDGES)


def fit_blend(
    evidence: Evidence, prior: Blend, networks: Tensor | None, ridges: Tensor | None, proven: bool
) -> Blend:
    """Stack the outputs. Networks that are not yet `proven` lose weight if chance beats them."""
    total = prior.networks + prior.ridges
    if networks is not None and not proven:
        trust = max(evidence.credibility(evidence.best_gain(networks)[0] * networks, -1), 0.05)
        prior = Blend(trust * prior.networks, 1 - trust * (1 - prior.ridges))
    parts = {"networks": networks, "ridges": ridges}
    outputs = {name: values for name, values in parts.items() if values is not None}
    start = np.array([getattr(prior, name) for name in outputs]).clip(min=0.01)
    pull = PULL if len(outputs) > 1 else PULL_ALONE
    weights = stack(evidence, torch.stack(list(outputs.values())), start, total, pull)
    return Blend(**dict.fromkeys(parts, 0.0) | dict(zip(outputs, weights.tolist(), strict=True)))


def blended(blend: Blend, networks: Tensor | None, ridges: Tensor | None) -> Tensor:
    pairs = ((blend.networks, networks), (blend.ridges, ridges))
    return torch.stack([weight * values for weight, values in pairs if values is not None]).sum(0)


def stands_in(evidence: Evidence, ridges: Tensor, whole: Tensor) -> bool:
    """Whether the ridges alone predict about as well as the whole model, as far as can be told."""
    excess = evidence.losses(ridges) - 1.2 * evidence.losses(whole)
    return bool(excess.mean() <= excess.std(correction=0) / evidence.n_cases**0.5)
