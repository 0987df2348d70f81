"""What is held out together: groups, identical cases and overlapping windows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from ..data.labelled import Labelled
from .overlap import fingerprints, overlaps

N_FOLDS = 5


@dataclass(frozen=True)
class Splitter:
    """scikit-learn's splitters refuse a class of one case, or let it leave the training side."""

    strata: np.ndarray
    units: np.ndarray
    """A code for each case. Cases with one code are held out together."""
    separate: np.ndarray
    """Whether each case shares no steps with another unit."""
    repetition: float = 1.0
    """The number of cases in which a step occurs, on average."""
    has_classes: bool = True

    @classmethod
    def from_data(cls, data: Labelled) -> Self:
        twins = pd.factorize(fingerprints(data.panel))[0]
        distinct = data[np.unique(twins, return_index=True)[1]]
        shared = overlaps(distinct.panel)
        lengths = distinct.panel.lengths
        repetition = lengths.sum() / max(
            lengths.max(), (lengths - shared.max(1).toarray().ravel()).sum()
        )
        repetition = float(repetition) * len(data) / len(distinct)
        if data.groups is not None and np.ptp(data.groups):
            units, separate = data.groups, np.ones(len(data), bool)
        else:
            cut = _cut_recordings(shared + shared.T, distinct.strata * data.has_classes)
            units, separate = (part[twins] for part in cut)
        return cls(data.strata, units, separate, repetition, data.has_classes)

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        units = self.units[chosen]
        repetition = max(1.0, self.repetition * len(units) / len(self))
        return replace(
            self,
            strata=self.strata[chosen],
            units=units,
            separate=self.separate[chosen],
            repetition=repetition,
        )

    @property
    def classes(self) -> np.ndarray:
        """The codes that must stay in training. A regression has one for all cases."""
        return self.strata * self.has_classes

    @cached_property
    def scorable(self) -> np.ndarray:
        """Mark the cases that, when they are held out, stand for new ones."""
        return self.keeps(self.classes) & self.separate

    def keeps(self, codes: np.ndarray) -> np.ndarray:
        """Mark the cases whose code stays when their unit leaves."""
        return np.bincount(np.unique(np.stack([codes, self.units]), axis=1)[0])[codes] > 1

    @cached_property
    def folds(self) -> np.ndarray:
        """Deal the units into folds, stratum by stratum."""
        _, first, codes = np.unique(self.units, return_index=True, return_inverse=True)
        return (np.argsort(np.argsort(self.strata[first], kind="stable")) % N_FOLDS)[codes]

    def hold_out(self, fraction: float, rng: np.random.Generator) -> np.ndarray:
        """Mark whole units with about `fraction` of the cases. Every class keeps a case."""
        classes = self.classes
        _, first, codes = np.unique(self.units, return_index=True, return_inverse=True)
        members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        held, left = np.zeros(len(self), bool), np.bincount(classes)
        wanted = max(fraction > 0, round(fraction * len(self)))
        for unit in _stratified_order(self.strata[first], 0.5, rng):
            if wanted <= 0:
                break
            taken = np.bincount(classes[members[unit]], minlength=len(left))
            if (left > taken)[taken > 0].all():
                held[members[unit]], left, wanted = True, left - taken, wanted - int(taken.sum())
        return held

    def sample(self, n_cases: int, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of a sample in which every stratum has its share, or one case."""
        return np.sort(_stratified_order(self.strata, 0, rng)[:n_cases])


def _stratified_order(strata: np.ndarray, start: float, rng: np.random.Generator) -> np.ndarray:
    """Shuffle so that any first part has the strata in proportion. `start` delays small strata."""
    order = rng.permutation(len(strata))
    ranks = pd.Series(order).groupby(strata[order]).cumcount().to_numpy()
    return order[np.argsort((ranks + start) / np.bincount(strata)[strata[order]], kind="stable")]


def _cut_recordings(links: csr_array, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the units of linked windows, and which windows have no link to another unit.

    A recording that holds most of a stratum cannot be held out whole, so it is cut along time.
    """
    n_units, units = connected_components(links, directed=False)
    table = pd.DataFrame({"unit": units, "stratum": strata}).value_counts().reset_index()
    is_large = table["count"] > np.maximum(np.bincount(strata)[table["stratum"]] / 2, 1)
    for i, unit in enumerate(table["unit"][is_large].unique()):
        own = np.flatnonzero(units == unit)
        in_time = own[reverse_cuthill_mckee(links[own][:, own], symmetric_mode=True)]
        units[in_time] = n_units + N_FOLDS * i + N_FOLDS * np.arange(len(own)) // len(own)
    first, second = links.nonzero()
    separate = np.bincount(first[units[first] != units[second]], minlength=len(units)) == 0
    return units, separate
