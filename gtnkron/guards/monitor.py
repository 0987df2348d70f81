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

LAGS, PENALTY = (0, 1, 2, 4, 8, 16), 0.3
# For each feature. Without noise, they would hardly vary, and the least change would be an alarm.
LEAST_SPREADS = np.array([1.0, 0.3, 0.03, 0.03, 0.1, 0.1])
# The healthy steps that are kept as neighbours, and those that set the threshold.
N_NEIGHBOURS, N_SCORED = 1024, 2048
# The threshold is the score that one held-out step in a hundred passes, and twice that if the
# healthy steps fill only so many contexts.
FEW_CONTEXTS = 12


@dataclass(frozen=True)
class Monitor:
    """A `stream.Causal` whose rows hold each channel's score."""

    schema: Schema
    context: int
    moments: np.ndarray
    """(2, channels): each channel's mean and deviation."""
    coefficients: np.ndarray
    """(lags * channels, channels): from the present and the past to standardised errors."""
    center: np.ndarray
    gain: np.ndarray
    """(channels, features): with `center`, standardises and weighs the features."""
    neighbours: np.ndarray
    threshold: float

    delay, columns = 0, None

    @classmethod
    def fit(cls, schema: Schema, recordings: list[np.ndarray], context: int) -> Self:
        """The recordings are joined by gaps that no feature reads across."""
        gap = np.full((3 * context + LAGS[-1], schema.n_channels), np.nan)
        x = np.vstack([part for recording in recordings for part in (gap, recording.T)])
        mean, deviation = _moments(x)
        is_constant = deviation <= 1e-13 * abs(mean)
        moments = np.stack([mean, np.where(is_constant, 1e-6 * abs(mean) + 1e-12, deviation)])
        x = (x - moments[0]) / moments[1]
        steps = np.flatnonzero(~np.isnan(x).all(1))
        design, errors = _design(x)[steps], np.full_like(x, np.nan)
        for block in np.array_split(np.arange(len(steps)), 5):
            errors[steps[block]] = _errors(design[block], _regression(np.delete(design, block, 0)))
        features = _features(x, errors, context)[steps]
        center, spread = _moments(features)
        gain = _steadiness(x)[:, None] ** np.array([0, 1, 1, 1, 0, 0]) / np.maximum(
            spread, LEAST_SPREADS
        )
        gain *= np.isfinite(features).sum(0) >= context  # Otherwise its usual size is not known.
        features = (features - center) * gain
        kept, scored = some_of(len(steps), N_NEIGHBOURS), some_of(len(steps), N_SCORED)
        neighbours = np.nan_to_num(features[kept])
        # Steps whose features overlap must not vouch for each other.
        is_near = abs(steps[scored, None] - steps[kept]) < 2 * context
        scores = _distances(features[scored], neighbours, is_near).max(1)
        threshold = max(
            (1 + FEW_CONTEXTS * context / len(steps)) * float(np.quantile(scores, 0.99)), 1.0
        )
        parts = _regression(design), center, gain, neighbours
        return cls(schema, context, moments, *parts, threshold)

    @property
    def hop(self) -> int:
        return 3 * self.context + LAGS[-1]

    def read(self, x: np.ndarray) -> np.ndarray:
        x = ((x.T - self.moments[0]) / self.moments[1]).clip(-1e4, 1e4)
        features = _features(x, _errors(_design(x), self.coefficients), self.context)
        return _distances((features - self.center) * self.gain, self.neighbours)

    def answers(self, rows: np.ndarray) -> np.ndarray:
        return rows.max(1)


def _moments(values: np.ndarray) -> np.ndarray:
    """Return the mean and the deviation along the first axis, or zeros where all is missing."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nan_to_num([np.nanmean(values, 0), np.nanstd(values, 0)])


def _errors(design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """An error is NaN only if the values that are missing would have mattered to it."""
    missing = np.isnan(design)
    errors, doubt = np.where(missing, 0, design) @ coefficients, 1.0 * missing @ coefficients**2
    return np.where(doubt < 0.1, errors, np.nan)


def _steadiness(x: np.ndarray) -> np.ndarray:
    """Return near 1 for a channel that has shown its levels many times, and near 0 for a drift."""
    means = _trailing(x, 4)[::4]
    change, spread = _moments(np.diff(means, axis=0))[1], _moments(means)[1]
    memory = (1 - (change**2 + 1e-9) / (2 * spread**2 + 1e-9)).clip(0, 1)
    n_independent = np.isfinite(means).sum(0) * (1 - memory) / (1 + memory)
    return (n_independent / (n_independent + 8)) ** 2


def _design(x: np.ndarray) -> np.ndarray:
    padded = np.vstack([np.full((LAGS[-1], x.shape[1]), np.nan), x])
    return np.hstack([padded[LAGS[-1] - lag : len(padded) - lag] for lag in LAGS])


def _regression(design: np.ndarray) -> np.ndarray:
    """A column of the inverse covariance holds the regression of its variable on all the others."""
    rows, n_channels = np.nan_to_num(design), design.shape[1] // len(LAGS)
    inverse = np.linalg.inv(rows.T @ rows / max(len(rows), 1) + PENALTY * np.eye(design.shape[1]))
    return inverse[:, :n_channels] / ((rows @ inverse[:, :n_channels]).std(0) + 1e-3)


def _features(x: np.ndarray, errors: np.ndarray, context: int) -> np.ndarray:
    """Return (steps, channels, features), with NaN for what too few steps are known to give."""
    recent = _trailing(errors, max(context // 4, 2))
    changes = np.diff(x, axis=0, prepend=np.nan)
    means = _trailing(np.stack([errors, x, (errors - recent) ** 2, changes**2], 2), context)
    shocks = np.where(np.isnan(recent), errors, errors - recent)
    return np.dstack([shocks, recent, means[..., :2], np.log(means[..., 2:] + [1e-3, 1e-6])])


def _trailing(values: np.ndarray, size: int) -> np.ndarray:
    """Return the mean of the last `size` steps, if half are known and data began before them."""
    known = ~np.isnan(values)
    totals = np.stack([np.where(known, values, 0), known]).cumsum(1)
    totals[:, size:] -= totals[:, :-size]
    is_whole = np.zeros_like(known)
    is_whole[size - 1 :] = totals[1, : 1 - size] > 0
    return totals[0] / np.where(is_whole & (2 * totals[1] >= size), totals[1], np.nan)


def _distances(features: np.ndarray, neighbours: np.ndarray, barred: Any = None) -> np.ndarray:
    """Return (steps, channels): the root mean square difference from the nearest neighbour."""
    known = ~np.isnan(features)
    rows, counted = (
        own.reshape(len(own), -1) for own in (np.where(known, features, 0), 1.0 * known)
    )
    others = neighbours.reshape(len(neighbours), -1)
    squares = counted @ np.square(others).T - 2 * rows @ others.T
    if barred is not None:
        squares[barred] = np.inf
    differences = np.where(known, features - neighbours[squares.argmin(1)], 0)
    return np.sqrt(np.mean(differences**2, 2))
