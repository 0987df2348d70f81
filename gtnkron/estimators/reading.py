"""The base of every estimator: it keeps what `fit` learned, and reads X as it did then."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags

from ..data.panel import Panel
from ..data.schema import Schema
from ..inputs.schema import read_like
from .compat import NotFittedError
from .saving import SavingMixin


class SeriesEstimator(CallbackSupportMixin, SavingMixin, BaseEstimator):
    _record: Any
    """All that `fit` learned, with its `schema`. It is absent until then."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_record" in vars(self)

    def check_is_fitted(self, method_name: str | None = None) -> None:
        """Raise `NotFittedError` unless `fit` has run to its end."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} has not been fitted yet. Call fit first."
            )

    def _adopt(self, record: Any) -> None:
        """Set the fitted attributes from a record."""
        schema: Schema = record.schema
        self._record = record
        self.n_channels_, self.channel_names_ = schema.n_channels, schema.channel_names
        self.n_features_in_ = schema.width or schema.n_channels
        self.__dict__.pop("feature_names_in_", None)
        if schema.columns:
            self.feature_names_in_ = np.array(schema.columns, object)

    def _read(self, X: Any) -> Panel:
        """Check X against the training data."""
        self.check_is_fitted()
        return read_like(self._record.schema, X, type(self).__name__)


def seeds_from(random_state: int | np.random.RandomState | None) -> np.random.Generator:
    """Return a source of seeds. None draws fresh entropy, so numpy's global state is not used."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1))
    return np.random.default_rng(random_state)
