"""Check labels and weights, and turn them into class indices and numbers."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .arrays import case_ids, is_table


def check_present(y: Any, name: str) -> None:
    if y is None:
        raise ValueError(f"fit requires {name} to be passed, but the target {name} is None.")


def check_count(values: np.ndarray, n_cases: int, name: str, unit: str) -> None:
    """Refuse targets that are too few or too many, and a case that has none."""
    if len(values) != n_cases:
        raise ValueError(f"X has {n_cases} cases but {name} has {len(values)} {unit}s.")
    if (missing := pd.isna(values).reshape(n_cases, -1).all(1)).any():
        raise ValueError(
            f"{name} has a missing {unit} (NaN) for case {missing.argmax()}. Remove that case."
        )


def as_labels(y: Any) -> np.ndarray:
    if isinstance(y, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(y), np.array(None), y.data.astype(object))
    try:
        labels = np.asarray(y)
    except ValueError:  # Its rows differ in length.
        labels = np.fromiter(y, object)
    if labels.dtype == object and any(map(pd.api.types.is_list_like, labels.flat)):
        raise ValueError(
            "y holds sets of labels. Make it zeros and ones with MultiLabelBinarizer or, if each "
            "step has a label, use KronTimeSegmenter. For a number at each step, use "
            "KronTimeStepRegressor. Stack rows of numbers with np.stack(y)."
        )
    # numpy turns a list that mixes text with numbers or NaN into text.
    if labels.dtype.kind == "T" or (labels.dtype.kind == "U" and isinstance(y, list | tuple)):
        return np.asarray(y, dtype=object)
    return labels


def check_labels(y: Any, n_cases: int, name: str = "y") -> np.ndarray:
    """Return y as a 1D array with one class label a case."""
    check_present(y, name)
    labels = column_or_1d(as_labels(y), warn=True)
    check_count(labels, n_cases, name, "label")
    return check_kind(labels, name)


def check_kind(labels: np.ndarray, name: str) -> np.ndarray:
    """Refuse labels that scikit-learn's metrics cannot score, or that no file can hold."""
    if labels.dtype == object and (kind := pd.api.types.infer_dtype(labels)) != "string":
        if kind.startswith("mixed"):
            raise ValueError(f"Unknown label type: {name} mixes types. Convert it to one, say str.")
        labels = np.array(labels.tolist())
        if labels.dtype == object:
            raise ValueError(
                f"Unknown label type: {name} holds {type(labels[0]).__name__} objects, which "
                f"cannot be scored or saved. Convert them to text: pd.Series({name}).astype(str)."
            )
    if labels.dtype.kind == "f":
        check_classification_targets(labels)
    return labels


def check_order(X: Any, **per_case: Any) -> None:
    """Refuse values that are indexed by the case ids of a frame X, but in another order."""
    if not isinstance(X, pd.DataFrame) or _is_positional(X.index):
        return
    ids: Any = case_ids(X)
    for name, values in per_case.items():
        index = values.index if isinstance(values, pd.Series | pd.DataFrame) else ids
        if is_table(X) and _is_positional(index):  # As in scikit-learn.
            continue
        if not index.equals(ids) and set(index) == set(ids):
            raise ValueError(
                f"{name} is indexed by the cases of X, but in another order. Pass "
                f"{name}.loc[X.index.unique(0)] to match by id, or {name}.to_numpy() to match by "
                "position."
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
            + " A classifier can start from this one: pretrained=FrozenEstimator(model)."
            * (name == "y")
        )
    return codes


def find_classes(labels: np.ndarray) -> np.ndarray:
    classes = np.unique(labels)
    if len(classes) == 1:
        warnings.warn(
            f"y has a single label, {classes.tolist()[0]!r}, which every prediction will be.",
            stacklevel=2,
        )
    return classes


def check_weights(sample_weight: Any, n_cases: int) -> np.ndarray:
    weights = np.asarray(1 if sample_weight is None else sample_weight, float)
    if weights.ndim == 0:
        weights = np.full(n_cases, weights)
    if weights.shape != (n_cases,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_cases} cases.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and not negative.")
    return weights


def with_class_weight(
    weights: np.ndarray, codes: np.ndarray, classes: np.ndarray, class_weight: Any
) -> np.ndarray:
    """Multiply each weight by that of its class."""
    if class_weight is None:
        return weights
    if class_weight == "balanced":
        totals = np.bincount(codes.ravel(), weights.ravel())
        return weights / np.where(totals > 0, totals, 1)[codes]
    unknown = [key for key in class_weight if key not in classes.tolist()]
    if unknown and not set(classes.tolist()) <= set(class_weight):
        raise ValueError(
            f"class_weight has keys {unknown} that are not among the classes, "
            f"{classes.tolist()}. If a fold may lack a class, give every class a weight. "
            "cross_val_predict and VotingClassifier renumber the classes from 0."
        )
    return weights * np.array([class_weight.get(c, 1) for c in classes.tolist()])[codes]


def check_groups(groups: Any, n_cases: int) -> np.ndarray:
    """Return one integer a case, equal within a group. Without groups, all are 0."""
    groups = np.zeros(n_cases) if groups is None else np.asarray(groups)
    if groups.shape != (n_cases,):
        raise ValueError(f"groups has shape {groups.shape}, but X has {n_cases} cases.")
    codes, _ = pd.factorize(groups)
    if (codes < 0).any():
        raise ValueError(f"groups has no value for case {codes.argmin()}. Give it a group.")
    return codes
