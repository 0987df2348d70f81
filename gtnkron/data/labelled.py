"""Cases together with their classes, weights and groups."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .labels import case_weights, encode
from .panel import Panel
from .splitting import check_groups, hold_out


@dataclass(frozen=True)
class Labelled:
    panel: Panel
    codes: np.ndarray
    """Each case's position in the classes."""
    weights: np.ndarray
    groups: np.ndarray | None

    @classmethod
    def of(
        cls,
        panel: Panel,
        labels: np.ndarray,
        classes: np.ndarray,
        sample_weight: Any,
        class_weight: Any,
        groups: Any,
        name: str = "y",
    ) -> Self:
        """Check the parts, and leave out the cases of weight zero."""
        codes = encode(labels, classes, name)
        weights = case_weights(codes, classes, sample_weight, class_weight)
        return cls(panel, codes, weights, check_groups(groups, len(panel)))[weights > 0]

    def __getitem__(self, chosen: np.ndarray) -> Self:
        groups = None if self.groups is None else self.groups[chosen]
        return type(self)(self.panel[chosen], self.codes[chosen], self.weights[chosen], groups)

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Return a training part and a validation part."""
        held = hold_out(self.codes, self.groups, fraction, rng)
        return self[~held], self[held]
