"""From a case's tokens to one vector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Linear, max_pool, zero_tokens


class Pooling(nn.Module):
    """Summarise real tokens by their "mean", their "meanmax", or "flatten" up to `n_tokens`."""

    def __init__(self, kind: str, n_tokens: int, d_model: int, normalize: bool) -> None:
        super().__init__()
        self.kind = kind
        self.width = d_model * {"mean": 1, "meanmax": 2, "flatten": n_tokens}[kind]
        self.norm = nn.LayerNorm(self.width) if normalize else nn.Identity()

    def forward(self, tokens: Tensor, real: Tensor | None = None) -> Tensor:
        return self.norm(self._pool(zero_tokens(tokens, real), real))

    def _pool(self, tokens: Tensor, real: Tensor | None) -> Tensor:
        if self.kind == "flatten":
            flat = tokens.flatten(1)
            return F.pad(flat, (0, self.width - flat.shape[1]))
        mean = tokens.mean(1) if real is None else tokens.sum(1) / real.sum(1, keepdim=True)
        if self.kind == "mean":
            return mean
        if real is not None:
            tokens = torch.where(real[..., None], tokens, -torch.inf)
        return torch.cat([mean, max_pool(tokens, tokens.shape[1])[:, 0]], 1)


class WidePooling(nn.Module):
    """Give `width` standardised features, for tokens that have passed no layer of their own.

    Tokens pass a wide layer before their mean or maximum is taken, or after they are flattened.
    """

    def __init__(self, kind: str, n_tokens: int, d_model: int) -> None:
        super().__init__()
        self.is_flat, self.width = kind == "flatten", wide_width(d_model)
        outputs = self.width // 2 if kind == "meanmax" else self.width
        self.pooling = Pooling(kind, n_tokens, d_model if self.is_flat else outputs, False)
        inputs = self.pooling.width if self.is_flat else d_model
        self.layer = nn.Sequential(nn.LayerNorm(inputs), Linear(inputs, outputs), nn.GELU())
        self.norm = RunningNorm(self.width)

    def forward(self, tokens: Tensor, real: Tensor | None = None) -> Tensor:
        if self.is_flat:
            return self.norm(self.layer(self.pooling(tokens, real)))
        return self.norm(self.pooling(self.layer(tokens), real))


def wide_width(d_model: int) -> int:
    return 4 * d_model


class RunningNorm(nn.Module):
    """Standardise each feature by its moments over about the last tenth of the training steps.

    Batch norm would use one batch's moments, which fails if that holds one case, or cases of one
    length and so of one class.
    """

    mean: Tensor
    variance: Tensor
    n_steps: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("n_steps", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            rows, rate = x.detach().to(self.mean.dtype), 10 / (10 + self.n_steps)
            self.mean.lerp_(rows.mean(0), rate)
            self.variance.lerp_((rows - self.mean).square().mean(0), rate)
            self.n_steps += 1
        return (x - self.mean) * (self.variance + 1e-3).rsqrt()
