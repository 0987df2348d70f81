"""Heads: from what a backbone gives, to the outputs of a task."""

import torch
from torch import Tensor, nn

from .backbone import Backbone
from .layers import ceil_div
from .series import hold_ends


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


Head = CaseHead | StepHead
