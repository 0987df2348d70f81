"""KronTime (Feng et al., 2024)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from .attention import Attention, KroneckerAttention
from .backbone import Backbone, BackboneConfig
from .embeddings import PatchEmbedding
from .encoder import Encoder
from .layers import ceil_div, real_tokens
from .network import CaseHead, Head, Network
from .pooling import Pooling, WidePooling
from .series import Series


@dataclass(frozen=True, kw_only=True)
class KronTimeConfig(BackboneConfig):
    embedding: str = "spectral"
    patch_size: int = 128
    stride: int = 64
    channel_mixing: bool = True
    levels: str | int | Sequence[int] = "auto"
    attention: str = "shared"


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


class KronTimeBackbone(Backbone):
    def __init__(self, config: KronTimeConfig) -> None:
        super().__init__(config, config.stride)
        n_tokens, d_model = self.n_tokens(config.length), config.d_model
        self.levels = level_sizes(config.levels, n_tokens)
        self.streams = 1 if config.channel_mixing else config.n_channels
        self.overlap = ceil_div(config.patch_size, 2 * config.stride)
        sizes = (config.n_channels // self.streams, d_model, config.patch_size, config.stride)
        self.embedding = (
            PatchEmbedding(*sizes, n_tokens)
            if config.embedding == "linear"
            else self.free_embedding(config, sizes[0])
        )
        shared = config.attention == "shared"
        attention: Any = partial(
            KroneckerAttention, d_model, config.n_heads, self.levels, shared=shared
        )
        if config.embedding == "causal":
            attention = partial(Attention, d_model, config.n_heads, causal=True)
        self.encoder = Encoder(attention, config.n_layers, config.d_ff, config.dropout, config.norm)
        self.pooling = (
            WidePooling(config.pooling, n_tokens, d_model)
            if config.embedding == "texture"
            else Pooling(config.pooling, n_tokens, d_model, normalize=config.norm == "pre")
        )
        self.n_features = self.streams * self.pooling.width
        self.token_width = self.streams * d_model

    def embed(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self._side_by_side(self.embedding(self.series(x, lengths)))

    def tokens(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self._side_by_side(self._encode(x, lengths)[0])

    def features(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self._side_by_side(self.pooling(*self._encode(x, lengths)))

    def attention_maps(self, x: Tensor) -> dict[str, list[Tensor]]:
        return {"step": self.encoder.maps(self.embedding(self.series(x, None)))}

    def series(self, x: Tensor, lengths: Tensor | None) -> Series:
        """Wrap a batch. Independent channels become cases of their own."""
        x, lengths = self.read(x, lengths)
        if self.streams > 1:
            x = x.flatten(0, 1)[:, None]
            if lengths is not None:
                lengths = lengths[:, None].expand(-1, self.streams).flatten()
        return Series(x, lengths)

    def activations(self, length: int) -> int:
        tokens = self.streams * max(self.n_tokens(length), math.prod(self.levels[1:]))
        return self.input_floats(length, self.overlap) + self.floats_per_token * tokens

    def widest_attention(self, length: int) -> int:
        return max(level_sizes(self.levels, self.n_tokens(length)))

    def _encode(self, x: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
        series = self.series(x, lengths)
        tokens = self.embedding(series)
        real = real_tokens(series.lengths, tokens.shape[1], self.stride)
        return self.encoder(tokens, real), real

    def _side_by_side(self, vectors: Tensor) -> Tensor:
        """Join the vectors of each case's independent channels."""
        return vectors.unflatten(0, (-1, self.streams)).movedim(1, -2).flatten(-2)


class KronTime(Network):
    """Patches of a series, an encoder with Kronecker attention, and a linear head.

    Parameters
    ----------
    n_channels, n_classes : int
        The sizes of the input and the output.
    length : int
        The longest case expected, which sizes the levels. ``embedding="linear"`` and
        ``pooling="flatten"`` resample longer cases to it.
    head : type, default=CaseHead
        ``StepHead`` gives outputs for each step, and not for each case.
    **options
        The architecture's parameters in `gtnkron.KronTimeClassifier`; only `levels` takes "auto".
        By default, ``embedding="spectral"``, ``patch_size=128`` and ``stride=64``.
        ``embedding="texture"`` also takes ``dilations=(1,)``, and needs a call to `adapt`.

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
        head: type[Head] = CaseHead,
        **options: Any,
    ) -> None:
        config = KronTimeConfig(n_channels=n_channels, length=length, **options)
        super().__init__(KronTimeBackbone(config), head, n_classes)
