"""Any number of labels for each case."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch.nn.functional as F
from torch import Tensor

from ..inputs.foreign import convert_targets
from .columns import ColumnsTask, column_names


@dataclass(frozen=True, eq=False)
class MultiLabel(ColumnsTask):
    kind = "multilabel"

    dtype: str

    @classmethod
    def from_targets(cls, y: Any) -> Self:
        values = np.asarray(y)
        dtype = values.dtype.name if values.dtype.kind in "biuf" else "int64"
        return cls(column_names(y, values.shape[1]), isinstance(y, pd.DataFrame), dtype)

    @property
    def classes(self) -> np.ndarray:
        return self.names

    @property
    def n_strata(self) -> int:
        return self.n_outputs + 1

    def encode(self, y: Any, n_cases: int, name: str) -> np.ndarray:
        y = convert_targets(y)
        if not pd.Series(np.ravel(y)).dropna().isin([0, 1]).all():
            raise ValueError(
                f"{name} has several columns, so it must hold zeros and ones: a column for each "
                "label. For several outputs with classes of their own, use MultiOutputClassifier."
            )
        return self.read(y, n_cases, name).astype(np.float32)

    def stratify(self, targets: np.ndarray) -> np.ndarray:
        """A case counts under its rarest label."""
        rarest = (targets / targets.sum(0).clip(min=1)).argmax(1)
        return np.where(targets.any(1), rarest, self.n_outputs)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def unlink(self, values: Tensor) -> Tensor:
        return values.logit(1e-6)

    def loss(self, outputs: Tensor, ideal: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, ideal, reduction="none").mean(1)

    def metric(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return ((outputs > 0) == targets).all(1).float().mean()

    def decode(self, values: np.ndarray) -> Any:
        return self.frame((values > 0.5).astype(self.dtype))

    def hits(self, values: np.ndarray, y: Any) -> np.ndarray:
        """Return whether all of each case's labels are predicted rightly."""
        return ((values > 0.5) == self.encode(y, len(values), "y")).all(1)

    def metadata(self) -> dict[str, Any]:
        return {"classes": self.names.tolist()}
