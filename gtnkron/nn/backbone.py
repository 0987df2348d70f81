"""What the two backbones have in common."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from .embeddings import CausalEmbedding, ConvEmbedding
from .layers import ceil_div
from .patches import Patches, TextureEmbedding
from .series import Padded, Series, resample, zero_steps
from .spectral import SpectralEmbedding

# The views of each input value that an embedding holds at once, at most.
FLOATS_PER_VALUE = 16


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    """An architecture. The estimators' docstrings explain the fields."""

    n_channels: int
    length: int
    """The longest case expected."""
    embedding: str
    patch_size: int
    stride: int
    d_model: int = 64
    n_heads: int = 4
    n_layers: int = 1
    d_ff: int = 128
    dropout: float = 0.0
    norm: str = "pre"
    pooling: str = "meanmax"
    dilations: tuple[int, ...] = (1,)
    """The distances between the taps of the texture's filters."""


class Backbone(nn.Module):
    """Describes series of shape (batch, channels, time), given with their lengths or without.

    Steps past a case's length may hold anything, and change nothing. With the texture embedding,
    the result of `read` can stand in for the series.
    """

    n_features: int
    token_width: int

    def __init__(self, config: BackboneConfig, stride: int) -> None:
        super().__init__()
        self.n_channels, self.stride = config.n_channels, stride
        self.patches = None
        if config.embedding == "texture":
            self.patches = Patches(config.n_channels, stride, config.dilations)
        tied = config.embedding == "linear" or config.pooling == "flatten"
        self.max_length = config.length if tied else None
        self.floats_per_token = (config.n_layers + 1) * (16 * config.d_model + 3 * config.d_ff)

    def free_embedding(self, config: BackboneConfig, n_channels: int) -> nn.Module:
        """Return one of the embeddings of time that either backbone can use, at any length."""
        if self.patches is not None:
            return TextureEmbedding(n_channels, config.d_model, self.patches.width)
        kinds = {"conv": ConvEmbedding, "spectral": SpectralEmbedding, "causal": CausalEmbedding}
        return kinds[config.embedding](n_channels, config.d_model, config.patch_size, config.stride)

    def embed(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return (batch, tokens, token_width): the tokens of time as they enter the encoder."""
        raise NotImplementedError

    def tokens(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return (batch, tokens, token_width): the tokens of time as they leave the encoder."""
        raise NotImplementedError

    def features(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return (batch, n_features): one vector for each case."""
        raise NotImplementedError

    def branches(self, x: Tensor, lengths: Tensor | None) -> list[Tensor]:
        """Return the features, then any parts of them that training should make useful alone."""
        return [self.features(x, lengths)]

    def attention_maps(self, x: Tensor) -> dict[str, list[Tensor]]:
        """Return each encoder's `maps` of unpadded series, by the kind of token that it takes."""
        raise NotImplementedError

    def activations(self, length: int) -> int:
        """Estimate how many floats a training step holds for one case of this length."""
        raise NotImplementedError

    def widest_attention(self, length: int) -> int:
        """Return the most tokens that attend to each other in a case of this length."""
        return self.n_tokens(length)

    def series(self, x: Tensor, lengths: Tensor | None) -> Series:
        return Series(*self.read(x, lengths))

    def read(self, x: Tensor, lengths: Tensor | None) -> Padded:
        """Do the work that needs no trained weight: any shrinking, and the rows of the patches."""
        if x.ndim == 4:
            return x, lengths
        x, lengths = self._shrunk(x, lengths)
        return x if self.patches is None else self.patches(x, lengths), lengths

    def input_floats(self, length: int, overlap: int = 1) -> int:
        """Estimate how many floats the embedding holds for one case of this length."""
        if self.patches is not None:
            return self.patches.activations(length)
        return FLOATS_PER_VALUE * overlap * self.n_channels * length

    def n_tokens(self, length: int) -> int:
        """Return how many tokens a case of this length becomes."""
        return ceil_div(min(length, self.max_length or length), self.stride)

    def spans(self, length: int) -> np.ndarray:
        """Return each token's own steps, on the case's time axis even if it was resampled."""
        seen = min(length, self.max_length or length)
        edges = np.minimum(np.arange(self.n_tokens(length) + 1) * self.stride, seen)
        edges = edges * length // seen
        return np.column_stack([edges[:-1], edges[1:]])

    @torch.no_grad()
    def adapt(self, batches: Iterable[Padded], ramps: Tensor | None = None) -> None:
        """Standardise the embedding. `ramps` are thresholds for the texture, if any are known."""
        if self.patches is not None:
            self.patches.adapt([self._shrunk(*batch) for batch in batches], ramps)
        for module in self.modules():
            if isinstance(module, SpectralEmbedding):
                module.adapt([self.series(*batch) for batch in batches])

    def _shrunk(self, x: Tensor, lengths: Tensor | None) -> Padded:
        """Shrink any case that is too long for a backbone tied to one length."""
        limit = self.max_length
        if limit is None or x.shape[2] <= limit:
            return x, lengths
        shrunk = resample(zero_steps(x, lengths), lengths, limit)
        if lengths is None:
            return shrunk, None
        x = torch.where(lengths[:, None, None] > limit, shrunk, x[..., :limit])
        return x, lengths.clamp(max=limit)
