"""What happens between training steps."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

from sklearn.callback import CallbackContext
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch.optim.lr_scheduler import ReduceLROnPlateau
from tqdm.auto import tqdm

WARM_UP = 0.1


def cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def trapezoid(done: float) -> float:
    return min(2 * (1 - done), 1)


class Schedule(Callback):
    """Raise the rate over the first tenth of a fit, and lower it to zero by `decay`.

    If another callback sets the rate, this one leaves it alone from then on.
    """

    def __init__(self, decay: Callable[[float], float]) -> None:
        self.decay = decay

    def on_train_begin(self, net: NeuralNet, **_: Any) -> None:
        self.n_seen, self.rates = 0, None

    def on_epoch_begin(self, net: NeuralNet, dataset_train: Any, **_: Any) -> None:
        self.n_total = net.max_epochs * len(dataset_train)
        self.rates = self.rates or _rates(net)

    def on_batch_begin(self, net: NeuralNet, batch: Any, training: bool, **_: Any) -> None:
        if not training or self.rates != _rates(net):
            return
        done = (self.n_seen + len(batch[1]) / 2) / self.n_total
        factor = min(done / WARM_UP, 1) * self.decay(done)
        for group in net.optimizer_.param_groups:
            group["lr"] = net.lr * factor
        self.n_seen, self.rates = self.n_seen + len(batch[1]), _rates(net)


def _rates(net: NeuralNet) -> Any:
    return [group["lr"] for group in net.optimizer_.param_groups]


class PlateauSchedule(Callback):
    """Halve the rate when the training loss has not fallen for ten epochs."""

    def on_train_begin(self, net: NeuralNet, **_: Any) -> None:
        self.scheduler = ReduceLROnPlateau(net.optimizer_, factor=0.5, patience=10)

    def on_epoch_end(self, net: NeuralNet, **_: Any) -> None:
        self.scheduler.step(net.history[-1]["train_loss"])


class KeepBest(Callback):
    """End with the weights of the epoch that had the lowest `monitor`."""

    def __init__(self, monitor: str) -> None:
        self.monitor = monitor

    def on_train_begin(self, net: NeuralNet, **_: Any) -> None:
        self.weights = net.module_.state_dict()  # Not a copy: the last, until an epoch has ended.

    def on_epoch_end(self, net: NeuralNet, **_: Any) -> None:
        if net.history[-1][f"{self.monitor}_best"]:
            self.weights = {name: t.clone() for name, t in net.module_.state_dict().items()}

    def on_train_end(self, net: NeuralNet, **_: Any) -> None:
        net.module_.load_state_dict(self.weights)


class EpochBar(Callback):
    """Show the epochs, the loss and the time left."""

    def __init__(self, title: str) -> None:
        self.title = title

    def on_train_begin(self, net: NeuralNet, **_: Any) -> None:
        self.bar = tqdm(desc=self.title, total=net.max_epochs, unit="epoch")

    def on_epoch_end(self, net: NeuralNet, **_: Any) -> None:
        row = net.history[-1]
        losses = {key: f"{row[key]:.3f}" for key in ("train_loss", "valid_loss") if key in row}
        self.bar.set_postfix(losses, refresh=False)
        self.bar.update()

    def on_train_end(self, net: NeuralNet, **_: Any) -> None:
        self.bar.close()

    def __getstate__(self) -> dict[str, Any]:
        return {"title": self.title}  # A checkpoint of the whole net cannot hold an open stream.


class Subtasks(Callback):
    """Report each network and its epochs to scikit-learn's callbacks, which may stop a network."""

    def __init__(self, estimator: Any, fit: CallbackContext) -> None:
        self._estimator, self._open = estimator, [fit]

    def on_train_begin(self, net: NeuralNet, **_: Any) -> None:
        self._begin("network", net.max_epochs)

    def on_epoch_begin(self, net: NeuralNet, **_: Any) -> None:
        self._begin("epoch", 0)

    def on_epoch_end(self, net: NeuralNet, **_: Any) -> None:
        if self._end():
            raise KeyboardInterrupt

    def on_train_end(self, net: NeuralNet, **_: Any) -> None:
        while len(self._open) > 1:  # An epoch is still open if a skorch callback stopped it.
            self._end()

    def _begin(self, name: str, n_subtasks: int) -> None:
        self._open.append(self._open[-1].subcontext(name, max_subtasks=n_subtasks))
        self._open[-1].call_on_fit_task_begin(estimator=self._estimator)

    def _end(self) -> bool:
        return self._open.pop().call_on_fit_task_end(estimator=self._estimator)

    def __reduce__(self) -> tuple[Any, ...]:
        return Callback, ()  # A checkpoint of the whole net outlives the fit.


SCHEDULES: dict[str, list[Callable[[], Callback]]] = {
    "trapezoid": [partial(Schedule, trapezoid)],
    "cosine": [partial(Schedule, cosine)],
    "plateau": [PlateauSchedule],
    "constant": [],
}


def unnamed(callbacks: Sequence[Any]) -> list[Any]:
    """Return the callbacks themselves, where skorch also takes (name, callback) pairs."""
    return [item[1] if isinstance(item, tuple | list) else item for item in callbacks]


def copied(callbacks: Sequence[Any]) -> list[Any]:
    """Copy callbacks and their containers, but share what they write to, such as a live logger."""
    twins = {id(callback): copy(callback) for callback in unnamed(callbacks)}
    for twin in twins.values():
        for name, value in {} if isinstance(twin, type) else vars(twin).items():
            if isinstance(value, list | dict | set):
                setattr(twin, name, copy(value))
            elif id(value) in twins:  # LoadInitState holds its checkpoint.
                setattr(twin, name, twins[id(value)])
    return [
        (item[0], twins[id(item[1])]) if isinstance(item, tuple | list) else twins[id(item)]
        for item in callbacks
    ]
