"""KronTime (Feng et al., 2024)."""

import math
from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from .attention import KroneckerAttention
from .embeddings import PatchEmbedding
from .encoder import Encoder
from .layers import ceil_div, make_mask
from .network import FLOATS_PER_VALUE, FREE_EMBEDDINGS, Network, floats_per_token
from .pooling import Pooling
from .series import Series


def level_sizes(levels: str | int | Sequence[int], n_tokens: int) -> tuple[int, ...]:
    """Return the sizes of a grid that holds `n_tokens`, coarse to fine.

    A count gives levels of about equal size. "auto" takes as many as keep them near 32 or less,
    and at least two, so that the cost grows as n log n.
    """
    bits = round(math.log2(n_tokens))
    if isinstance(levels, str):
        levels = max(2, ceil_div(bits, 5))
    if isinstance(levels, Sequence):
        inner = [int(size) for size in levels[1:]]
    else:
        inner = [2 ** ((bits + level) // int(levels)) for level in reversed(range(levels - 1))]
    return (ceil_div(n_tokens, math.prod(inner)), *inner)


class KronTime(Network):
    """Patches of a series, an encoder with Kronecker attention, and a linear head.

    Options not listed here are those of `gtnkron.KronTimeClassifier`; only `levels` takes "auto".

    Parameters
    ----------
    n_channels, n_classes : int
        The sizes of the input and the output.
    length : int
        The longest case expected, which sizes the levels. ``embedding="linear"`` and
        ``pooling="flatten"`` resample longer cases to it.

    Examples
    --------
    >>> import torch
    >>> KronTime(n_channels=1, n_classes=2, length=5000)(torch.randn(8, 1, 5000)).shape
    torch.Size([8, 2])
    """

    def __init__(
        self,
        n_channels: int,
        n_classes: int,
        length: int,
        *,
        d_model: int = 64,
        n_heads: int = 4,
        n_layers: int = 1,
        d_ff: int = 128,
        dropout: float = 0.0,
        embedding: str = "spectral",
        patch_size: int = 128,
        stride: int = 64,
        norm: str = "pre",
        pooling: str = "meanmax",
        channel_mixing: bool = True,
        levels: str | int | Sequence[int] = "auto",
        attention: str = "shared",
    ) -> None:
        super().__init__(n_channels, length, stride, embedding, pooling)
        n_tokens = ceil_div(length, stride)
        self.levels = level_sizes(levels, n_tokens)
        self.streams = 1 if channel_mixing else n_channels
        self.token_floats = floats_per_token(d_model, d_ff, n_layers)
        self.overlap = ceil_div(patch_size, 2 * stride)
        sizes = (n_channels // self.streams, d_model, patch_size, stride)
        self.embedding = (
            PatchEmbedding(*sizes, n_tokens)
            if embedding == "linear"
            else FREE_EMBEDDINGS[embedding](*sizes)
        )
        shared = attention == "shared"
        layer = partial(KroneckerAttention, d_model, n_heads, self.levels, shared=shared)
        self.encoder = Encoder(layer, n_layers, d_ff, dropout, norm)
        self.pooling = Pooling(pooling, n_tokens, d_model, normalize=norm == "pre")
        self.head = nn.Linear(self.streams * self.pooling.width, n_classes)

    def features(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        series = self.series(x, lengths)
        tokens = self.embedding(series)
        mask = make_mask(series.lengths, tokens.shape[1], self.stride)
        pooled = self.pooling(self.encoder(tokens, mask), mask)
        return pooled.unflatten(0, (-1, self.streams)).flatten(1)

    def series(self, x: Tensor, lengths: Tensor | None) -> Series:
        """Wrap a batch. Independent channels become cases of their own."""
        if self.streams > 1:
            x = x.flatten(0, 1)[:, None]
            if lengths is not None:
                lengths = lengths[:, None].expand(-1, self.streams).flatten()
        return super().series(x, lengths)

    def activations(self, length: int) -> int:
        tokens = self.streams * max(self.n_tokens(length), math.prod(self.levels[1:]))
        values = self.overlap * self.n_channels * length
        return FLOATS_PER_VALUE * values + self.token_floats * tokens

    def widest_attention(self, length: int) -> int:
        return max(level_sizes(self.levels, self.n_tokens(length)))
