"""How unlike the training data a case is.

Each channel is described by a few statistics. Their means and covariances within each stratum are
kept, and a case's score is its Mahalanobis distance from the nearest stratum.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ..data.labelled import Labelled
from ..nn.series import resample, standardize, step_counts, zero_steps
from .scaling import Scaler, map_cases

LAGS, POINTS = (1, 2, 3, 4, 6, 8, 12, 16), 8
N_STATISTICS = 4 + len(LAGS) + POINTS
# The share of held-out training cases that pass the threshold.
REJECTED, N_FOLDS = 0.05, 5

Moments = tuple[Tensor, Tensor, Tensor]


def statistics(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Return (batch, channels, statistics): level, peaks, roughness by lag, memory and outline."""
    scores, level = standardize(x, lengths)
    counts, sizes = step_counts(x, lengths), [scores.abs().sum(2)]
    memory = torch.zeros_like(sizes[0])
    for lag in LAGS:
        now, earlier = scores[..., lag:], scores[..., :-lag]
        changes = zero_steps(now - earlier, None if lengths is None else lengths - lag)
        sizes.append(changes.abs().sum(2))
        memory = memory + (now * earlier).sum(2).abs() / len(LAGS)
    logs = (torch.stack([*sizes, memory], 2) / counts + 0.01).log()
    return torch.cat([level, logs, resample(scores, lengths, POINTS)], 2)


class Novelty(nn.Module):
    counts: Tensor
    means: Tensor
    scatters: Tensor
    """For each stratum and channel, the summed outer products of deviations from the means."""
    threshold: Tensor

    def __init__(self, n_strata: int, n_channels: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(n_strata, 1, 1))
        self.register_buffer("means", torch.zeros(n_strata, n_channels, N_STATISTICS))
        self.register_buffer("scatters", torch.zeros(*self.means.shape, N_STATISTICS))
        self.register_buffer("threshold", torch.zeros(()))

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return statistics(x, lengths)

    def distance(self, rows: Tensor) -> Tensor:
        """Return the score of each case, from its statistics."""
        return _distance(rows, (self.counts, self.means, self.scatters))

    def learn(self, data: Labelled, scaler: Scaler, rng: np.random.Generator) -> None:
        """Take in a sample of these cases, and set the threshold by cross-validation on it."""
        affordable = 2**22 * len(data) // data.panel.n_values
        data = data.at_most(int(np.clip(affordable, 200, 2000)), rng)
        panel, known = data.panel, (self.counts, self.means, self.scatters)
        rows = map_cases(lambda batch: self(batch.x, batch.lengths), panel, scaler)[0]
        strata = torch.from_numpy(data.strata).to(rows.device)
        folds = data.units % N_FOLDS
        # If a stratum would leave whole with its groups, its cases would look new and not ordinary.
        fair = data.can_hold_out(folds)
        folds = strata.new_tensor(np.where(fair, folds, data.turns % N_FOLDS))
        held_out = [
            _distance(rows[folds == k], _merged(known, rows[folds != k], strata[folds != k]))
            for k in folds.unique()
        ]
        threshold = torch.cat(held_out).nan_to_num(0, 0).quantile(1 - REJECTED)
        self.threshold = self.threshold.maximum(threshold)
        self.counts, self.means, self.scatters = _merged(known, rows, strata)


def _merged(known: Moments, rows: Tensor, strata: Tensor) -> Moments:
    """Return the moments of the known cases and the new ones together."""
    counts, means, scatters = (moment.clone() for moment in known)
    for i in strata.unique().tolist():
        own, before = rows[strata == i], means[i].clone()
        means[i] = (counts[i] * before + own.sum(0)) / (counts[i] + len(own))
        deviations = torch.cat([own - means[i], (before - means[i])[None] * counts[i].sqrt()])
        scatters[i] += deviations.permute(1, 2, 0) @ deviations.transpose(0, 1)
        counts[i] += len(own)
    return counts, means, scatters


def _distance(rows: Tensor, moments: Moments) -> Tensor:
    """Return each row's root mean square of whitened deviations, in the nearest stratum."""
    counts, means, scatters = moments
    pooled = scatters.sum(0) / (counts - 1).clamp(min=0).sum().clamp(min=1)
    floor = torch.diag_embed((0.02 + 4 / counts.sum()) * pooled.diagonal(0, 1, 2) + 1e-4)
    nearest = rows.new_full((len(rows),), torch.inf)
    for count, mean, scatter in zip(counts, means, scatters, strict=True):
        if count:  # Small strata lean on the others.
            root = torch.linalg.cholesky((scatter + 10 * pooled) / (count + 9) + floor)
            white = torch.linalg.solve_triangular(root, (rows - mean).permute(1, 2, 0), upper=False)
            nearest = nearest.minimum(white.square().mean((0, 1)))
    return nearest.sqrt()
