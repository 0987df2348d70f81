"""Fitting and predicting, for both classifiers."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import torch
from sklearn.metrics import accuracy_score
from torch import Tensor

from ..data.batching import map_cases
from ..data.inputs import as_panel
from ..data.labelled import Labelled
from ..data.labels import check_labels, check_order
from ..data.panel import Panel
from ..data.schema import Schema
from ..model import Model
from ..nn.network import Network
from ..training.devices import resolve_device
from ..training.net import wrap
from . import memory
from .compat import DualClassifier
from .fitting import train_model
from .validation import check_params


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralClassifier(DualClassifier):
    """The parameters, the training path and the input path that both classifiers share."""

    d_model: int = 64
    n_heads: int = 4
    n_layers: int = 1
    d_ff: int = 128
    dropout: float = 0.1
    embedding: str = "auto"
    norm: str = "pre"
    pooling: str = "meanmax"
    optimizer: str = "muon"
    learning_rate: float = 3e-3
    lr_schedule: str = "cosine"
    weight_decay: float = 0.3
    label_smoothing: float = 0.1
    batch_size: int | Literal["auto"] = "auto"
    max_epochs: int | Literal["auto"] = "auto"
    augment: bool | str = True
    scale: bool | Literal["case"] = True
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    n_estimators: int = 1
    warm_start: bool = False
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    checkpoint: str = "auto"
    device: str | torch.device = "cpu"
    precision: str = "fp32"
    callbacks: Sequence[Any] | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    if TYPE_CHECKING:  # Set by fit. At run time, the dataclass would take them for parameters.
        classes_: np.ndarray = field(init=False)
        architecture_: dict[str, Any] = field(init=False)
        resolved_params_: dict[str, Any] = field(init=False)
        history_: list[dict[str, Any]] = field(init=False)

    _network_type: ClassVar[type[Any]]
    _paper: ClassVar[dict[str, Any]]

    @classmethod
    def from_paper(cls, **overrides: Any) -> Self:
        """Return an unfitted classifier with the paper's architecture and training recipe.

        Parameters
        ----------
        **overrides
            Parameters to set differently.
        """
        plain = {"augment": False, "label_smoothing": 0.0, "weight_decay": 0.0}
        return cls(**{**plain, "embedding": "linear", **cls._paper, **overrides})

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train on labelled series. If it fails or is interrupted, the classifier is unchanged.

        Parameters
        ----------
        X : array, list or DataFrame
            (cases, channels, time); (cases, time) for one channel; a list of (channels, time)
            arrays or of DataFrames with a column a channel; or an sktime panel. NaN is missing.
        y : array-like of shape (cases,)
            Labels of any one type.
        sample_weight : array-like of shape (cases,), optional
            Each case's weight in the loss. Cases of weight zero are left out.
        groups : array-like of shape (cases,), optional
            Subjects, say. A group is never split between training and validation.
        X_val, y_val : optional
            Validation data, scored after each epoch and used in place of a share of X.

        Returns
        -------
        self
        """
        params = self.get_params(deep=False)
        check_params(params)
        device, seeds = resolve_device(self.device), _seeds(self.random_state)
        start = self._model if self.warm_start and self.is_fitted else None

        panel = self._schema.read(X, type(self).__name__) if start else as_panel(X)
        schema = self._schema if start else Schema.of(X, panel)
        check_order(X, y=y, sample_weight=sample_weight, groups=groups)
        labels = check_labels(y, len(panel))
        classes = self.classes_ if start else _find_classes(labels)
        data = Labelled.of(panel, labels, classes, sample_weight, self.class_weight, groups)
        valid = None
        if X_val is not None or y_val is not None:
            panel = schema.read(X_val, type(self).__name__)
            check_order(X_val, y_val=y_val)
            labels = check_labels(y_val, len(panel), "y_val")
            valid = Labelled.of(panel, labels, classes, None, self.class_weight, None, "y_val")
        elif self.early_stopping or self.checkpoint == "valid_loss":
            data, valid = data.split(self.validation_fraction, seeds)

        architecture = self.architecture_ if start else self._design(params, data.panel, classes)
        params |= {name: v for name, v in architecture.items() if name not in _DATA_SIZES}
        if start:
            params |= {name: self.resolved_params_[name] for name in ("scale", "n_estimators")}
            # The same random_state repeats the validation split above, but not the batches.
            progress = abs(hash(self.history_[-1]["train_loss"]))
            seeds = np.random.default_rng([int(seeds.integers(2**63)), progress])
        build = partial(self._build, architecture)
        model, history, params = train_model(build, start, params, data, valid, device, seeds)

        self.classes_, self.architecture_, self.history_ = classes, architecture, history
        self.resolved_params_ = {name: v for name, v in params.items() if name not in _RUNNING}
        self._adopt(schema, model)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return float32 probabilities of shape (cases, classes), in the order of `classes_`.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes, with the same channels, of any length.
        """
        return self._map(X, lambda x, lengths: self._model.logits(x, lengths).softmax(1))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label of each case.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes, with the same channels, of any length.
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on labelled series.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        check_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        labels = check_labels(y, len(predicted))
        return accuracy_score(labels, predicted, sample_weight=sample_weight)

    def _resolve_network(self, params: Mapping[str, Any], panel: Panel) -> dict[str, Any]:
        raise NotImplementedError

    def _design(self, params: dict[str, Any], panel: Panel, classes: np.ndarray) -> dict[str, Any]:
        """Return the arguments of the network."""
        sizes = (panel.n_channels, len(classes), int(panel.lengths.max()))
        known = params | dict(zip(_DATA_SIZES, sizes, strict=True))
        known |= self._resolve_network(params, panel)
        return {
            name: known[name] for name in inspect.signature(type(self)._network_type).parameters
        }

    def _build(self, architecture: Mapping[str, Any]) -> Network:
        return type(self)._network_type(**architecture)

    def _adopt(self, schema: Schema, model: Model) -> None:
        """Become fitted."""
        self._schema, self._model = schema, model
        self.nets_ = [wrap(network, model.scaler.device) for network in model.networks]
        self.n_channels_, self.channel_names_ = schema.n_channels, schema.channel_names
        self.n_features_in_ = schema.width or schema.n_channels
        self.__dict__.pop("feature_names_in_", None)
        if schema.columns:
            self.feature_names_in_ = np.array(schema.columns, object)
        self.n_classes_ = len(self.classes_)
        self.n_iter_ = max(row["epoch"] for row in self.history_)
        self._is_fitted = True

    def _read(self, X: Any) -> Panel:
        """Check X against the training data, and put the model on `device`."""
        self.check_is_fitted()
        panel = self._schema.read(X, type(self).__name__)
        device = resolve_device(self.device)
        if device != self._model.scaler.device:
            self._adopt(self._schema, self._model.place(device))
        memory.check_size(self._model.networks[0], panel, device, None)
        return panel

    def _map(self, X: Any, function: Callable[[Tensor, Tensor | None], Tensor]) -> np.ndarray:
        """Apply `function` to scaled batches of X, and return a row for each case."""
        panel = self._read(X)
        network, scaler = self._model.networks[0], self._model.scaler
        max_steps = memory.prediction_steps(network, panel, scaler.device)
        return map_cases(function, panel, scaler, max_steps)


_DATA_SIZES = ("n_channels", "n_classes", "length")
_RUNNING = ("callbacks", "device", "random_state", "verbose")


def _find_classes(labels: np.ndarray) -> np.ndarray:
    classes = np.unique(labels)
    if len(classes) == 1:
        warnings.warn(
            f"y has a single label, {classes.tolist()[0]!r}, which every prediction will be.",
            stacklevel=3,
        )
    return classes


def _seeds(random_state: int | np.random.RandomState | None) -> np.random.Generator:
    """Return a source of seeds. None draws fresh entropy, so numpy's global state is not used."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1))
    return np.random.default_rng(random_state)
