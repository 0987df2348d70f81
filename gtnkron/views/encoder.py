"""The two views that the pretrained encoder gives."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..nn.layers import ceil_div, real_tokens
from ..nn.pretrained import PretrainedEncoder, mean_over_time, pad_to_multiple
from ..nn.series import Padded, hold_ends, soft_log, standardize
from .base import View

FILTERS = PretrainedEncoder.FILTERS
# Each filter's responses are counted against this many thresholds, at each dilation.
THRESHOLDS = 4
# A threshold is a ramp over this share of the responses, so that features are continuous.
RAMP = 0.07
# Beyond this dilation, the series is averaged down instead.
MAX_DILATION = 4
# The texture leaves out its finest dilations until each reads at most this many training values.
MAX_VALUES = 2**20


class EncoderView(View):
    def __init__(self, n_streams: int, **settings: Any) -> None:
        super().__init__(n_streams, **settings)
        self.encoder = PretrainedEncoder()

    def _respond(self, x: Tensor, lengths: Tensor | None, dilation: int) -> Padded:
        """Return the filters' responses, and which steps of each case's streams are real."""
        x, lengths = _stretch(x - x[..., :1], lengths, -int(math.log2(_pooling(dilation))))
        responses = self.encoder.respond(hold_ends(x, lengths), min(dilation, MAX_DILATION))
        real = real_tokens(lengths, x.shape[2])
        return responses, real if real is None else real.repeat_interleave(x.shape[1], 0)


class Texture(EncoderView):
    """How often each filter's response passes each threshold, and its extremes.

    `dilations` are the distances between the taps of the filters.
    """

    max_streams = 16
    ramps: Tensor
    """(dilations, thresholds, 2, streams, 1, filters): where each ramp starts and ends."""

    def __init__(self, n_streams: int, dilations: Sequence[int]) -> None:
        super().__init__(n_streams, dilations=tuple(dilations))
        self.dilations = dilations
        self.width = n_streams * len(dilations) * FILTERS * (THRESHOLDS + 2)
        ramps = torch.zeros(len(dilations), THRESHOLDS, 2, n_streams, 1, FILTERS)
        self.register_buffer("ramps", ramps)

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self:
        steps = max(512, MAX_VALUES // (n_cases * n_streams))
        dilations = [2**i for i in range(24) if i == 0 or length >= 24 * 2**i]
        return cls(n_streams, [d for d in dilations if length <= steps * _pooling(d)])

    def fit(self, sample: Sequence[Padded]) -> None:
        self.encoder.load_shipped()
        for level, dilation in enumerate(self.dilations):
            self.ramps[level] = _ramps([self._respond(*batch, dilation) for batch in sample], level)

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        pairs = zip(self.dilations, self.ramps, strict=True)
        return torch.cat([self._pool(*self._respond(x, lengths, d), r) for d, r in pairs], 2)

    def activations(self, length: int) -> int:
        return self.n_streams * length * (4 + 256 // _pooling(self.dilations[0])) + self.width

    def _pool(self, responses: Tensor, real: Tensor | None, ramps: Tensor) -> Tensor:
        def mean(values: Tensor) -> Tensor:
            return mean_over_time(values.flatten(0, 1), real).unflatten(0, (-1, self.n_streams, 1))

        shares = [
            (mean(responses.clamp(start, end)) - start) / (end - start) for start, end in ramps
        ]
        unit = ramps[-1, 1] - ramps[0, 0]
        if real is not None:  # This is `where`, in a form that the CPU vectorises.
            shown = real.view(*responses.shape[:3], 1).to(responses.dtype)
            responses = torch.lerp(responses[:, :, :1], responses, shown)
        peaks = responses.amax(2, keepdim=True), -responses.amin(2, keepdim=True)
        extremes = [soft_log(2 * peak / unit) for peak in peaks]
        return torch.cat([*shares, *extremes], 3)[:, :, 0]


class Shape(EncoderView):
    """Every layer of the encoder, pooled over time.

    `octaves` are the powers of two by which the series is stretched before it is read.
    """

    max_streams = 4
    log_gains: Tensor
    """(octaves, streams, filters)."""

    def __init__(self, n_streams: int, octaves: Sequence[int]) -> None:
        super().__init__(n_streams, octaves=tuple(octaves))
        self.octaves = octaves
        self.width = n_streams * len(octaves) * PretrainedEncoder.N_FEATURES
        self.register_buffer("log_gains", torch.zeros(len(octaves), n_streams, FILTERS))

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self:
        # Long series are read at 160 to 320 steps. Short ones are doubled, until they have 80.
        octave = math.ceil(math.log2(160 / length))
        return cls(n_streams, [octave if octave <= 1 else min(octave - 1, 3)])

    def fit(self, sample: Sequence[Padded]) -> None:
        self.encoder.load_shipped()
        for level, octave in enumerate(self.octaves):
            scores = [_stretch(standardize(x, n)[0], n, octave) for x, n in sample]
            rows = [self.encoder.gains(*self._respond(*batch, 1)) for batch in scores]
            self.log_gains[level] = torch.cat(rows).mean(0)

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        scores, pairs = standardize(x, lengths)[0], zip(self.octaves, self.log_gains, strict=True)
        return torch.cat(
            [self.encoder(*_stretch(scores, lengths, o), g.exp()) for o, g in pairs], 2
        )

    def activations(self, length: int) -> int:
        return int(self.n_streams * length * (4 + 256 * 2.0 ** max(self.octaves))) + self.width


def _pooling(dilation: int) -> int:
    return max(1, dilation // MAX_DILATION)


def _stretch(x: Tensor, lengths: Tensor | None, octave: int) -> Padded:
    """Make series 2 ** `octave` times as long, by drawing lines or by averaging."""
    factor = 2 ** abs(octave)
    if octave > 0:
        x = F.interpolate(hold_ends(x, lengths), scale_factor=float(factor), mode="linear")
        return x, None if lengths is None else lengths * factor
    if octave < 0:
        x = F.avg_pool1d(pad_to_multiple(hold_ends(x, lengths), factor), factor)
        return x, None if lengths is None else ceil_div(lengths, factor)
    return x, lengths


def _ramps(batches: list[Padded], level: int) -> Tensor:
    """Spread the thresholds over the quantiles of the responses, differently for each filter."""
    parts = []
    for responses, real in batches:
        steps = responses.transpose(1, 2)
        parts.append(steps.flatten(0, 1) if real is None else steps[real[:: responses.shape[1]]])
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
