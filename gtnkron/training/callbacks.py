"""What happens between training steps."""

import math
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import Callback
from torch.optim.lr_scheduler import ReduceLROnPlateau
from tqdm.auto import tqdm

from ..data.batching import Batches

WARM_UP = 0.1


class CosineSchedule(Callback):
    """Raise the rate over the first tenth of training, then lower it to zero along a cosine."""

    def on_epoch_begin(self, net: NeuralNet, dataset_train: Batches, **_: Any) -> None:
        self.batches = dataset_train

    def on_batch_begin(self, net: NeuralNet, batch: Any, training: bool, **_: Any) -> None:
        if training:
            within = self.batches.progress + len(batch[1]) / len(self.batches) / 2
            done = (len(net.history) - 1 + within) / net.max_epochs
            factor = min(done / WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
            for group in net.optimizer_.param_groups:
                group["lr"] = net.lr * factor

    def on_train_end(self, net: NeuralNet, **_: Any) -> None:
        del self.batches  # A checkpoint of the whole net must not hold the training data.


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

    def on_epoch_end(self, net: NeuralNet, **_: Any) -> None:
        if net.history[-1][f"{self.monitor}_best"]:
            self.weights = {name: t.clone() for name, t in net.module_.state_dict().items()}

    def on_train_end(self, net: NeuralNet, **_: Any) -> None:
        net.module_.load_state_dict(self.weights)


class ProgressBar(Callback):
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
