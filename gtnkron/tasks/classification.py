"""One class for each case."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.labelled import Labelled
from ..inputs.labels import check_labels, encode, find_classes, with_class_weight
from .base import Task


@dataclass(frozen=True, eq=False)
class Classification(Task):
    kind = "classification"

    classes: np.ndarray

    def __post_init__(self) -> None:
        if len(np.unique(self.classes)) != len(self.classes):
            raise ValueError("its classes are not distinct")

    @classmethod
    def from_targets(cls, y: Any, n_cases: int) -> Self:
        return cls(find_classes(check_labels(y, n_cases)))

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @property
    def n_strata(self) -> int:
        return len(self.classes)

    def encode(self, y: Any, n_cases: int, name: str) -> np.ndarray:
        return encode(check_labels(y, n_cases, name), self.classes, name)

    def stratify(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def weigh(self, weights: np.ndarray, targets: np.ndarray, class_weight: Any) -> np.ndarray:
        return with_class_weight(weights, targets, self.classes, class_weight)

    def ideal(self, targets: Tensor) -> Tensor:
        return (targets[:, None] == torch.arange(self.n_outputs, device=targets.device)).float()

    def prior(self, data: Labelled) -> Tensor:
        totals = np.bincount(data.targets.ravel(), data.weights.ravel(), self.n_outputs)
        return torch.from_numpy(totals / totals.sum()).float()

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def unlink(self, values: Tensor) -> Tensor:
        return values.clamp(min=1e-9).log()

    def loss(self, outputs: Tensor, ideal: Tensor) -> Tensor:
        return -(ideal * outputs.log_softmax(1)).sum(1)

    def metric(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return (outputs.argmax(1) == targets).float().mean()

    def doubt(self, values: Tensor) -> Tensor:
        return 1.02 - values.amax(1)

    @property
    def ridge_gain(self) -> float:
        return 5 * math.log(self.n_outputs + 1)

    def decode(self, values: np.ndarray) -> np.ndarray:
        return self.classes[values.argmax(1)]

    def hits(self, values: np.ndarray, y: Any) -> np.ndarray:
        """Return whether each case is predicted rightly. A label that is new never is."""
        return self.codes(check_labels(y, len(values))) == values.argmax(1)

    def codes(self, labels: np.ndarray) -> np.ndarray:
        if (labels.dtype.kind in "biuf") != (self.classes.dtype.kind in "biuf"):
            raise ValueError(
                f"y holds labels such as {labels[:1].tolist()[0]!r}, but the classes are "
                f"{self.classes.tolist()}. Convert y to their type."
            )
        common = np.result_type(labels, self.classes)
        return pd.Index(self.classes.astype(common)).get_indexer(labels.astype(common))

    def locate(self, target: Any) -> int | None:
        return (
            None if target is None else int(encode(np.array([target]), self.classes, "target")[0])
        )

    def evidence(self, outputs: Tensor, position: int) -> Tensor:
        """Return the class's log odds."""
        rivals = torch.cat([outputs[:, :position], outputs[:, position + 1 :]], 1)
        return outputs[:, position] - rivals.logsumexp(1) if rivals.numel() else 0 * outputs[:, 0]

    def metadata(self) -> dict[str, Any]:
        return {"classes": self.classes.tolist()}
