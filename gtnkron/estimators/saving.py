"""Pickling and saving an estimator."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from ..fitting.parameters import check_params, is_source
from ..inputs.numbers import as_missing
from ..saving import files, migrations
from ..saving.files import StrPath
from ..saving.format import Plain
from ..training.devices import CPU, is_present, ordinary_torch, resolve_device


class SavingMixin:
    """For an estimator that keeps its fitted state in `_record`, and can flatten and restore it."""

    _saved_as: ClassVar[str]
    device: str | torch.device

    def _flatten(self) -> Plain:
        raise NotImplementedError

    def _restore(self, saved: Plain) -> None:
        raise NotImplementedError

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
        if isinstance(params["random_state"], np.random.RandomState):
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
                estimator = cls(**saved.settings["params"], device=device)
                estimator._restore(saved)
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if state.pop("_record", None) is None:
            return state
        unsaved = {"callbacks": None} if "callbacks" in state else {}
        # scikit-learn keeps its callbacks, and their contexts, in several attributes.
        state = {name: value for name, value in state.items() if "_callback" not in name}
        return state | unsaved | {"_saved": tuple(self._flatten())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved = migrations.take_from_pickle(state)
        vars(self).update(state)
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
