"""What the two classifiers share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sktime.classification.base import BaseClassifier

from ..data.panel import Panel
from ..estimators.cases import CaseEstimator
from ..estimators.compat import SktimeMixin
from ..inputs.labels import as_labels, check_order, check_weights
from ..model import Model
from ..tasks import Classification, MultiLabel, Task


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(SktimeMixin, ClassifierMixin, CaseEstimator, BaseClassifier):
    label_smoothing: float = 0.1
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None

    _estimator_type = "classifier"
    _tags: ClassVar[dict[str, Any]] = {
        "capability:predict_proba": True,
        "capability:class_weight": True,
    }

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return float32 probabilities of shape (cases, classes), in the order of `classes_`.

        With several labels for each case, each column stands alone, and rows need not sum to 1.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes, with the same channels, of any length.
        """
        return self._values(X)

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return booleans of shape (cases, classes): the classes that cannot be ruled out.

        The sets are conformal. Over new cases like those in training, each class is in this share
        of the sets of its own cases. With several labels, this share of the sets also holds all
        the true ones. A set may be empty. A class with too few held-out cases for this coverage
        is pooled with other rare classes. If they are still too few, it is in every set, with a
        warning.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        coverage : float, default=0.9
            The share of the sets that should hold the truth, for each class.
        """
        model = self._placed_model()
        sets = model.conformal
        bounds = sets.bounds(coverage)
        mapped = self._map(X, lambda batch: sets(model.answer(batch), bounds), "every class")
        return mapped.rows.cpu().numpy() | ~mapped.usable[:, None]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of cases whose label, or whole set of labels, is right.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        check_order(X, y=y, sample_weight=sample_weight)
        values = self._values(X)
        weights = check_weights(sample_weight, len(values))
        return float(np.average(self._task.hits(values, y), weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _find_task(self, panel: Panel, y: Any, sample_weight: Any) -> Task:
        shape = as_labels(y).shape
        if len(shape) == 2 and shape[1] > 1:
            return MultiLabel.from_targets(y, panel)
        return Classification.from_targets(y, len(panel))

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self.classes_, self.n_classes_ = self._task.classes, self._task.n_outputs
