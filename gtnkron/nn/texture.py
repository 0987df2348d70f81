"""Texture: how often the responses of short filters pass some thresholds, and their extremes.

Series are (batch, streams, time), where a stream is a channel or a blend of channels.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .layers import ceil_div, real_tokens
from .pretrained import PretrainedEncoder, mean_over_time, respond
from .series import Padded, hold_ends, pad_to_multiple, soft_log, stretch

FILTERS = PretrainedEncoder.FILTERS
# Each filter's responses are counted against this many thresholds, at each dilation.
THRESHOLDS = 4
# The features of one stream at one dilation: a share for each threshold, and two extremes.
WIDTH = (THRESHOLDS + 2) * FILTERS
# A threshold is a ramp over this share of the responses, so that features are continuous.
RAMP = 0.07
# Beyond this dilation, the series is averaged down instead.
MAX_DILATION = 4
# The finest dilations are left out until each reads at most this many training values.
MAX_VALUES = 2**20


def usual_dilations(n_series: int, length: int) -> tuple[int, ...]:
    """Return the distances between the filters' taps that suit so many series of this length."""
    steps = max(512, MAX_VALUES // n_series)
    dilations = [2**i for i in range(24) if i == 0 or length >= 24 * 2**i]
    return tuple(d for d in dilations if length <= steps * pooling(d))


def pooling(dilation: int) -> int:
    """Return how many steps are averaged into one before the filters read them."""
    return max(1, dilation // MAX_DILATION)


def activations(n_streams: int, length: int, dilations: Sequence[int]) -> int:
    """Estimate how many floats the responses of one case take at once."""
    return n_streams * length * (4 + 256 // pooling(dilations[0]))


def responses(x: Tensor, lengths: Tensor | None, filters: Tensor, dilation: int) -> Padded:
    """Return (batch, streams, time, filters), and which steps of each case's streams are real."""
    x, lengths = stretch(x - x[..., :1], lengths, -int(math.log2(pooling(dilation))))
    real = real_tokens(lengths, x.shape[2])
    found = respond(hold_ends(x, lengths), filters, min(dilation, MAX_DILATION))
    return found, real if real is None else real.repeat_interleave(x.shape[1], 0)


def blank_ramps(n_dilations: int, n_streams: int) -> Tensor:
    """Return (dilations, thresholds, start and end, streams, 1, filters)."""
    return torch.zeros(n_dilations, THRESHOLDS, 2, n_streams, 1, FILTERS)


def fit_ramps(sample: Sequence[Padded], filters: Tensor, dilations: Sequence[int]) -> Tensor:
    return torch.stack(
        [
            _ramps([responses(*batch, filters, dilation) for batch in sample], level)
            for level, dilation in enumerate(dilations)
        ]
    )


def _ramps(batches: list[Padded], level: int) -> Tensor:
    """Spread the thresholds over the quantiles of the responses, differently for each filter."""
    parts = []
    for found, real in batches:
        steps = found.transpose(1, 2)
        parts.append(steps.flatten(0, 1) if real is None else steps[real[:: found.shape[1]]])
    values = torch.cat(parts)
    values = values[torch.randperm(len(values))[:1024]].permute(1, 2, 0)
    values = torch.from_numpy(np.sort(values.contiguous().cpu())).to(values.device)
    n_streams, n_filters, n_values = values.shape
    shift = (0.618 * torch.arange(n_filters) + 0.37 * level) % 1
    middles = 0.01 + 0.98 * (torch.arange(THRESHOLDS) + shift[:, None]) / THRESHOLDS
    shares = (middles[..., None] + torch.tensor([-RAMP, RAMP]) / 2).clamp(0, 1).flatten(1)
    ranks = (shares * (n_values - 1)).long().expand(n_streams, -1, -1).to(values.device)
    ramps = values.gather(2, ranks).unflatten(2, (THRESHOLDS, 2)).permute(2, 3, 0, 1)
    least = 1e-4 + 0.002 * (ramps[-1, 1] - ramps[0, 0])
    return torch.stack([ramps[:, 0] - least, ramps[:, 1] + least], 1)[:, :, :, None]


def of_cases(
    x: Tensor, lengths: Tensor | None, filters: Tensor, dilations: Sequence[int], ramps: Tensor
) -> Tensor:
    """Return (batch, streams, features): the texture of each whole series."""
    parts = []
    for dilation, own in zip(dilations, ramps, strict=True):
        found, real = responses(x, lengths, filters, dilation)
        parts += _pool(found[:, :, None], real, own)
    return torch.cat(parts, 3)[:, :, 0]


def of_patches(
    x: Tensor,
    lengths: Tensor | None,
    filters: Tensor,
    dilations: Sequence[int],
    ramps: Tensor,
    stride: int,
) -> Tensor:
    """Return (batch, streams, patches, features). A case's last value fills its last patch."""
    x, parts = pad_to_multiple(hold_ends(x, lengths), stride), []
    for dilation, own in zip(dilations, ramps, strict=True):
        # Beside a longer case, more repeats follow. Alone, the filters' padding must equal them.
        size = pooling(dilation)
        real_steps = None if lengths is None or size == 1 else ceil_div(lengths, stride) * stride
        found = responses(x, real_steps, filters, dilation)[0]
        parts += _pool(found.unflatten(2, (-1, stride // size)), None, own)
    return torch.cat(parts, 3)


def join_patches(patches: Tensor, lengths: Tensor | None, n_steps: int, stride: int) -> Tensor:
    """From the texture of the patches, return that of each whole series."""
    weights = patch_weights(patches, lengths, n_steps, stride)
    means = (weights @ patches)[:, :, 0].unflatten(2, (-1, WIDTH))
    peaks = patches.unflatten(3, (-1, WIDTH))[..., THRESHOLDS * FILTERS :]
    if lengths is not None:
        peaks = torch.lerp(peaks[:, :, :1], peaks, weights.mT.sign()[..., None])
    return torch.cat([means[..., : THRESHOLDS * FILTERS], peaks.amax(2)], 3).flatten(2)


def patch_weights(patches: Tensor, lengths: Tensor | None, n_steps: int, stride: int) -> Tensor:
    """Return (batch or 1, 1, 1, patches): the share of a case's steps that lie in each patch."""
    starts = stride * torch.arange(patches.shape[2], device=patches.device).view(1, 1, 1, -1)
    counts = n_steps if lengths is None else lengths[:, None, None, None]
    return ((counts - starts).clamp(0, stride) / counts).to(patches.dtype)


def _pool(found: Tensor, real: Tensor | None, ramps: Tensor) -> list[Tensor]:
    """Sum up responses of (batch, streams, patches, time, filters) over their time."""

    def mean(values: Tensor) -> Tensor:
        return mean_over_time(values.flatten(0, 2), real).unflatten(0, (-1, *found.shape[1:3]))

    shares = [
        (mean(found.clamp(start[:, None], end[:, None])) - start) / (end - start)
        for start, end in ramps
    ]
    unit = ramps[-1, 1] - ramps[0, 0]
    if real is not None:  # This is `where`, in a form that the CPU vectorises.
        shown = real.view(*found.shape[:4], 1).to(found.dtype)
        found = torch.lerp(found[..., :1, :], found, shown)
    return [*shares, *(soft_log(2 * peak / unit) for peak in (found.amax(3), -found.amin(3)))]
