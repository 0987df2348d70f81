"""How unlike the training data a case is.

Each channel is described by a few statistics. Their mean and variance within each stratum are
kept, and a case's score is its distance from the nearest stratum.
"""

import numpy as np
import torch
from torch import Tensor, nn

from .data.batching import map_cases
from .data.labelled import Labelled
from .data.panel import CHUNK_VALUES
from .data.scaling import Scaler
from .nn.series import resample, standardize, step_counts, zero_steps

LAGS, POINTS = (1, 4, 16), 16
# The points of the outline together count as much as two other statistics.
IMPORTANCE = (1.0,) * (3 + len(LAGS)) + (2 / POINTS,) * POINTS
# The share of held-out training cases that pass the threshold.
REJECTED, N_FOLDS = 0.05, 10

Moments = tuple[Tensor, Tensor, Tensor]


def statistics(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Return (batch, channels, statistics): level, peakedness, roughness at each lag, outline."""
    scores, level = standardize(x, lengths)
    counts, sizes = step_counts(x, lengths), [scores.abs()]
    for lag in LAGS:
        changes = (scores[..., lag:] - scores[..., :-lag]).abs()
        sizes.append(zero_steps(changes, None if lengths is None else lengths - lag))
    logs = [(size.sum(2, keepdim=True) / counts + 0.01).log() for size in sizes]
    return torch.cat([level, *logs, resample(scores, lengths, POINTS)], 2)


class Novelty(nn.Module):
    counts: Tensor
    means: Tensor
    squares: Tensor
    """For each stratum, the sums of squared deviations from its means."""
    threshold: Tensor

    def __init__(self, n_strata: int, n_channels: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(n_strata, 1, 1))
        for name in ("means", "squares"):
            self.register_buffer(name, torch.zeros(n_strata, n_channels, len(IMPORTANCE)))
        self.register_buffer("threshold", torch.zeros(()))

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return _distance(statistics(x, lengths), (self.counts, self.means, self.squares))

    def learn(self, data: Labelled, scaler: Scaler, rng: np.random.Generator) -> None:
        """Take in a sample of these cases, and set the threshold by cross-validation on it."""
        affordable = 2**22 * len(data) // data.panel.n_values
        data = data.at_most(int(np.clip(affordable, 200, 2000)), rng)
        panel, known = data.panel, (self.counts, self.means, self.squares)
        rows = map_cases(
            lambda batch: statistics(batch.x, batch.lengths),
            panel,
            scaler,
            CHUNK_VALUES // panel.n_channels,
        )[0]
        strata = torch.from_numpy(data.strata).to(rows.device)
        folds = strata.argsort(stable=True).argsort() % N_FOLDS
        held_out = [
            _distance(rows[folds == k], _merged(known, rows[folds != k], strata[folds != k]))
            for k in range(min(N_FOLDS, len(data)))
        ]
        threshold = torch.cat(held_out).nan_to_num(0, 0).quantile(1 - REJECTED)
        self.threshold = self.threshold.maximum(threshold)
        self.counts, self.means, self.squares = _merged(known, rows, strata)


def _merged(known: Moments, rows: Tensor, strata: Tensor) -> Moments:
    """Return the moments of the known cases and the new ones together."""
    counts, means, squares = known
    members = (strata == torch.arange(len(counts), device=strata.device)[:, None]).to(rows)
    total = counts + members.sum(1)[:, None, None]
    joint = (counts * means + torch.tensordot(members, rows, 1)) / total.clamp(min=1)
    new = torch.tensordot(members, (rows - joint[strata]).square(), 1)
    return total, joint, squares + counts * (means - joint).square() + new


def _distance(rows: Tensor, moments: Moments) -> Tensor:
    """Return each row's root mean square z-score within the stratum where that is least."""
    counts, means, squares = moments
    pooled = squares.sum(0) / (counts - 1).clamp(min=0).sum().clamp(min=1)
    variances = (squares + 4 * pooled) / (counts + 3) + 1e-4  # Small strata lean on the others.
    weights = rows.new_tensor(IMPORTANCE) / (sum(IMPORTANCE) * rows.shape[1] * variances)
    distances = [
        (rows - mean).square().flatten(1) @ weight.flatten()
        for mean, weight in zip(means, weights, strict=True)
    ]
    return torch.where(counts[:, 0] > 0, torch.stack(distances), torch.inf).amin(0).sqrt()
