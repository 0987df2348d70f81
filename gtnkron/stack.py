"""Weigh a model's parts, and its ridges, by their predictions for cases held out."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from .data.labelled import Labelled
from .parts.base import HeldOut

if TYPE_CHECKING:
    from .model import Model

# The ridges' weight beside the networks before any evidence, if they have read all the cases.
RIDGES = 0.6
# Moving the weights from their prior by as much as their sum costs so many nats. A part alone has
# only its temperature to fit, which few cases can tell.
PULL, PULL_ALONE = 20.0, 4.0
# The targets are smoothed as if by this many more cases, whose targets are the prior.
SMOOTHING = 0.25
# A ridge with a smaller share of the weights is dropped.
LEAST_SHARE = 0.01


class Evidence:
    """The truth about some held-out cases, by which shifts are judged. All is on the CPU."""

    def __init__(self, data: Labelled, model: Model) -> None:
        self.task, self.base = model.task, model.base.cpu()
        self.n_cases = max(1, len(data) / data.repetition)
        self.votes = torch.from_numpy(data.weights / data.weights.sum()).float()
        # Without smoothing, a perfect held-out score would ask for infinite logits.
        share = self.task.has_logits * SMOOTHING / (self.n_cases + 2)
        self.ideal = self.task.ideal(torch.from_numpy(data.targets)).lerp(model.prior.cpu(), share)

    def losses(self, shifts: Tensor) -> Tensor:
        return self.task.loss(self.base + shifts, self.ideal)

    def loss(self, shifts: Tensor) -> Tensor:
        return (self.losses(shifts) * self.votes).sum()

    def nats(self, shifts: Tensor) -> Tensor:
        return self.n_cases * self.task.nats(self.loss(shifts))

    def best_gain(self, shifts: Tensor) -> tuple[float, float]:
        """Return the factor on the shifts with the least loss, and that loss over chance's."""
        losses = {gain: float(self.loss(gain * shifts)) for gain in 2 ** np.arange(-1, 7, 0.5)}
        gain = min(losses, key=losses.__getitem__)
        return float(gain), losses[gain] / max(float(self.loss(0 * shifts)), 1e-9)

    def credibility(self, shifts: Tensor, n_weights: int) -> float:
        """Return the probability that the shifts show skill.

        By luck alone, each weight that was fitted to these cases gains about half a nat.
        """
        gained = self.nats(0 * shifts) - self.nats(shifts)
        return max(float((gained - (n_weights + 1) / 2).sigmoid()), 0.01)

    def capped(self, shifts: Tensor, rival: Tensor) -> Tensor:
        """Return the shifts of a part that may recall the labels, or the `rival`'s if worse.

        They can show that the part is of no use, but not that it is better than an honest rival.
        """
        if self.best_gain(shifts)[1] >= self.best_gain(rival)[1]:
            return shifts
        # The weight that is fitted to the stand-in will multiply shifts of this size.
        return rival * shifts.norm() / rival.norm().clamp(min=1e-9)

    def offset(self, shifts: Tensor) -> Tensor:
        """Return the further shift that gives each class its true rate."""
        offset, known = torch.zeros_like(self.base), self.votes[:, None] * ~self.ideal.isnan()

        def rates(values: Tensor) -> Tensor:
            return self.task.unlink((known * values).sum(0) / known.sum(0).clamp(min=1e-9))

        for _ in range(10):
            predicted = self.task.link(self.base + shifts + offset)
            offset = offset + rates(self.ideal.nan_to_num()) - rates(predicted)
        return offset


