"""Pickling, saving and exporting a fitted classifier."""

import warnings
from functools import partial
from typing import Any, Self

import torch

from .. import export, persistence
from ..model import Model
from ..persistence import StrPath
from ..training.devices import is_present, resolve_device
from .base import NeuralClassifier
from .validation import COUNT, check_params


class SavingMixin(NeuralClassifier):
    def to_safetensors(self, path: StrPath) -> None:
        """Save the fitted classifier as one file, atomically. Its callbacks are not saved.

        Parameters
        ----------
        path : str or path
            The file to write or replace.
        """
        self.check_is_fitted()
        params = self.get_params(deep=False)
        persistence.write(path, self._saved_as(), params, self.__getstate__())

    @classmethod
    def from_safetensors(cls, path: StrPath, device: str | torch.device = "cpu") -> Self:
        """Open a file that `to_safetensors` wrote. No code from the file is run.

        Parameters
        ----------
        path : str or path
            The file to read.
        device : str, default="cpu"
            Where the classifier will run.
        """
        resolve_device(device)
        try:
            params, state = persistence.read(path, cls._saved_as())
            check_params(params)
            classifier = cls(**params, device=device)
            classifier.__setstate__(vars(classifier) | state)
        except ValueError as error:
            raise ValueError(f"Cannot load {path}: {error}.") from error
        except (LookupError, TypeError, RuntimeError) as error:
            raise ValueError(f"Cannot load {path}: it is damaged ({error!r}).") from error
        return classifier

    def to_onnx(self, path: StrPath, max_length: int | None = None) -> None:
        """Export scaling, networks and ensemble as one ONNX graph. Needs the extra ``onnx``.

        The graph maps ``series`` of shape (batch, channels, max_length), padded on the right with
        anything, and int64 ``lengths`` of shape (batch,), to ``probabilities``.

        Parameters
        ----------
        path : str or path
            The file to write or replace.
        max_length : int, optional
            The size of the time axis. By default, the length of the longest training case.
        """
        self.check_is_fitted()
        max_length = self.architecture_["length"] if max_length is None else max_length
        if not COUNT.holds(max_length):
            raise ValueError(f"max_length must be {COUNT.wanted}; got {max_length!r}.")
        metadata = {
            "classes": self.classes_.tolist(),
            "channel_names": self.channel_names_,
            "max_length": int(max_length),
        }
        export.to_onnx(self._model, path, int(max_length), metadata)

    @classmethod
    def _saved_as(cls) -> str:
        return f"{cls._network_type.__name__}Classifier"

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "_model" in state:
            del state["nets_"]
            state |= {"_model": self._model.to_arrays(), "callbacks": None}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_model" not in state:
            return
        if self.device != "auto" and not is_present(torch.device(self.device)):
            warnings.warn(
                f"This model was on {self.device}, which is not here, so it now has device='cpu'.",
                stacklevel=2,
            )
            self.device = "cpu"
        build = partial(self._build, self.architecture_)
        self._adopt(self._schema, Model.from_arrays(build, *state["_model"]))
