"""The skorch net, and its steps."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from skorch import NeuralNetClassifier
from skorch.callbacks import EarlyStopping
from skorch.utils import TeeGenerator
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..data.batching import Batches, Inputs
from ..nn.network import Network

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# All but cuDNN's kernel, which takes a tenth of a second or more to compile for each new shape.
CUDA_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Batch = tuple[Inputs, Tensor]


class Net(NeuralNetClassifier):
    """A skorch net that takes whole `Batches` and waits for the device only once an epoch."""

    def __init__(
        self, *args: Any, precision: str = "fp32", tower_loss: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.precision, self.tower_loss = precision, tower_loss

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        defaults = super().get_default_callbacks()
        return [pair for pair in defaults if pair[0] not in ("valid_acc", "print_log")]

    def initialize_optimizer(self) -> "Net":
        self.optimizer_ = self.optimizer and self.optimizer(self.module_, self.lr)
        self.grad_scaler_ = torch.amp.GradScaler(
            torch.device(self.device).type, init_scale=1024, enabled=self.precision == "fp16"
        )
        return self

    def check_data(self, X: Any, y: Any) -> None:
        """Check nothing: the estimator has."""

    def get_iterator(self, dataset: Batches, training: bool = False) -> Batches:
        return dataset

    def partial_fit(self, X: Batches, y: None = None, **_: Any) -> "Net":
        """Train, and let Ctrl-C through, which skorch takes for a request to stop early."""
        self.notify("on_train_begin", X=X, y=y)
        try:
            self.fit_loop(X, y)
        except KeyboardInterrupt:
            stoppers = [cb for _, cb in self.callbacks_ if isinstance(cb, EarlyStopping)]
            if not any(stopper.misses_ >= stopper.patience for stopper in stoppers):
                raise
        self.notify("on_train_end", X=X, y=y)
        return self

    def run_single_epoch(
        self, iterator: Batches | None, training: bool, prefix: str, step_fn: Callable[..., Any]
    ) -> None:
        if iterator is None:
            return
        self.module_.train(training)
        rows, losses, hits = [], [], []
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            rows.append(self.history[-1]["batches"][-1])
            rows[-1] |= {f"{prefix}_loss": step["loss"], f"{prefix}_batch_size": len(batch[1])}
            losses.append(step["loss"])
            if not training:
                hits.append(step["y_pred"].argmax(1) == batch[1])
            self.notify("on_batch_end", batch=batch, training=training, **step)
        for row, loss in zip(rows, torch.stack(losses).tolist(), strict=True):
            row[f"{prefix}_loss"] = loss
            if not math.isfinite(loss):
                raise self.divergence()
        self.history.record(f"{prefix}_batch_count", len(rows))
        if training:
            self.history.record("learning_rate", self.optimizer_.param_groups[0]["lr"])
        else:
            self.history.record("valid_acc", torch.cat(hits).float().mean().item())

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        self.optimizer_.zero_grad()
        step = self.train_step_single(batch)
        self.grad_scaler_.unscale_(self.optimizer_)
        parameters = TeeGenerator(self.get_all_learnable_params())
        self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)
        self.grad_scaler_.step(self.optimizer_)
        self.grad_scaler_.update()
        return step

    def train_step_single(self, batch: Batch) -> dict[str, Tensor]:
        inputs, labels = batch
        logits, *towers = self.infer(inputs)
        loss = self.get_loss(logits, labels, inputs, training=True)
        extra = sum(self.get_loss(tower, labels, inputs, training=True) for tower in towers)
        self.grad_scaler_.scale(loss + self.tower_loss * extra).backward()
        return {"loss": loss.detach(), "y_pred": logits.detach()}

    @torch.no_grad()
    def validation_step(self, batch: Batch) -> dict[str, Tensor]:
        inputs, labels = batch
        logits = self.infer(inputs)[0]
        return {"loss": self.get_loss(logits, labels, inputs), "y_pred": logits}

    def evaluation_step(self, batch: Batch, training: bool = False) -> Tensor:
        self.module_.train(training)
        return self.validation_step(batch)["y_pred"]

    def infer(self, x: Inputs) -> list[Tensor]:
        mixed = self.precision != "fp32"
        with (
            torch.autocast(x.x.device.type, PRECISIONS[self.precision] if mixed else None, mixed),
            sdpa_kernel(CUDA_ATTENTION) if x.x.is_cuda else nullcontext(),
        ):
            return [logits.float() for logits in self.module_.outputs(x.x, x.lengths)]

    def get_loss(self, y_pred: Tensor, y_true: Tensor, X: Inputs, training: bool = False) -> Tensor:
        return (self.criterion_(y_pred, y_true) * X.weights).mean()

    def has_diverged(self) -> bool:
        """Whether the weights overflowed, or a high rate blew the loss up for good.

        At low rates the paper's wide heads swing as far in their first epochs, and recover.
        """
        if not torch.stack([p.isfinite().all() for p in self.module_.parameters()]).all():
            return True
        first, losses = self.history[0]["batches"][0]["train_loss"], self.history[:, "train_loss"]
        return self.lr > 0.01 and max(losses) > 10 * max(first, 1) and losses[-1] > first

    def divergence(self) -> ValueError:
        return ValueError(
            f"Training diverged by epoch {len(self.history)}. Lower learning_rate, which is "
            f"{self.lr}, and keep scale=True and precision='fp32' or 'bf16'."
        )


def wrap(network: Network, device: torch.device) -> Net:
    """Return a skorch net around trained weights, with nothing of their training."""
    network.eval().zero_grad()
    classes = range(network.head.out_features)
    return Net(network, classes=classes, optimizer=None, device=device, verbose=0).initialize()
