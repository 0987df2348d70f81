"""The two architectures as regressors."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sktime.regression.base import BaseRegressor
from torch import Tensor

from .data.panel import Panel
from .estimators.architectures import GTNMixin, KronTimeMixin
from .estimators.cases import CaseEstimator
from .estimators.compat import SktimeMixin
from .estimators.docstrings import with_shared_docs
from .inputs.labels import as_labels, check_order, check_weights
from .preprocessing.scaling import Mapped, Scaler, map_cases
from .preprocessing.screen import Screened
from .tasks import Regression, Task
from .tasks.columns import read_numbers
from .views.plain import Statistics


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(SktimeMixin, RegressorMixin, CaseEstimator, BaseRegressor):
    _estimator_type = "regressor"

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return each prediction's lower and upper bound: (cases, 2), or (cases, targets, 2).

        The intervals are conformal, and wider where the model errs more. Over new cases like those
        in training, this share of them holds the true value. If too few cases were held out for
        this coverage, they are infinite, with a warning.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        coverage : float, default=0.9
            The share of the intervals that should hold the truth, for each target.
        """
        model = self._placed_model()
        intervals = model.conformal
        bounds = intervals.bounds(coverage)
        mapped = self._map(X, lambda b: intervals(model.answer(b), b, bounds), "no bounds")
        return self._task.shaped(self._task.restore_intervals(mapped.rows, mapped.usable))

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

    def _map(self, X: Any, function: Callable[[Screened], Tensor], outcome: str) -> Mapped:
        panel = self._read(X)
        if len(cases := np.flatnonzero(self._length_excess(panel))):
            shortest, longest = self._model.scaler.screen.length_span.tolist()
            trained = f"{longest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
            warnings.warn(
                f"Case {cases[0]} has {panel.lengths[cases[0]]:,} steps, but the training cases "
                f"had {trained}. Its prediction may be far off. Cut such cases to that length, or "
                "train on this one too.",
                stacklevel=4,
            )
        return super()._map(panel, function, outcome)

    def _novelty(self, panel: Panel, beyond: np.ndarray | float = 0.0) -> np.ndarray:
        return super()._novelty(panel, self._length_excess(panel))

    def _length_excess(self, panel: Panel) -> np.ndarray:
        """Return how far each case is over twice as long as any in training, or under half."""
        shortest, longest = self._model.scaler.screen.length_span.tolist()
        ratios = np.maximum(panel.lengths / longest, shortest / panel.lengths)
        return np.where((ratios >= 2) & ~panel.is_empty, ratios - 1, 0)

    def _check_targets(self, panel: Panel, y: Any, sample_weight: Any) -> None:
        """Refuse a code such as -999, which would outweigh all other cases in a squared loss."""
        if np.ndim(as_labels(y)) in (1, 2) and len(as_labels(y)) == panel.lengths.sum() != len(
            panel
        ):
            raise ValueError("y has a number for each step of X. Use KronTimeStepRegressor.")
        values = read_numbers(y, len(panel), "y")
        counted = check_weights(sample_weight, len(panel)) > 0
        for column in np.where(counted, values.T, np.nan):
            for far in map(_lone_top, (column, -column)):
                if far.any() and not _stand_out(panel, far):
                    raise ValueError(
                        f"Cases {np.flatnonzero(far)[:20].tolist()} have the target "
                        f"{column[far][0]:g}, far beyond all others, though nothing in X sets them "
                        "apart. If it means unknown, leave them out or give them a sample_weight "
                        "of 0. If it is real, fit a transform of y, such as np.arcsinh(y)."
                    )

    def _find_task(self, panel: Panel, y: Any, sample_weight: Any) -> Task:
        return Regression.from_targets(y, panel, sample_weight)


def _lone_top(column: np.ndarray) -> np.ndarray:
    """Mark the largest value, if few cases have it and no tail leads up to it."""
    top = np.fmax.reduce(column)
    far, rest = column == top, column[column < top]
    if len(rest) < max(9, 20 * (far.sum() - 1)) or not 0 < 4 * np.ptp(rest) < top - rest.max():
        return np.zeros_like(far)
    # A heavy tail has wide gaps of its own, and more so among few cases.
    middle = np.median(rest)
    reach, usual = rest.max() - middle, np.median(abs(rest - middle))
    thinness = usual / reach if reach > usual else 1
    return far & ((top - middle) * thinness ** (1 + 50 / len(rest)) > reach)


def _stand_out(panel: Panel, marked: np.ndarray) -> bool:
    """Whether a statistic or a static column is twice as unusual in these cases as in any other."""
    view, scaler = Statistics(panel.n_channels), Scaler.from_data(panel, scale=True)
    rows = map_cases(lambda batch: view(*batch[:2]).flatten(1), panel, scaler).rows.numpy()
    if (static := scaler.load_static(panel)) is not None:
        rows = np.column_stack([rows, static])
    scores = (rows - rows[~marked].mean(0)) / (rows[~marked].std(0) + 1e-3)
    return abs(scores[marked].mean(0)).max() * marked.sum() ** 0.5 > 2 * abs(scores[~marked]).max()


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
    {cv_predictions}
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
    {cv_predictions}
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
