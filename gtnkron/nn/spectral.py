"""The embedding of long series: spectra at three resolutions, and the waveform at two."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import brentq
from torch import Tensor, nn

from .layers import (
    Conv,
    ConvBlock,
    Linear,
    ceil_div,
    full_precision,
    max_pool,
    mean_pool,
    real_tokens,
    sinusoids,
)
from .series import Series, step_counts


def usual_stride(length: float) -> int:
    """Return a stride that gives about 64 tokens, and more where patches would pass 2,048 steps."""
    return 2 ** min(max(round(math.log2(length / 64)), 3), 10)


class Spectrum(nn.Module):
    """The log power of Hann windows of `size` steps, `hop` apart, in at most `n_bands` bands."""

    window: Tensor
    bands: Tensor

    def __init__(self, size: int, hop: int, n_bands: int) -> None:
        super().__init__()
        self.size, self.hop, self.n_bands = size, hop, min(n_bands, size // 2 + 1)
        window = np.hanning(size + 2)[1:-1] / size**0.5
        self.register_buffer("window", torch.tensor(window, dtype=torch.float32))
        self.register_buffer("bands", torch.tensor(_bands(size // 2 + 1, n_bands)).float())

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, channels, time) to (batch, ceil(time / hop), channels * bands)."""
        before = max(self.size - self.hop, 0) // 2
        after = max(self.size - self.hop, 0) - before + -x.shape[2] % self.hop
        frames = F.pad(x, (before, after)).unfold(2, self.size, self.hop)
        parts = torch.view_as_real(torch.fft.rfft(frames * self.window)).square_()
        with full_precision(x):  # float16 has too little range for powers.
            power = (parts[..., 0] + parts[..., 1]) @ self.bands
        return (power + 1e-6).log_().transpose(1, 2).flatten(2)


def _bands(n_bins: int, n_bands: int) -> np.ndarray:
    """Return (bins, bands) triangles: one bin wide at first, then wider by a constant ratio."""
    if n_bins <= n_bands:
        return np.eye(n_bins)
    steps = np.arange(n_bands - 1)
    ratio = brentq(lambda r: (r**steps).sum() - (n_bins - 1), 1, 4)
    centres = np.concatenate([[0], np.cumsum(ratio**steps)])
    return np.stack([np.interp(np.arange(n_bins), centres, peak) for peak in np.eye(n_bands)], 1)


class FilterBank(nn.Module):
    """Learned filters across all channels, which see the sign and phase that a spectrum drops.

    The series is first averaged over `smooth` steps. The filters then move `hop` at a time.
    """

    FILTERS, TAPS = 32, 33

    def __init__(self, n_channels: int, stride: int, smooth: int, hop: int) -> None:
        super().__init__()
        self.smooth, self.per_token = smooth, stride // (smooth * hop)
        self.filters = Conv(n_channels, self.FILTERS, self.TAPS, hop)
        self.norm = nn.LayerNorm(2 * self.FILTERS)

    def forward(self, x: Tensor) -> Tensor:
        """Return each token's largest and mean response, on a log scale."""
        x = x.unflatten(2, (-1, self.smooth)).mean(3) if self.smooth > 1 else x
        response = self.filters(x.mT).relu()
        pooled = [pool(response, self.per_token) for pool in (max_pool, mean_pool)]
        return self.norm((torch.cat(pooled, 2) + 0.05).log())


class Standard(nn.Module):
    """Standardise features by statistics that are measured once, before training."""

    center: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.center) / self.spread

    def adapt(self, rows: Tensor) -> None:
        variance, self.center = torch.var_mean(rows, 0, correction=0)
        self.spread = (variance + 0.003).sqrt()


def _divisor(stride: int, limit: int) -> int:
    """Return the largest divisor of `stride` that is at most `limit`, or 1."""
    return next(size for size in range(max(limit, 1), 0, -1) if stride % size == 0)


class SpectralEmbedding(nn.Module):
    """Embed each patch of a long series by its spectra and its waveform."""

    # The long window's hop, in tokens.
    SPAN = 8
    CLOCK_WAVES = 4

    def __init__(self, n_channels: int, d_model: int, patch_size: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        quarter, eighth = stride // _divisor(stride, 4), stride // _divisor(stride, 8)
        self.short = Spectrum(quarter, quarter, 16)
        self.middle = Spectrum(patch_size, stride, 48)
        self.long = Spectrum(self.SPAN * patch_size, self.SPAN * stride, 64)
        self.banks = nn.ModuleList(
            [
                FilterBank(n_channels, stride, 1, _divisor(stride, min(stride // 8, 32))),
                FilterBank(n_channels, stride, eighth, 1),
            ]
        )
        views = (self.short, self.short, self.middle, self.long)
        width = n_channels * sum(view.n_bands for view in views)
        self.standard_spectra, self.standard_level = Standard(width), Standard(2 * n_channels)
        self.from_clock = Linear(self.CLOCK_WAVES, d_model)
        self.from_spectra = Linear(width, d_model)
        self.from_waveform = Linear(4 * FilterBank.FILTERS, d_model)
        self.from_level = Linear(2 * n_channels, d_model)
        self.norm = nn.LayerNorm(d_model)
        self.blocks = nn.ModuleList(ConvBlock(d_model, dilation) for dilation in (1, 2))

    def forward(self, series: Series) -> Tensor:
        x, level = self._whole_tokens(series), series.standardized[1].flatten(1)
        h = self.from_spectra(self.standard_spectra(self._spectra(x)))
        h = h + self.from_waveform(torch.cat([bank(x) for bank in self.banks], 2))
        h = h + 0.5 * self.from_level(self.standard_level(level))[:, None]
        # Multiplying by the position lets a lone event carry its time through the pooling.
        h = F.gelu(self.norm(h)) * (1 + self.from_clock(self._clock(series, h.shape[1])))
        real = real_tokens(series.lengths, h.shape[1], self.stride)
        for block in self.blocks:
            h = block(h, real)
        return h + 0.1 * sinusoids(h)

    def adapt(self, sample: list[Series]) -> None:
        """Learn the usual range of each band and each level from the real tokens of `sample`."""
        rows = []
        for series in sample:
            spectra = self._spectra(self._whole_tokens(series))
            real = real_tokens(series.lengths, spectra.shape[1], self.stride)
            rows.append(spectra.flatten(0, 1) if real is None else spectra[real])
        self.standard_spectra.adapt(torch.cat(rows))
        self.standard_level.adapt(torch.cat([s.standardized[1].flatten(1) for s in sample]))

    def _whole_tokens(self, series: Series) -> Tensor:
        return F.pad(series.standardized[0], (0, -series.n_steps % self.stride))

    def _clock(self, series: Series, n_tokens: int) -> Tensor:
        """Return slow cosines of each token's share of the way through its case."""
        counts = step_counts(series.standardized[0], series.lengths)
        time = torch.arange(n_tokens, device=counts.device)[:, None] * self.stride / counts
        return (torch.pi * time * torch.arange(1, self.CLOCK_WAVES + 1, device=time.device)).cos()

    def _spectra(self, x: Tensor) -> Tensor:
        n_tokens = ceil_div(x.shape[2], self.stride)
        short = self.short(x).unflatten(1, (n_tokens, -1))
        long = self.long(x)[:, :, None].expand(-1, -1, self.SPAN, -1).flatten(1, 2)
        views = [short.mean(2), short.amax(2) - short.amin(2), self.middle(x), long[:, :n_tokens]]
        return torch.cat(views, 2)