def stack(evidence: Evidence, shifts: Tensor, prior: np.ndarray) -> np.ndarray:
    """Return the non-negative weights of (parts, cases, ...) shifts that fit the evidence best."""
    shifts, total, pull = shifts.double(), prior.sum(), PULL if len(prior) > 1 else PULL_ALONE

    def objective(shares: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(total * shares, requires_grad=True)
        nats = evidence.nats(torch.tensordot(weights, shifts, 1))
        slopes, moves = torch.autograd.grad(nats, weights)[0].numpy(), shares - prior / total
        return float(nats.detach()) + pull * moves @ moves, total * slopes + 2 * pull * moves

    options = {"jac": True, "bounds": [(0, None)] * len(prior), "options": {"maxiter": 40}}
    with torch.enable_grad():
        shares = minimize(objective, prior / total, method="L-BFGS-B", tol=1e-7, **options).x
    # With no weight at all, every case would get the same answer.
    return total * shares if shares.sum() > 0.01 else 0.01 * prior


def weigh_ridges(
    scores: Tensor, is_inherited: np.ndarray, data: Labelled, model: Model
) -> tuple[np.ndarray, Tensor, Tensor]:
    """From (ridges, cases, outputs) held-out scores, return weights, an offset and honest shifts.

    The best of the model's own ridges stands in for inherited ones: to weigh them, if they beat it,
    and always in the shifts.
    """
    rows, evidence = torch.from_numpy(data.is_scorable), Evidence(data[data.is_scorable], model)
    losses = np.array([evidence.best_gain(own[rows])[1] for own in scores])
    best = np.where(is_inherited, np.inf, losses).argmin()
    capped, honest = scores[:, rows], scores.clone()
    for i in np.flatnonzero(is_inherited):
        capped[i], honest[i] = evidence.capped(capped[i], capped[best]), scores[best]
    losses = losses.clip(min=max(losses[best], 1e-9))
    prior = (1 - losses).clip(min=1e-3) / losses**2
    prior /= prior.sum()
    weights = stack(evidence, capped, prior * evidence.best_gain(_mix(prior, capped))[0])
    total = weights.sum() * evidence.credibility(_mix(weights, capped), len(weights))
    weights[weights < LEAST_SHARE * weights.sum()] = 0
    weights *= total / weights.sum()
    shifts = _mix(weights, honest)
    # A class that is never held out has a rate of zero there, and would be shifted away.
    offset = evidence.offset(shifts[rows]) * (
        set(data.strata[data.is_scorable]) == set(data.strata)
    )
    return weights, offset, shifts + offset


def prior_weights(model: Model, trust: float = 1.0) -> dict[str, float]:
    """Return the parts' weights before any evidence, given this `trust` in the networks."""
    ridges = RIDGES * model.ridges.share_read**0.5 if model.ridges else 0
    networks = trust * bool(model.networks.members) * (1 - ridges)
    return {"ridges": 1 - networks if model.ridges else 0.0, "networks": networks}


def weigh_parts(
    model: Model, data: Labelled, shifts: dict[str, Tensor], may_recall: bool = False
) -> HeldOut:
    """Fit the model's weights to its parts' shifts for these cases, and return its own shifts.

    Networks that `may_recall` the labels count as no better than the ridges.
    """
    evidence, trust = Evidence(data, model), 1.0
    if may_recall:
        shifts = shifts | {"networks": evidence.capped(shifts["networks"], shifts["ridges"])}
    if (own := shifts.get("networks")) is not None:
        trust = evidence.credibility(evidence.best_gain(own)[0] * own, 1)
    prior, stacked = prior_weights(model, trust), torch.stack(list(shifts.values()))
    weights = stack(evidence, stacked, np.array([prior[name] for name in shifts]))
    if not model.task.has_logits and len(weights) > 1:  # The final networks fit better than these.
        weights /= max(weights.sum(), 1)
    model.weights = prior | dict(zip(shifts, weights.tolist(), strict=True))
    return HeldOut(data, _mix(weights, stacked))


def widened(whole: HeldOut, ridges: HeldOut, model: Model) -> HeldOut:
    """Add the ridges' other cases to the whole model's, unless it clearly predicts otherwise.

    A model that inherits may recall labels, so it can show itself only worse than its ridges.
    """
    evidence, places = Evidence(whole.data, model), torch.from_numpy(ridges.positions(whole.data))
    own, alone = evidence.losses(whole.shifts), evidence.losses(ridges.shifts[places])

    def exceeds(losses: Tensor, others: Tensor) -> bool:
        excess = losses - 1.2 * others
        return bool(excess.mean() > excess.std(correction=0) / evidence.n_cases**0.5)

    if exceeds(own, alone) or (exceeds(alone, own) and not model.inherits):
        return whole
    return (
        ridges
        if model.inherits
        else replace(ridges, shifts=ridges.shifts.index_put((places,), whole.shifts))
    )


def _mix(weights: np.ndarray, shifts: Tensor) -> Tensor:
    return torch.tensordot(torch.from_numpy(weights).float(), shifts, 1)
