"""The Transformer encoder of both models."""

from collections.abc import Callable, Iterable
from typing import cast

import torch
from torch import Tensor, nn

from .attention import Attention
from .layers import Linear


class LayerNorm(nn.LayerNorm):
    """Layer norm, callable like `BatchNorm`."""

    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        return super().forward(x)


class BatchNorm(nn.BatchNorm1d):
    """Batch norm over tokens, whose statistics leave the padding out."""

    running_mean: Tensor
    running_var: Tensor

    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        flat = x.flatten(0, 1)
        if not self.training or (real is None and len(flat) > 1):
            return super().forward(flat).view_as(x)
        flat = flat.to(self.weight.dtype)
        real = torch.ones_like(flat[:, :1]) if real is None else real.reshape(-1, 1)
        count = real.sum()
        mean = (flat * real).sum(0) / count
        variance = ((flat - mean).square() * real).sum(0) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, 0.1)
            self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), 0.1)
        return (x - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias


class Block(nn.Module):
    """Attention, then a feed-forward layer, each with a residual connection and a norm.

    `norm` picks the layout: "post" is the original Transformer's, "batch" is PatchTST's, and "pre"
    normalises first and starts as the identity.
    """

    def __init__(self, attention: Attention, d_ff: int, dropout: float, norm: str) -> None:
        super().__init__()
        d_model = attention.qkv.in_features
        norm_type = {"pre": LayerNorm, "post": LayerNorm, "batch": BatchNorm}[norm]
        self.norm_first = norm == "pre"
        self.attention = attention
        expand, contract = Linear(d_model, d_ff), Linear(d_ff, d_model)
        self.feed_forward = nn.Sequential(
            expand, nn.ReLU() if norm == "post" else nn.GELU(), contract
        )
        self.norm1, self.norm2 = norm_type(d_model), norm_type(d_model)
        self.dropout = nn.Dropout(dropout)
        if self.norm_first:
            nn.init.zeros_(attention.out.weight)
            nn.init.zeros_(contract.weight)

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        if self.norm_first:
            x = x + self.dropout(self.attention(self.norm1(x), real))
            return x + self.dropout(self.feed_forward(self.norm2(x)))
        x = self.norm1(x + self.dropout(self.attention(x, real)), real)
        return self.norm2(x + self.dropout(self.feed_forward(x)), real)

    def maps(self, x: Tensor) -> list[Tensor]:
        return self.attention.maps(self.norm1(x) if self.norm_first else x)


class Encoder(nn.Module):
    """A stack of blocks, each with an attention layer of its own."""

    def __init__(
        self,
        attention: Callable[[], Attention],
        n_layers: int,
        d_ff: int,
        dropout: float,
        norm: str,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            Block(attention(), d_ff, dropout, norm) for _ in range(n_layers)
        )

    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        for block in self.blocks:
            x = block(x, real)
        return x

    def maps(self, x: Tensor) -> list[Tensor]:
        """Return the attention's `maps` of unpadded tokens, each stacked over the layers."""
        if not self.blocks:
            raise ValueError("This model has no attention layers. Fit with n_layers=1 or more.")
        layers = []
        for block in cast(Iterable[Block], self.blocks):
            layers.append(block.maps(x))
            x = block(x, None)
        return [torch.stack(level) for level in zip(*layers, strict=True)]
