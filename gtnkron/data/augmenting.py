"""Random changes to a training batch, made on its device.

Each takes a strength from 0 to 1, which `harmless` chooses from the training data.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..nn.series import interpolate, step_counts, zero_steps

Padded = tuple[Tensor, Tensor | None]
Change = Callable[[Tensor, Tensor | None, float], Padded]

# A batch of long cases is cut to one part in one of these.
PARTS = (1, 4, 4, 8, 8)


def warp(x: Tensor, lengths: Tensor | None, strength: float) -> Padded:
    """Bend time smoothly, and move both ends."""
    counts = step_counts(x, lengths)
    time = torch.arange(x.shape[2], device=x.device) / (counts - 1).clamp(min=1)
    waves = torch.arange(1, 4, device=x.device)[:, None]
    bend = (_noise(x, 0.07, 1, 3) / waves.T) @ torch.sin(math.pi * waves * time)
    ends = torch.lerp(_noise(x, 0.06, 1, 1), _noise(x, 0.06, 1, 1), time)
    time = time + _most(x, strength) * (bend + ends)
    return interpolate(x, time.clamp(0, 1) * (counts - 1)), lengths


def mix(x: Tensor, lengths: Tensor | None, strength: float) -> Padded:
    """Change each channel's gain, and mix the channels a little, as a turned sensor does."""
    n_channels, amount = x.shape[1], _most(x, strength)
    x = zero_steps(x * (amount * _noise(x, 0.25, n_channels, 1)).exp(), lengths)
    leaks = amount * _noise(x, 0.2 / math.sqrt(n_channels), n_channels, n_channels)
    return x + leaks @ (x - x.sum(2, keepdim=True) / step_counts(x, lengths)), lengths


def shift(x: Tensor, lengths: Tensor | None, strength: float) -> Padded:
    """Turn each case like a ring. At full strength, most batches keep only a part of it."""
    n_steps = x.shape[2]
    parts = PARTS[int(torch.randint(len(PARTS), ()))] if strength == 1 else 1
    width = max(-(-n_steps // parts), min(n_steps, 128))
    counts = step_counts(x, lengths)
    turns = (torch.rand_like(counts) - 0.5) * (_most(x, strength) if width == n_steps else 1)
    starts = (turns * counts).long() % counts.long()
    x = _circular_windows(x, counts.long().flatten(), starts.flatten(), width)
    return x, None if lengths is None else (lengths * width + n_steps - 1) // n_steps


def relevel(x: Tensor, lengths: Tensor | None, strength: float) -> Padded:
    """Change each case's gain and each channel's offset."""
    amount = _most(x, strength)
    gain = (amount * _noise(x, 0.3, 1, 1)).exp()
    offset = amount * _noise(x, 0.3, x.shape[1], 1)
    return torch.addcmul(offset, x, gain), lengths


AUGMENTATIONS: dict[str, tuple[Change, ...]] = {"warp": (warp, mix), "shift": (shift, relevel)}


def augment(x: Tensor, lengths: Tensor | None, changes: Sequence[tuple[Change, float]]) -> Padded:
    for change, strength in changes:
        if strength:
            x, lengths = change(x, lengths, strength)
    return x, lengths


def _circular_windows(x: Tensor, lengths: Tensor, starts: Tensor, width: int) -> Tensor:
    """Read `width` steps of each case from its start, going round at its end."""
    cases, left = torch.arange(len(x), device=x.device), lengths - starts
    windows = F.pad(x, (width, width)).unfold(2, width, 1)
    first = windows[cases, :, width + starts]
    wrapped = windows[cases, :, (width - left).clamp(min=0)]
    return torch.where(torch.arange(width, device=x.device) < left[:, None, None], first, wrapped)


def _most(x: Tensor, strength: float) -> Tensor:
    """Return `strength` for four cases in five, and zero for the others."""
    return strength * (torch.rand(len(x), 1, 1, device=x.device) < 0.8)


def _noise(x: Tensor, deviation: float, *shape: int) -> Tensor:
    return deviation * torch.randn(len(x), *shape, device=x.device)
