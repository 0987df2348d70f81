"""The base of every estimator: it keeps and saves what `fit` learned, and reads X as then."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags

from ..data.panel import Grid, Panel
from ..data.schema import Schema
from ..inputs.numbers import as_missing
from ..inputs.schema import read_like
from ..parameters import check_params, is_source
from ..saving import files, migrations
from ..saving.files import StrPath
from ..saving.format import Plain
from ..training.devices import CPU, is_present, ordinary_torch, resolve_device
from .compat import NotFittedError


class SeriesEstimator(CallbackSupportMixin, BaseEstimator):
    _model: Any
    """All that `fit` learned, with its `schema`. It is absent until then."""
    _saved_as: ClassVar[str]
    device: str | torch.device = "cpu"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def check_is_fitted(self, method_name: str | None = None) -> None:
        """Raise `NotFittedError` unless `fit` has run to its end."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} has not been fitted yet. Call fit first."
            )

    def _adopt(self, model: Any) -> None:
        """Set the fitted attributes from a model."""
        schema: Schema = model.schema
        self._model = model
        self.channel_names_ = Grid(*schema.grid).names if schema.grid else schema.channel_names
        self.n_channels_ = len(self.channel_names_ or range(schema.n_channels))
        self.n_features_in_ = schema.width or self.n_channels_
        self.__dict__.pop("feature_names_in_", None)
        if schema.columns:
            self.feature_names_in_ = np.array(schema.columns, object)

    def _read(self, X: Any) -> Panel:
        """Check X against the training data."""
        self.check_is_fitted()
        return read_like(self._model.schema, X, type(self).__name__)

    def to_safetensors(self: Any, path: StrPath) -> None:
        """Save the fitted estimator as one file, atomically. Its callbacks are not saved.

        Parameters
        ----------
        path : str or path
            The file to write. One that exists is replaced only by a file that is known to load.
        """
        self.check_is_fitted()
        params, (settings, arrays) = self.get_params(deep=False), self._flatten()
        check_params(params)
        params = {name: v for name, v in params.items() if name not in ("callbacks", "device")}
        if isinstance(params.get("random_state"), np.random.RandomState):
            params["random_state"] = None
        if is_source(params.get("pretrained")):  # The model has its own copy of what it needs.
            params["pretrained"] = "auto"
        if any(value is pd.NA for value in np.ravel(params["missing_values"])):  # Not in JSON.
            params["missing_values"] = as_missing(params["missing_values"])
        with files.replacing(path) as temporary:
            about = {"estimator": self._saved_as, "params": params}
            files.write(temporary, Plain(settings | about, arrays))
            self._open(temporary, "cpu", f"Cannot save {path}")

    @classmethod
    def from_safetensors(cls, path: StrPath, device: str | torch.device = "cpu") -> Self:
        """Open a file that `to_safetensors` wrote. No code from the file is run.

        Parameters
        ----------
        path : str or path
            The file to read.
        device : str, default="cpu"
            Where the estimator will run.
        """
        resolve_device(device)
        return cls._open(path, device, f"Cannot load {path}")

    @classmethod
    def _open(cls: Any, path: StrPath, device: str | torch.device, failure: str) -> Any:
        with files.explained(failure):
            saved = files.read(path)
            if (kind := saved.settings["estimator"]) != cls._saved_as:
                raise ValueError(f"it holds a {kind}. Use that class's from_safetensors")
            with ordinary_torch(CPU):
                saved = migrations.upgrade(saved)
                check_params(saved.settings["params"])
                estimator = cls(**saved.settings["params"])
                estimator.device = device
                estimator._restore(saved)
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if state.pop("_model", None) is None:
            return state
        unsaved = {"callbacks": None} if "callbacks" in state else {}
        # scikit-learn keeps its callbacks, and their contexts, in several attributes.
        state = {name: value for name, value in state.items() if "_callback" not in name}
        return state | unsaved | {"_saved": tuple(self._flatten())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved = migrations.take_from_pickle(state)
        self.__dict__.update(state)
        if saved is None:
            return
        if self.device != "auto" and not is_present(torch.device(self.device)):
            warnings.warn(
                f"This model was on {self.device}, which is not here, so it now has device='cpu'.",
                stacklevel=2,
            )
            self.device = "cpu"
        with ordinary_torch(CPU):
            self._restore(migrations.upgrade(saved))

    def _flatten(self) -> Plain:
        raise NotImplementedError

    def _restore(self, saved: Plain) -> None:
        raise NotImplementedError


def seeds_from(random_state: int | np.random.RandomState | None) -> np.random.Generator:
    """Return a source of seeds. None draws fresh entropy, so numpy's global state is not used."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1))
    return np.random.default_rng(random_state)
