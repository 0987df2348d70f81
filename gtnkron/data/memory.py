"""Size batches by the memory that they take, and refuse what cannot fit."""

import math
from collections.abc import Iterable
from typing import Protocol

import psutil
import torch

from ..nn.backbone import Backbone
from .panel import Panel

# An automatic batch holds at most this many floats of activations: 256 MB.
BATCH_FLOATS = 2**26
# Full attention over more tokens than this takes minutes for each case.
MAX_ATTENDED = 2**16
# On the CPU, a scaled copy of the data or a cache of its patches
# larger than this is not worth its memory.
MAX_KEPT_BYTES = 2**30


class Sized(Protocol):
    def activations(self, length: int) -> int:
        """Estimate how many floats one case of this length takes at once."""


def can_keep(n_floats: int, device: torch.device) -> bool:
    """Whether to keep so many floats on the device, or make them again for each batch."""
    room = free_memory(device) // 4
    if device.type == "cpu":
        room = min(room, MAX_KEPT_BYTES)
    return 4 * n_floats <= room


def training_steps(backbone: Backbone, panel: Panel, batch_size: int) -> int:
    """Return the most padded steps in a batch. Batches of the longer cases are split to fit."""
    longest, mean = int(panel.lengths.max()), math.ceil(panel.lengths.mean())
    affordable = max(
        batch_size * mean, mean * (BATCH_FLOATS // backbone.activations(mean)), longest
    )
    return min(affordable, min(batch_size, len(panel)) * longest)


def prediction_steps(parts: Iterable[Sized], panel: Panel, device: torch.device) -> int:
    """Return the most padded steps in a batch. Small ones stay in a processor's cache."""
    mean = math.ceil(panel.lengths.mean())
    floats = BATCH_FLOATS // 4 if device.type == "cpu" else BATCH_FLOATS
    return mean * max(1, floats // max(part.activations(mean) for part in parts))


def check_size(
    backbone: Backbone, panel: Panel, device: torch.device, batch_size: int | None
) -> None:
    """Raise if training, or predicting if `batch_size` is None, is out of reach."""
    longest = int(panel.lengths.max())
    attended = backbone.widest_attention(longest)
    if attended > MAX_ATTENDED:
        raise ValueError(
            f"Case {panel.lengths.argmax()} has {longest:,} steps, which puts {attended:,} tokens "
            f"under full attention; the limit is {MAX_ATTENDED:,}. Cut it into windows, or fit on "
            "series this long with embedding='auto' (KronTime: stride='auto', levels='auto')."
        )
    floats = backbone.activations(longest)
    if batch_size is not None:
        floats *= training_steps(backbone, panel, batch_size) // longest
        floats += 4 * sum(p.numel() for p in backbone.parameters())  # With gradients and moments.
    cure = (
        "Lower batch_size, d_model, d_ff or n_layers, use embedding='auto' and "
        "pooling='meanmax', or (KronTime) raise stride and use levels='auto'."
    )
    _check_room(floats, panel, device, "These settings need", cure)


def check_views(views: Iterable[Sized], panel: Panel, device: torch.device) -> None:
    """Raise if the longest case is too much for a view."""
    floats = max((view.activations(int(panel.lengths.max())) for view in views), default=0)
    cure = "Cut them into windows, or fit with pretrained=False."
    _check_room(floats, panel, device, "The views need", cure)


def _check_room(floats: int, panel: Panel, device: torch.device, needs: str, cure: str) -> None:
    if floats > BATCH_FLOATS and 4 * floats > (free := free_memory(device)):
        raise MemoryError(
            f"{needs} about {4 * floats / 1e9:,.1f} GB for cases of {panel.n_channels:,} × "
            f"{panel.lengths.max():,}, and {device} has {free / 1e9:,.1f} GB free. {cure}"
        )


def free_memory(device: torch.device) -> int:
    """Return the bytes that can still be allocated on `device`."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return psutil.virtual_memory().available
