"""Gated Transformer Networks (Liu et al., 2021)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention, ChannelAttention
from .backbone import Backbone, BackboneConfig
from .embeddings import ChannelEmbedding, OutlineEmbedding, StepEmbedding
from .encoder import Encoder
from .layers import Linear, real_tokens
from .network import CaseHead, Head, Network
from .patches import ChannelTexture
from .pooling import Pooling, WidePooling, wide_width
from .series import Series


@dataclass(frozen=True, kw_only=True)
class GTNConfig(BackboneConfig):
    embedding: str = "conv"
    patch_size: int = 3
    stride: int = 2
    d_head: int | None = None
    towers: str = "both"
    merge: str = "gate"
    mask: str | None = None
    channel_levels: tuple[int, ...] | None = None
    """A grid for Kronecker attention across the channels, in place of full attention."""

    @property
    def tower_width(self) -> int:
        return wide_width(self.d_model) if self.embedding == "texture" else max(self.d_model, 128)

    def attention(self, tower: str) -> Callable[[], Attention]:
        sizes = (self.d_model, self.n_heads)
        if tower == "channel" and self.channel_levels:
            levels = self.channel_levels
            return partial(ChannelAttention, *sizes, levels, shared=True, d_head=self.d_head)
        return partial(Attention, *sizes, d_head=self.d_head, causal=self.mask in (tower, "both"))


class Tower(nn.Module):
    """Embed, encode, pool, then a fully connected layer. `stride` is None for channel tokens."""

    def __init__(
        self, config: GTNConfig, embedding: nn.Module, n_tokens: int, stride: int | None
    ) -> None:
        super().__init__()
        name, pooling = ("step", config.pooling) if stride else ("channel", "flatten")
        self.embedding, self.stride = embedding, stride
        # The one token of a single channel has nothing to attend to.
        self.is_alone = config.embedding == "texture" and not stride and n_tokens == 1
        self.n_layers, self.n_heads = config.n_layers, config.n_heads
        n_layers = 0 if self.is_alone else config.n_layers
        self.encoder = Encoder(
            config.attention(name), n_layers, config.d_ff, config.dropout, config.norm
        )
        sizes = pooling, n_tokens, config.d_model
        self.pooling: Pooling | WidePooling
        if config.embedding == "texture":
            self.pooling, self.summary = WidePooling(*sizes), nn.Sequential()
        else:
            self.pooling = Pooling(*sizes, normalize=config.norm == "pre")
            self.summary = nn.Sequential(Linear(self.pooling.width, config.tower_width), nn.GELU())

    def encode(self, series: Series) -> tuple[Tensor, Tensor | None]:
        """Return the encoder's tokens, and which of them are real."""
        tokens = self.embedding(series)
        real = real_tokens(series.lengths, tokens.shape[1], self.stride) if self.stride else None
        return self.encoder(tokens, real), real

    def maps(self, series: Series) -> list[Tensor]:
        tokens = self.embedding(series)
        if self.is_alone and self.n_layers:
            return [tokens.new_ones(self.n_layers, len(tokens), self.n_heads, 1, 1)]
        return self.encoder.maps(tokens)

    def forward(self, series: Series) -> Tensor:
        return self.summary(self.pooling(*self.encode(series)))


