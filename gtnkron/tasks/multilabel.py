"""Any number of labels for each case."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch.nn.functional as F
from torch import Tensor

from ..data.panel import Panel
from ..inputs.foreign import convert_targets
from ..inputs.labels import as_labels
from .columns import ColumnsTask, describe_columns


@dataclass(frozen=True, eq=False)
class MultiLabel(ColumnsTask):
    kind = "multilabel"

    dtype: str

    @classmethod
    def from_targets(cls, y: Any, panel: Panel) -> Self:
        values = as_labels(y)
        if values.shape[1] == 2:
            warnings.warn(
                "y has exactly two labels, which scikit-learn takes for two classes: "
                "StackingClassifier drops the first, and the scorers 'roc_auc' and "
                "'average_precision' misread them. Elsewhere this is harmless. To score, pass a "
                "function such as lambda clf, X, y: roc_auc_score(y, clf.predict_proba(X)).",
                stacklevel=4,
            )
        elif values.shape[1] in (panel.lengths.max(), panel.case(0).shape[1]):
            warnings.warn(
                f"y has a column for each step of X, and is read as {values.shape[1]} separate "
                "labels for each case. To label the steps, use KronTimeSegmenter.",
                stacklevel=4,
            )
        dtype = values.dtype.name if values.dtype.kind in "biuf" else "int64"
        return cls(dtype=dtype, **describe_columns(y, panel, values))

    @property
    def classes(self) -> np.ndarray:
        return self.names

    @property
    def n_strata(self) -> int:
        return self.n_outputs + 1

    def encode(self, y: Any, n_cases: int, name: str) -> np.ndarray:
        y = convert_targets(y)
        if not pd.Series(as_labels(y).ravel()).dropna().isin([0, 1]).all():
            raise ValueError(
                f"{name} has several columns, so it must hold zeros and ones: a column for each "
                "label, as MultiLabelBinarizer gives. For several outputs with classes of their "
                "own, use MultiOutputClassifier, and for a class at each step, KronTimeSegmenter."
            )
        return self.read(y, n_cases, name).astype(np.float32)

    def was_constant(self, prior: Tensor) -> np.ndarray:
        return np.isin(prior.cpu(), (0, 1))

    def stratify(self, targets: np.ndarray) -> np.ndarray:
        """A case counts under its rarest label."""
        targets = np.nan_to_num(targets)
        rarest = (targets / targets.sum(0).clip(min=1)).argmax(1)
        return np.where(targets.any(1), rarest, self.n_outputs)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def unlink(self, values: Tensor) -> Tensor:
        return values.logit(1e-6)

    def entry_loss(self, outputs: Tensor, ideal: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, ideal, reduction="none")

    def metric(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return (((outputs > 0) == targets) | targets.isnan()).all(1).float().mean()

    def nats(self, loss: Tensor) -> Tensor:
        return self.n_outputs * loss

    @property
    def ridge_gain(self) -> float:
        return 6.0

    def decode(self, values: np.ndarray) -> Any:
        return (values > 0.5).astype(self.dtype)

    def hits(self, values: np.ndarray, y: Any) -> np.ndarray:
        """Return whether all of each case's known labels are predicted rightly."""
        targets = self.encode(y, len(values), "y")
        return (((values > 0.5) == targets) | np.isnan(targets)).all(1)

    def metadata(self) -> dict[str, Any]:
        return {"classes": self.names.tolist()}
