"""A summary of a series' spectra over time, which costs a small part of what the encoder does."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .backbone import FLOATS_PER_VALUE
from .layers import ceil_div, real_tokens
from .series import standardize, zero_steps
from .spectral import Spectrum, usual_stride

# A band's change is measured between windows this far apart.
LAGS = (1, 2, 4, 8)
# The level is repeated to fill one feature in this many, or it would count for nothing.
LEVEL_EVERY = 20


@dataclass(frozen=True)
class SummaryConfig:
    n_channels: int
    length: int
    """The usual length of a case."""


class Summary(nn.Module):
    """Maps scaled series to statistics of each band's log power, at three resolutions.

    The features of a channel that is lost, and so all zeros, are NaN. So is a change that a case is
    too short to show.
    """

    rests: Tensor
    """(channels, 1): whether all zeros occurred in training, and so is data and no loss."""

    def __init__(self, config: SummaryConfig) -> None:
        super().__init__()
        self.config, stride = config, usual_stride(config.length)
        short = max(stride // 4, 4)
        spectra = [
            Spectrum(short, short, 16),
            Spectrum(2 * stride, stride, 48),
            Spectrum(16 * stride, 8 * stride, 64),
        ]
        self.spectra = nn.ModuleList(spectra)
        self.lags = [[n for n in LAGS if n < ceil_div(config.length, s.hop)] for s in spectra]
        width = sum(s.n_bands * (5 + len(n)) for s, n in zip(spectra, self.lags, strict=True))
        self.n_levels = ceil_div(width, 2 * LEVEL_EVERY)
        self.widths = {"summary": config.n_channels * (width + 2 * self.n_levels)}
        self.register_buffer("rests", torch.zeros(config.n_channels, 1, dtype=torch.bool))

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        scores, level = standardize(x, lengths)
        parts = [level.repeat(1, 1, self.n_levels)]
        for spectrum, lags in zip(self.spectra, self.lags, strict=True):
            assert isinstance(spectrum, Spectrum)
            powers = spectrum(scores).unflatten(2, (x.shape[1], -1)).transpose(1, 2).contiguous()
            real = real_tokens(lengths, powers.shape[2], spectrum.hop)
            real = torch.ones_like(powers[:, 0, :, 0]) if real is None else real.to(powers.dtype)
            parts += _statistics(powers, real[:, None, None], lags)
        lost = self.is_silent(x, lengths) & ~self.rests
        return torch.cat(parts, 2).masked_fill(lost, math.nan).flatten(1)

    def is_silent(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return (zero_steps(x, lengths) == 0).all(2, keepdim=True)

    def activations(self, length: int) -> int:
        """Estimate how many floats one case of this length takes at once."""
        return FLOATS_PER_VALUE * self.config.n_channels * length + self.widths["summary"]


def _statistics(powers: Tensor, real: Tensor, lags: list[int]) -> list[Tensor]:
    """Sum up (batch, channels, windows, bands) over the windows that `real` marks with ones.

    Each band gives its mean, its deviation, a soft maximum, its mean in the loud windows and in the
    quiet ones, and its mean change at each lag.
    """

    def average(values: Tensor, weights: Tensor) -> Tensor:
        return (weights @ values / weights.sum(3, keepdim=True))[:, :, 0]

    mean = average(powers, real)
    centred = (powers - mean[:, :, None]).clamp(-30, 30)
    loudness = centred.mean(3)[:, :, None]
    return [
        mean,
        average(centred.square(), real).sqrt(),
        mean + 2 * average((centred / 2).exp(), real).log(),
        average(powers, real * loudness.exp()),
        average(powers, real * (-loudness).exp()),
        *(average((powers[:, :, n:] - powers[:, :, :-n]).abs(), real[..., n:]) for n in lags),
    ]
