"""Cases together with their targets, weights and groups."""

from dataclasses import dataclass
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
    def units(self) -> np.ndarray:
        """Return a code for what is held out together: one of several groups, or else a case."""
        if self.groups is None or (self.groups == self.groups[0]).all():
            return np.argsort(np.argsort(self.strata, kind="stable"))
        return np.unique(self.groups, return_inverse=True)[1]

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
