"""Saturate extreme values, and set aside what training gives strong reason to call a fault.

docs/faults.md has the rules as one table. No rule applies to a training case.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.panel import Panel

# Values saturate this share of the training range beyond either end of it.
MARGIN = 0.25
# A channel is off scale if it is this many times weaker or stronger than every training case.
WEAKER, STRONGER = 20, 6
# So many ordinary values in a row show that a strong channel is in the right units.
ORDINARY = 4
# A rest lasts this share of the usual length, and so many steps if it is flat, or only faint.
REST, FLAT_STEPS, FAINT_STEPS = 1 / 8, 3, 8


class Screened(NamedTuple):
    """A batch. The fields after `lengths` are None if nothing in it is missing or suspect."""

    x: Tensor
    lengths: Tensor | None
    """None if nothing is padded."""
    seen: Tensor | None = None
    """(batch, time): the steps with a usable value in some channel."""
    lost: Tensor | None = None
    """(batch, channels, 1): the channels without a usable value."""
    faulty: Tensor | None = None
    """(batch, channels): the channels that were set aside."""
    starts: Tensor | None = None
    """(batch,): the steps of padding that were taken off the front."""
    static: Tensor | None = None
    """(batch, features): the encoded static columns, if the model has any."""
    empty: Tensor | None = None
    """(batch,): the cases that came without a reading."""
    held: Tensor | None = None
    """(batch, channels, time): the values that were read, and not bridged."""
    texture: Tensor | None = None
    """(batch, channels, patches, features): the texture, once it is known."""
    features: Mapping[str, Tensor] = MappingProxyType({})
    """Each view's (batch, features), once they are known."""

    def usable(self, marks: Tensor) -> Tensor:
        """To (batch, 1) marks, add the cases whose answer can rest on static values alone."""
        if self.static is None or self.empty is None:
            return marks
        return marks | (self.empty & (self.static.abs().sum(1) > 0))[:, None]


