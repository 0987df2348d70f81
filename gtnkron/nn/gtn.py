"""Gated Transformer Networks (Liu et al., 2021)."""

from functools import partial

import torch
from torch import Tensor, nn

from .attention import Attention
from .embeddings import ChannelEmbedding, OutlineEmbedding, StepEmbedding
from .encoder import Encoder
from .layers import Linear, ceil_div, make_mask
from .network import FLOATS_PER_VALUE, FREE_EMBEDDINGS, Network, floats_per_token
from .pooling import Pooling
from .series import Series


class Tower(nn.Module):
    """Embed, encode, pool, then a fully connected layer. `stride` is None for channel tokens."""

    def __init__(
        self,
        embedding: nn.Module,
        encoder: Encoder,
        pooling: Pooling,
        stride: int | None,
        width: int,
    ) -> None:
        super().__init__()
        self.embedding, self.encoder, self.pooling = embedding, encoder, pooling
        self.stride = stride
        self.summary = nn.Sequential(Linear(pooling.width, width), nn.GELU())

    def forward(self, series: Series) -> Tensor:
        tokens = self.embedding(series)
        mask = make_mask(series.lengths, tokens.shape[1], self.stride) if self.stride else None
        return self.summary(self.pooling(self.encoder(tokens, mask), mask))


class GTN(Network):
    """Two Transformer towers, one over channels and one over steps, merged by a softmax gate.

    Options not listed here are those of `gtnkron.GTNClassifier`, without "auto".

    Parameters
    ----------
    n_channels, n_classes : int
        The sizes of the input and the output.
    length : int
        The longest case expected. It matters only to ``embedding="linear"`` and
        ``pooling="flatten"``, which resample longer cases to it.
    patch_size, stride : int
        The steps that the first layer reads at once, and the steps from one token to the next.
        ``embedding="linear"`` makes each step a token, whatever these are.

    Examples
    --------
    >>> GTN(n_channels=3, n_classes=5, length=40)(torch.randn(8, 3, 40)).shape
    torch.Size([8, 5])
    """

    def __init__(
        self,
        n_channels: int,
        n_classes: int,
        length: int,
        *,
        d_model: int = 64,
        n_heads: int = 4,
        d_head: int | None = None,
        n_layers: int = 1,
        d_ff: int = 128,
        dropout: float = 0.0,
        embedding: str = "conv",
        patch_size: int = 3,
        stride: int = 2,
        norm: str = "pre",
        pooling: str = "meanmax",
        towers: str = "both",
        merge: str = "gate",
        mask: str | None = None,
    ) -> None:
        linear = embedding == "linear"
        super().__init__(n_channels, length, 1 if linear else stride, embedding, pooling)
        self.token_floats = floats_per_token(d_model, d_ff, n_layers)
        width = max(d_model, 128)

        def tower(
            name: str, embed: nn.Module, kind: str, n_tokens: int, stride: int | None
        ) -> Tower:
            causal = mask in (name, "both")
            attention = partial(Attention, d_model, n_heads, d_head=d_head, causal=causal)
            encoder = Encoder(attention, n_layers, d_ff, dropout, norm)
            pool = Pooling(kind, n_tokens, d_model, normalize=norm == "pre")
            return Tower(embed, encoder, pool, stride, width)

        embed: nn.Module
        self.towers = nn.ModuleDict()
        if towers in ("both", "channel"):
            embed = (
                ChannelEmbedding(length, d_model)
                if linear
                else OutlineEmbedding(n_channels, d_model)
            )
            self.towers["channel"] = tower("channel", embed, "flatten", n_channels, None)
        if towers in ("both", "step"):
            embed = (
                StepEmbedding(n_channels, d_model)
                if linear
                else FREE_EMBEDDINGS[embedding](n_channels, d_model, patch_size, stride)
            )
            n_tokens = ceil_div(length, self.stride)
            self.towers["step"] = tower("step", embed, pooling, n_tokens, self.stride)
        self.gate = nn.Linear(2 * width, 2) if (towers, merge) == ("both", "gate") else None
        self.head = nn.Linear(len(self.towers) * width, n_classes)

    def features(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self._merge(self._towers(x, lengths))

    def gate_weights(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the (batch, 2) weights of the channel tower and the step tower."""
        return self._gate(self._towers(x, lengths))

    def outputs(self, x: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
        """Return the logits and, with two towers, the logits of each tower alone."""
        towers = self._towers(x, lengths)
        logits = self.head(self._merge(towers))
        if towers.shape[1] == 1:
            return [logits]
        weight = self.head.weight.unflatten(1, (2, -1))
        return [logits, *torch.einsum("btw,ctw->tbc", towers, weight) + self.head.bias]

    def activations(self, length: int) -> int:
        tokens = self.n_tokens(length) + self.n_channels
        return FLOATS_PER_VALUE * self.n_channels * length + self.token_floats * tokens

    def _towers(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        """Return (batch, towers, width): the paper's C and S."""
        series = self.series(x, lengths)
        return torch.stack([tower(series) for tower in self.towers.values()], 1)

    def _gate(self, towers: Tensor) -> Tensor:
        if self.gate is None:
            raise ValueError("This model has no gate. Fit with towers='both' and merge='gate'.")
        return self.gate(towers.flatten(1)).softmax(1)

    def _merge(self, towers: Tensor) -> Tensor:
        """Equation 1 of the paper, or plain concatenation."""
        return (towers if self.gate is None else towers * self._gate(towers)[..., None]).flatten(1)
