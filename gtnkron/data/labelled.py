"""Cases with their targets, and the ways to split them.

scikit-learn's splitters refuse a class of one case, or let it leave the training side.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from .panel import Panel

N_FOLDS = 5


@dataclass(frozen=True)
class Labelled:
    panel: Panel
    targets: np.ndarray
    """As a task encodes them. Targets for each step have the shape (cases, 1, time)."""
    weights: np.ndarray
    """One for each case or, shaped like the targets, for each step."""
    strata: np.ndarray
    """A code for each case, shared by cases with similar targets: for a classifier, the class."""
    groups: np.ndarray
    """Cases with one code are held out together. `split.with_groups` fills them in."""
    has_classes: bool = True
    """Whether the strata are classes, which a model predicts only if it has trained on them."""
    is_separate: np.ndarray | bool = True
    """Whether each case shares no steps with another group."""
    repetition: float = 1.0
    """The number of cases in which a step occurs, on average."""

    @classmethod
    def without_targets(cls, panel: Panel, groups: np.ndarray | None = None) -> Self:
        zeros = np.zeros(len(panel), int)
        return cls(panel, zeros, np.ones(len(panel)), zeros, zeros if groups is None else groups)

    def __len__(self) -> int:
        return len(self.panel)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        per_case = ("panel", "targets", "weights", "strata", "groups")
        is_separate = np.broadcast_to(self.is_separate, len(self))[chosen]
        parts = {name: getattr(self, name)[chosen] for name in per_case}
        return replace(self, **parts, is_separate=is_separate)

    def without_weightless(self) -> Self:
        kept = self.weights.reshape(len(self), -1).max(1) > 0
        if not kept.any():
            raise ValueError("Every case has a weight of zero. Give some a positive weight.")
        return self[kept]

    @property
    def classes(self) -> np.ndarray:
        """The codes that must stay in training. A regression has one for all cases."""
        return self.strata * self.has_classes

    @cached_property
    def is_scorable(self) -> np.ndarray:
        """Mark the cases that, when they are held out, stand for new ones."""
        return self.in_several_groups(self.classes) & self.is_separate

    def in_several_groups(self, codes: np.ndarray) -> np.ndarray:
        """Mark the cases whose code stays when their group leaves."""
        return np.bincount(np.unique(np.stack([codes, self.groups]), axis=1)[0])[codes] > 1

    @cached_property
    def folds(self) -> np.ndarray:
        """Deal the groups into folds, stratum by stratum."""
        _, first, codes = np.unique(self.groups, return_index=True, return_inverse=True)
        return (np.argsort(np.argsort(self.strata[first], kind="stable")) % N_FOLDS)[codes]

    def hold_out(self, fraction: float, rng: np.random.Generator) -> np.ndarray:
        """Mark whole groups with about `fraction` of the cases. Every class keeps a case."""
        classes = self.classes
        _, first, codes = np.unique(self.groups, return_index=True, return_inverse=True)
        members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        held, left = np.zeros(len(self), bool), np.bincount(classes)
        wanted = max(fraction > 0, round(fraction * len(self)))
        for group in _stratified_order(self.strata[first], 0.5, rng):
            if wanted <= 0:
                break
            taken = np.bincount(classes[members[group]], minlength=len(left))
            if (left > taken)[taken > 0].all():
                held[members[group]], left, wanted = True, left - taken, wanted - int(taken.sum())
        return held

    def sample(self, n_cases: int, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of a sample in which every stratum has its share, or one case."""
        return np.sort(_stratified_order(self.strata, 0, rng)[:n_cases])

    def thinned(self, n_cases: int, rng: np.random.Generator) -> Self:
        """Return such a sample. Its cases repeat each other less."""
        sample = self[self.sample(n_cases, rng)]
        return replace(sample, repetition=max(1.0, self.repetition * len(sample) / len(self)))


def _stratified_order(strata: np.ndarray, start: float, rng: np.random.Generator) -> np.ndarray:
    """Shuffle so that any first part has the strata in proportion. `start` delays small strata."""
    order = rng.permutation(len(strata))
    ranks = pd.Series(order).groupby(strata[order]).cumcount().to_numpy()
    return order[np.argsort((ranks + start) / np.bincount(strata)[strata[order]], kind="stable")]
