"""A summary of a series' spectra over time, which costs a small part of what the encoder does."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .backbone import FLOATS_PER_VALUE
from .layers import ceil_div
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
        bends = _bends(x, lengths, level[..., 1:].exp())
        for spectrum, lags in zip(self.spectra, self.lags, strict=True):
            assert isinstance(spectrum, Spectrum)
            powers = spectrum(scores).unflatten(2, (x.shape[1], -1)).transpose(1, 2).contiguous()
            n_windows = None if lengths is None else ceil_div(lengths, spectrum.hop)
            cells = F.pad(bends, (0, -x.shape[2] % spectrum.hop)).unflatten(2, (-1, spectrum.hop))
            weights = zero_steps(cells.mean(3) ** 4 + 1e-4, n_windows)
            parts += _statistics(powers, weights[:, :, None], lags)
        lost = self.is_silent(x, lengths) & ~self.rests
        return torch.cat(parts, 2).masked_fill(lost, math.nan).flatten(1)

    def is_silent(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return (zero_steps(x, lengths) == 0).all(2, keepdim=True)

    def activations(self, length: int) -> int:
        """Estimate how many floats one case of this length takes at once."""
        return FLOATS_PER_VALUE * self.config.n_channels * length + self.widths["summary"]


def _bends(x: Tensor, lengths: Tensor | None, spread: Tensor) -> Tensor:
    """Return 1 for each step at which a series bends, and 0 in padding and along a straight line.

    A bridged gap is such a line. Its windows have next to no power, and so must not count.
    """
    curvature = F.pad(zero_steps(x, lengths), (0, 2)).diff(n=2, dim=2).abs()
    return (curvature / (1e-4 * spread)).clamp(max=1)


def _statistics(powers: Tensor, weights: Tensor, lags: list[int]) -> list[Tensor]:
    """Sum up (batch, channels, windows, bands) with weights of (batch, channels, 1, windows).

    Each band gives its mean, its deviation, a soft maximum, its mean in the loud windows and in the
    quiet ones, and its mean change at each lag.
    """

    def average(values: Tensor, shares: Tensor) -> Tensor:
        return (shares @ values / shares.sum(3, keepdim=True))[:, :, 0]

    def change(lag: int) -> Tensor:
        sizes = (powers[:, :, lag:] - powers[:, :, :-lag]).abs()
        return average(sizes, weights[..., lag:] * weights[..., :-lag])

    mean = average(powers, weights)
    centred = (powers - mean[:, :, None]).clamp(-30, 30)
    loudness = centred.mean(3)[:, :, None]
    return [
        mean,
        average(centred.square(), weights).sqrt(),
        mean + 2 * average((centred / 2).exp(), weights).log(),
        average(powers, weights * loudness.exp()),
        average(powers, weights * (-loudness.clamp(min=-2)).exp()),
        *map(change, lags),
    ]
