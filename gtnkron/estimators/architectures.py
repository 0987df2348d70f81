"""The parameters and the published recipe of each architecture, as mixins for the estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from .. import defaults
from ..data.panel import Panel
from ..inspection import GTNAttention, KronTimeAttention
from ..nn.backbone import BackboneConfig
from ..preprocessing.screen import Screened
from ..tasks import Task

SMALL = {"d_model": 8, "n_heads": 2, "d_ff": 8, "max_epochs": 1}


@dataclass(kw_only=True, eq=False, repr=False)
class GTNMixin:
    towers: str = "both"
    merge: str = "gate"
    mask: str | None = None
    d_head: int | None = None
    tower_loss: float = 0.3

    _attention_type: ClassVar[Any] = GTNAttention
    _paper: ClassVar[dict[str, Any]] = {
        "d_model": 512,
        "n_heads": 8,
        "d_head": 8,
        "n_layers": 8,
        "d_ff": 1024,
        "dropout": 0.2,
        "norm": "post",
        "pooling": "flatten",
        "mask": "both",
        "tower_loss": 0.0,
        "optimizer": "adagrad",
        "learning_rate": 1e-4,
        "lr_schedule": "plateau",
        "batch_size": 3,
        "max_epochs": 100,
        "scale": False,
        "checkpoint": "train_loss",
        "validation_fraction": 0.0,
    }

    def gate_weights(self: Any, X: Any) -> np.ndarray:
        """Return (cases, 2): the gate's weight on the channel tower, then on the step tower.

        An ensemble gives the mean of its members' weights.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        """
        backbones = self._backbones()

        def mean_weights(batch: Screened) -> Tensor:
            return torch.stack([gtn.gate_weights(*batch[:2]) for gtn in backbones]).mean(0)

        return self._rows(X, mean_weights)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Return small settings for sktime's estimator checks."""
        paper = {"embedding": "linear", "mask": "both", "norm": "post", "pretrained": False}
        return [dict(SMALL), SMALL | paper]

    def _design(self, params: Mapping[str, Any], panel: Panel, task: Task) -> BackboneConfig:
        return defaults.gtn_config(params, panel)


@dataclass(kw_only=True, eq=False, repr=False)
class KronTimeMixin:
    dropout: float = 0.0
    patch_size: int | Literal["auto"] = "auto"
    stride: int | Literal["auto"] = "auto"
    channel_mixing: bool = True
    levels: int | Sequence[int] | Literal["auto"] = "auto"
    attention: str = "shared"

    _attention_type: ClassVar[Any] = KronTimeAttention
    _paper: ClassVar[dict[str, Any]] = {
        "d_model": 128,
        "n_heads": 16,
        "n_layers": 3,
        "d_ff": 256,
        "dropout": 0.2,
        "norm": "batch",
        "pooling": "mean",
        "patch_size": 16,
        "stride": 8,
        "channel_mixing": False,
        "levels": 2,
        "attention": "batched",
        "optimizer": "adamw",
        "learning_rate": 1e-4,
        "lr_schedule": "constant",
        "batch_size": 32,
        "max_epochs": 100,
        "scale": "case",
        "early_stopping": True,
        "n_iter_no_change": 20,
    }

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Return small settings for sktime's estimator checks."""
        long = {"embedding": "spectral", "attention": "batched", "levels": 3, "pretrained": False}
        return [dict(SMALL), SMALL | long]

    def _design(self, params: Mapping[str, Any], panel: Panel, task: Task) -> BackboneConfig:
        return defaults.krontime_config(params, panel)
