"""What the tasks whose y is a table of numbers share."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.labelled import Labelled
from ..data.panel import Panel
from ..inputs.foreign import convert_targets
from ..inputs.labels import as_labels, check_count, check_present
from .base import Task

NUMBERS = ("floating", "integer", "mixed-integer-float", "boolean", "decimal")


@dataclass(frozen=True, eq=False)
class ColumnsTask(Task):
    """A target that is not known stays NaN, also in `ideal`, and counts nowhere."""

    names: np.ndarray
    """The columns of y if it was a DataFrame, and otherwise their positions."""
    is_frame: bool
    has_ids: bool = field(default=False, kw_only=True)
    """Whether y was a DataFrame indexed by the case ids of X."""

    @property
    def n_outputs(self) -> int:
        return len(self.names)

    def locate(self, target: Any) -> int | None:
        names = self.names.tolist()
        if target is not None and target not in names:
            raise ValueError(f"target must be one of {names}; got {target!r}.")
        return None if target is None else names.index(target)

    def read(self, y: Any, n_cases: int, name: str) -> np.ndarray:
        """Return y as (cases, outputs), with a DataFrame's columns matched by name."""
        y = convert_targets(y)
        if self.is_frame and isinstance(y, pd.DataFrame):
            if set(y.columns) != set(self.names.tolist()):
                raise ValueError(
                    f"{name} has the columns {list(y.columns)}, but the model has "
                    f"{self.names.tolist()}."
                )
            y = y[self.names.tolist()]
        values = read_numbers(y, n_cases, name)
        if values.shape[1] != self.n_outputs:
            raise ValueError(
                f"{name} has {values.shape[1]} column(s), but the model has {self.n_outputs}."
            )
        return values

    @abstractmethod
    def was_constant(self, prior: Tensor) -> np.ndarray:
        """Mark the columns that had one value in the first fit, which gave this `prior`."""

    def check_can_learn(self, data: Labelled, prior: Tensor) -> None:
        moved = (abs(data.targets - prior.cpu().numpy()) > 1e-6).any(0)
        if len(names := self.names[moved & self.was_constant(prior)]):
            raise ValueError(
                f"Columns {names.tolist()} of y were constant in the first fit, so a warm start "
                "cannot learn them. Fit afresh on all cases, with warm_start=False."
            )

    def prior(self, data: Labelled) -> Tensor:
        return torch.from_numpy(known_mean(data.targets, data.weights)).float()

    def loss(self, outputs: Tensor, ideal: Tensor) -> Tensor:
        # Masking the loss alone would still send NaN back through the gradient.
        return (self.entry_loss(outputs, ideal.nan_to_num()) * ~ideal.isnan()).mean(1)

    @abstractmethod
    def entry_loss(self, outputs: Tensor, ideal: Tensor) -> Tensor: ...

    def indexed(self, predictions: Any, ids: Any) -> Any:
        """pandas aligns frames by index, so a frame on any other index would misalign with y."""
        if self.has_ids and ids is not None:
            return pd.DataFrame(predictions, ids, self.names)
        return predictions


def known_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each column's weighted mean without its NaN, or zero if it has nothing else."""
    totals = weights @ ~np.isnan(values)
    return weights @ np.nan_to_num(values) / np.where(totals > 0, totals, 1)


def read_numbers(y: Any, n_cases: int, name: str) -> np.ndarray:
    """Return y as float64 of shape (cases, columns), with NaN where a target is not known."""
    check_present(y, name)
    values = as_labels(y)
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(f"{name} must be a dense array of shape (cases,) or (cases, columns).")
    check_count(values, n_cases, name, "target")
    values = values.reshape(n_cases, -1)
    for column in (column[pd.notna(column)] for column in values.T):
        if len(column) and (kind := pd.api.types.infer_dtype(column)) not in NUMBERS:
            raise ValueError(
                f"{name} holds {kind} values, such as {column[:1].tolist()[0]!r}, and not numbers. "
                "Convert them with pd.to_numeric or, for one class a case, use a classifier."
            )
    values = np.where(pd.isna(values), np.nan, values).astype(np.float64)
    if (infinite := np.isinf(values).any(1)).any():
        raise ValueError(f"{name} is infinite for case {infinite.argmax()}. Remove that case.")
    return values


def describe_columns(y: Any, panel: Panel, counted: np.ndarray) -> dict[str, Any]:
    """Return the fields of a `ColumnsTask`. `counted` holds the rows of y that have weight."""
    names, is_frame = _column_names(y, counted.shape[1]), isinstance(y, pd.DataFrame)
    if (empty := pd.isna(counted).all(0)).any():
        raise ValueError(
            f"y has only missing values in columns {names[empty].tolist()}. Drop them."
        )
    has_ids = is_frame and y.index.equals(panel.case_ids)
    return {"names": names, "is_frame": is_frame, "has_ids": has_ids}


def _column_names(y: Any, n_columns: int) -> np.ndarray:
    if not isinstance(y, pd.DataFrame):
        return np.arange(n_columns)
    if not y.columns.is_unique or pd.Index(list(y.columns)).inferred_type not in (
        "string",
        "integer",
    ):
        raise ValueError(f"The columns of y need distinct names, all text; got {list(y.columns)}.")
    return y.columns.to_numpy()
