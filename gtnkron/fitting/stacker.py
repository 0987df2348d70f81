"""Weigh the parts of a model by their predictions for cases that they have not seen."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ..data.labelled import Labelled
from ..tasks import Task

# Smoothing counts as this many cases whose targets are the prior.
SMOOTHING = 0.25


@dataclass(frozen=True)
class Evidence:
    """The truth about some held-out cases. Outputs are relative to the prior's, and on the CPU."""

    task: Task
    base: Tensor
    """The outputs for the prior."""
    ideal: Tensor
    votes: Tensor
    """Each case's weight, or each step's, as a share of all."""
    n_cases: float
    """The number of independent cases that they are worth."""

    @classmethod
    def from_data(cls, data: Labelled, task: Task, prior: Tensor, repetition: float = 1) -> Self:
        n_cases, prior = max(1, len(data) / repetition), prior.cpu()
        ideal = task.ideal(torch.from_numpy(data.targets))
        votes = torch.from_numpy(data.weights / data.weights.sum()).float()
        return cls(task, task.unlink(prior), ideal, votes, n_cases)

    def smoothed(self) -> Self:
        """Smooth the targets, so that a perfect held-out score gives a finite gain."""
        share = self.task.has_logits * SMOOTHING / (self.n_cases + 2)
        return replace(self, ideal=self.ideal.lerp(self.task.link(self.base[None])[0], share))

    def clustered(self, units: np.ndarray, differences: Tensor) -> Self:
        """Count the cases as fewer, as far as those of one unit agree in these `differences`.

        This is the design effect of a clustered sample (Kish, 1965).
        """
        values = (differences.double() * self.votes).reshape(len(units), -1).sum(1).numpy()
        sizes = np.bincount(codes := np.unique(units, return_inverse=True)[1])
        values = values - values.mean()
        effect = np.square(np.bincount(codes, values)).sum() / max(values @ values, 1e-30)
        effect /= max(1 - sizes @ sizes / len(units) ** 2, 1e-9)
        return replace(self, n_cases=min(self.n_cases, len(units) / max(effect, 1)))

    def losses(self, outputs: Tensor) -> Tensor:
        return self.task.loss(self.base + outputs, self.ideal)

    def loss(self, outputs: Tensor) -> Tensor:
        return (self.losses(outputs) * self.votes).sum()

    def relative_loss(self, outputs: Tensor) -> float:
        """Return the loss over that of chance."""
        return float(self.loss(outputs) / self.loss(0 * outputs).clamp(min=1e-9))

    def nats(self, outputs: Tensor) -> Tensor:
        return self.n_cases * self.task.nats(self.loss(outputs))

    def best_gain(self, outputs: Tensor) -> tuple[float, float]:
        """Return the factor on the outputs with the least loss, and that loss over chance's."""
        losses = {gain: float(self.loss(gain * outputs)) for gain in 2 ** np.arange(-1, 7, 0.5)}
        gain = min(losses, key=losses.__getitem__)
        return float(gain), losses[gain] / max(float(self.loss(0 * outputs)), 1e-9)

    def capped(self, outputs: Tensor, rival: Tensor) -> Tensor:
        """Return the outputs of a part that may recall the labels, or the `rival`'s if worse.

        They can show that the part is of no use, but not that it is better than an honest rival.
        """
        if self.best_gain(outputs)[1] >= self.best_gain(rival)[1]:
            return outputs
        # The weight that is fitted to the stand-in will multiply outputs of this size.
        return rival * outputs.norm() / rival.norm().clamp(min=1e-9)

    def credibility(self, outputs: Tensor, luck: float) -> float:
        """Return the probability that the outputs are skill, if luck alone gains so many nats."""
        return float((self.nats(0 * outputs) - self.nats(outputs) - luck).sigmoid())

    def offset(self, outputs: Tensor) -> Tensor:
        """Return the shift of the outputs that gives each class its true rate."""
        offset, known = torch.zeros_like(self.base), self.votes[:, None] * ~self.ideal.isnan()
        rates = [(known * self.ideal.nan_to_num()).sum(0), offset]
        for _ in range(10):
            rates[1] = (known * self.task.link(self.base + outputs + offset)).sum(0)
            true, predicted = (self.task.unlink(r / known.sum(0).clamp(min=1e-9)) for r in rates)
            offset = offset + true - predicted
        return offset


def stack(
    evidence: Evidence, outputs: Tensor, prior: np.ndarray, total: float, pull: float
) -> np.ndarray:
    """Return the non-negative weights of (parts, cases, ...) outputs that fit the evidence best.

    `total` is the usual size of their sum. Moving that far from the `prior` costs `pull` nats.
    """
    outputs = outputs.double()

    def objective(shares: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(total * shares, requires_grad=True)
        nats = evidence.nats(torch.tensordot(weights, outputs, 1))
        slopes, moves = torch.autograd.grad(nats, weights)[0].numpy(), shares - prior / total
        return float(nats.detach()) + pull * moves @ moves, total * slopes + 2 * pull * moves

    options = {"jac": True, "bounds": [(0, None)] * len(prior), "options": {"maxiter": 40}}
    with torch.enable_grad():
        shares = minimize(objective, prior / total, method="L-BFGS-B", tol=1e-7, **options).x
    # With no weight at all, every case would get the same answer.
    return total * shares if shares.sum() > 0.01 else 0.01 * total * prior / prior.sum()
