"""What the tasks whose y is a table of numbers share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..inputs.foreign import convert_targets
from ..inputs.labels import check_count, check_present
from .base import Task

NUMBERS = ("floating", "integer", "mixed-integer-float", "boolean", "decimal")


@dataclass(frozen=True, eq=False)
class ColumnsTask(Task):
    names: np.ndarray
    """The columns of y if it was a DataFrame, and otherwise their positions."""
    is_frame: bool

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

    def frame(self, values: np.ndarray) -> Any:
        return pd.DataFrame(values, columns=self.names) if self.is_frame else values


def read_numbers(y: Any, n_cases: int, name: str) -> np.ndarray:
    """Return y as finite float64 of shape (cases, columns)."""
    check_present(y, name)
    values = np.asarray(y)
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(f"{name} must be a dense array of shape (cases,) or (cases, columns).")
    check_count(values, n_cases, name, "target")
    for column in values.reshape(n_cases, -1).T:
        if (kind := pd.api.types.infer_dtype(column)) not in NUMBERS:
            raise ValueError(
                f"{name} holds {kind} values, such as {column[:1].tolist()[0]!r}, and not numbers. "
                "Convert them with pd.to_numeric or, for one class a case, use a classifier."
            )
    values = values.astype(np.float64).reshape(n_cases, -1)
    if (infinite := np.isinf(values).any(1)).any():
        raise ValueError(f"{name} is infinite for case {infinite.argmax()}. Remove that case.")
    return values


def column_names(y: Any, n_columns: int) -> np.ndarray:
    if not isinstance(y, pd.DataFrame):
        return np.arange(n_columns)
    if not y.columns.is_unique or pd.Index(list(y.columns)).inferred_type not in (
        "string",
        "integer",
    ):
        raise ValueError(f"The columns of y need distinct names, all text; got {list(y.columns)}.")
    return y.columns.to_numpy()
