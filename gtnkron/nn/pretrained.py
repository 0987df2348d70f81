"""The encoder whose weights ship with the package. It reads one channel at a time.

Series here are (batch, streams, time), where a stream is a channel or a blend of channels.
"""

from functools import partial
from importlib.resources import files
from typing import Self

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import KroneckerAttention
from .encoder import Encoder
from .layers import (
    Conv,
    ConvBlock,
    ceil_div,
    convolve,
    max_pool,
    mean_pool,
    real_tokens,
    zero_tokens,
)
from .series import hold_ends, pad_to_multiple, soft_log

WEIGHTS = files(__package__) / "pretrained.safetensors"


def mean_over_time(h: Tensor, real: Tensor | None) -> Tensor:
    """Average (batch, tokens, width) over its real tokens."""
    if real is None:
        return h.mean(1)
    return (real[:, None].to(h.dtype) @ h)[:, 0] / real.sum(1, keepdim=True)


def max_over_time(h: Tensor, real: Tensor | None) -> Tensor:
    h = h if real is None else torch.where(real[..., None], h, h[:, :1])
    # On a CPU, amax is four times faster than pooling at such widths, and as much slower at others.
    return max_pool(h, h.shape[1])[:, 0] if h.shape[2] % 32 else h.amax(1)


def respond(x: Tensor, filters: Tensor, dilation: int = 1) -> Tensor:
    """Return (batch, streams, time, filters). Each filter sums to zero, and so sees no offset.

    The padding of x must repeat its last values.
    """
    filters, reach = filters - filters.mean(1, keepdim=True), filters.shape[1] // 2 * dilation
    padded = F.pad(x, (reach, reach), mode="replicate").flatten(0, 1)
    responses = convolve(padded[..., None], filters[..., None], dilation=dilation)
    return responses.unflatten(0, (-1, x.shape[1]))


class PretrainedEncoder(nn.Module):
    """Short filters at every step, then convolutions and Kronecker attention over their output."""

    FILTERS, TAPS, WIDTH = 32, 11, 48
    STRIDE, LAST_STRIDE = 4, 16
    N_FEATURES = (4 * 3 + 2) * WIDTH

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Parameter(0.3 * torch.randn(self.FILTERS, self.TAPS))
        self.stem, self.norm = Conv(2 * self.FILTERS + 1, self.WIDTH, 3), nn.LayerNorm(self.WIDTH)
        self.fine = ConvBlock(self.WIDTH, dilation=2)
        self.coarse = nn.ModuleList(ConvBlock(self.WIDTH, dilation) for dilation in (2, 4))
        attention = partial(KroneckerAttention, self.WIDTH, 4, (4, 4), shared=True)
        self.encoder = Encoder(attention, 1, self.WIDTH, 0.0, "pre")

    def load_shipped(self) -> Self:
        self.load_state_dict(safetensors.torch.load(WEIGHTS.read_bytes()))
        return self.requires_grad_(False).eval()

    def gains(self, responses: Tensor, real: Tensor | None) -> Tensor:
        """Return the (batch, streams, filters) log gains that bring the responses near 1."""
        sizes = mean_over_time(responses.abs().flatten(0, 1), real)
        return -(sizes + 1e-4).log().unflatten(0, responses.shape[:2])

    def forward(self, x: Tensor, lengths: Tensor | None, gains: Tensor) -> Tensor:
        """Map z-scores to (batch, streams, N_FEATURES), by pooling every layer over time."""
        x = pad_to_multiple(hold_ends(x, lengths), self.LAST_STRIDE)
        if lengths is not None:  # The repeated values up to a whole token count as data.
            lengths = ceil_div(lengths, self.LAST_STRIDE) * self.LAST_STRIDE
            lengths = lengths[:, None].expand(-1, x.shape[1]).flatten()
        responses, pooled = respond(x, self.filters).mul_(gains[:, None]).flatten(0, 1), []

        def activate(h: Tensor, real: Tensor | None) -> Tensor:
            active, above_zero = h.relu(), mean_over_time(h.clamp(-0.3, 0.3), real) / 0.3
            pooled.extend([above_zero, mean_over_time(active, real), max_over_time(h, real)])
            return active

        def residual(block: ConvBlock, h: Tensor, real: Tensor | None) -> Tensor:
            return h + activate(block.norm(block.conv(zero_tokens(h, real))), real)

        views = [
            (mean_pool(responses.abs(), self.STRIDE) + 0.1).log(),
            soft_log(max_pool(responses, self.STRIDE)),
            2 * mean_pool(x.flatten(0, 1)[..., None], self.STRIDE),
        ]
        real = real_tokens(lengths, views[0].shape[1], self.STRIDE)
        h = activate(self.norm(self.stem(zero_tokens(torch.cat(views, 2), real))), real)
        h = max_pool(residual(self.fine, h, real), 2)
        real = real_tokens(lengths, h.shape[1], 2 * self.STRIDE)
        for block in self.coarse.children():
            assert isinstance(block, ConvBlock)
            h = residual(block, h, real)
        real = real_tokens(lengths, h.shape[1] // 2, self.LAST_STRIDE)
        h = self.encoder(max_pool(h, 2), real)
        pooled += [mean_over_time(h, real), max_over_time(h, real)]
        return torch.cat(pooled, 1).unflatten(0, x.shape[:2])
