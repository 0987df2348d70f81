"""What the two networks have in common."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .embeddings import ConvEmbedding
from .layers import ceil_div
from .series import Series, resample, zero_steps
from .spectral import SpectralEmbedding

# The embeddings that either network can use, at any length.
FREE_EMBEDDINGS = {"conv": ConvEmbedding, "spectral": SpectralEmbedding}
# The views of each input value that an embedding holds at once, at most.
FLOATS_PER_VALUE = 16


class Network(nn.Module):
    """Maps series of shape (batch, channels, time), and optionally their lengths, to logits.

    Steps past a case's length may hold anything, and change nothing.
    """

    head: nn.Linear

    def __init__(self, n_channels: int, length: int, stride: int, embedding: str, pooling: str):
        super().__init__()
        self.n_channels, self.stride = n_channels, stride
        tied = embedding == "linear" or pooling == "flatten"
        self.max_length = length if tied else None

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return (batch, classes) logits."""
        return self.head(self.features(x, lengths))

    def features(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the (batch, width) vectors that the head reads."""
        raise NotImplementedError

    def outputs(self, x: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
        """Return the logits, followed by any others that training may put a loss on."""
        return [self(x, lengths)]

    def activations(self, length: int) -> int:
        """Estimate how many floats a training step holds for one case of this length."""
        raise NotImplementedError

    def widest_attention(self, length: int) -> int:
        """Return the most tokens that attend to each other in a case of this length."""
        return self.n_tokens(length)

    def series(self, x: Tensor, lengths: Tensor | None) -> Series:
        """Wrap a batch, shrinking any case that is too long for a network tied to one length."""
        limit = self.max_length
        if limit is None or x.shape[2] <= limit:
            return Series(x, lengths)
        shrunk = resample(zero_steps(x, lengths), lengths, limit)
        if lengths is None:
            return Series(shrunk, None)
        x = torch.where(lengths[:, None, None] > limit, shrunk, x[..., :limit])
        return Series(x, lengths.clamp(max=limit))

    def n_tokens(self, length: int) -> int:
        """Return how many tokens a case of this length becomes."""
        return ceil_div(min(length, self.max_length or length), self.stride)

    @torch.no_grad()
    def adapt(self, batches: Iterable[tuple[Tensor, Tensor | None]]) -> None:
        """Before training, standardise a spectral embedding on some batches of ``(x, lengths)``."""
        for module in self.modules():
            if isinstance(module, SpectralEmbedding):
                module.adapt([self.series(*batch) for batch in batches])


def floats_per_token(d_model: int, d_ff: int, n_layers: int) -> int:
    return (n_layers + 1) * (16 * d_model + 3 * d_ff)
