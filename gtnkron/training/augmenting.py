"""Random changes to a training batch, made on its device.

Each takes a strength from 0 to 1, which `harmless` chooses from the training data.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..nn.layers import ceil_div
from ..nn.series import interpolate, step_counts, zero_steps

# A batch of long cases is cut to one part in one of these.
PARTS = (2, 4, 4, 8, 8)
# A channel leaks into at most this many neighbours, so that the cost is linear in the channels.
MIXED = 64


class Batch(NamedTuple):
    """Scaled series, their lengths if they differ, their targets and their weights in the loss."""

    x: Tensor
    lengths: Tensor | None
    targets: Tensor
    weights: Tensor
    static: Tensor | None = None

    def with_steps(self, move: Callable[[Tensor], Tensor]) -> Batch:
        """Apply `move` to the targets and the weights, if each step has its own."""
        if self.targets.ndim < 3:
            return self
        return self._replace(targets=move(self.targets), weights=move(self.weights))

    def cut_to_series(self) -> Batch:
        return self.with_steps(lambda values: values[..., : self.x.shape[2]])


Change = Callable[[Batch, float], Batch]


def warp(batch: Batch, strength: float) -> Batch:
    """Bend time smoothly, and move both ends."""
    x, counts = batch.x, step_counts(batch.x, batch.lengths)
    time = torch.arange(x.shape[2], device=x.device) / (counts - 1).clamp(min=1)
    waves = torch.arange(1, 4, device=x.device)[:, None]
    bend = (_noise(x, 0.07, 1, 3) / waves.T) @ torch.sin(math.pi * waves * time)
    ends = torch.lerp(_noise(x, 0.06, 1, 1), _noise(x, 0.06, 1, 1), time)
    steps = (time + _most(x, strength) * (bend + ends)).clamp(0, 1) * (counts - 1)
    batch = batch.with_steps(lambda values: values.gather(2, steps.round().long()))
    return batch._replace(x=interpolate(x, steps))


def mix(batch: Batch, strength: float) -> Batch:
    """Change each channel's gain, and mix the channels a little, as a turned sensor does."""
    x, amount = batch.x, _most(batch.x, strength)
    x = zero_steps(x * (amount * _noise(x, 0.25, x.shape[1], 1)).exp(), batch.lengths)
    centred = x - x.sum(2, keepdim=True) / step_counts(x, batch.lengths)
    leaks = [
        amount * _noise(x, 0.2 / math.sqrt(part.shape[1]), part.shape[1], part.shape[1]) @ part
        for part in centred.split(MIXED, 1)
    ]
    return batch._replace(x=x + torch.cat(leaks, 1))


def shift(batch: Batch, strength: float) -> Batch:
    """Turn each case like a ring. At full strength, only a part of it is kept."""
    x, lengths, n_steps = batch.x, batch.lengths, batch.x.shape[2]
    parts = PARTS[int(torch.randint(len(PARTS), ()))] if strength == 1 else 1
    width = max(ceil_div(n_steps, parts), min(n_steps, 128))
    counts = step_counts(x, lengths)
    turns = (torch.rand_like(counts) - 0.5) * (_most(x, strength) if width == n_steps else 1)
    starts = (turns * counts).long() % counts.long()

    def turn(values: Tensor) -> Tensor:
        return _circular_windows(values, counts.long().flatten(), starts.flatten(), width)

    lengths = None if lengths is None else ceil_div(lengths * width, n_steps)
    return batch.with_steps(turn)._replace(x=turn(x), lengths=lengths)


def relevel(batch: Batch, strength: float) -> Batch:
    """Change each case's gain and each channel's offset."""
    x, amount = batch.x, _most(batch.x, strength)
    gain = (amount * _noise(x, 0.3, 1, 1)).exp()
    offset = amount * _noise(x, 0.3, x.shape[1], 1)
    return batch._replace(x=torch.addcmul(offset, x, gain))


def jitter(batch: Batch, strength: float) -> Batch:
    """Add about as much white noise as a series has already, so that its own cannot name it."""
    x, lengths = batch.x, batch.lengths
    bends = zero_steps(x.diff(n=2, dim=2), None if lengths is None else lengths - 2)
    noise = bends.abs().sum(2, keepdim=True) / (2 * step_counts(x, lengths))
    return batch._replace(x=x + 1.3 * _most(x, strength) * noise * torch.randn_like(x))


def silence(batch: Batch, strength: float) -> Batch:
    """In a quarter of the cases, lose one channel or a few, as a failed sensor does."""
    draws = torch.rand_like(batch.x[..., :1])
    share = 0.2 * torch.rand_like(draws[:, :1])
    lost = (draws <= share.maximum(draws.amin(1, True))) & (draws < draws.amax(1, True))
    return batch._replace(x=batch.x * ~(lost & (torch.rand_like(share) < strength / 4)))


def splice(batch: Batch, strength: float) -> Batch:
    """In some windows, follow the end of a segment with the start of one from another window.

    The order of the labels in training then says less about a step's label. A window that lies
    within one segment is cut at any step, and less often.
    """
    x, steps = batch.x, torch.arange(batch.x.shape[2], device=batch.x.device)
    counts = step_counts(x, batch.lengths).long()
    codes = torch.where(batch.weights > 0, batch.targets, -1)
    borders = F.pad(codes[..., 1:] != codes[..., :-1], (1, 0)) & (steps < counts)
    has_border = borders.any(2, keepdim=True)

    def draw(preferred: Tensor) -> Tensor:
        return ((torch.rand_like(x[:, :1]) + preferred) * (steps < counts)).argmax(2, keepdim=True)

    ends, starts = draw(borders & (codes.roll(1, 2) >= 0)), draw(borders & (codes >= 0))
    chances = torch.where(has_border, 0.25, 0.05)
    others = (chances.flatten() / -torch.rand(len(x), len(x), device=x.device).log()).argmax(1)
    ends = torch.where(torch.rand_like(chances) < strength * chances, ends, x.shape[2])
    sources = steps - ends + starts[others]

    def join(values: Tensor) -> Tensor:
        places = sources.clamp(0, x.shape[2] - 1).expand(-1, values.shape[1], -1)
        return torch.where(steps < ends, values, values[others].gather(2, places))

    joined = (ends + (counts - starts)[others]).clamp(max=x.shape[2])
    lengths = torch.where(ends < x.shape[2], joined, counts).flatten()
    return batch.with_steps(join)._replace(x=join(x), lengths=lengths)


def shorten(batch: Batch, strength: float) -> Batch:
    """Cut some windows short, as the end of a recording or the start of a stream does."""
    counts = step_counts(batch.x, batch.lengths)
    shares = torch.where(torch.rand_like(counts) < 0.15 * strength, torch.rand_like(counts), 1)
    return batch._replace(lengths=(counts * shares).ceil().long().flatten().clamp(min=1))


CHANGES: dict[str, Change] = {
    f.__name__: f for f in (warp, mix, shift, relevel, jitter, silence, splice, shorten)
}
AUGMENTATIONS: dict[str, tuple[Change, ...]] = {"warp": (warp, mix), "shift": (shift, relevel)}


def augment(batch: Batch, changes: Sequence[tuple[Change, float]]) -> Batch:
    for change, strength in changes:
        if strength:
            batch = change(batch, strength)
    # A change of time fills the padding with real steps, whose labels must not count.
    if batch.weights.ndim == 3:
        batch = batch._replace(weights=zero_steps(batch.weights, batch.lengths))
    return batch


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
