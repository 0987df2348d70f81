"""Serve a panel as whole batches on a device."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from ..nn.series import zero_steps
from .augmenting import Change, Padded, augment
from .labelled import Labelled
from .panel import Panel
from .scaling import FAR, Scaler


class Inputs(NamedTuple):
    """A batch's scaled series, their lengths if they differ, and their weights in the loss."""

    x: Tensor
    lengths: Tensor | None
    weights: Tensor


def load(panel: Panel, indices: np.ndarray, scaler: Scaler) -> Padded:
    """Read and scale cases on the scaler's device. Their lengths are None if all are equal."""
    x, lengths = torch.from_numpy(panel.read(indices)), panel.lengths[indices]
    padded = lengths.min() < x.shape[2]
    on_device = torch.from_numpy(lengths).to(scaler.device, non_blocking=True) if padded else None
    return scaler(x, on_device, panel.has_gaps), on_device


@torch.inference_mode()
def map_cases(
    function: Callable[[Tensor, Tensor | None], Tensor],
    panel: Panel,
    scaler: Scaler,
    max_steps: int,
) -> np.ndarray:
    """Apply `function` to scaled batches of similar length. Return its rows in the cases' order."""
    chunks, rows, norms = list(panel.chunks(max_steps)), [], []
    for batch in (load(panel, indices, scaler) for indices in chunks):
        rows.append(function(*batch))
        norms.append(torch.linalg.vector_norm(zero_steps(*batch), dim=2))
    order = np.concatenate(chunks).argsort()
    outputs, sizes = (torch.cat(parts).cpu().numpy()[order] for parts in (rows, norms))
    if strong := panel.name(scaler.too_strong(sizes, panel.lengths)):
        warnings.warn(
            f"Channels {strong} are over {FAR} times as strong in some cases as in any training "
            "case, so those predictions are unreliable. Check their units and offsets; drop a "
            "channel that was all but constant in training.",
            stacklevel=5,
        )
    return outputs


class Store:
    """A panel scaled once and kept on the device, with its cases end to end and unpadded."""

    def __init__(self, panel: Panel, scaler: Scaler) -> None:
        starts = panel.lengths.cumsum() - panel.lengths
        n_steps = int(panel.lengths.sum() + panel.lengths.max())
        self.panel = panel
        self.starts = torch.from_numpy(starts).to(scaler.device)
        self.lengths = torch.from_numpy(panel.lengths).to(scaler.device)
        self.values = torch.zeros(
            panel.n_channels, n_steps, dtype=torch.float32, device=scaler.device
        )
        for indices in panel.chunks():
            x, _ = load(panel, indices, scaler)
            for case, start, length in zip(x, starts[indices], panel.lengths[indices], strict=True):
                self.values[:, start : start + length] = case[:, :length]

    def take(self, indices: np.ndarray, on_device: Tensor) -> Padded:
        """Return a batch. Whatever follows a short case in the store serves as its padding."""
        lengths = self.panel.lengths[indices]
        windows = self.values.unfold(1, int(lengths.max()), 1).transpose(0, 1)
        x = windows[self.starts[on_device]].contiguous()
        return x, self.lengths[on_device] if lengths.min() < lengths.max() else None


@dataclass(eq=False)
class Batches(IterableDataset):
    """One pass over labelled cases for each iteration, shuffled if `shuffle` is set."""

    data: Labelled
    scaler: Scaler
    batch_size: int
    max_steps: int
    """A batch of long cases is split until it pads to no more steps than this."""
    keep: bool
    """Whether to keep the scaled cases on the device, or read them again for each batch."""
    shuffle: bool = False
    changes: Sequence[tuple[Change, float]] = ()
    """The augmentations, with their strengths."""

    def __post_init__(self) -> None:
        device, weights, self.panel = self.scaler.device, self.data.weights, self.data.panel
        self._store = Store(self.panel, self.scaler) if self.keep else None
        self._labels = torch.from_numpy(self.data.codes).to(device)
        self._weights = torch.from_numpy(weights / weights.mean()).float().to(device)
        self.progress = 0.0
        """The share of this pass that came before the current batch."""

    def __len__(self) -> int:
        return len(self.panel)

    def __iter__(self) -> Iterator[tuple[Inputs, Tensor]]:
        plan = self._plan()
        order = torch.from_numpy(np.concatenate(plan)).to(self.scaler.device, non_blocking=True)
        done = 0
        for indices in plan:
            on_device = order[done : done + len(indices)]
            self.progress, done = done / len(self), done + len(indices)
            if self._store is None:
                x, lengths = load(self.panel, indices, self.scaler)
            else:
                x, lengths = self._store.take(indices, on_device)
            x, lengths = augment(x, lengths, self.changes)
            yield Inputs(x, lengths, self._weights[on_device]), self._labels[on_device]

    def sample(self) -> tuple[list[Padded], Tensor]:
        """Return the start of a pass, and its labels: 256 cases, or fewer of large ones."""
        batches, labels, n_cases, n_values = [], [], 0, 0
        for (x, lengths, _), y in self:
            batches.append((x, lengths))
            labels.append(y)
            n_cases, n_values = n_cases + len(x), n_values + x.numel()
            if n_cases >= 256 or n_values >= (2**20 if n_cases >= 90 else 2**26):
                break
        return batches, torch.cat(labels)

    def _plan(self) -> list[np.ndarray]:
        """Cut the cases into even batches of similar length."""
        lengths = self.panel.lengths
        # Length often tells the class. The constant and the noise keep batches mixed where
        # padding is cheap.
        noise = 1 + 0.3 * torch.rand(len(self), dtype=torch.float64).numpy() if self.shuffle else 1
        order = np.argsort((lengths + 256) * noise, kind="stable")
        plan = []
        for batch in np.array_split(order, -(-len(self) // self.batch_size)):
            room = max(1, self.max_steps // lengths[batch].max())
            plan += [batch] if len(batch) <= room else np.array_split(batch, -(-len(batch) // room))
        return [plan[i] for i in torch.randperm(len(plan)).tolist()] if self.shuffle else plan
