"""Keep the patches of the training cases, so that no step reads a series again."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..nn.layers import ceil_div
from .augmenting import Batch

# The cache holds each case as it is, and this many augmented copies of it.
N_COPIES = 4
# The share of the draws that take the case as it is.
CLEAN = 0.2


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
        labels = [each.with_steps(lambda v: F.pad(v, (0, width - v.shape[2]))) for each in labels]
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
