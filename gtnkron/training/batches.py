"""Serve a panel as whole batches on a device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data import memory
from ..data.labelled import Labelled
from ..data.panel import Panel
from ..nn.backbone import Backbone
from ..nn.layers import ceil_div
from ..nn.series import Padded, pad_steps
from ..preprocessing.scaling import Scaler
from .augmenting import Batch, Change, augment

# The cache holds each case as it is, and this many augmented copies of it.
N_COPIES = 4
# The share of the draws that take the case as it is.
CLEAN = 0.2


class Inputs(NamedTuple):
    """A batch without its targets: what skorch calls X."""

    x: Tensor
    lengths: Tensor | None
    weights: Tensor
    static: Tensor | None = None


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
            x = scaler.load_series(panel, indices).x
            for case, start, length in zip(x, starts[indices], panel.lengths[indices], strict=True):
                self.values[:, start : start + length] = case[:, :length]

    def take(self, indices: np.ndarray, on_device: Tensor, max_steps: int) -> Padded:
        """Return a batch. Whatever follows a short case in the store serves as its padding."""
        lengths = self.panel.lengths[indices]
        longest, is_padded = int(lengths.max()), lengths.min() < lengths.max()
        if is_padded:  # A convolution is compiled for each shape, so batches share a few lengths.
            unit = 2 ** max(longest.bit_length() - 3, 0)
            room = min(max_steps // len(indices), int(self.panel.lengths.max()))
            longest = max(longest, min(unit * ceil_div(longest, unit), room))
        windows = self.values.unfold(1, longest, 1).transpose(0, 1)
        x = windows[self.starts[on_device]].contiguous()
        return x, self.lengths[on_device] if is_padded else None


@dataclass(eq=False)
class Holdout:
    """Cases that the first epochs replace by others, so that the network can be scored on them."""

    cases: np.ndarray
    n_epochs: float
    """The epochs still to go before they train."""
    score: Callable[[], Any] | None

    def end(self) -> None:
        """Score the network, unless that has been done."""
        if self.score is not None:
            self.score()
        self.score = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"score": None}  # A checkpoint cannot hold a closure.


@dataclass(eq=False)
class Batches:
    """One pass over labelled cases for each iteration: shuffled, or else in their own order."""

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
    holdout: Holdout | None = None

    def __post_init__(self) -> None:
        device, weights = self.scaler.device, self.data.weights
        self._store = Store(self.data.panel, self.scaler) if self.keep else None
        self._static = self.scaler.load_static(self.data.panel)
        self._targets = torch.from_numpy(self.data.targets).to(device)
        self._weights = torch.from_numpy(weights / weights.mean()).float().to(device)

    def __iter__(self) -> Iterator[tuple[Inputs, Tensor]]:
        """Yield (X, y) pairs, as skorch and its callbacks expect."""
        for batch in self.batches():
            yield Inputs(batch.x, batch.lengths, batch.weights, batch.static), batch.targets

    def batches(self) -> Iterator[Batch]:
        holdout, holding = self.holdout, []
        if holdout and holdout.n_epochs > 0:
            holding = self._plan(holdout.cases)
            n_holding = round(min(holdout.n_epochs, 1) * len(holding))
            rest = self._plan()[n_holding:] if n_holding < len(holding) else []
            holding, holdout.n_epochs = holding[:n_holding], holdout.n_epochs - 1
        else:
            rest = self._plan()
        yield from self._serve(holding)
        if holdout and rest:
            holdout.end()
        yield from self._serve(rest)

    def _serve(self, plan: list[np.ndarray]) -> Iterator[Batch]:
        for indices, on_device in self._placed(plan):
            yield augment(self._load(indices, on_device), self.changes)

    def _placed(self, plan: list[np.ndarray]) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Pair each batch's numbers with a copy on the device. They all travel at once."""
        if plan:
            order = torch.from_numpy(np.concatenate(plan)).to(self.scaler.device)
            yield from zip(plan, order.split([len(i) for i in plan]), strict=True)

    def _load(self, indices: np.ndarray, on_device: Tensor) -> Batch:
        if self._store is None:
            x, lengths = self.scaler.load_series(self.data.panel, indices)[:2]
        else:
            x, lengths = self._store.take(indices, on_device, self.max_steps)
        static = None if self._static is None else self._static[on_device]
        batch = Batch(x, lengths, self._targets[on_device], self._weights[on_device], static)
        return batch.cut_to_series()

    def sample(self) -> list[Batch]:
        """Return the start of a pass: 256 cases, or fewer of large ones."""
        batches, n_cases, n_values = [], 0, 0
        for batch in self.batches():
            batches.append(batch)
            n_cases, n_values = n_cases + len(batch.x), n_values + batch.x.numel()
            if n_cases >= 256 or n_values >= (2**20 if n_cases >= 90 else 2**26):
                break
        return batches

    def _plan(self, held: np.ndarray | None = None) -> list[np.ndarray]:
        """Cut the cases into even batches. Shuffled ones hold cases of similar length."""
        lengths, order = self.data.panel.lengths, np.arange(len(self.data))
        if held is not None:
            others = order[~held][torch.randperm(int((~held).sum())).numpy()]
            order[held] = np.resize(others, held.sum())
        if self.shuffle:
            # Length often tells the class. The constant and the noise keep batches mixed where
            # padding is cheap.
            noise = 1 + 0.3 * torch.rand(len(order), dtype=torch.float64).numpy()
            order = order[np.argsort((lengths[order] + 256) * noise, kind="stable")]
        plan = []
        for batch in np.array_split(order, ceil_div(len(order), self.batch_size)):
            room = max(1, self.max_steps // lengths[batch].max())
            plan += np.array_split(batch, ceil_div(len(batch), room))
        return [plan[i] for i in torch.randperm(len(plan)).tolist()] if self.shuffle else plan


class PatchCache:
    """The rows of `nn.patches.Patches` for versions of cases, end to end and unpadded.

    Each of `batches` comes with the numbers of its versions, by which `take` finds them.
    """

    def __init__(self, batches: Iterable[tuple[np.ndarray, Batch]], stride: int) -> None:
        numbers, rows, lengths, labels = [], [], [], []
        for own, batch in batches:
            counts = _patch_counts(batch, stride)
            real = torch.arange(batch.x.shape[2], device=counts.device) <= counts[:, None]
            numbers.append(own)
            rows.append(batch.x.transpose(1, 2)[real])
            lengths.append(counts)
            labels.append(batch._replace(x=counts, lengths=None))
        counts, order = torch.cat(lengths), torch.from_numpy(np.concatenate(numbers).argsort())
        width = stride * int(counts.max())
        labels = [each.with_steps(partial(pad_steps, n_steps=width)) for each in labels]
        self.stride, self.rows = stride, torch.cat(rows)
        self.starts = ((counts + 1).cumsum(0) - counts - 1)[order]
        self.counts, self.host_counts = counts[order], counts[order].cpu().numpy()
        self.targets = torch.cat([each.targets for each in labels])[order]
        self.weights = torch.cat([each.weights for each in labels])[order]

    def take(self, numbers: np.ndarray, on_device: Tensor) -> Batch:
        """Return a batch of these versions. A short one's last row fills its padding."""
        own, counts = self.host_counts[numbers], self.counts[on_device]
        places = torch.arange(1 + own.max(), device=counts.device).minimum(counts[:, None])
        rows = self.rows.index_select(0, (self.starts[on_device, None] + places).flatten())
        x = rows.unflatten(0, places.shape).transpose(1, 2)
        lengths = counts * self.stride if own.min() < own.max() else None
        batch = Batch(x, lengths, self.targets[on_device], self.weights[on_device])
        return batch.with_steps(lambda values: values[..., : own.max() * self.stride])


def _patch_counts(batch: Batch, stride: int) -> Tensor:
    """Return the number of real patches in each case of a batch of rows."""
    if batch.lengths is None:
        return torch.full((len(batch.x),), batch.x.shape[2] - 1, device=batch.x.device)
    return ceil_div(batch.lengths, stride)


@dataclass(eq=False, kw_only=True)
class PatchBatches(Batches):
    """Batches for the texture embedding, whose x holds the rows of the patches."""

    backbone: Backbone
    n_versions: int
    """How many versions of each case to keep, the first of them unchanged. With none, each batch
    is read afresh."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._cache = None
        if self.n_versions:
            self._cache = PatchCache(self._versions(), self.backbone.stride)
            self._store = None

    def _serve(self, plan: list[np.ndarray]) -> Iterator[Batch]:
        return self._draw(plan) if self._cache else map(self._read, super()._serve(plan))

    def _versions(self) -> Iterator[tuple[np.ndarray, Batch]]:
        for version in range(self.n_versions):
            for indices, on_device in self._placed(self._plan()):
                batch = augment(self._load(indices, on_device), self.changes if version else ())
                yield indices + version * len(self.data), self._read(batch)

    def _draw(self, plan: list[np.ndarray]) -> Iterator[Batch]:
        assert self._cache is not None
        n_cases, versions = len(self.data), np.zeros(len(self.data), int)
        if self.n_versions > 1:
            copies = torch.randint(1, self.n_versions, (n_cases,))
            versions = (copies * (torch.rand(n_cases) >= CLEAN)).numpy()
        for numbers, on_device in self._placed([i + n_cases * versions[i] for i in plan]):
            static = None if self._static is None else self._static[on_device % n_cases]
            yield self._cache.take(numbers, on_device)._replace(static=static)

    @torch.no_grad()
    def _read(self, batch: Batch) -> Batch:
        x, lengths = self.backbone.read(batch.x, batch.lengths)
        width = (x.shape[2] - 1) * self.backbone.stride
        batch = batch.with_steps(partial(pad_steps, n_steps=width))
        return batch._replace(x=x, lengths=lengths)


def serve(
    data: Labelled,
    batch_size: int,
    scaler: Scaler,
    backbone: Backbone,
    shuffle: bool = False,
    changes: Sequence[tuple[Change, float]] = (),
    once: bool = False,
    n_epochs: int = 1,
    **options: Any,
) -> Batches:
    """Return batches that fit in memory. Unless they are read only `once`, they may be kept.

    Those that are read `once` hold series, whatever the embedding.
    """
    max_steps = memory.training_steps(backbone, data.panel, batch_size)
    keep = not (once or data.panel.is_on_disk) and memory.can_keep(
        data.panel.n_values, scaler.device
    )
    fields = data, scaler, batch_size, max_steps, keep, shuffle, changes
    if once or backbone.patches is None:
        return Batches(*fields, **options)
    n_versions = 1 + N_COPIES * any(strength for _, strength in changes)
    n_floats = n_versions * int(backbone.patches.n_floats(data.panel.lengths).sum())
    if n_epochs <= n_versions or not memory.can_keep(n_floats, scaler.device):
        n_versions = 0
    return PatchBatches(*fields, **options, backbone=backbone, n_versions=n_versions)
