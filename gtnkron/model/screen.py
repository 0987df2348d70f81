"""Tell a sensor's faults from data, by what each channel looked like in training.

Whatever lies far outside that becomes missing: single values, a whole channel, or the whole case.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..data.panel import Panel

# A limit lies this many times beyond the training cases, and up to as much again for a heavy tail.
MARGIN = 4
# A few training cases that lie this many times beyond the rest of their class are faults too.
GAP, FEW = 30, 0.05
# A channel is lost once this share of its values is out of range.
OUT_OF_RANGE = 0.2
# It is stuck once its share of repeated values has gone this far from the training's largest to 1.
STUCK = 0.4
# Fewer faulty or repeated values than this prove nothing about a channel.
EVIDENCE = 4


class Screened(NamedTuple):
    x: Tensor
    lengths: Tensor | None
    """None if nothing is padded."""
    seen: Tensor | None
    """(batch, time): the steps with a usable value in some channel. None if nothing is missing."""
    starts: Tensor | None = None
    """The steps of padding that were taken off the front of each case."""


class Extent(NamedTuple):
    """What the values of each channel of each case look like, each (batch, channels, 1)."""

    low: Tensor
    high: Tensor
    repeats: Tensor
    n_values: Tensor


def _measure(x: Tensor, counted: Tensor) -> Extent:
    low, high = torch.where(counted, x, math.inf), torch.where(counted, x, -math.inf)
    repeated = (x[..., 1:] == x[..., :-1]) & counted[..., 1:]
    return Extent(low.amin(2, True), high.amax(2, True), _count(repeated), _count(counted))


def _count(flags: Tensor) -> Tensor:
    return flags.sum(2, keepdim=True, dtype=torch.int32)


class Screen(nn.Module):
    """Each channel's limits, in the data's own units. With `any_units`, it has none on size."""

    low: Tensor
    high: Tensor
    """The range of real values."""
    faintest: Tensor
    """The least that a working channel moves in a case of `length` steps."""
    repeats: Tensor
    """The largest share of its values that may equal the one before."""
    watched: Tensor
    """Whether the channel varied in training at all."""
    length: Tensor
    zero_ends: Tensor
    """Whether a training case began with zeros, and whether one ended so. If not, they pad."""

    def __init__(self, n_channels: int, any_units: bool) -> None:
        super().__init__()
        self.any_units = any_units
        nothing = {"low": math.inf, "high": -math.inf, "faintest": math.inf, "repeats": 0.0}
        for name, value in nothing.items():
            self.register_buffer(name, torch.full((n_channels, 1), value, dtype=torch.float64))
        self.register_buffer("watched", torch.zeros(n_channels, 1, dtype=torch.bool))
        self.register_buffer("length", torch.ones((), dtype=torch.int64))
        self.register_buffer("zero_ends", torch.zeros(2, dtype=torch.bool))

    def learn(self, panel: Panel, strata: np.ndarray) -> None:
        """Widen the limits to hold these cases. Each stratum may be as extreme as it likes."""
        chunks, parts = list(panel.chunks()), []
        for indices in chunks:
            x, lengths = panel.read(indices), panel.lengths[indices]
            self.zero_ends |= torch.tensor(_zero_ends(x, lengths))
            counted = ~np.isnan(x) & (np.arange(x.shape[2]) < lengths[:, None, None])
            values, flags = torch.from_numpy(x), torch.from_numpy(counted)
            extent = _measure(values, flags)
            parts.append(torch.cat([*extent, _is_sustained(values, flags, extent)], 2).double())
        low, high, repeats, n_values, sustained = torch.cat(parts).unbind(2)
        members = torch.from_numpy(strata[np.concatenate(chunks)])
        center = ((low + high) / 2).nanmedian(0).values.nan_to_num()
        reach = _limit(
            torch.maximum(high - center, center - low).log(), members, sustained > 0
        ).exp()
        faintest = (-_limit(-(high - low).log(), members, n_values > 0)).exp().nan_to_num(posinf=0)
        share = (repeats / (n_values - 1).clamp(min=1)).amax(0)

        self.watched |= (reach > 0)[:, None]
        if self.any_units:
            reach, faintest = reach + math.inf, 0 * faintest
        self.low = self.low.minimum((center - reach)[:, None])
        self.high = self.high.maximum((center + reach)[:, None])
        self.faintest = self.faintest.minimum(faintest[:, None])
        self.repeats = self.repeats.maximum((share + STUCK * (1 - share))[:, None])
        self.length = self.length.clamp(min=int(np.median(panel.lengths)))

    def load(self, panel: Panel, indices: np.ndarray) -> Screened:
        """Read some cases, and screen them if a quick look finds anything amiss."""
        x, lengths, seen, starts = panel.read(indices), panel.lengths[indices], None, None
        suspect = panel.has_gaps or self._suspects(x, lengths)
        values, kept = torch.from_numpy(x), torch.from_numpy(lengths)
        if suspect:
            values, kept, seen, starts = self(values, kept)
        return Screened(values, kept if kept.numpy().min() < x.shape[2] else None, seen, starts)

    def forward(self, x: Tensor, lengths: Tensor, align: bool = True) -> Screened:
        """Put NaN in place of faults, and take padding off the end and, to `align`, the front."""
        counts, starts = torch.arange(1, x.shape[2] + 1), None
        if align:
            data = (x != 0).any(1) | self.zero_ends[0]
            starts = torch.where(data, counts - 1, x.shape[2]).amin(1).minimum(lengths - 1)
            steps = (counts - 1 + starts[:, None, None]).clamp(max=x.shape[2] - 1)
            x, lengths = x.gather(2, steps.expand(-1, x.shape[1], -1)), lengths - starts
        held = ~x.isnan() & (counts <= lengths[:, None, None])
        good = held & (x >= self.low.to(x.dtype)) & (x <= self.high.to(x.dtype))
        filled = (good & ((x != 0) | self.zero_ends[1])).any(1)
        lengths = (counts * filled).amax(1)
        inside = counts <= lengths[:, None, None]
        # Past that end, one value over and over is padding, and values that move are faults.
        moving = torch.cat([held[..., :1], x[..., 1:] != x[..., :-1]], 2)
        good, n_faults = good & inside, _count(held & ~good & (inside | moving))

        extent = _measure(x, good)
        many = (n_faults >= EVIDENCE) & (n_faults > OUT_OF_RANGE * (n_faults + extent.n_values))
        too_strong = many | (n_faults > extent.n_values)
        off_scale = (too_strong | self._is_faint(extent)) & self.watched
        # If most channels are in other units, the rest are too.
        other_units = 2 * off_scale.sum(1, keepdim=True) > self.watched.sum()
        good = good & ~(off_scale | other_units | self._is_stuck(extent))
        seen = (good & self.watched).any(1) | (inside[:, 0] & ~self.watched.any())
        return Screened(torch.where(good, x, math.nan), lengths.clamp(min=1), seen, starts)

    def _suspects(self, x: np.ndarray, lengths: np.ndarray) -> bool:
        """Whether `forward` might find anything. This overwrites the padding of x."""
        padding = x.shape[2] - lengths
        for short in padding.nonzero()[0]:
            x[short, :, lengths[short] :] = x[short, :, lengths[short] - 1, None]
        low, high = x.min(2, keepdims=True), x.max(2, keepdims=True)
        faint = (high > low) & (high - low < self.faintest.numpy())
        if (faint | (low < self.low.numpy()) | (high > self.high.numpy())).any():
            return True
        repeated = x[..., 1:] == x[..., :-1]
        if np.count_nonzero(repeated) >= x.shape[1] * padding.sum() + EVIDENCE:
            repeats = np.count_nonzero(repeated, 2) - padding[:, None]
            if (repeats > self.repeats.numpy().T * (lengths[:, None] - 1)).any():
                return True
        filled = [x[..., end].any(1).all() for end in (0, -1)]
        return not (self.zero_ends.numpy() | filled).all()

    def _is_faint(self, extent: Extent) -> Tensor:
        """A short stretch of a slow signal moves little, so less is asked of it."""
        movement, share = extent.high - extent.low, extent.n_values / self.length
        return (movement > 0) & (movement < self.faintest * share.clamp(max=1) ** 2)

    def _is_stuck(self, extent: Extent) -> Tensor:
        allowed = self.repeats * (extent.n_values - 1)
        return (extent.repeats >= EVIDENCE) & (extent.repeats > allowed)


def _is_sustained(x: Tensor, counted: Tensor, extent: Extent) -> Tensor:
    """Whether a channel uses its range throughout, and not just in a few values."""
    margin = (extent.high - extent.low) / 20
    above, below = x > extent.low + margin, x < extent.high - margin
    fewer = _count(above & counted).minimum(_count(below & counted))
    return (fewer >= EVIDENCE) & (fewer > OUT_OF_RANGE * extent.n_values)


def _limit(logs: Tensor, strata: Tensor, sustained: Tensor) -> Tensor:
    """From (cases, channels) sizes on a log scale, return each channel's upper limit.

    A size that two cases sustain is data, however far it lies beyond the rest.
    """
    logs = torch.where(logs.isfinite(), logs, -math.inf)
    tops = list(torch.where(sustained, logs, -math.inf).sort(0).values[-2:-1])
    for stratum in strata.unique():
        own = logs[strata == stratum]
        top = own.topk(
            min(len(own), 1 + max(math.ceil(FEW * len(own)), min(2, len(own) // 3))), 0
        ).values
        past_gap = (top[:-1] - top[1:] > math.log(GAP)) & top[1:].isfinite()
        tops.append(torch.cat([top[:1], torch.where(past_gap, top[1:], math.inf)]).amin(0))
    largest = torch.stack(tops).amax(0)
    finite = torch.where(logs.isfinite(), logs, math.nan).numpy()
    tail = largest - torch.from_numpy(_upper_tenth(finite))
    return largest + tail.nan_to_num(0).clamp(0, math.log(MARGIN)) + math.log(MARGIN)


def _upper_tenth(values: np.ndarray) -> np.ndarray:
    """Return each column's 90th percentile, without its NaN."""
    ranks = 0.9 * (np.count_nonzero(~np.isnan(values), 0) - 1).clip(min=0)
    return np.sort(values, 0)[ranks.astype(int), np.arange(values.shape[1])]


def _zero_ends(x: np.ndarray, lengths: np.ndarray) -> list[bool]:
    ends = x[..., 0], x[np.arange(len(x)), :, lengths - 1]
    return [not np.nan_to_num(end[~np.isnan(end).all(1)]).any(1).all() for end in ends]


def report_unusable(usable: np.ndarray, outcome: str, name: str = "X") -> None:
    """Raise if no case is usable, and warn once if some are not."""
    if usable.all():
        return
    cause = (
        "every channel is missing, stuck, or far stronger or weaker than in any training case. "
        "Check the units, the offsets and the sensors"
    )
    if not usable.any():
        raise ValueError(f"No case in {name} is usable: {cause}, or train on such data too.")
    cases = np.flatnonzero(~usable).tolist()
    more = f" and {len(cases) - 20:,} more" if len(cases) > 20 else ""
    warnings.warn(f"Cases {cases[:20]}{more} get {outcome}, since {cause}.", stacklevel=4)
