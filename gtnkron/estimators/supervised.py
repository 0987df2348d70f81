"""The parameters and the training path of every estimator that has targets. It knows no task."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from sklearn.callback import with_callbacks
from sklearn.frozen import FrozenEstimator
from torch import nn

from ..data.panel import Panel
from ..data.schema import Schema
from ..fit import fit
from ..inputs.foreign import convert_targets
from ..inputs.labels import check_order
from ..inputs.numbers import as_missing
from ..inputs.schema import read_first, read_like
from ..model import Model
from ..nn.backbone import BackboneConfig
from ..parameters import COUNT, check_params, is_source
from ..parts.base import Job
from ..parts.networks import epoch_numbers
from ..parts.transferred import match_channels
from ..saving import files, format, migrations, onnx
from ..saving.files import StrPath
from ..tasks import Task
from ..training.callbacks import Subtasks
from ..training.devices import CPU, ordinary_torch, resolve_device, seeded
from ..training.net import Net
from ..warm import check_unchanged, resume
from .base import SeriesEstimator, seeds_from


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralEstimator(SeriesEstimator):
    d_model: int = 64
    n_heads: int = 4
    n_layers: int = 1
    d_ff: int = 128
    dropout: float = 0.1
    embedding: str = "auto"
    norm: str = "pre"
    optimizer: str = "muon"
    learning_rate: float = 3e-3
    lr_schedule: str = "trapezoid"
    weight_decay: float = 0.3
    batch_size: int | Literal["auto"] = "auto"
    max_epochs: int | Literal["auto"] = "auto"
    augment: bool | str = True
    scale: bool | Literal["case"] = True
    missing_values: float | Sequence[float] | None = None
    n_estimators: int = 1
    warm_start: bool = False
    early_stopping: bool = False
    validation_fraction: float | Literal["auto"] = "auto"
    n_iter_no_change: int = 10
    checkpoint: str = "auto"
    device: str | torch.device = "cpu"
    precision: str = "fp32"
    callbacks: Sequence[Any] | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    _is_per_case: ClassVar[bool] = False
    """Whether it answers for whole cases, which may have static columns and their own times."""

    @with_callbacks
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
        """Train on series and their targets. If it fails or is interrupted, nothing is changed.

        Parameters
        ----------
        X : array, list or DataFrame
            (cases, channels, time); (cases, time) for one channel; a list of (channels, time)
            arrays or of DataFrames with a column a channel; or an sktime panel. NaN is missing.
            A DataFrame with series in its cells may also have static columns, such as an age.
            Channels may have their own times, or hold states: see `from_table`.
        y : array-like
            Each case's target, as the class describes.
        sample_weight : array-like of shape (cases,), optional
            Each case's weight in the loss. Cases of weight zero are left out.
        groups : array-like of shape (cases,), optional
            Subjects, say. Whatever is held out to tune or calibrate the model is whole groups.
        X_val, y_val : optional
            Validation data. It is scored after each epoch, and calibrates the model at the end.

        Returns
        -------
        self
        """
        began, params = time.perf_counter(), self.get_params(deep=False)
        check_params(params)
        device, seeds = resolve_device(self.device), seeds_from(self.random_state)
        y, y_val = convert_targets(y), convert_targets(y_val)
        check_order(X, y=y, sample_weight=sample_weight, groups=groups)
        check_order(X_val, y_val=y_val)
        if X_val is None and y_val is not None:
            raise ValueError("y_val was given without X_val. Pass both.")
        fitted = self._model if self.warm_start and self.__sklearn_is_fitted__() else None
        source = None if fitted else _open_source(params.get("pretrained"))
        params = self._params_in_effect(params, fitted)
        n_fits = fitted.experience.n_fits if fitted else 0  # Each warm start gets new batches.
        seeds = np.random.default_rng([int(seeds.integers(2**63)), n_fits])

        with ordinary_torch(device), seeded(seeds, device):
            schema, panel = self._read_training(X, fitted, source)
            self._check_targets(panel, y, sample_weight)
            task = (
                fitted.task.extended(panel, y)
                if fitted
                else self._find_task(panel, y, sample_weight)
            )
            class_weight, valid = params.get("class_weight"), None
            data = task.label(panel, y, "y", sample_weight, class_weight, groups)
            if X_val is not None:
                others = read_like(schema, X_val, type(self).__name__)
                valid = task.label(others, y_val, "y_val", None, class_weight, None)

            weights = {} if sample_weight is None else {"sample_weight": sample_weight}
            given = {"estimator": self, "X": X, "y": y, "metadata": weights}
            context = self._init_callback_context(max_subtasks=params["n_estimators"])
            subtasks = Subtasks(self, context.call_on_fit_task_begin(**given))
            job = Job(params, panel, data, valid, source, device, seeds, subtasks)
            if fitted:
                model = resume(job, schema, task, fitted)
            else:
                model = fit(job, schema, task, self._design(params, data.panel, task))
        if static := model.scaler.static:  # Its limits date from the first fit's cases.
            for cases in filter(None, (data, valid)):
                static.warn_off_scale(cases.panel)
        model.fit_seconds = time.perf_counter() - began
        self._adopt(model)
        context.call_on_fit_task_end(**given, reconstruction_attributes={})
        return self

    def to_onnx(self, path: StrPath, max_length: int | None = None) -> None:
        """Export the whole model as one ONNX graph. Needs the extra ``onnx``.

        The graph maps ``series`` of shape (batch, channels, max_length), padded on the right with
        anything, and int64 ``lengths`` of shape (batch,), to ``probabilities`` or, for a
        regressor, ``predictions``. A second output, ``usable``, marks the cases that had a usable
        channel. A model with static columns also takes float64 ``static`` of shape (batch,
        columns): a number, a category's position in the metadata's ``static_categories``, -1 for
        another category, or NaN.

        Parameters
        ----------
        path : str or path
            The file to write or replace.
        max_length : int, optional
            The size of the time axis. By default, the length of the longest training case.
        """
        self.check_is_fitted()
        if self._model.schema.grid:
            raise ValueError(
                "This model reads channels with their own times or states, which an ONNX graph "
                "cannot take. Save it with to_safetensors, or fit on numbers at one rate."
            )
        size = self._model.networks.design.length if max_length is None else max_length
        if not COUNT.holds(size):
            raise ValueError(f"max_length must be {COUNT.wanted}; got {size!r}.")
        task, model = self._task, deepcopy(self._model).place(torch.device("cpu"))
        about = task.metadata() | {"channel_names": self.channel_names_, "max_length": int(size)}
        with ordinary_torch(model.device):
            graph = onnx.Blanking(self._predictor(model), self._model.schema.missing_values).eval()
            onnx.to_onnx(graph, model.scaler, path, int(size), task.output_name, about)

    @property
    def nets_(self) -> list[Net]:
        self.check_is_fitted()
        with suppress(ValueError):  # `device` may be absent, and a notebook reads every property.
            self._placed_model()
        return self._model.nets

    @property
    def cv_score_(self) -> float:
        self.check_is_fitted()
        if (score := self._model.cv.score) is None:
            raise AttributeError(
                "This fit held no case out, so it has no cv_score_. Pass X_val and y_val, or "
                "fit afresh with at least two cases or groups of a class and three epochs."
            )
        return score

    def _params_in_effect(self, params: dict[str, Any], fitted: Model | None) -> dict[str, Any]:
        """A warm start takes its parts from the fitted model, and a source counts as "auto"."""
        pretrained = "auto" if is_source(params.get("pretrained")) else params.get("pretrained")
        if fitted is None:
            return params | {"pretrained": pretrained or False}
        check_unchanged(params, self.resolved_params_, fitted.networks.design)
        return params | {
            "pretrained": fitted.networks.config.pretrained and pretrained,
            "ridges": fitted.ridges is not None,
            "n_estimators": len(fitted.networks.members) or self.n_estimators,
        }

    def _read_training(
        self, X: Any, fitted: Model | None, source: Model | None
    ) -> tuple[Schema, Panel]:
        missing = self.missing_values
        if missing is None and (earlier := fitted or source):
            missing = earlier.schema.missing_values
        if fitted:
            schema = replace(fitted.schema, missing_values=as_missing(missing))
            return schema, read_like(schema, X, type(self).__name__)
        schema, panel = read_first(X, missing, self._is_per_case, self._is_per_case)
        return match_channels(source, schema, panel) if source else (schema, panel)

    def _check_targets(self, panel: Panel, y: Any, sample_weight: Any) -> None:
        """Raise if y is valid for the task, but would spoil the fit."""

    def _find_task(self, panel: Panel, y: Any, sample_weight: Any) -> Task:
        raise NotImplementedError

    def _design(self, params: Mapping[str, Any], panel: Panel, task: Task) -> BackboneConfig:
        raise NotImplementedError

    def _predictor(self, model: Model) -> nn.Module:
        """Return the module that answers for whole raw cases."""
        return model

    @property
    def _task(self) -> Any:
        self.check_is_fitted()
        return self._model.task

    def _placed_model(self) -> Model:
        """Return the model, once it is on `device`, which may have been set since the fit."""
        self.check_is_fitted()
        if (device := resolve_device(self.device)) != self._model.device:
            self._model.place(device)
        return self._model

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        backbone = asdict(model.networks.design)
        self.architecture_ = backbone | {"n_classes": model.task.n_outputs}
        settings = self.get_params(deep=False) | backbone | asdict(model.networks.config)
        kept = set(self._get_param_names()) - {"callbacks", "device", "verbose"}
        self.resolved_params_ = {name: settings[name] for name in sorted(kept)}
        if is_source(pretrained := getattr(self, "pretrained", None)):
            self.resolved_params_["pretrained"] = pretrained
        self.augment_strengths_ = dict(model.networks.config.augment_strengths)
        self.part_weights_ = model.part_weights
        self.history_ = [
            {"member": member, **epoch_numbers(epoch)}
            for member, epochs in enumerate(model.networks.histories)
            for epoch in epochs
        ]
        self.n_iter_ = max(map(len, model.networks.histories), default=0)
        self.fit_time_ = round(1000 * model.fit_seconds)
        self._is_fitted = True

    def _flatten(self) -> format.Plain:
        return format.flatten(self._model)

    def _restore(self, saved: format.Plain) -> None:
        self._adopt(format.restore(saved))


def _open_source(pretrained: Any) -> Model | None:
    """Return the user's model that `pretrained` names, if it names one."""
    if not is_source(pretrained):
        return None
    if isinstance(pretrained, FrozenEstimator):
        model = getattr(pretrained.estimator, "_model", None)
    elif Path(pretrained).is_file():
        with files.explained(f"Cannot load {pretrained}"), ordinary_torch(CPU):
            saved = migrations.upgrade(files.read(pretrained))
            model = format.restore(saved) if "task" in saved.settings else None
    else:
        raise ValueError(
            "pretrained must be 'auto', True, False, a FrozenEstimator or the path of a saved "
            f"model, but there is no file {str(pretrained)!r}."
        )
    if not isinstance(model, Model):
        raise ValueError(
            "pretrained must be a gtnkron classifier, regressor or segmenter that has been fitted; "
            f"got {pretrained!r}."
        )
    return model
