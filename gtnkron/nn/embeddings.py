"""From series to tokens. An embedding of time gives a token for every `stride` steps."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Conv, ConvBlock, Linear, max_pool, real_tokens, sinusoids, zero_tokens
from .series import Series, deviation, resample, soft_log, step_counts, zero_steps


class StepEmbedding(nn.Module):
    """The GTN paper's embedding of each step: linear, tanh, then sinusoidal positions."""

    def __init__(self, n_channels: int, d_model: int) -> None:
        super().__init__()
        self.linear = Linear(n_channels, d_model)

    def forward(self, series: Series) -> Tensor:
        tokens = self.linear(series.values.mT).tanh()
        return tokens + sinusoids(tokens)


class ChannelEmbedding(nn.Module):
    """The GTN paper's embedding of each channel: linear over all `length` steps, then tanh."""

    def __init__(self, length: int, d_model: int) -> None:
        super().__init__()
        self.linear = Linear(length, d_model)

    def forward(self, series: Series) -> Tensor:
        padding = self.linear.in_features - series.n_steps
        return self.linear(F.pad(series.values, (0, padding))).tanh()


class OutlineEmbedding(nn.Module):
    """Embed each channel by its coarse shape, its level and its identity, at any length."""

    POINTS = 32

    def __init__(self, n_channels: int, d_model: int) -> None:
        super().__init__()
        self.linear = Linear(self.POINTS + 2, d_model)
        self.identity = nn.Parameter(torch.empty(n_channels, d_model).uniform_(-0.9, 0.9))

    def forward(self, series: Series) -> Tensor:
        scores, level = series.standardized
        outline = resample(scores, series.lengths, self.POINTS)
        return self.linear(torch.cat([outline, 2 * level], 2)) + self.identity


class PatchEmbedding(nn.Module):
    """PatchTST's embedding: linear over each patch, plus a learned vector for each position."""

    def __init__(
        self, n_channels: int, d_model: int, patch_size: int, stride: int, n_tokens: int
    ) -> None:
        super().__init__()
        self.patch_size, self.stride = patch_size, stride
        self.linear = Linear(n_channels * patch_size, d_model)
        self.positions = nn.Parameter(torch.empty(n_tokens, d_model).uniform_(-0.02, 0.02))

    def forward(self, series: Series) -> Tensor:
        x = F.pad(series.values, (0, self.patch_size - 1))
        patches = x.unfold(2, self.patch_size, self.stride).transpose(1, 2).flatten(2)
        return self.linear(patches) + self.positions[: patches.shape[1]]


class ConvEmbedding(nn.Module):
    """Embed short series by dilated convolutions over their values, shape and slope."""

    def __init__(self, n_channels: int, d_model: int, patch_size: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.fine_stride = stride if stride % 2 else stride // 2
        self.stem = Conv(3 * n_channels + 1, d_model, patch_size | 1, self.fine_stride)
        self.level = Linear(2 * n_channels, d_model)
        self.norm = nn.LayerNorm(d_model)
        self.fine = ConvBlock(d_model, dilation=1)
        self.coarse = nn.ModuleList(ConvBlock(d_model, dilation) for dilation in (2, 4))

    def forward(self, series: Series) -> Tensor:
        level = self.level(series.standardized[1].flatten(1))
        h = F.gelu(self.norm(self.stem(self._views(series)) + level[:, None]))
        real = real_tokens(series.lengths, h.shape[1], self.fine_stride)
        h = zero_tokens(self.fine(h, real), real)
        if self.fine_stride < self.stride:
            h = max_pool(F.pad(h, (0, 0, 0, h.shape[1] % 2)), 2)
        real = real_tokens(series.lengths, h.shape[1], self.stride)
        for block in self.coarse:
            h = block(h, real)
        return h + 0.2 * sinusoids(h)

    @staticmethod
    def _views(series: Series) -> Tensor:
        """Return (batch, time, 3 * channels + 1). The last is a clock from start to end."""
        scores, lengths = series.standardized[0], series.lengths
        slopes = zero_steps(F.pad(scores.diff(dim=2), (1, 0)), lengths)
        clock = torch.arange(series.n_steps, device=scores.device) / step_counts(scores, lengths)
        views = [
            soft_log(series.values),
            scores,
            slopes / deviation(slopes, lengths),
            zero_steps(3.4 * clock - 1.7, lengths),
        ]
        return torch.cat([view.mT for view in views], 2)


class CausalEmbedding(nn.Module):
    """Embed the steps up to each token's first by dilated convolutions that read no later step."""

    def __init__(self, n_channels: int, d_model: int, patch_size: int, stride: int) -> None:
        super().__init__()
        self.patch_size, self.stride = patch_size, stride
        self.stem = Linear(n_channels * patch_size, d_model)
        self.blocks: Any = nn.ModuleList(ConvBlock(d_model, dilation) for dilation in (1, 3, 9, 27))

    def forward(self, series: Series) -> Tensor:
        patches = F.pad(series.values, (self.patch_size - 1, 0)).unfold(
            2, self.patch_size, self.stride
        )
        h = self.stem(patches.transpose(1, 2).flatten(2))
        h = h + 0.2 * sinusoids(h)
        for block in self.blocks:  # A centred convolution, delayed by its reach.
            delayed = block.conv(F.pad(h, (0, 0, block.conv.dilation, 0)))[:, : h.shape[1]]
            h = h + F.gelu(block.norm(delayed))
        return h
