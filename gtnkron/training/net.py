"""The skorch nets, and the steps in which they differ from skorch's own."""

import dis
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from skorch import NeuralNet, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks.scoring import ScoringBase
from skorch.dataset import Dataset
from skorch.utils import TeeGenerator, is_dataset
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..data.labelled import Labelled
from ..data.schema import Schema
from ..inputs.schema import read_like
from ..parts.conditioned import arguments
from ..tasks import Task
from .augmenting import Batch
from .batches import Batches, Inputs, serve
from .devices import ordinary_torch
from .graphs import Replayer

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# All but cuDNN's kernel, which takes a tenth of a second or more to compile for each new shape.
CUDA_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Pair = tuple[Inputs, Tensor]


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The parameters, with "auto" resolved. A default stands for one that an estimator lacks."""

    optimizer: str
    learning_rate: float
    lr_schedule: str
    weight_decay: float
    batch_size: int
    max_epochs: int
    augment: bool | str
    scale: bool | str
    n_estimators: int
    warm_start: bool
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    checkpoint: str
    precision: str
    pretrained: bool | str = False
    """True if the ridges read the encoder's views, and otherwise the parameter's value."""
    ridges: bool = False
    label_smoothing: float = 0.0
    tower_loss: float = 0.0
    class_weight: Mapping[Any, float] | str | None = None
    augment_strengths: Mapping[str, float] = field(default_factory=dict)
    static_inputs: tuple[int, ...] = ()
    """The positions of the static columns that the networks read."""


class Cases(Dataset):
    """Series in any form that the estimators take, with encoded targets."""

    def __init__(self, X: Any, y: Any, schema: Schema, weights: np.ndarray | None = None) -> None:
        self.X, self.y, self.weights = read_like(schema, X, "the net"), y, weights

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, index: int) -> tuple[np.ndarray, Any]:
        return self.X.read(np.array([index]))[0], None if self.y is None else self.y[index]

    def batches(self, **options: Any) -> Batches:
        data = Labelled.without_targets(self.X)
        targets = data.targets if self.y is None else np.array(self.y)
        weights = data.weights if self.weights is None else self.weights
        return serve(replace(data, targets=targets, weights=weights), **options)


class Criterion(nn.Module):
    """A task's weighted loss. Smoothing moves the targets towards the prior, and so keeps it."""

    prior: Tensor

    def __init__(self, task: Task, prior: Tensor, smoothing: float, branch_weight: float) -> None:
        super().__init__()
        self.task, self.smoothing, self.branch_weight = task, smoothing, branch_weight
        self.register_buffer("prior", prior.clone(), persistent=False)

    def forward(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        ideal = torch.lerp(self.task.ideal(targets), self.prior, self.smoothing)
        return (self.task.loss(outputs, ideal) * weights).mean()

    def metric(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        return {self.task.metric_name: self.task.metric(outputs, targets, weights)}


class Stopped(Exception):
    """A callback has ended the training."""


class Net(NeuralNet):
    """A skorch net with mixed precision and CUDA graphs, which waits for a GPU once an epoch."""

    replayer: Replayer | None = None

    def __init__(
        self, *args: Any, precision: str = "fp32", replay: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.precision, self.replay = precision, replay

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        defaults = super().get_default_callbacks()
        return [pair for pair in defaults if pair[0] not in ("valid_acc", "print_log")]

    def partial_fit(self, X: Any, y: Any = None, epochs: int | None = None, **_: Any) -> Self:
        """Train. A callback may stop it, but Ctrl-C goes through, which skorch would swallow."""
        X, device = self.get_dataset(X, y), torch.device(self.device)
        half = self.precision == "fp16"
        self.grad_scaler = torch.amp.GradScaler(device.type, init_scale=1024, enabled=half)
        with ExitStack() as stack:
            stack.enter_context(ordinary_torch(device))
            stack.callback(self.module_.eval)
            if self.replay:
                parts = (self.optimizer_, self.module_.backbone, X.X.lengths, device)
                self.replayer = Replayer(self._take_step, *parts)
                stack.callback(delattr, self, "replayer")
                stack.enter_context(self.replayer.running())
            self.notify("on_train_begin", X=X, y=y)
            with suppress(Stopped):
                self.fit_loop(X, epochs=epochs)
            self.notify("on_train_end", X=X, y=y)
        return self

    def forward(self, X: Any, *args: Any, **kwargs: Any) -> Tensor:
        with ordinary_torch(torch.device(self.device)):
            return super().forward(X, *args, **kwargs)

    def predict_proba(self, X: Any) -> np.ndarray:
        with ordinary_torch(torch.device(self.device)):
            return super().predict_proba(X)

    def notify(self, method_name: str, **kwargs: Any) -> None:
        try:
            super().notify(method_name, **kwargs)
        except KeyboardInterrupt as interrupt:
            # A callback stops the training by `raise`. Ctrl-C arrives at any other instruction.
            last: Any = interrupt.__traceback__
            while last.tb_next:
                last = last.tb_next
            if dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS":
                raise Stopped from None
            raise

    def run_single_epoch(
        self, iterator: Any, training: bool, prefix: str, step_fn: Callable[..., Any]
    ) -> None:
        """As skorch's, but a GPU's losses stay tensors in the history until the pass has ended."""
        if iterator is None:
            return
        pending, count = [], 0
        try:
            for count, batch in enumerate(iterator, 1):  # noqa: B007
                self.notify("on_batch_begin", batch=batch, training=training)
                if self.module_.training != training:  # A callback that predicts leaves it off.
                    self.module_.train(training)
                step, row = step_fn(batch), self.history[-1]["batches"][-1]
                scores = {f"{prefix}_loss": step["loss"]}
                if not training:
                    scores |= self.criterion_.metric(step["y_pred"], batch[1], batch[0].weights)
                row |= {
                    key: score.item() if score.is_cpu else score for key, score in scores.items()
                }
                row[f"{prefix}_batch_size"] = len(batch[1])
                pending += [(row, key, score) for key, score in scores.items()]
                self.notify("on_batch_end", batch=batch, training=training, **step)
        except Stopped:
            self._settle(pending)
            raise
        self._settle(pending)
        self.history.record(f"{prefix}_batch_count", count)
        if training:
            self.history.record("learning_rate", self.optimizer_.param_groups[0]["lr"])

    def _settle(self, pending: list[tuple[dict[str, Any], str, Tensor]]) -> None:
        values = torch.stack([score for *_, score in pending]).tolist() if pending else []
        for (row, key, _), value in zip(pending, values, strict=True):
            row[key] = value
            if not math.isfinite(value):
                raise self.divergence()

    def train_step(self, batch: Pair) -> dict[str, Tensor]:
        (x, lengths, weights, static), targets = batch
        return (self.replayer or self._take_step)(Batch(x, lengths, targets, weights, static))

    def _take_step(self, batch: Batch) -> dict[str, Tensor]:
        pair = (Inputs(batch.x, batch.lengths, batch.weights, batch.static), batch.targets)
        self.optimizer_.zero_grad()
        step = self.train_step_single(pair)
        self.grad_scaler.unscale_(self.optimizer_)
        parameters = TeeGenerator(self.get_all_learnable_params())
        self.notify("on_grad_computed", named_parameters=parameters, batch=pair, training=True)
        self.grad_scaler.step(self.optimizer_)
        self.grad_scaler.update()
        return step

    def train_step_single(self, batch: Pair) -> dict[str, Tensor]:
        inputs, targets = batch
        outputs, *branches = self._outputs(inputs)
        loss = self.get_loss(outputs, targets, inputs)
        extra = sum(self.get_loss(branch, targets, inputs) for branch in branches)
        self.grad_scaler.scale(loss + self.criterion_.branch_weight * extra).backward()
        return {"loss": loss.detach(), "y_pred": outputs.detach()}

    def infer(self, x: Inputs) -> Tensor:
        return self._outputs(x)[0]

    def _outputs(self, inputs: Inputs) -> list[Tensor]:
        x, mixed = inputs.x, self.precision != "fp32"
        with (
            torch.autocast(x.device.type, PRECISIONS[self.precision] if mixed else None, mixed),
            sdpa_kernel(CUDA_ATTENTION) if x.is_cuda else nullcontext(),
        ):
            outputs = self.module_.outputs(*arguments(self.module_, inputs))
            return [values.float() for values in outputs]

    def get_loss(self, y_pred: Tensor, y_true: Tensor, X: Inputs, training: bool = False) -> Tensor:
        return self.criterion_(y_pred, y_true, X.weights)

    def get_dataset(self, X: Any, y: Any = None) -> Any:
        """`BatchScoring` asks for predictions on a batch, which is ready as it is."""
        return [(X, y)] if isinstance(X, Inputs) else super().get_dataset(X, y)

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        return dataset if isinstance(dataset, list) else super().get_iterator(dataset, training)

    def has_diverged(self) -> bool:
        """Whether the weights overflowed, or a high rate blew the loss up for good.

        At low rates the paper's wide heads swing as far in their first epochs, and recover.
        """
        if not torch.stack([p.isfinite().all() for p in self.module_.parameters()]).all():
            return True
        losses = [row["train_loss"] for row in self.history if "train_loss" in row]
        if not losses:
            return False
        first = (self.history[0]["batches"] or self.history)[0]["train_loss"]
        return self.lr > 0.01 and max(losses) > 10 * max(first, 1) and losses[-1] > first

    def divergence(self) -> ValueError:
        return ValueError(
            f"Training diverged by epoch {len(self.history)}. Lower learning_rate, which is "
            f"{self.lr}, and keep scale=True and precision='fp32' or 'bf16'."
        )


class ClassifierNet(Net, NeuralNetClassifier):
    """Its classes are the positions in the estimator's ``classes_``."""


class RegressorNet(Net, NeuralNetRegressor):
    """It takes, predicts and scores targets in their own units, and trains on standardised ones."""

    def predict_proba(self, X: Any) -> np.ndarray:
        return _in_units(self.criterion.task, np.asarray, super().predict_proba(X))

    def get_dataset(self, X: Any, y: Any = None) -> Any:
        is_raw = y is not None and not is_dataset(X)
        return super().get_dataset(X, self.criterion.task.encode(y, len(y), "y") if is_raw else y)

    def initialize_callbacks(self) -> Self:
        super().initialize_callbacks()
        for i, (name, callback) in enumerate(self.callbacks_):
            if isinstance(callback, ScoringBase):
                scoring = copy(callback)  # The original is initialised again by `set_params`.
                extract = callback.target_extractor
                scoring.target_extractor = partial(_in_units, self.criterion.task, extract)
                self.callbacks_[i] = name, scoring
        return self


def _in_units(task: Any, extract: Callable[[Any], Any], standardised: Any) -> Any:
    return extract(task.restore(torch.as_tensor(standardised, device="cpu")).numpy())
