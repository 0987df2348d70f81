"""One number or several for each case."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..inputs.labels import check_weights
from .columns import ColumnsTask, column_names, read_numbers


@dataclass(frozen=True, eq=False)
class Regression(ColumnsTask):
    """The targets are standardised, so that their units do not matter."""

    kind = "regression"
    output_name = "predictions"
    memorises = True
    metric_name = "valid_r2"
    gains = (0.25, 0.5, 0.75, 1.0)

    is_flat: bool
    """Whether y had one dimension."""
    center: np.ndarray
    spread: np.ndarray

    def __post_init__(self) -> None:
        shaped = self.center.shape == self.spread.shape == self.names.shape
        if not (shaped and np.isfinite(self.center + self.spread).all()):
            raise ValueError("the targets have no finite mean and deviation")

    @classmethod
    def from_targets(cls, y: Any, n_cases: int, sample_weight: Any) -> Self:
        values, weights = read_numbers(y, n_cases, "y"), check_weights(sample_weight, n_cases)
        counted = values[weights > 0] if weights.any() else values
        names, is_frame = column_names(y, values.shape[1]), isinstance(y, pd.DataFrame)
        return cls(names, is_frame, np.asarray(y).ndim == 1, counted.mean(0), counted.std(0))

    @property
    def n_strata(self) -> int:
        return 5

    def encode(self, y: Any, n_cases: int, name: str) -> np.ndarray:
        unit = np.where(self.spread > 0, self.spread, 1)
        return ((self.read(y, n_cases, name) - self.center) / unit).astype(np.float32)

    def stratify(self, targets: np.ndarray) -> np.ndarray:
        """Cut the targets' main direction into equally full bins, of four cases or more."""
        position = targets @ np.linalg.eigh(targets.T @ targets)[1][:, -1]
        n_bins = np.clip(len(targets) // 4, 1, self.n_strata)
        return np.searchsorted(np.quantile(position, np.arange(1, n_bins) / n_bins), position)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs

    def unlink(self, values: Tensor) -> Tensor:
        return values

    def loss(self, outputs: Tensor, ideal: Tensor) -> Tensor:
        return (outputs - ideal).square().mean(1)

    def metric(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """R², against the variance of the training targets."""
        return 1 - self.loss(outputs, targets).mean()

    def restore(self, values: Tensor) -> Tensor:
        """Give float64 for a table, as scikit-learn requires, or if float32 would lose digits."""
        exact = values.cpu().double() * torch.tensor(self.spread) + torch.tensor(self.center)
        fits = (abs(self.center) < 100 * self.spread) & (self.spread > 1e-30) & (self.spread < 1e30)
        return exact.float() if self.is_flat and fits.all() else exact

    def locate(self, target: Any) -> int:
        return super().locate(target) or 0

    def evidence(self, outputs: Tensor, position: int) -> Tensor:
        return outputs[:, position] * float(self.spread[position])

    def decode(self, values: np.ndarray) -> Any:
        return values[:, 0] if self.is_flat else self.frame(values)

    def metadata(self) -> dict[str, Any]:
        return {"targets": self.names.tolist()}
