"""A network: a backbone, and a head that turns what it gives into the outputs of a task."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .backbone import Backbone
from .layers import ceil_div
from .series import Padded, hold_ends


class CaseHead(nn.Linear):
    """Gives (batch, outputs), from the features."""

    def __init__(self, backbone: Backbone, n_outputs: int) -> None:
        super().__init__(backbone.n_features, n_outputs)

    def outputs(self, backbone: Backbone, x: Tensor, lengths: Tensor | None) -> list[Tensor]:
        """Return the outputs and, in training, those of each of the backbone's branches."""
        if not self.training:
            return [self(backbone.features(x, lengths))]
        return [self(features) for features in backbone.branches(x, lengths)]

    def start_at(self, outputs: Tensor) -> None:
        self.bias.data.copy_(outputs)


class StepHead(nn.Sequential):
    """Gives (batch, outputs, time), by drawing lines between the outputs of the tokens."""

    def __init__(self, backbone: Backbone, n_outputs: int) -> None:
        width = backbone.token_width
        super().__init__(nn.LayerNorm(width), nn.Linear(width, n_outputs))

    def outputs(self, backbone: Backbone, x: Tensor, lengths: Tensor | None) -> list[Tensor]:
        n_tokens = None if lengths is None else ceil_div(lengths, backbone.stride)
        coarse = hold_ends(self(backbone.tokens(x, lengths)).mT, n_tokens)
        # F.interpolate draws the same lines, but its gradient is not deterministic on CUDA.
        ends = torch.cat([coarse[..., :1], coarse, coarse[..., -1:]], 2)[..., None]
        stride, first = backbone.stride, (backbone.stride + 1) // 2
        shares = (torch.arange(stride, device=x.device) + (stride + 1) % 2 / 2) / stride
        fine = (ends[:, :, :-1] + shares * (ends[:, :, 1:] - ends[:, :, :-1])).flatten(2)
        n_steps = x.shape[2] if x.ndim == 3 else coarse.shape[2] * stride
        return [fine[..., first : first + n_steps]]

    def start_at(self, outputs: Tensor) -> None:
        self.get_parameter("1.bias").data.copy_(outputs)


class CausalHead(CaseHead):
    """Gives (batch, outputs, time), by holding each token's outputs until the next token."""

    def __init__(self, backbone: Backbone, n_outputs: int) -> None:
        nn.Linear.__init__(self, backbone.token_width, n_outputs)
        nn.init.zeros_(self.weight)

    def outputs(self, backbone: Backbone, x: Tensor, lengths: Tensor | None) -> list[Tensor]:
        coarse = self(backbone.tokens(x, lengths)).mT[..., None]
        return [coarse.expand(-1, -1, -1, backbone.stride).flatten(2)[..., : x.shape[2]]]


Head = CaseHead | StepHead


class Network(nn.Module):
    """Maps series of shape (batch, channels, time), and optionally their lengths, to outputs."""

    def __init__(self, backbone: Backbone, head: type[Head], n_outputs: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head(backbone, n_outputs)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the head's outputs: (batch, classes) logits, for a classifier."""
        return self.outputs(x, lengths)[0]

    def outputs(self, x: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
        """Return the head's outputs, followed by any others that training puts a loss on."""
        return self.head.outputs(self.backbone, x, lengths)

    def features(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the backbone's (batch, width) vector for each case."""
        return self.backbone.features(x, lengths)

    def adapt(self, batches: Iterable[Padded]) -> None:
        """Before training, fit a spectral or texture embedding to batches of ``(x, lengths)``."""
        self.backbone.adapt(batches)
