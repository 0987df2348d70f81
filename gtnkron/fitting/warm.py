"""How far a warm start may move a model, from the cases that its fits have trained on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ..data.labelled import Labelled
from .splitter import Splitter

# The fingerprint of cases that an earlier release trained on, and did not record.
UNRECORDED = 0
# A fit with at least this share of all the cases keeps its trained weights unchanged.
FULL_SHARE = 1 / 3


@dataclass(frozen=True)
class Experience:
    """What all of a model's fits have trained on."""

    fingerprints: np.ndarray
    n_cases: float = 0
    held_out: bool = False
    """Whether no fit has trained on the cases that `Progress.hold_out` marks. A network remembers
    a case for many epochs, so one that has ever trained cannot validate it."""


@dataclass(frozen=True)
class Progress:
    """The cases of one fit, beside those of the fits before it."""

    before: Experience
    fingerprints: np.ndarray
    sizes: np.ndarray
    """The share of each case that has a label."""

    @classmethod
    def from_data(cls, before: Experience | None, data: Labelled, prints: np.ndarray) -> Self:
        sizes = (data.weights > 0).reshape(len(data), -1).mean(1)
        return cls(before or Experience(prints[:0]), prints, sizes)

    @property
    def unseen(self) -> np.ndarray:
        return ~np.isin(self.fingerprints, self.before.fingerprints)

    @property
    def is_recorded(self) -> bool:
        return UNRECORDED not in self.before.fingerprints

    @property
    def covers(self) -> bool:
        """Whether this fit has every earlier case, so that nothing can be forgotten."""
        return bool(np.isin(self.before.fingerprints, self.fingerprints).all())

    @property
    def n_cases(self) -> float:
        return float(max(self.before.n_cases + self.sizes[self.unseen].sum(), self.sizes.sum()))

    @property
    def share(self) -> float:
        """This fit's share of all the cases so far."""
        return 1.0 if self.covers else float(self.sizes.sum()) / self.n_cases

    @property
    def update_share(self) -> float:
        """The share of its usual gradient steps that a network takes."""
        return self.share**0.5

    def interpolation(self, loss: float) -> float:
        """Return the coefficient of a network's trained weights in their mean with its old ones.

        `loss` is its loss on these cases over that of chance. Muon and Adam take steps of full
        size even where the loss is low, and those steps only cause forgetting.
        """
        return min(1, (self.share * min(1, self.share + loss)) ** 0.5 / FULL_SHARE)

    @property
    def is_held_out(self) -> bool:
        """Whether `Experience.held_out` still holds. The marks change if the cases do."""
        return self.before.held_out and self.covers and not self.unseen.any()

    def hold_out(self, splitter: Splitter, fraction: float) -> np.ndarray:
        """Mark the same cases in every fit on this data, in whatever order it comes."""
        order = np.argsort(self.fingerprints, kind="stable")
        units = pd.factorize(splitter.units[order])[0]
        ordered = replace(splitter[order], units=units)
        return ordered.hold_out(fraction, np.random.default_rng(0))[order.argsort()]

    def after(self, held_out: bool) -> Experience:
        prints = np.union1d(self.before.fingerprints, self.fingerprints)
        return Experience(prints, self.n_cases, held_out)
