"""The two architectures as regressors."""

from dataclasses import dataclass
from typing import Any

from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sktime.regression.base import BaseRegressor

from .data.panel import Panel
from .estimators.architectures import GTNMixin, KronTimeMixin
from .estimators.cases import CaseEstimator
from .estimators.compat import SktimeMixin
from .estimators.docstrings import with_shared_docs
from .inputs.labels import check_order
from .tasks import Regression, Task


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(SktimeMixin, RegressorMixin, CaseEstimator, BaseRegressor):
    _estimator_type = "regressor"

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, multioutput: Any = "uniform_average"
    ) -> float:
        """Return R², the coefficient of determination, over the targets that are not NaN.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        multioutput : str or array-like, default="uniform_average"
            How several targets are averaged, as in `sklearn.metrics.r2_score`.
        """
        check_order(X, y=y, sample_weight=sample_weight)
        return self._task.score(self._values(X), y, sample_weight, multioutput)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _find_task(self, panel: Panel, y: Any, sample_weight: Any) -> Task:
        return Regression.from_targets(y, panel, sample_weight)


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class GTNRegressor(GTNMixin, Regressor):
    """A Gated Transformer Network that predicts numbers from multivariate time series.

    y has the shape (cases,) or (cases, targets), in any units.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}
    {novelty}

    References
    ----------
    {gtn}

    Examples
    --------
    >>> import numpy as np
    >>> from gtnkron import GTNRegressor
    >>> hertz = np.random.default_rng(0).uniform(2, 6, 80)
    >>> X = np.sin(2 * np.pi * hertz[:, None] * np.linspace(0, 1, 100))
    >>> model = GTNRegressor(max_epochs=10, random_state=0).fit(X[:60], hertz[:60])
    >>> model.score(X[60:], hertz[60:]) > 0.9
    True
    """

    _saved_as = "GTNRegressor"


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class KronTimeRegressor(KronTimeMixin, Regressor):
    """A Transformer with Kronecker attention that predicts numbers from very long time series.

    y has the shape (cases,) or (cases, targets), in any units.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}
    {novelty}

    References
    ----------
    {krontime}

    Examples
    --------
    >>> import numpy as np
    >>> from gtnkron import KronTimeRegressor
    >>> rng = np.random.default_rng(0)
    >>> wear = rng.uniform(0, 1, 60)  # The strength of a whine in the noise of a machine.
    >>> X = wear[:, None] * np.sin(np.arange(1000)) + rng.normal(0, 0.3, (60, 1000))
    >>> model = KronTimeRegressor(max_epochs=10, random_state=0).fit(X[:40], wear[:40])
    >>> model.score(X[40:], wear[40:]) > 0.8
    True
    """

    _saved_as = "KronTimeRegressor"
