"""Views of the spectrum: broad bands over time, and every frequency of the whole case."""

import math
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..nn.layers import ceil_div
from ..nn.series import standardize, step_counts, zero_steps
from ..nn.spectral import Spectrum, usual_stride
from .plain import View

# A band's change is measured between windows this far apart.
LAGS = (1, 2, 4, 8)
# The level is repeated to fill one feature in this many, or it would count for nothing.
LEVEL_EVERY = 20


class Lines(View):
    """The log power at every frequency, in windows of `size` steps."""

    max_streams = 16

    def __init__(self, n_streams: int, size: int) -> None:
        super().__init__(n_streams, size=size)
        self.size, self.width = size, n_streams * (size // 2 + 1)

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self | None:
        return cls(n_streams, 2 ** min(math.ceil(math.log2(length)), 13)) if length >= 32 else None

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        counts, steps = step_counts(x, lengths), torch.arange(x.shape[2], device=x.device) + 0.5
        # Fading both ends keeps a strong line from leaking over a faint one.
        fade = (8 * torch.minimum(steps, counts - steps) / counts).clamp(0, 1)
        faded = standardize(x, lengths)[0] * (fade * math.pi / 2).sin().square()
        windows = F.pad(faded, (0, -x.shape[2] % self.size)).unflatten(2, (-1, self.size))
        parts = torch.view_as_real(torch.fft.rfft(windows)).square().sum(2)
        return ((parts[..., 0] + parts[..., 1]) / counts + 1e-6).log()


class Common(Lines):
    """The log power of the strongest blend of many channels, in which their own noise cancels."""

    max_streams = 1

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self | None:
        return cls(n_streams, 2 ** min(math.ceil(math.log2(length)), 6)) if length >= 16 else None


class Bands(View):
    """Statistics of each band's log power over time, at three resolutions.

    `length` is the usual length of a case. A change that a case is too short to show is NaN.
    """

    max_streams = 64

    def __init__(self, n_streams: int, length: int) -> None:
        super().__init__(n_streams, length=length)
        stride = usual_stride(length)
        short = max(stride // 4, 4)
        spectra = [
            Spectrum(short, short, 16),
            Spectrum(2 * stride, stride, 48),
            Spectrum(16 * stride, 8 * stride, 64),
        ]
        self.spectra = nn.ModuleList(spectra)
        self.lags = [[n for n in LAGS if n < ceil_div(length, s.hop)] for s in spectra]
        width = sum(s.n_bands * (5 + len(n)) for s, n in zip(spectra, self.lags, strict=True))
        self.n_levels = ceil_div(width, 2 * LEVEL_EVERY)
        self.width = n_streams * (width + 2 * self.n_levels)

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self | None:
        return cls(n_streams, length) if length >= 256 else None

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
        return torch.cat(parts, 2)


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
