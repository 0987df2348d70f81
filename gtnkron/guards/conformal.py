"""Sets and intervals that hold the truth at a given rate, from the errors on held-out cases."""

import math
import warnings
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.labelled import Labelled
from ..data.panel import some_of
from ..linear import Ridge
from ..preprocessing.scaling import Scaler, map_cases
from ..preprocessing.screen import Screened
from ..tasks.steps import by_step
from ..views.features import Features
from ..views.plain import Statistics


class Conformal(nn.Module):
    scores: Tensor
    """(held-out cases, columns): how far each was from the truth, or -1 if that is not known."""

    def __init__(self, n_cases: int, n_outputs: int, n_channels: int) -> None:
        super().__init__()
        self.register_buffer("scores", torch.zeros(n_cases, n_outputs))

    def bounds(self, coverage: float) -> Tensor:
        """Return the score that a new case stays within at this rate, for each column."""
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be a number between 0 and 1; got {coverage!r}.")
        needed = math.ceil(coverage / (1 - coverage) - 1e-9)
        columns = [column[column >= 0] for column in self._columns(needed)]
        if short := {i: len(known) for i, known in enumerate(columns) if len(known) < needed}:
            warnings.warn(
                f"Too few cases: a coverage of {coverage} needs {needed} that were held out, and "
                f"this model has {min(short.values())}. So nothing is ruled out in columns "
                f"{list(short)[:20]}. Ask for a lower coverage, or fit again: on more cases, with "
                "X_val, or in this version.",
                stacklevel=3,
            )
        return self.scores.new_tensor([_quantile(known, coverage) for known in columns])

    def _columns(self, needed: int) -> Iterable[np.ndarray]:
        return self.scores.cpu().numpy().T


def _quantile(scores: np.ndarray, coverage: float) -> float:
    rank = max(1, math.ceil((len(scores) + 1) * coverage - 1e-9))
    return np.append(np.sort(scores), np.inf)[rank - 1]


class Sets(Conformal):
    """A set holds each class whose probability passes that class's bound (Sadinle et al., 2019)."""

    def fit(self, values: Tensor, ideal: Tensor, *_: object) -> None:
        self.scores = torch.where(ideal == 1, 1 - values, -1)

    def bounds(self, coverage: float) -> Tensor:
        """Where training is perfect, the slightest drift would otherwise empty every set."""
        return super().bounds(coverage).clamp(min=1 - coverage)

    def _columns(self, needed: int) -> Iterable[np.ndarray]:
        """Pool a class that has too few cases with those that have at most about twice as many.

        A more common class gets higher probabilities, so its bound would shut a rare class out.
        """
        scores = self.scores.cpu().numpy()
        counts = (scores >= 0).sum(0)
        pools = {n: scores[:, counts <= 2 * n + 1].max(1) for n in set(counts[counts < needed])}
        return [pools.get(n, own) for n, own in zip(counts, scores.T, strict=True)]

    def forward(self, values: Tensor, bounds: Tensor) -> Tensor:
        return 1 - values <= bounds


class LabelSets(Sets):
    """A set also holds all of a case's labels at once at the rate asked."""

    def bounds(self, coverage: float) -> Tensor:
        own = super().bounds(coverage)
        return own.clamp(min=_quantile(self.scores.amax(1).cpu().numpy(), coverage))


class Intervals(Conformal):
    """An interval's width follows the error expected for its case (Papadopoulos et al., 2008).

    A ridge regression estimates the log of that error, from the predictions and from plain
    statistics of the series.
    """

    N_KNOTS = 5

    knots: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, n_cases: int, n_outputs: int, n_channels: int) -> None:
        super().__init__(n_cases, n_outputs, n_channels)
        self.statistics = Features(Statistics(n_channels), n_channels)
        self.register_buffer("knots", torch.zeros(self.N_KNOTS, n_outputs))
        width = self.statistics.width + self.knots.numel()
        self.register_buffer("weight", torch.zeros(n_outputs, width))
        self.register_buffer("bias", torch.zeros(n_outputs))

    def fit(self, values: Tensor, ideal: Tensor, data: Labelled, scaler: Scaler) -> None:
        raw = map_cases(self.statistics.raw, data.panel, scaler).rows
        self._fit(values, ideal, self.statistics.fit(raw), data.groups)

    def _fit(self, values: Tensor, ideal: Tensor, statistics: Tensor, groups: np.ndarray) -> None:
        errors = (values - ideal).abs()
        # The floor keeps a lucky exact prediction from counting as a far smaller error.
        logs = (errors + errors.nanmean(0) / 2 + 1e-6).log()
        logs = torch.where(logs.isnan(), logs.nanmean(0).nan_to_num(), logs)
        self.knots = values.quantile(torch.linspace(0.05, 0.95, self.N_KNOTS).to(values), 0)
        ridge = Ridge(
            self._inputs(values, statistics), logs, groups=groups if np.ptp(groups) else None
        )
        self.weight, self.bias = ridge.matrix, ridge.intercept
        self.scores = (errors / ridge.held_out.clamp(-20, 20).exp()).nan_to_num(-1)

    def forward(self, values: Tensor, batch: Screened, bounds: Tensor) -> Tensor:
        """Return (batch, targets, 2)."""
        return self._around(values, self.statistics(batch), bounds)

    def _around(self, values: Tensor, statistics: Tensor, bounds: Tensor) -> Tensor:
        logs = self._inputs(values, statistics) @ self.weight.T + self.bias
        reach = bounds * logs.clamp(-20, 20).exp()
        return torch.stack([values - reach, values + reach], 2)

    def _inputs(self, values: Tensor, statistics: Tensor) -> Tensor:
        """Return ramps between the knots, which together weigh as much as the statistics."""
        lows, highs = self.knots, torch.cat([self.knots[1:], self.knots[-1:] + 1])
        ramps = ((values[:, None] - lows) / (highs - lows).clamp(min=1e-6)).clamp(0, 1).flatten(1)
        return torch.cat([statistics, 3 * (statistics.shape[1] / ramps.shape[1]) ** 0.5 * ramps], 1)


class StepIntervals(Intervals):
    """For a number at each step, the width follows the prediction alone."""

    MOST_STEPS = 2000

    def fit(self, values: Tensor, ideal: Tensor, data: Labelled, scaler: Scaler) -> None:
        (steps,) = np.nonzero(data.weights.ravel())
        steps = steps[some_of(len(steps), self.MOST_STEPS)]
        values, ideal = (by_step(own)[torch.from_numpy(steps)] for own in (values, ideal))
        self._fit(values, ideal, self._blank(values), data.groups[steps // data.weights.shape[2]])

    def forward(self, values: Tensor, batch: Any, bounds: Tensor) -> Tensor:
        return self._around(values, self._blank(values), bounds)

    def _blank(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(values), self.statistics.width)


CONFORMAL: dict[str, type[Sets | Intervals]] = {
    "classification": Sets,
    "multilabel": LabelSets,
    "regression": Intervals,
    "step regression": StepIntervals,
}
