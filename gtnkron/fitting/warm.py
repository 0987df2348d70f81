"""How far a warm start may move a model, judging by the cases that the model has met."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ..data.labelled import Labelled
from .splitter import Splitter

# The fingerprint of cases that an earlier release trained on, and did not record.
UNRECORDED = 0
# A fit with one in so many of the cases, or more, always keeps all of its training.
REACH = 3


@dataclass(frozen=True)
class Experience:
    """What all of a model's fits have trained on."""

    fingerprints: np.ndarray
    n_cases: float = 0
    held_out: bool = False
    """Whether the networks have never seen the cases that `Progress.hold_out` marks. Two epochs on
    a case are enough for them to know it after thirty on others."""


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
    def effort(self) -> float:
        """The share of its usual steps that a network takes."""
        return self.share**0.5

    def pace(self, loss: float) -> float:
        """Return the share of the way from its old weights to the trained ones that a network goes.

        `loss` is its loss on these cases over that of chance. Muon and Adam take steps of full
        size even where there is nothing to learn, and those only make it forget.
        """
        return min(1, REACH * (self.share * min(1, self.share + loss)) ** 0.5)

    @property
    def is_held_out(self) -> bool:
        """As `Experience.held_out`, for these cases. Other cases would get other marks."""
        return self.before.held_out and self.covers and not self.unseen.any()

    def hold_out(self, splitter: Splitter, fraction: float) -> np.ndarray:
        """Mark the same cases in every fit on this data, in whatever order it comes."""
        order = np.argsort(self.fingerprints, kind="stable")
        units = pd.factorize(splitter.units[order])[0]
        ordered = Splitter(splitter.strata[order], units, splitter.separate[order])
        return ordered.hold_out(fraction, np.random.default_rng(0))[order.argsort()]

    def after(self, held_out: bool) -> Experience:
        prints = np.union1d(self.before.fingerprints, self.fingerprints)
        return Experience(prints, self.n_cases, held_out)