class GTNBackbone(Backbone):
    def __init__(self, config: GTNConfig) -> None:
        linear = config.embedding == "linear"
        super().__init__(config, 1 if linear else config.stride)
        sizes = (config.n_channels, config.d_model)
        embedding: nn.Module
        self.towers = nn.ModuleDict()
        if config.towers in ("both", "channel"):
            if linear:
                embedding = ChannelEmbedding(config.length, config.d_model)
            elif self.patches is not None:
                embedding = ChannelTexture(*sizes, self.patches.width)
            else:
                embedding = OutlineEmbedding(*sizes)
            self.towers["channel"] = Tower(config, embedding, config.n_channels, None)
        if config.towers in ("both", "step"):
            embedding = (
                StepEmbedding(*sizes) if linear else self.free_embedding(config, config.n_channels)
            )
            n_tokens = self.n_tokens(config.length)
            self.towers["step"] = Tower(config, embedding, n_tokens, self.stride)
        self.n_features, self.token_width = len(self.towers) * config.tower_width, config.d_model
        gated = (config.towers, config.merge) == ("both", "gate")
        self.gate = nn.Linear(self.n_features, 2) if gated else None

    def embed(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self._step_tower.embedding(self.series(x, lengths))

    def tokens(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self._step_tower.encode(self.series(x, lengths))[0]

    def features(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self._merge(self._summaries(x, lengths))

    def branches(self, x: Tensor, lengths: Tensor | None) -> list[Tensor]:
        """With two towers, each is a branch: its own features, and zeros for the other's."""
        summaries = self._summaries(x, lengths)
        if len(self.towers) == 1:
            return [self._merge(summaries)]
        (channel, step), width = summaries.unbind(1), summaries.shape[2]
        return [self._merge(summaries), F.pad(channel, (0, width)), F.pad(step, (width, 0))]

    def gate_weights(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self._gate(self._summaries(x, lengths))

    def attention_maps(self, x: Tensor) -> dict[str, list[Tensor]]:
        series = self.series(x, None)
        towers: Any = self.towers.items()
        return {name: tower.maps(series) for name, tower in towers}

    def activations(self, length: int) -> int:
        tokens = self.n_tokens(length) + self.n_channels
        return self.input_floats(length) + self.floats_per_token * tokens

    @property
    def _step_tower(self) -> Any:
        if "step" not in self.towers:
            raise ValueError("This model has no step tower. Fit with towers='both' or 'step'.")
        return self.towers["step"]

    def _summaries(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        """Return (batch, towers, width): the paper's C and S."""
        series = self.series(x, lengths)
        return torch.stack([tower(series) for tower in self.towers.values()], 1)

    def _gate(self, summaries: Tensor) -> Tensor:
        if self.gate is None:
            raise ValueError("This model has no gate. Fit with towers='both' and merge='gate'.")
        return self.gate(summaries.flatten(1)).softmax(1)

    def _merge(self, summaries: Tensor) -> Tensor:
        """Equation 1 of the paper, or plain concatenation."""
        if self.gate is not None:
            summaries = summaries * self._gate(summaries)[..., None]
        return summaries.flatten(1)


class GTN(Network):
    """Two Transformer towers, one over channels and one over steps, merged by a softmax gate.

    Parameters
    ----------
    n_channels, n_classes : int
        The sizes of the input and the output.
    length : int
        The longest case expected. It matters only to ``embedding="linear"`` and
        ``pooling="flatten"``, which resample longer cases to it.
    head : type, default=CaseHead
        ``StepHead`` gives outputs for each step, and not for each case.
    **options
        The architecture's parameters in `gtnkron.GTNClassifier`, without "auto". Also
        ``patch_size=3``, the steps that the first layer reads at once, and ``stride=2``, the
        steps from one token to the next. ``embedding="linear"`` makes each step a token.
        ``embedding="texture"`` also takes ``dilations=(1,)``, and needs a call to `adapt`.

    Examples
    --------
    >>> GTN(n_channels=3, n_classes=5, length=40)(torch.randn(8, 3, 40)).shape
    torch.Size([8, 5])
    """

    backbone: GTNBackbone

    def __init__(
        self,
        n_channels: int,
        n_classes: int,
        length: int,
        *,
        head: type[Head] = CaseHead,
        **options: Any,
    ) -> None:
        config = GTNConfig(n_channels=n_channels, length=length, **options)
        super().__init__(GTNBackbone(config), head, n_classes)

    def gate_weights(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the (batch, 2) weights of the channel tower and the step tower."""
        return self.backbone.gate_weights(x, lengths)
