"""A closed-form head on fixed features: a model that takes no gradient step."""

import numpy as np
import torch
from torch import Tensor, nn

from ..data.labelled import Labelled
from ..tasks import Task
from .features import EncoderFeatures, ProbeFeatures
from .ridge import Ridge
from .scaling import Scaler

# A view's weight is its held-out loss to this power.
POWER = -3


class Probe(nn.Module):
    """One ridge regression for each view, weighed together and calibrated on held-out scores.

    Its outputs are to be added to those of the prior.
    """

    weight: Tensor
    bias: Tensor
    """With `weight`, gives the scores: estimates of the ideal values, less the prior."""
    gain: Tensor
    offset: Tensor
    """With `gain`, turns scores into outputs."""
    n_seen: Tensor

    def __init__(self, features: ProbeFeatures, n_outputs: int) -> None:
        super().__init__()
        self.features = features
        shapes = {"weight": (n_outputs, sum(features.widths)), "bias": (n_outputs,)}
        for name, shape in (
            shapes | {"gain": (1,), "n_seen": (1,), "offset": (n_outputs,)}
        ).items():
            self.register_buffer(name, features.center.new_zeros(shape))

    @property
    def is_pretrained(self) -> bool:
        return isinstance(self.features, EncoderFeatures)

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return self.gain * self._scores(self.features(x, lengths)) + self.offset

    @torch.no_grad()
    def learn(
        self,
        data: Labelled,
        scaler: Scaler,
        task: Task,
        prior: Tensor,
        rng: np.random.Generator,
        pace: float,
    ) -> float:
        """Fit what the scores still lack on these cases. Return the held-out loss; 1 is chance.

        The first call also sets the standardisation and the calibration. Later calls keep them,
        since cases that were learned before cannot be held out.
        """
        first, data = not self.gain, data.at_most(self.features.max_cases, rng)
        if first:
            features = self.features.learn(data.panel, scaler)
        else:
            features = self.features.describe(data.panel, scaler)[0]
        widths = self.features.widths
        judge = Judge(data.with_twins_grouped(), task, prior)
        # A few new cases must not outweigh many old ones.
        self.n_seen += pace * len(data)
        pace *= len(data) / float(self.n_seen)
        scores = self._scores(features)
        lacking = judge.ideal - prior - scores
        ridges = [
            Ridge(view, lacking, judge.weights, judge.groups) for view in features.split(widths, 1)
        ]
        losses = torch.stack([judge.best_gain(scores + ridge.held_out)[1] for ridge in ridges])
        shares = (POWER * losses.clamp(min=1e-9).log()).softmax(0)
        columns = self.weight.split(widths, 1)
        for ridge, share, weight in zip(ridges, shares, columns, strict=True):
            matrix, intercept = ridge.coefficients()
            weight += pace * share * matrix
            self.bias += pace * share * intercept
            scores += share * ridge.held_out
        gain, loss = judge.best_gain(scores)
        if first:
            self.gain[:], self.offset[:] = gain, judge.offset(gain * scores)
        return float(loss / judge.best_gain(0 * scores)[1].clamp(min=1e-9))

    def _scores(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias


def hedge(n_cases: int) -> float:
    """Return a smoothing for calibration: so many cases without an error do not prove none."""
    return max(0.25 / (n_cases + 2), min(4 / n_cases**2, 0.5))


class Judge:
    """Measures held-out scores by the task's own loss."""

    def __init__(self, data: Labelled, task: Task, prior: Tensor) -> None:
        self.task, self.prior, self.base = task, prior, task.unlink(prior)
        self.ideal = task.ideal(torch.from_numpy(data.targets)).to(prior)
        self.weights = torch.from_numpy(data.weights / data.weights.mean()).to(prior)
        units = data.units
        self.groups = torch.tensor(units) if units.max() + 1 < len(data) else None
        # A case whose whole class leaves with it says nothing about new cases.
        fair = self.weights * torch.from_numpy(data.can_hold_out(units)).to(prior)
        self.is_blind = not fair.any()
        self.votes = self.weights / len(data) if self.is_blind else fair / fair.sum()
        self.hedged = torch.lerp(self.ideal, prior, hedge(len(data)))

    def best_gain(self, scores: Tensor) -> tuple[float, Tensor]:
        """Return the factor on the scores that gives the least loss, and that loss."""
        gains = self.task.gains
        gains = (min(gains[-1], 2.0),) if self.is_blind else gains
        losses = [self.task.loss(self.base + gain * scores, self.hedged) for gain in gains]
        least = (torch.stack(losses) @ self.votes).min(0)
        return gains[least.indices], least.values

    def offset(self, outputs: Tensor) -> Tensor:
        """Return the shift of the outputs that makes their mean value the prior."""
        offset = torch.zeros_like(self.base)
        for _ in range(0 if self.is_blind else 10):
            mean = self.weights @ self.task.link(self.base + outputs + offset) / len(outputs)
            offset += self.base - self.task.unlink(mean)
        return offset
