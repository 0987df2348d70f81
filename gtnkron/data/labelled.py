"""Cases together with their targets, weights and groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .panel import Panel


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
    has_classes: bool = True
    """Whether the strata are classes, which a model predicts only if it has trained on them."""

    def __len__(self) -> int:
        return len(self.panel)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        groups = None if self.groups is None else self.groups[chosen]
        parts = (self.targets[chosen], self.weights[chosen], self.strata[chosen])
        return type(self)(self.panel[chosen], *parts, groups, self.has_classes)

    def without_weightless(self) -> Self:
        kept = self.weights.reshape(len(self), -1).max(1) > 0
        if not kept.any():
            raise ValueError("Every case has a weight of zero. Give some a positive weight.")
        return self[kept]
