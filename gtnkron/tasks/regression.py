"""One number or several for each case."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.metrics import r2_score
from torch import Tensor

from ..data.panel import Panel
from ..inputs.labels import check_weights
from .columns import ColumnsTask, describe_columns, known_mean, read_numbers


@dataclass(frozen=True, eq=False)
class Regression(ColumnsTask):
    """The targets are standardised, so that their units do not matter."""

    kind = "regression"
    output_name = "predictions"
    has_logits = False
    metric_name = "valid_r2"

    is_flat: bool
    """Whether y had one dimension."""
    center: np.ndarray
    spread: np.ndarray

    def __post_init__(self) -> None:
        shaped = self.center.shape == self.spread.shape == self.names.shape
        if not (shaped and np.isfinite(self.center + self.spread).all()):
            raise ValueError("the targets have no finite mean and deviation")

    @classmethod
    def from_targets(cls, y: Any, panel: Panel, sample_weight: Any) -> Self:
        values, weights = read_numbers(y, len(panel), "y"), check_weights(sample_weight, len(panel))
        counted = values[weights > 0] if weights.any() else values
        columns = describe_columns(y, panel, counted)
        center, spread = np.nanmean(counted, 0), np.nanstd(counted, 0)
        return cls(is_flat=np.asarray(y).ndim == 1, center=center, spread=spread, **columns)

    @property
    def n_strata(self) -> int:
        return 5

    def encode(self, y: Any, n_cases: int, name: str) -> np.ndarray:
        unit = np.where(self.spread > 0, self.spread, 1)
        return ((self.read(y, n_cases, name) - self.center) / unit).astype(np.float32)

    def was_constant(self, prior: Tensor) -> np.ndarray:
        return self.spread <= 1e-14 * abs(self.center)  # Rounding leaves a constant some spread.

    def stratify(self, targets: np.ndarray) -> np.ndarray:
        """Cut the targets' main direction into equally full bins, of four cases or more."""
        targets = np.nan_to_num(targets)  # Zero is the mean, which adds nothing to a position.
        position = targets @ np.linalg.eigh(targets.T @ targets)[1][:, -1]
        n_bins = np.clip(len(targets) // 4, 1, self.n_strata)
        return np.searchsorted(np.quantile(position, np.arange(1, n_bins) / n_bins), position)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs

    def unlink(self, values: Tensor) -> Tensor:
        return values

    def entry_loss(self, outputs: Tensor, ideal: Tensor) -> Tensor:
        return (outputs - ideal).square()

    def metric(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """R², against the variance of the training targets."""
        return 1 - self.loss(outputs, targets).mean() / (~targets.isnan()).float().mean()

    def score(self, predicted: np.ndarray, y: Any, sample_weight: Any, multioutput: Any) -> Any:
        """Return scikit-learn's R², over the targets that are known."""
        truth = self.read(y, len(predicted), "y")
        unknown, mean = np.isnan(truth), known_mean(truth, check_weights(sample_weight, len(truth)))
        # An exact prediction of a column's mean adds nothing to either sum of squares.
        truth, predicted = (np.where(unknown, mean, values) for values in (truth, predicted))
        r2 = partial(r2_score, truth, predicted, sample_weight=sample_weight)
        if unknown.all(0).any() and str(multioutput) != "variance_weighted":
            scores = np.ma.array(r2(multioutput="raw_values"), mask=unknown.all(0))
            if str(multioutput) == "raw_values":
                return scores.filled(np.nan)
            return np.ma.average(
                scores, weights=None if isinstance(multioutput, str) else multioutput
            )
        return r2(multioutput=multioutput)

    def held_out_score(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> float:
        errors = (outputs - targets).square().nanmean(0)
        variances = (targets - targets.nanmean(0)).square().nanmean(0)
        scores = (1 - errors / variances).nan_to_num(0, 0, 0).numpy()
        return float(np.where(self.spread > 0, scores, 1).mean())

    def nats(self, loss: Tensor) -> Tensor:
        """The errors are taken as normal, with the variance that they show."""
        return (loss + 1e-8).log() / 2

    def n_distinct(self, n_cases: int, repetition: float) -> float:
        """A network soon learns each overlapping window's own number by heart."""
        return n_cases / repetition

    def restore(self, values: Tensor) -> Tensor:
        """Give float64, since float32 loses the digits of targets that have a large offset."""
        exact = values.cpu().double()
        return exact * exact.new_tensor(self.spread) + exact.new_tensor(self.center)

    def restore_intervals(self, ends: Tensor, usable: np.ndarray) -> np.ndarray:
        """Do so for (cases, targets, 2) bounds. A case that is not usable has none."""
        bounds = self.restore(ends.mT).mT.numpy()
        bounds[np.isnan(bounds).any(2) | ~usable[:, None]] = -np.inf, np.inf
        return bounds

    def locate(self, target: Any) -> int:
        return super().locate(target) or 0

    def evidence(self, outputs: Tensor, position: int) -> Tensor:
        return outputs[:, position] * float(self.spread[position])

    def shaped(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0] if self.is_flat else values

    decode = shaped

    def metadata(self) -> dict[str, Any]:
        return {"targets": self.names.tolist()}
