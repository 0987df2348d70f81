"""Weigh the networks against the ridges, and gather the whole model's held-out predictions."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..data.labelled import Labelled
from ..model.model import Blend
from .stacker import Evidence, stack

# Before any evidence: the ridges' share of the blend, and the factor on a network's outputs.
RIDGE_SHARE, SHARPNESS = 0.6, 1.0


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
    """The ridges lose their share as their loss, where 1 is chance's, nears 1."""
    if ridge_loss is None or not has_networks:
        return Blend(sharpness * has_networks, float(ridge_loss is not None))
    share = RIDGE_SHARE * min(max(1 - ridge_loss, 0.01) / 0.1, 1)
    return Blend(sharpness * (1 - share), RIDGE_SHARE)


def fit_blend(
    evidence: Evidence, prior: Blend, networks: Tensor | None, ridges: Tensor | None, proven: bool
) -> Blend:
    """Stack the outputs. Networks that are not yet `proven` lose weight if chance beats them."""
    parts = {"networks": networks, "ridges": ridges}
    outputs = {name: values for name, values in parts.items() if values is not None}
    start = np.array([getattr(prior, name) for name in outputs]).clip(min=0.01)
    total = start.sum()
    if networks is not None and not proven:
        start[0] *= max(evidence.credibility(evidence.best_gain(networks)[0] * networks, -1), 0.05)
    weights = stack(evidence, torch.stack(list(outputs.values())), start, total)
    return Blend(**dict.fromkeys(parts, 0.0) | dict(zip(outputs, weights.tolist(), strict=True)))


def blended(blend: Blend, networks: Tensor | None, ridges: Tensor | None) -> Tensor:
    pairs = ((blend.networks, networks), (blend.ridges, ridges))
    return torch.stack([weight * values for weight, values in pairs if values is not None]).sum(0)


def stands_in(evidence: Evidence, ridges: Tensor, whole: Tensor) -> bool:
    """Whether the ridges alone predict about as well as the whole model, as far as can be told."""
    excess = evidence.losses(ridges) - 1.2 * evidence.losses(whole)
    return bool(excess.mean() <= excess.std(correction=0) / evidence.n_cases**0.5)
