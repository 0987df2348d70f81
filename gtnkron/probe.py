"""The pretrained encoder with a closed-form head: a model that takes no gradient step."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from .data.batching import map_cases
from .data.labelled import Labelled
from .data.panel import Panel
from .data.scaling import Scaler
from .nn.views import Views, ViewsConfig
from .ridge import Ridge
from .tasks import Task
from .training import memory

# The head is fitted on a sample of at most this many cases, and this many features in all.
MAX_CASES, MAX_FLOATS = 2**14, 2**27
# A standardised feature is clipped here, so that no single one can decide.
CLIP = 6
# A view's weight is its held-out loss to this power.
POWER = -3


class Features(nn.Module):
    """The views of a series, standardised. A lost channel's features are their training means."""

    center: Tensor
    spread: Tensor

    def __init__(self, views: Views) -> None:
        super().__init__()
        self.views, self.width = views, sum(views.config.widths.values())
        self.max_cases = min(MAX_CASES, MAX_FLOATS // self.width)
        for name in ("center", "spread"):
            self.register_buffer(name, views.ramps.new_zeros(self.width))

    @classmethod
    def adapted(cls, panel: Panel, scaler: Scaler) -> Self:
        """Take the shipped encoder, and set its thresholds and gains from a sample of the cases."""
        views = Views(ViewsConfig.of(panel.n_channels, int(np.median(panel.lengths))))
        views.encoder.load_shipped()
        memory.check_views(views, panel, scaler.device)
        affordable = memory.BATCH_FLOATS // views.activations(math.ceil(panel.lengths.mean()))
        sample = panel[torch.randperm(len(panel))[: np.clip(affordable, 4, 32)].numpy()]
        views.to(scaler.device).adapt([scaler.load(sample, i)[:2] for i in sample.chunks()])
        silent = map_cases(lambda batch: views.is_silent(batch.x, batch.lengths), panel, scaler)[0]
        views.rests = silent.sum(0) > 1
        return cls(views).eval()

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return self._standardize(self.views(x, lengths))

    def describe(self, panel: Panel, scaler: Scaler) -> tuple[Tensor, Tensor]:
        """Return the cases' features, and whether each case is usable."""
        return self._map(self, panel, scaler)

    def learn(self, panel: Panel, scaler: Scaler) -> Tensor:
        """Set the means and deviations from these cases, and return their features."""
        raw = self._map(self.views, panel, scaler)[0]
        self.center = raw.nanmean(0).nan_to_num()
        self.spread = (raw - self.center).square_().nanmean(0).nan_to_num().sqrt() + 1e-3
        return self._standardize(raw)

    def _map(self, module: nn.Module, panel: Panel, scaler: Scaler) -> tuple[Tensor, Tensor]:
        memory.check_views(self.views, panel, scaler.device)
        max_steps = memory.prediction_steps([self.views], panel, scaler.device)
        return map_cases(lambda batch: module(batch.x, batch.lengths), panel, scaler, max_steps)

    def _standardize(self, raw: Tensor) -> Tensor:
        return torch.where(raw.isnan(), 0, ((raw - self.center) / self.spread).clamp(-CLIP, CLIP))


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

    def __init__(self, features: Features, n_outputs: int) -> None:
        super().__init__()
        self.features = features
        shapes = {"weight": (n_outputs, features.width), "bias": (n_outputs,)}
        for name, shape in (
            shapes | {"gain": (1,), "n_seen": (1,), "offset": (n_outputs,)}
        ).items():
            self.register_buffer(name, features.center.new_zeros(shape))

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
        widths = list(self.features.views.config.widths.values())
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
