"""Four views of a series, as features for a closed-form head. Two use the pretrained encoder."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import ceil_div, real_tokens
from .pretrained import PretrainedEncoder, max_over_time, mean_over_time, pad_to_multiple
from .series import Padded, hold_ends, resample, soft_log, standardize, zero_steps

# More channels than this are blended into this many streams, along their principal axes.
MAX_STREAMS = 32
# Each filter's responses are counted against this many thresholds, at each dilation.
THRESHOLDS = 4
# A threshold is a ramp over this share of the responses, so that features are continuous.
RAMP = 0.07
# Beyond this dilation, the series is averaged down instead.
MAX_DILATION = 4


@dataclass(frozen=True)
class ViewsConfig:
    n_channels: int
    dilations: tuple[int, ...]
    """The distances between the taps of the filters, for the texture."""
    octaves: tuple[int, ...]
    """The powers of two by which the series is stretched for the encoder, for the shape."""
    n_points: int
    """The points of the outline."""

    @classmethod
    def of(cls, n_channels: int, length: int) -> "ViewsConfig":
        dilations = tuple(2**i for i in range(20) if i == 0 or length >= 24 * 2**i)
        # From 80 steps to under 640. Stretching by more than two adds nothing but cost.
        lowest = min(math.ceil(math.log2(80 / length)), 3)
        octaves = tuple(range(lowest, max(lowest, min(lowest + 2, 1)) + 1))
        return cls(n_channels, dilations, octaves, min(length, 256))

    @property
    def n_streams(self) -> int:
        return min(self.n_channels, MAX_STREAMS)

    @property
    def widths(self) -> dict[str, int]:
        """Return the number of features in each view."""
        texture = len(self.dilations) * PretrainedEncoder.FILTERS * (THRESHOLDS + 2)
        shape = len(self.octaves) * PretrainedEncoder.N_FEATURES
        views = {"texture": texture, "shape": shape, "outline": self.n_points, "level": 2}
        return {view: self.n_streams * width for view, width in views.items()}


class Views(nn.Module):
    """Maps scaled series to their texture, shape, outline and level, side by side.

    The features of a channel that is lost, and so all zeros, are NaN.
    """

    blend: Tensor | None
    ramps: Tensor
    """(dilations, thresholds, 2, streams, 1, filters): where each ramp starts and ends."""
    log_gains: Tensor
    """(octaves, streams, filters)."""
    rests: Tensor
    """(streams, 1): whether all zeros occurred in training, and so is data and no loss."""

    def __init__(self, config: ViewsConfig) -> None:
        super().__init__()
        self.config, self.widths, self.encoder = config, config.widths, PretrainedEncoder()
        streams, filters = config.n_streams, PretrainedEncoder.FILTERS
        self.register_buffer("rests", torch.zeros(streams, 1, dtype=torch.bool))
        blended = streams < config.n_channels
        self.register_buffer("blend", torch.zeros(streams, config.n_channels) if blended else None)
        ramps = torch.zeros(len(config.dilations), THRESHOLDS, 2, streams, 1, filters)
        self.register_buffer("ramps", ramps)
        self.register_buffer("log_gains", torch.zeros(len(config.octaves), streams, filters))

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        x = self._streams(x, lengths)
        scores, level = standardize(x, lengths)
        shapes = [
            self.encoder(*_stretch(scores, lengths, octave), log_gains.exp())
            for octave, log_gains in zip(self.config.octaves, self.log_gains, strict=True)
        ]
        textures = [
            self._texture(x, lengths, dilation, ramps)
            for dilation, ramps in zip(self.config.dilations, self.ramps, strict=True)
        ]
        outline = resample(scores, lengths, self.config.n_points)
        views = [torch.cat(textures, 2), torch.cat(shapes, 2), outline, level]
        lost = torch.zeros_like(level[..., :1]).masked_fill(
            (x == 0).all(2, keepdim=True) & ~self.rests, math.nan
        )
        return torch.cat([(view + lost).flatten(1) for view in views], 1)

    def is_silent(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return (self._streams(x, lengths) == 0).all(2, keepdim=True)

    def activations(self, length: int) -> int:
        """Estimate how many floats one case of this length takes at once."""
        steps = length * 2 ** max(0, *self.config.octaves)
        return 4 * self.config.n_channels * length + 256 * self.config.n_streams * steps

    @torch.no_grad()
    def adapt(self, sample: Sequence[Padded]) -> None:
        """Set the blend, the thresholds and the gains from some batches of training cases."""
        if self.blend is not None:
            steps = torch.cat([zero_steps(*batch).mT.flatten(0, 1) for batch in sample])
            self.blend[: len(steps)] = torch.svd_lowrank(steps, min(len(steps), MAX_STREAMS))[2].T
        sample = [(self._streams(x, lengths), lengths) for x, lengths in sample]
        for level, dilation in enumerate(self.config.dilations):
            self.ramps[level] = _ramps([self._respond(*batch, dilation) for batch in sample], level)
        for level, octave in enumerate(self.config.octaves):
            rows = []
            for x, lengths in sample:
                scores = _stretch(standardize(x, lengths)[0], lengths, octave)
                rows.append(self.encoder.gains(*self._respond(*scores, 1)))
            self.log_gains[level] = torch.cat(rows).mean(0)

    def _streams(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        x = zero_steps(x, lengths)
        return x if self.blend is None else self.blend @ x

    def _respond(self, x: Tensor, lengths: Tensor | None, dilation: int) -> Padded:
        """Return the filters' responses, and which steps of each case's streams are real."""
        octave = -int(math.log2(max(1, dilation // MAX_DILATION)))
        x, lengths = _stretch(x - x[..., :1], lengths, octave)
        responses = self.encoder.respond(hold_ends(x, lengths), min(dilation, MAX_DILATION))
        real = real_tokens(lengths, x.shape[2])
        return responses, real if real is None else real.repeat_interleave(x.shape[1], 0)

    def _texture(self, x: Tensor, lengths: Tensor | None, dilation: int, ramps: Tensor) -> Tensor:
        """Return how often each filter's response passes each threshold, and its extremes."""
        responses, real = self._respond(x, lengths, dilation)

        def pool(function: Callable[..., Tensor], values: Tensor) -> Tensor:
            return function(values.flatten(0, 1), real).unflatten(0, (-1, x.shape[1], 1))

        shares = [
            (pool(mean_over_time, responses.clamp(start, end)) - start) / (end - start)
            for start, end in ramps
        ]
        unit = ramps[-1, 1] - ramps[0, 0]
        extremes = [soft_log(2 * pool(max_over_time, r) / unit) for r in (responses, -responses)]
        return torch.cat([*shares, *extremes], 3)[:, :, 0]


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
    values = values[torch.randperm(len(values))[:1024]].permute(1, 2, 0).sort(2).values
    n_streams, n_filters, n_values = values.shape
    shift = (0.618 * torch.arange(n_filters) + 0.37 * level) % 1
    middles = 0.01 + 0.98 * (torch.arange(THRESHOLDS) + shift[:, None]) / THRESHOLDS
    shares = (middles[..., None] + torch.tensor([-RAMP, RAMP]) / 2).clamp(0, 1).flatten(1)
    ranks = (shares * (n_values - 1)).long().expand(n_streams, -1, -1).to(values.device)
    ramps = values.gather(2, ranks).unflatten(2, (THRESHOLDS, 2)).permute(2, 3, 0, 1)
    least = 1e-4 + 0.002 * (ramps[-1, 1] - ramps[0, 0])
    return torch.stack([ramps[:, 0] - least, ramps[:, 1] + least], 1)[:, :, :, None]
