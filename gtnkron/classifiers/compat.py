"""What it takes for one class to be both a scikit-learn and an sktime classifier."""

from typing import Any, ClassVar

import sklearn.exceptions
import sktime.exceptions
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sktime.classification.base import BaseClassifier


class NotFittedError(sklearn.exceptions.NotFittedError, sktime.exceptions.NotFittedError):
    """Raised before `fit`, and caught by code written for either library."""


class DualClassifier(ClassifierMixin, BaseEstimator, BaseClassifier):
    """A base for dataclasses. Where the libraries differ, scikit-learn's behaviour wins."""

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "gtnkron developers",
        "maintainers": "gtnkron developers",
        "X_inner_mtype": ["numpy3D", "df-list", "pd-multiindex", "nested_univ"],
        "capability:multivariate": True,
        "capability:unequal_length": True,
        "capability:missing_values": True,
        "capability:categorical_in_X": False,
        "capability:predict_proba": True,
        "capability:class_weight": True,
        "capability:random_state": True,
        "property:randomness": "derandomized",
    }

    # sktime compares estimators by their parameters, which would make them unhashable.
    __hash__ = BaseEstimator.__hash__

    def __post_init__(self) -> None:
        if "_is_vectorized" in vars(self):  # sktime's constructor calls this hook too.
            return
        before = set(vars(self))
        BaseClassifier.__init__(self)
        # To scikit-learn, an estimator that has `classes_` is fitted.
        for name in set(vars(self)) - before:
            if not name.startswith("_"):
                delattr(self, name)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def check_is_fitted(self, method_name: str | None = None) -> None:
        """Raise `NotFittedError` unless `fit` has run to its end."""
        if not self.is_fitted:
            raise NotFittedError(
                f"This {type(self).__name__} has not been fitted yet. Call fit(X, y) first."
            )
