"""What it takes for one class to be an estimator of both scikit-learn and sktime."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
import sklearn.exceptions
import sktime.base
import sktime.exceptions
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import KFold
from sklearn.utils import _safe_indexing
from sktime.transformations.base import BaseTransformer

from ..inputs.labels import check_order
from ..inputs.schema import read_first


class NotFittedError(sklearn.exceptions.NotFittedError, sktime.exceptions.NotFittedError):
    """Raised before `fit`, and caught by code written for either library."""


class PanelFeatures(BaseTransformer):
    """An sktime transformer around one of scikit-learn's that gives a row for each case."""

    _tags: ClassVar[dict[str, Any]] = {
        "scitype:transform-output": "Primitives",
        "X_inner_mtype": ["numpy3D", "df-list", "pd-multiindex"],
        "fit_is_empty": False,
        "capability:missing_values": True,
        "capability:missing_values:removes": True,
        "capability:unequal_length:removes": True,
    }

    def __init__(self, encoder: Any) -> None:
        self.encoder = encoder
        super().__init__()

    def _fit(self, X: Any, y: Any = None) -> None:
        self.encoder_ = clone(self.encoder).set_output(transform="pandas").fit(X)

    def _transform(self, X: Any, y: Any = None) -> pd.DataFrame:
        return self.encoder_.transform(X)


class SktimeOperand(sktime.base.BaseObject):
    """Join sktime's pipelines by `*`. List it after scikit-learn's bases, so that those win.

    sktime gives a transformer that is not its own object one case at a time, with steps as rows.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __mul__(self, other: Any) -> Any:
        return PanelFeatures(self) * other

    def __rmul__(self, other: Any) -> Any:
        return other * PanelFeatures(self)


class SktimeMixin:
    """For a dataclass that lists scikit-learn's bases before sktime's, so that the former win.

    It serves the members of sktime's base classes that would otherwise go round `fit`.
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "gtnkron developers",
        "maintainers": "gtnkron developers",
        "X_inner_mtype": ["numpy3D", "df-list", "pd-multiindex", "nested_univ"],
        "capability:multivariate": True,
        "capability:unequal_length": True,
        "capability:missing_values": True,
        "capability:categorical_in_X": False,
        "capability:multioutput": True,
        "capability:random_state": True,
        "property:randomness": "derandomized",
    }
    _is_vectorized = False

    # sktime compares estimators by their parameters, which would make them unhashable.
    __hash__ = BaseEstimator.__hash__

    def __post_init__(self: Any) -> None:
        # The constructors below this one would set `classes_`, which to scikit-learn means fitted.
        sktime.base.BaseEstimator.__init__(self)

    def pretrain(self: Any, X: Any, y: Any = None) -> Any:
        """Do nothing, as in any sktime estimator without that capability. Refuse once fitted."""
        if self.is_fitted:
            raise ValueError(
                f"{type(self).__name__} cannot pretrain on your data, and trying would discard "
                "its fit. To train it further, set warm_start=True and call fit."
            )
        self._state = "pretrained"
        return self

    def _fit(self: Any, X: Any, y: Any) -> Any:
        return self.fit(X, y)

    def _predict(self: Any, X: Any) -> Any:
        return self.predict(X)

    def _predict_proba(self: Any, X: Any) -> Any:
        return self.predict_proba(X)

    def _fit_predict_boilerplate(
        self: Any, X: Any, y: Any, cv: Any, change_state: bool, method: str
    ) -> Any:
        """Serve `fit_predict` and `fit_predict_proba`, for any form of X and any labels."""
        if cv is None:
            return getattr((self if change_state else clone(self)).fit(X, y), method)(X)
        check_order(X, y=y)
        panel = read_first(X, self.missing_values, static=True, own_times=True)[1]
        if isinstance(cv, int):
            cv = KFold(cv, shuffle=True, random_state=self.random_state)
        folds = list(cv.split(panel.rows, y))
        tested = np.concatenate([test for _, test in folds])
        if sorted(tested) != list(range(len(panel))):
            raise ValueError("cv must put each case in exactly one test fold, as KFold does.")
        parts = []
        for train, test in folds:
            model = clone(self).fit(panel[train], _safe_indexing(y, train))
            columns = model.classes_ if method == "predict_proba" else None
            parts.append((getattr(model, method)(panel[test]), columns))
        if change_state:
            self.fit(X, y)
        if method == "predict":
            return np.concatenate([values for values, _ in parts])[tested.argsort()]
        # A fold may lack a class. The columns of several labels keep their order.
        table = pd.concat([pd.DataFrame(values, columns=columns) for values, columns in parts])
        table = table.sort_index(axis=1) if np.ndim(y) == 1 else table
        return table.fillna(0).to_numpy()[tested.argsort()]
