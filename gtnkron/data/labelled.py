"""Cases together with their targets, weights and groups."""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .panel import Panel
from .splitting import hold_out


@dataclass(frozen=True)
class Labelled:
    panel: Panel
    targets: np.ndarray
    """As a task encodes them. Targets for each step have the shape (cases, 1, time)."""
    weights: np.ndarray
    """One for each case or, shaped like the targets, for each step."""
    strata: np.ndarray
    """A code for each case, shared by cases with similar targets: for a classifier, the class."""
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.panel)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        groups = None if self.groups is None else self.groups[chosen]
        parts = (self.targets[chosen], self.weights[chosen], self.strata[chosen])
        return type(self)(self.panel[chosen], *parts, groups)

    @property
    def turns(self) -> np.ndarray:
        """Number the cases stratum by stratum, so that dealing them into folds stratifies."""
        return np.argsort(np.argsort(self.strata, kind="stable"))

    @property
    def units(self) -> np.ndarray:
        """Return a code for what is held out together: one of several groups, or else a case."""
        if self.groups is None or (self.groups == self.groups[0]).all():
            return self.turns
        return np.unique(self.groups, return_inverse=True)[1]

    def can_hold_out(self, units: np.ndarray) -> np.ndarray:
        """Mark the cases whose stratum keeps others when their own unit is held out."""
        n_units = np.bincount(np.unique(np.stack([self.strata, units]), axis=1)[0])
        return n_units[self.strata] > 1

    def with_twins_grouped(self) -> Self:
        """Group identical cases, as oversampling makes, unless they are all of their stratum."""
        if self.groups is not None:
            return self
        indices = np.arange(len(self))
        prints = [zlib.crc32(self.panel.read(index).tobytes()) for index in indices[:, None]]
        _, twins, counts = np.unique(prints, return_inverse=True, return_counts=True)
        whole = counts[twins] >= np.bincount(self.strata)[self.strata]
        return replace(self, groups=np.where(whole, len(self) + indices, twins))

    def without_weightless(self) -> Self:
        kept = self.weights.reshape(len(self), -1).max(1) > 0
        if not kept.any():
            raise ValueError("Every case has a weight of zero. Give some a positive weight.")
        return self[kept]

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Return a training part and a validation part."""
        held = hold_out(self.strata, self.groups, fraction, rng)
        return self[~held], self[held]

    def at_most(self, n_cases: int, rng: np.random.Generator) -> Self:
        """Return a random sample in which the strata keep their shares, and none is left out."""
        if len(self) <= n_cases:
            return self
        return self[~hold_out(self.strata, None, 1 - n_cases / len(self), rng)]
