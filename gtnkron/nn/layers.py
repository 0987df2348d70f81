"""Small pieces that the networks share.

Tokens are (batch, tokens, width). ``real=None`` means that none of them is padding.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

# With fewer tokens or values than these, the convolution's set-up costs more than it saves.
MANY_TOKENS, MANY_VALUES = 256, 2**15


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`, but large CPU products run as 1×1 convolutions.

    PyTorch sends those to oneDNN, which is up to twice as fast as its BLAS on AMD processors.
    """
    if not x.is_cpu or torch.compiler.is_compiling():
        return F.linear(x, weight, bias)
    if x.numel() < max(MANY_TOKENS * x.shape[-1], MANY_VALUES):
        return F.linear(x, weight, bias)
    image = x.contiguous().view(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    # Dilation means nothing to a 1×1 kernel, but without it one thread takes the BLAS path.
    out = F.conv2d(image, weight[:, :, None, None], bias, dilation=2)
    return out.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class Conv(nn.Module):
    """A centred convolution along the tokens, which gives ceil(tokens / stride) outputs."""

    def __init__(self, d_in: int, d_out: int, size: int, stride: int = 1, dilation: int = 1):
        super().__init__()
        bound = (d_in * size) ** -0.5
        self.weight = nn.Parameter(torch.empty(d_out, size, d_in).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(d_out).uniform_(-bound, bound))
        self.stride, self.dilation, self.padding = stride, dilation, dilation * (size // 2)
        # Windows that hardly overlap are cheap to copy, and a product has no set-up per shape.
        self.is_sparse = stride >= 16 and size <= 2 * stride + 1

    def forward(self, x: Tensor) -> Tensor:
        # One short series, such as a stream's window, does not repay the convolution's set-up.
        inferring = not torch.compiler.is_compiling() and torch.is_inference_mode_enabled()
        is_small = inferring and len(x) == 1 and x.shape[1] <= MANY_TOKENS * self.stride // 4
        function = convolve_as_product if is_small or self.is_sparse else convolve
        return function(x, self.weight, self.bias, self.stride, self.dilation, self.padding)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    dilation: int = 1,
    padding: int = 0,
) -> Tensor:
    """Convolve tokens with a weight of shape (outputs, size, inputs)."""
    if x.is_cuda:
        return convolve_as_product(x, weight, bias, stride, dilation, padding)
    image, kernel = _as_image(x), _as_image(weight)
    return _as_tokens(F.conv2d(image, kernel, bias, (1, stride), (0, padding), (1, dilation)))


def convolve_as_product(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, dilation: int, padding: int
) -> Tensor:
    """Convolve without cuDNN, which rounds to TF32 and whose gradients vary from run to run."""
    windows = F.pad(x, (0, 0, padding, padding)).unfold(
        1, dilation * (weight.shape[1] - 1) + 1, stride
    )
    return F.linear(windows[..., ::dilation].mT.flatten(2), weight.flatten(1), bias)


class ConvBlock(nn.Module):
    """A residual convolution over three tokens, `dilation` apart."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.conv = Conv(width, width, 3, dilation=dilation)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        return x + F.gelu(self.norm(self.conv(zero_tokens(x, real))))


def _as_image(tokens: Tensor) -> Tensor:
    """View tokens as a channels-last image one pixel high, the layout with the fastest kernels."""
    return tokens[:, None].permute(0, 3, 1, 2)


def _as_tokens(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(1)


def max_pool(tokens: Tensor, size: int) -> Tensor:
    return _as_tokens(F.max_pool2d(_as_image(tokens), (1, size)))


def mean_pool(tokens: Tensor, size: int) -> Tensor:
    return _as_tokens(F.avg_pool2d(_as_image(tokens), (1, size)))


def full_precision(x: Tensor) -> AbstractContextManager[Any]:
    """Switch mixed precision off on the device of x."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


def ceil_div[Count: (int, np.ndarray, Tensor)](a: Count, b: int) -> Count:
    return (a + b - 1) // b


def real_tokens(lengths: Tensor | None, size: int, stride: int = 1) -> Tensor | None:
    """Return (batch, size), True for the tokens, `stride` apart, that start inside a case."""
    if lengths is None:
        return None
    return torch.arange(size, device=lengths.device) * stride < lengths[:, None]


def zero_tokens(tokens: Tensor, real: Tensor | None) -> Tensor:
    return tokens if real is None else tokens * real[..., None]


def sinusoids(tokens: Tensor) -> Tensor:
    """Return the positional encoding of Vaswani et al. for these tokens."""
    _, count, width = tokens.shape
    dtype = torch.promote_types(tokens.dtype, torch.float32)
    steps = torch.arange(count, device=tokens.device, dtype=dtype)
    pairs = torch.arange(0, width, 2, device=tokens.device, dtype=dtype)
    angles = steps[:, None] * torch.exp(pairs * (-math.log(10_000) / width))
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width]
