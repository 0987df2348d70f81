"""Get real numbers out of arrays and frames, or say what is in the way."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch

NUMBERS = (Real, Decimal, np.bool_)


def holds_numbers(column: Any) -> bool:
    """Whether every entry is a real number or missing, whatever type the column has."""
    if column.dtype.kind in "fiub":
        return True
    known = np.asarray(column[~pd.isna(column)])
    # numpy counts its durations as integers.
    return all(issubclass(t, NUMBERS) and t is not np.timedelta64 for t in set(map(type, known)))


def frame_values(frame: pd.DataFrame, owner: str) -> np.ndarray:
    values = frame.values
    if values.dtype.kind in "fiub":
        return values
    for name, column in frame.items():
        if not holds_numbers(column):
            kind = pd.api.types.infer_dtype(column)
            raise ValueError(
                f"{owner} has a column {name!r} of {kind} values, but channels hold real numbers. "
                "Drop it, move it to the index, or convert it with pd.to_numeric."
                + " If each row is a reading, use gtnkron.from_table."
                * (owner == "X")
            )
    return as_numbers(values.astype(object, copy=False), owner)


def as_numbers(values: Any, owner: str) -> np.ndarray:
    """Return a real array, as a view where there is one."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    elif hasattr(values, "compute"):  # np.asarray would drop a Dask array's mask.
        return as_numbers(values.compute(), owner)
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
    elif isinstance(values, list | tuple) and any(map(_may_have_mask, values)):
        values = [as_numbers(part, owner) for part in values]
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
    except ValueError as error:
        raise ValueError(f"{owner} is not a rectangular array of numbers: {error}") from error
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the two parts as two channels.")
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{owner} holds {array.dtype} values, not numbers. Convert it to float.")
    return array


def _may_have_mask(values: Any) -> bool:
    return isinstance(values, np.ma.MaskedArray) or hasattr(values, "compute")


def as_missing(missing_values: Any) -> tuple[float, ...]:
    """Return the numbers that the parameter names, without NaN, which is always missing."""
    return tuple(sorted({float(v) for v in np.ravel(missing_values) if not pd.isna(v)}))
