"""The view that the network of another fitted model gives."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..nn.series import standardize
from ..views import View
from .architectures import backbone_config, build


class Transferred(View):
    """The features of a backbone that no longer trains. It reads the series in its own scaling."""

    gain: Tensor
    offset: Tensor
    """(channels, 1): from the new model's scaling to that of the backbone's."""

    def __init__(self, n_streams: int, backbone: Mapping[str, Any], per_case: bool) -> None:
        super().__init__(n_streams, backbone=backbone, per_case=per_case)
        self.backbone, self.per_case = build(backbone_config(backbone)).backbone, per_case
        self.width = self.backbone.n_features
        self.register_buffer("gain", torch.ones(n_streams, 1))
        self.register_buffer("offset", torch.zeros(n_streams, 1))

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        x = x * self.gain + self.offset
        x = standardize(x, lengths)[0] if self.per_case else x
        return self.backbone.features(x, lengths)[:, None]

    def activations(self, length: int) -> int:
        return self.backbone.activations(length)
