"""Set a skorch net up from the configuration, and train it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from skorch.callbacks import EarlyStopping, LoadInitState, PassthroughScoring
from skorch.helper import predefined_split

from ..data.labelled import Labelled
from ..data.schema import Schema
from ..inputs.schema import read_like
from ..model.model import Model
from ..nn.network import Network
from .augmenting import CHANGES
from .batches import Holdout
from .callbacks import SCHEDULES, EpochBar, KeepBest, Subtasks, copied, unnamed
from .config import TrainingConfig
from .feeding import Cases, Criterion, serve
from .net import ClassifierNet, Net, RegressorNet
from .optimizers import OPTIMIZERS

Epochs = list[dict[str, Any]]


@dataclass(frozen=True)
class Observers:
    """The parameters that watch a fit, and are no part of its result."""

    callbacks: Sequence[Any]
    verbose: int
    subtasks: Subtasks


def make_net(
    network: Network,
    model: Model,
    config: TrainingConfig,
    schema: Schema,
    history: Epochs | None = None,
    **options: Any,
) -> Net:
    """Return an initialised net around `network`. It takes raw series, and scales them."""
    task, backbone = model.task, network.backbone
    batches = partial(serve, scaler=model.scaler, backbone=backbone, n_epochs=config.max_epochs)
    changes = [(CHANGES[name], strength) for name, strength in config.augment_strengths.items()]
    nets: dict[str, Any] = {
        "classification": partial(ClassifierNet, classes=range(task.n_outputs)),
        "regression": RegressorNet,
    }
    net = nets.get(task.kind, Net)(
        network,
        criterion=Criterion(task, model.prior, config.label_smoothing, config.tower_loss),
        predict_nonlinearity=task.link,
        optimizer=OPTIMIZERS[config.optimizer],
        optimizer__weight_decay=config.weight_decay,
        optimizer__param_groups=[("head.*", {"hidden": False})],
        lr=config.learning_rate,
        max_epochs=config.max_epochs,
        batch_size=config.batch_size,
        dataset=partial(Cases, read=partial(read_like, schema, owner="the net")),
        iterator_train=partial(batches, shuffle=True, changes=changes),
        iterator_valid=batches,
        precision=config.precision,
        device=model.scaler.device,
        **{"train_split": None, "verbose": 0} | options,
    ).initialize()
    net.history.extend({"batches": [], **epoch} for epoch in history or ())
    return net


def train(
    network: Network,
    model: Model,
    config: TrainingConfig,
    schema: Schema,
    data: Labelled,
    valid: Labelled | None,
    observers: Observers,
    title: str,
    holdout: Holdout | None = None,
) -> Epochs:
    """Train `network` in place. Return skorch's history."""
    kinds = tuple(type(callback) for callback in unnamed(observers.callbacks))
    if config.n_estimators > 1 and LoadInitState in kinds:
        raise ValueError(
            "LoadInitState would give every member of the ensemble the same weights. Set "
            "n_estimators=1, or go on from a saved model with warm_start=True."
        )
    net = make_net(
        network,
        model,
        config,
        schema,
        train_split=None if valid is None else predefined_split(_cases(valid)),
        callbacks=list(_callbacks(config, model.task.metric_name, observers, title)),
        iterator_train__holdout=holdout,
        # A user's callback may change a step, which a replay would not see.
        replay=model.scaler.device.type == "cuda" and not observers.callbacks,
        verbose=observers.verbose,
    ).partial_fit(_cases(data))
    if net.has_diverged():
        raise net.divergence()
    if holdout:
        holdout.end()
    network.requires_grad_(True).zero_grad()  # A callback freezes weights for one fit only.
    return net.history.to_list()


def _cases(data: Labelled) -> Cases:
    return Cases(data.panel, data.targets, data.weights)


def _callbacks(
    config: TrainingConfig, metric: str, observers: Observers, title: str
) -> Iterator[Any]:
    yield "task_metric", PassthroughScoring(metric, lower_is_better=False)
    yield from (("schedule", schedule()) for schedule in SCHEDULES[config.lr_schedule])
    if config.checkpoint != "last":
        yield "keep_best", KeepBest(config.checkpoint)
    if observers.verbose:
        yield "progress", EpochBar(title)
    yield from copied(observers.callbacks)
    yield "subtasks", observers.subtasks
    if config.early_stopping:  # Last, so that the others see the last epoch.
        yield "stop", EarlyStopping(patience=config.n_iter_no_change, threshold=0, sink=None)