class Screen(nn.Module):
    """What each channel did in training, in its own units. With `any_units`, size is not judged."""

    span: Tensor
    """(2, channels, 1): the lowest and the highest value."""
    scale: Tensor
    """Likewise: a lower peak in `length` steps, or values further from `center`, are off scale."""
    flat_levels: Tensor
    """Likewise: the span of the levels at which it rested exactly flat."""
    center: Tensor
    length: Tensor
    length_span: Tensor
    """The usual length of a case; the least and the greatest."""
    zero_ends: Tensor
    """Whether zeros are data at the start of a case, and at its end. If not, they are padding."""

    is_causal = False
    """Whether nothing about a step may depend on a later one."""

    def __init__(self, n_channels: int, any_units: bool, n_measured: int) -> None:
        """Only the first `n_measured` channels have units. Any others are states or counts."""
        super().__init__()
        self.any_units, self.measured = any_units, slice(n_measured)
        empty = torch.tensor([math.inf, -math.inf], dtype=torch.float64)[:, None, None]
        for name in ("span", "scale", "flat_levels"):
            self.register_buffer(name, empty.repeat(1, n_channels, 1))
        self.register_buffer("center", empty.new_zeros(n_channels, 1))
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        self.register_buffer("length_span", torch.tensor([2**62, 0]))
        self.register_buffer("zero_ends", torch.zeros(2, dtype=torch.bool))

    def fit(self, panel: Panel) -> None:
        """Widen the limits to hold these cases."""
        if not len(panel := panel[~panel.is_empty]):
            return
        usual, cases, flat, faint = int(np.median(panel.lengths)), [], [], []
        zero_run = min(max(FLAT_STEPS, usual // 32), FAINT_STEPS)
        for indices in panel.chunks():
            x, lengths = torch.from_numpy(panel.read(indices)), torch.tensor(panel.lengths[indices])
            held = held_values(x, lengths)
            zeros = (~held | (x == 0)).all(1) & held.any(1)
            ends = torch.stack([zeros[:, 0], zeros[torch.arange(len(x)), lengths - 1]])
            runs = F.pad(zeros, (0, zero_run)).unfold(1, zero_run, 1).all(2)
            self.zero_ends |= ends.any(1) | runs.any()
            x = torch.where(held, x, math.nan)
            some = x[..., :: 1 + x.shape[2] // 200]
            middle = some.nanquantile(x.new_tensor([0.25, 0.75]), 2, keepdim=True)
            share = held.sum(2, keepdim=True) / lengths[:, None, None]
            cases.append(torch.cat([_span(x, held), share[None], middle]).double())
            flat.append(_block_spans(x, max(FLAT_STEPS, int(REST * usual))))
            faint.append(_block_spans(x, max(FAINT_STEPS, int(REST * usual))))
        low, high, shares, *quartiles = torch.cat(cases, 1)
        if not self.length:
            self.center = torch.stack(quartiles).mean(0).nanmedian(0).values.nan_to_num()
        bulk = torch.stack([(q - self.center).abs() for q in quartiles]).nan_to_num().amax((0, 1))
        ranges = torch.where(high > low, high - low, math.nan)
        peaks, rests = high.maximum(-low), torch.cat(faint, 2).abs().amax(0).double()
        weakest = torch.where(peaks > 0, peaks, math.inf).amin(0) / WEAKER
        rests = torch.where((rests <= weakest).all(0) & (rests > 0), rests, math.nan)
        weakest = weakest.fmin(rests.nanquantile(0.25, 1, keepdim=True) / 2)
        strongest = (STRONGER * bulk).maximum(ranges.nanmedian(0).values.nan_to_num())
        _widen(self.span, torch.stack([low.amin(0), high.amax(0)]))
        _widen(self.scale, torch.stack([weakest, strongest]))
        low, high = torch.cat(flat, 2).double()
        _widen(self.flat_levels, _span(low, low == high))
        # A channel that rests at several levels holds counts or states, and may rest at any.
        # So may a channel that is mostly missing, since its gaps hide its rests.
        is_sparse = shares.where(shares > 0, math.nan).nanmedian(0).values <= 0.5
        rests_anywhere = (self.flat_levels.diff(dim=0) > 0) | is_sparse
        self.flat_levels = self.span.where(rests_anywhere, self.flat_levels)
        self.length = self.length.clamp(min=usual)
        _widen(self.length_span, torch.tensor([panel.lengths.min(), panel.lengths.max()]))

    def load(self, panel: Panel, indices: np.ndarray, align: bool = True) -> Screened:
        """Read some cases, and screen them unless a quick look shows that nothing would change."""
        x, lengths = panel.read(indices), panel.lengths[indices]
        if panel.has_gaps or self._is_suspect(x, lengths):
            return self(torch.from_numpy(x), torch.from_numpy(lengths), align)
        return Screened(torch.from_numpy(x), torch.from_numpy(lengths))

    def unpadded(self, panel: Panel) -> Panel:
        """Return the cases without the zeros that `forward` takes for padding."""
        starts, lengths = np.zeros_like(panel.lengths), panel.lengths.copy()
        for indices in panel.chunks():
            batch = self.load(panel, indices)
            if batch.starts is not None and batch.lengths is not None:
                # A case of zeros alone comes back as one step. It has no padding to take off.
                kept = batch.lengths.numpy() > 1
                starts[indices[kept]] = batch.starts.numpy()[kept]
                lengths[indices[kept]] = batch.lengths.numpy()[kept]
        if not starts.any():
            return replace(panel, lengths=lengths)
        cases = [panel.case(i)[:, start:] for i, start in enumerate(starts.tolist())]
        static = None if panel.static is None else panel.static.iloc[panel.rows]
        return Panel(cases, np.arange(len(panel)), lengths, has_gaps=panel.has_gaps, static=static)

    def forward(self, x: Tensor, lengths: Tensor, align: bool = True) -> Screened:
        """Take padding off the end and, to `align`, the front. Then apply the rules."""
        if self.is_causal:
            return self._step_by_step(x, lengths)
        steps, starts = torch.arange(x.shape[2]), None
        empty = ~held_values(x, lengths).flatten(1).any(1)
        if align:
            data = (x != 0).any(1) | self.zero_ends[0]
            starts = torch.where(data, steps, x.shape[2]).amin(1).minimum(lengths - 1)
            moved = (steps + starts[:, None, None]).clamp(max=x.shape[2] - 1)
            x, lengths = x.gather(2, moved.expand(-1, x.shape[1], -1)), lengths - starts
        lengths = (
            (steps + 1) * (held_values(x, lengths) & ((x != 0) | self.zero_ends[1])).any(1)
        ).amax(1)
        held, watched = held_values(x, lengths), self.span[1] > self.span[0]
        (low, high), count = _span(x, held), held.sum(2, keepdim=True)

        rests = self.flat_levels.to(x.dtype)
        stuck = (high == low) & (count >= (REST * self.length).clamp(min=2 * FLAT_STEPS))
        stuck = stuck & (2 * count > lengths[:, None, None])  # Occasional readings may repeat.
        faulty = stuck & ((low < rests[0]) | (low > rests[1])) & watched
        if not self.any_units:
            # A short stretch of a slow signal may stay near zero, so less is asked of it.
            least = self.scale[0] * (count / self.length).clamp(max=1) ** 2
            faint = (high > low) & (high.maximum(-low) < least)
            beyond = held & ((x - self.center.to(x.dtype)).abs() > self.scale[1].to(x.dtype))
            # Unlike a long event, a change of units leaves no stretch ordinary.
            stretches = F.pad((held & ~beyond).float(), (0, ORDINARY)).unfold(2, ORDINARY, 1).sum(3)
            strong = (beyond.sum(2, keepdim=True) > 0.9 * count) & (
                stretches.amax(2, True) < ORDINARY
            )
            off_scale = ((faint | strong) & watched)[:, self.measured]
            faulty = faulty | (2 * off_scale.sum(1, keepdim=True) > watched[self.measured].sum())
            # A case that lies to one side of the centre keeps its shape: the limits move with it.
            offset = self.center.clamp(low, high) - self.center
            x = x.clamp(*(self.limits[:, None] + offset).to(x.dtype))
        good = held & ~faulty
        seen = (good & watched).any(1) | (held.any(1) & ~watched.any())
        x, lost = torch.where(good, x, math.nan), ~good.any(2, keepdim=True)
        return Screened(x, lengths.clamp(min=1), seen, lost, faulty[..., 0], starts, empty=empty)

    def _step_by_step(self, x: Tensor, lengths: Tensor) -> Screened:
        """Apply only the rules that judge a step by itself: saturation, and too large a size."""
        held, watched = held_values(x, lengths), self.span[1] > self.span[0]
        limited = x.clamp(*self.limits.to(x.dtype))
        strong = ((x - self.center).abs() > self.scale[1]) & (limited != x) & watched
        return Screened(limited, lengths, held.any(1) & ~strong.any(1))

    @property
    def limits(self) -> Tensor:
        """Return (2, channels, 1): where values saturate."""
        if self.any_units:
            return torch.full_like(self.span, math.inf) * torch.tensor([-1, 1])[:, None, None]
        room = MARGIN * (self.span[1] - self.span[0]).nan_to_num(0, 0, 0)
        return torch.stack([self.span[0] - room, self.span[1] + room]).nan_to_num(0, 0, 0)

    def excess(self, panel: Panel) -> np.ndarray:
        """Return how far each case passes the limits, in training ranges."""
        excess, (floor, ceiling) = np.zeros(len(panel)), self.limits
        # For a channel that was constant, any change beyond float32's rounding counts.
        least = 1e-6 * self.span[1].abs().clamp(min=1) * (self.span[1] == self.span[0])
        floor, ceiling = floor - least, ceiling + least
        ranges = (self.span[1] - self.span[0]).maximum(least).nan_to_num(math.inf)
        for indices in panel.chunks():
            x = torch.from_numpy(panel.read(indices))
            low, high = _span(x, held_values(x, torch.tensor(panel.lengths[indices])))
            excess[indices] = ((floor - low).maximum(high - ceiling).relu() / ranges).amax((1, 2))
        return excess

    def _is_suspect(self, x: np.ndarray, lengths: np.ndarray) -> bool:
        """Whether `forward` might change anything. This overwrites the padding of x."""
        for short in np.flatnonzero(lengths < x.shape[2]):
            x[short, :, lengths[short] :] = x[short, :, lengths[short] - 1, None]
        low, high, (floor, ceiling) = x.min(2, keepdims=True), x.max(2, keepdims=True), self.limits
        (weakest, strongest), center = self.scale.numpy(), self.center.numpy()
        odd = (high == low) | (np.maximum(high, -low) < weakest)
        odd |= np.maximum(high - center, center - low) > strongest
        odd &= (self.span[1] > self.span[0]).numpy()
        filled = [x[..., end].any(1).all() for end in (0, -1)]
        outside = (low < floor.numpy()) | (high > ceiling.numpy())
        return bool((odd | outside).any()) or not (self.zero_ends.numpy() | filled).all()


def held_values(x: Tensor, lengths: Tensor | None) -> Tensor:
    return (
        ~x.isnan()
        if lengths is None
        else ~x.isnan() & (torch.arange(x.shape[2]) < lengths[:, None, None])
    )


def _span(x: Tensor, counted: Tensor) -> Tensor:
    """Return the least and the greatest of the counted values along the last axis, stacked."""
    low, high = torch.where(counted, x, math.inf), torch.where(counted, x, -math.inf)
    return torch.stack([low.amin(-1, True), high.amax(-1, True)])


def _block_spans(x: Tensor, size: int) -> Tensor:
    """Return (2, channels, blocks): the span of each `size` steps, or NaN if one is missing."""
    blocks = F.pad(x, (0, -x.shape[2] % size), value=math.nan).unflatten(2, (-1, size))
    return torch.stack([blocks.amin(3), blocks.amax(3)]).movedim(1, 2).flatten(2)


def _widen(span: Tensor, other: Tensor) -> None:
    span[0], span[1] = span[0].minimum(other[0]), span[1].maximum(other[1])
