"""How unlike healthy recordings each step is, from that step and earlier ones.

A ridge regression predicts each channel from its past and from the other channels. A step's
features are that error, and trailing means and sizes of errors and values. Its score is their
distance from those of the nearest healthy step, in the channel where that is greatest.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..data.panel import some_of
from ..data.schema import Schema

N_LAGS, PENALTY = 4, 0.1
# The healthy steps that are kept as neighbours, and those that set the threshold.
N_NEIGHBOURS, N_SCORED = 1024, 2048
# The threshold is this multiple of the score that one held-out step in a hundred passes.
MARGIN = 1.4


@dataclass(frozen=True)
class Monitor:
    """A `stream.Causal` whose rows hold each channel's score."""

    schema: Schema
    context: int
    moments: np.ndarray
    """(2, channels): each channel's mean and deviation."""
    coefficients: np.ndarray
    """((1 + lags) * channels, channels): from the present and the past to the errors."""
    center: np.ndarray
    gain: np.ndarray
    """(channels, features): with `center`, standardises and weighs the features."""
    neighbours: np.ndarray
    threshold: float

    delay, columns = 0, None

    @classmethod
    def fit(cls, schema: Schema, recordings: list[np.ndarray], context: int) -> Self:
        """The recordings are joined by gaps that no feature reads across."""
        gap = np.full((2 * context + N_LAGS, schema.n_channels), np.nan)
        x = np.vstack([part for recording in recordings for part in (gap, recording.T)])
        mean, deviation = _moments(x)
        moments = np.stack([mean, np.maximum(deviation, 1e-6 * abs(mean) + 1e-12)])
        x = (x - moments[0]) / moments[1]
        design, errors = _design(x), np.full_like(x, np.nan)
        for block in np.array_split(np.arange(len(x)), 5):
            errors[block] = design[block] @ _regression(np.delete(design, block, 0))
        unit = _moments(errors)[1] + 1e-3
        steps = np.flatnonzero(~np.isnan(x).all(1))
        features = _features(x, errors / unit, context)[steps]
        center, spread = _moments(features)
        # A feature that drifted through the healthy steps will go on drifting, so it counts less.
        drift = np.var([_moments(part - center)[0] for part in np.array_split(features, 4)], 0)
        gain = (1 - drift / (spread**2 + 1e-9)).clip(0.1, 1) ** 2 / (spread + 1e-3)
        features = (features - center) * gain
        kept, scored = some_of(len(steps), N_NEIGHBOURS), some_of(len(steps), N_SCORED)
        neighbours = np.nan_to_num(features[kept]).astype(np.float32)
        # Steps whose features overlap must not vouch for each other.
        is_near = abs(steps[scored, None] - steps[kept]) < 2 * context
        scores = _distances(features[scored], neighbours, is_near).max(1)
        threshold = max(MARGIN * float(np.quantile(scores, 0.99)), 1.0)
        parts = _regression(design) / unit, center, gain, neighbours
        return cls(schema, context, moments, *parts, threshold)

    @property
    def hop(self) -> int:
        return 2 * self.context + N_LAGS

    def read(self, x: np.ndarray) -> np.ndarray:
        x = ((x.T - self.moments[0]) / self.moments[1]).clip(-1e4, 1e4)
        features = _features(x, _design(x) @ self.coefficients, self.context)
        return _distances((features - self.center) * self.gain, self.neighbours)

    def answers(self, rows: np.ndarray) -> np.ndarray:
        return rows.max(1)


def _moments(values: np.ndarray) -> np.ndarray:
    """Return the mean and the deviation along the first axis, or zeros where all is missing."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nan_to_num([np.nanmean(values, 0), np.nanstd(values, 0)])


def _design(x: np.ndarray) -> np.ndarray:
    padded = np.vstack([np.full((N_LAGS, x.shape[1]), np.nan), x])
    return np.hstack([padded[N_LAGS - lag : len(padded) - lag] for lag in range(N_LAGS + 1)])


def _regression(design: np.ndarray) -> np.ndarray:
    """A column of the inverse covariance holds the regression of its variable on all the others."""
    rows, n_channels = design[~np.isnan(design).any(1)], design.shape[1] // (N_LAGS + 1)
    inverse = np.linalg.inv(rows.T @ rows / max(len(rows), 1) + PENALTY * np.eye(design.shape[1]))
    return inverse[:, :n_channels] / inverse.diagonal()[:n_channels]


def _features(x: np.ndarray, errors: np.ndarray, context: int) -> np.ndarray:
    """Return (steps, channels, features), with NaN for what too few steps are known to give."""
    recent = _trailing(errors, max(context // 4, 2))
    changes = np.diff(x, axis=0, prepend=np.nan)
    means = _trailing(np.stack([errors, x, (errors - recent) ** 2, changes**2], 2), context)
    return np.dstack([errors, recent, means[..., :2], np.log(means[..., 2:] + [1e-3, 1e-6])])


def _trailing(values: np.ndarray, size: int) -> np.ndarray:
    """Return the mean of the last `size` steps, if at least half of them are known."""
    known = ~np.isnan(values)
    totals = np.stack([np.where(known, values, 0), known]).cumsum(1)
    totals[:, size:] -= totals[:, :-size]
    return totals[0] / np.where(2 * totals[1] >= size, totals[1], np.nan)


def _distances(features: np.ndarray, neighbours: np.ndarray, barred: Any = False) -> np.ndarray:
    """Return (steps, channels): the root mean square difference from the nearest neighbour."""
    rows, others = (
        np.nan_to_num(features).reshape(len(features), -1),
        neighbours.reshape(len(neighbours), -1),
    )
    squares = np.einsum("ij,ij->i", others, others) - 2 * rows @ others.T
    differences = features - neighbours[np.where(barred, np.inf, squares).argmin(1)]
    return np.sqrt(np.nansum(differences**2, 2) / features.shape[2])
