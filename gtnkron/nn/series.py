"""Arithmetic on padded series of shape (batch, channels, time).

``lengths=None`` means that nothing is padded.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from .layers import ceil_div, real_tokens

Padded = tuple[Tensor, Tensor | None]


class Series:
    """A batch of series, and the views of it that embeddings read, each computed once.

    For the texture embedding, x holds the rows that `patches.Patches` gives.
    """

    def __init__(self, x: Tensor, lengths: Tensor | None) -> None:
        self.x, self.lengths, self.n_steps = x, lengths, x.shape[2]

    @cached_property
    def values(self) -> Tensor:
        """The series, with zeros for padding."""
        return zero_steps(self.x, self.lengths)

    @cached_property
    def standardized(self) -> tuple[Tensor, Tensor]:
        return standardize(self.x, self.lengths)


def zero_steps(x: Tensor, lengths: Tensor | None) -> Tensor:
    real = real_tokens(lengths, x.shape[2])
    return x if real is None else torch.where(real[:, None], x, 0)


def hold_ends(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Fill the padding with each channel's last value."""
    if lengths is None:
        return x
    steps = torch.arange(x.shape[2], device=x.device)
    # A sum, because the gradient of a gather is not deterministic on CUDA.
    last = torch.where(steps == lengths[:, None, None] - 1, x, 0).sum(2, keepdim=True)
    return torch.where(steps < lengths[:, None, None], x, last)


def pad_steps(x: Tensor, n_steps: int) -> Tensor:
    return F.pad(x, (0, n_steps - x.shape[2]))


def pad_to_multiple(x: Tensor, size: int) -> Tensor:
    return F.pad(x, (0, -x.shape[2] % size), mode="replicate") if x.shape[2] % size else x


def stretch(x: Tensor, lengths: Tensor | None, octave: int) -> Padded:
    """Make series 2 ** `octave` times as long, by drawing lines or by averaging."""
    factor = 2 ** abs(octave)
    if octave > 0:
        x = F.interpolate(hold_ends(x, lengths), scale_factor=float(factor), mode="linear")
        return x, None if lengths is None else lengths * factor
    if octave < 0:
        x = F.avg_pool1d(pad_to_multiple(hold_ends(x, lengths), factor), factor)
        return x, None if lengths is None else ceil_div(lengths, factor)
    return x, lengths


def step_counts(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Return each case's length, as (batch, 1, 1) floats."""
    if lengths is None:
        return torch.full_like(x[:, :1, :1], x.shape[2])
    return lengths[:, None, None].to(x.dtype)


def soft_log(x: Tensor) -> Tensor:
    """Keep small values and compress large ones, of either sign."""
    return x.abs().log1p() * x.sign()


def deviation(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Return the root mean square of zero-padded series, never quite zero."""
    # A clamp, because ONNX's optimiser drops the addition of so small a number.
    return (x.square().sum(2, keepdim=True) / step_counts(x, lengths)).clamp(min=1e-8).sqrt()


def standardize(x: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Split series into their shape and their level.

    Returns each series' own z-scores, zero-padded, and (batch, channels, 2): its compressed mean
    and the log of its deviation.
    """
    first = x[..., :1]  # Measuring from here makes a constant series exactly zero.
    offsets = zero_steps(x - first, lengths)
    mean = offsets.sum(2, keepdim=True) / step_counts(x, lengths)
    centred = zero_steps(offsets - mean, lengths)
    spread = deviation(centred, lengths)
    return centred / spread, torch.cat([soft_log(first + mean), (spread + 0.001).log()], 2)


def interpolate(x: Tensor, positions: Tensor) -> Tensor:
    """Read each case at its own fractional steps, given as (batch, 1, n)."""
    below = positions.long().clamp(max=x.shape[2] - 1)
    above = positions.ceil().long().clamp(max=x.shape[2] - 1)
    left, right = (x.gather(2, i.expand(-1, x.shape[1], -1)) for i in (below, above))
    return torch.lerp(left, right, positions - below)


def resample(x: Tensor, lengths: Tensor | None, size: int) -> Tensor:
    """Average each zero-padded case over `size` equal parts of its own length."""
    width = step_counts(x, lengths) / size
    edges = torch.arange(size + 1, device=x.device) * width
    return interpolate(F.pad(x.cumsum(2), (1, 0)), edges).diff(dim=2) / width
