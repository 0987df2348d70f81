"""Check labels and weights, and turn them into class indices and one weight a case."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets


def check_labels(y: Any, n_cases: int, name: str = "y") -> np.ndarray:
    """Return y as a 1D array with one class label a case."""
    if y is None:
        raise ValueError(f"fit requires {name} to be passed, but the target {name} is None.")
    labels = np.asarray(y)
    # numpy turns a list that mixes text with numbers or NaN into text.
    if labels.dtype.kind == "T" or (labels.dtype.kind == "U" and isinstance(y, list | tuple)):
        labels = np.asarray(y, dtype=object)
    if labels.ndim == 2 and labels.shape[1] > 1:
        raise ValueError(
            f"{name} has shape {labels.shape}, but each case takes one label. For one-hot labels "
            "pass y.argmax(1). For multi-label data fit one model per label: see 'Several labels "
            "per case' in docs/recipes.md."
        )
    labels = column_or_1d(labels, warn=True)
    if len(labels) != n_cases:
        raise ValueError(f"X has {n_cases} cases but {name} has {len(labels)} labels.")
    if (missing := pd.isna(labels)).any():
        raise ValueError(
            f"{name} has a missing label (NaN) for case {missing.argmax()}. Remove that case."
        )
    if labels.dtype == object:
        kind = pd.api.types.infer_dtype(labels)
        if kind.startswith("mixed"):
            raise ValueError(f"Unknown label type: {name} mixes types. Convert it to one, say str.")
        labels = labels if kind == "string" else np.array(labels.tolist())
    if labels.dtype.kind == "f":
        check_classification_targets(labels)
    return labels


def check_order(X: Any, **per_case: Any) -> None:
    """Refuse values that are indexed by the case ids of a frame X, but in another order."""
    if not isinstance(X, pd.DataFrame) or _is_positional(X.index):
        return
    ids = X.index.unique(0) if isinstance(X.index, pd.MultiIndex) else X.index
    for name, values in per_case.items():
        index = values.index if isinstance(values, pd.Series | pd.DataFrame) else ids
        if not _is_positional(index) and not index.equals(ids) and set(index) == set(ids):
            raise ValueError(
                f"{name} is indexed by the cases of X, but in another order. Pass "
                f"{name}.loc[X.index.unique(0)] to match by id, or an array to match by position."
            )


def _is_positional(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.name is None


def encode(labels: np.ndarray, classes: np.ndarray, name: str = "y") -> np.ndarray:
    """Return each label's position in `classes`."""
    codes = pd.Index(classes).get_indexer(labels)
    if (codes < 0).any():
        raise ValueError(
            f"{name} has labels {np.unique(labels[codes < 0]).tolist()} that are not among the "
            f"model's classes, {classes.tolist()}. Fit a new model on data with every class."
        )
    return codes


def case_weights(
    codes: np.ndarray, classes: np.ndarray, sample_weight: Any, class_weight: Any
) -> np.ndarray:
    """Return the product of each case's own weight and its class's."""
    weights = np.ones(len(codes)) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.ndim == 0:
        weights = np.full(len(codes), weights)
    if weights.shape != codes.shape:
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {len(codes)} cases.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and not negative.")
    if class_weight == "balanced":
        totals = np.bincount(codes, weights)
        weights = weights / np.where(totals > 0, totals, 1)[codes]
    elif class_weight is not None:
        unknown = [key for key in class_weight if key not in classes.tolist()]
        if unknown and not set(classes.tolist()) <= set(class_weight):
            raise ValueError(
                f"class_weight has keys {unknown} that are not among the classes, "
                f"{classes.tolist()}. If a fold may lack a class, give every class a weight. "
                "cross_val_predict and VotingClassifier renumber the classes from 0."
            )
        weights = weights * np.array([class_weight.get(c, 1) for c in classes.tolist()])[codes]
    if not weights.any():
        raise ValueError("Every case has a weight of zero. Give some a positive weight.")
    return weights
