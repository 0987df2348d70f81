"""One network's training, from the classifier's parameters."""

from collections.abc import Iterator, Mapping
from copy import copy
from functools import partial
from typing import Any

import torch
from skorch.callbacks import EarlyStopping
from skorch.helper import predefined_split
from torch import nn

from ..data.batching import Batches
from ..nn.network import Network
from .callbacks import CosineSchedule, KeepBest, PlateauSchedule, ProgressBar
from .graphs import GraphedNet
from .net import Net
from .optimizers import make_optimizer

SCHEDULES = {"cosine": [CosineSchedule], "plateau": [PlateauSchedule], "constant": []}


def train(
    network: Network,
    training: Batches,
    validation: Batches | None,
    params: Mapping[str, Any],
    title: str,
) -> list[dict[str, float]]:
    """Train `network` in place as the resolved `params` say. Return a row for each epoch."""
    net = _net_type(params, training.scaler.device)(
        network,
        classes=range(network.head.out_features),
        criterion=nn.CrossEntropyLoss(reduction="none", label_smoothing=params["label_smoothing"]),
        predict_nonlinearity=partial(torch.softmax, dim=-1),
        optimizer=partial(make_optimizer, params["optimizer"], params["weight_decay"]),
        lr=params["learning_rate"],
        max_epochs=params["max_epochs"],
        train_split=None if validation is None else predefined_split(validation),
        callbacks=[*_own_callbacks(params, title), *map(_copied, params["callbacks"] or [])],
        precision=params["precision"],
        tower_loss=params.get("tower_loss", 0.0),
        device=training.scaler.device,
        verbose=params["verbose"],
    ).fit(training, None)
    if net.has_diverged():
        raise net.divergence()
    return [_summary(row) for row in net.history]


def _net_type(params: Mapping[str, Any], device: torch.device) -> type[Net]:
    """Replay steps unless a user's callback may change them, or they wait for the host."""
    waits = (params["optimizer"], params["precision"]) == ("adagrad", "fp16")
    return GraphedNet if device.type == "cuda" and not (params["callbacks"] or waits) else Net


def _own_callbacks(params: Mapping[str, Any], title: str) -> Iterator[tuple[str, Any]]:
    yield from (("schedule", schedule()) for schedule in SCHEDULES[params["lr_schedule"]])
    if params["checkpoint"] != "last":
        yield "keep_best", KeepBest(params["checkpoint"])
    if params["verbose"]:
        yield "progress", ProgressBar(title)
    if params["early_stopping"]:
        yield "stop", EarlyStopping(patience=params["n_iter_no_change"], threshold=0, sink=None)


def _copied(callback: Any) -> Any:
    """Copy a callback and its containers, but share what it writes to, such as a live logger."""
    if isinstance(callback, tuple | list):
        return callback[0], _copied(callback[1])
    twin = copy(callback)
    for name, value in vars(callback).items():
        if isinstance(value, list | dict | set) and twin is not callback:
            setattr(twin, name, copy(value))
    return twin


def _summary(row: Mapping[str, Any]) -> dict[str, float]:
    skipped = ("_best", "_batch_count")
    return {
        key: value if isinstance(value, int) else float(value)
        for key, value in row.items()
        if isinstance(value, int | float) and not key.endswith(skipped)
    }
