"""The views that another fitted model gives: its network's features, and its ridges' scores."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..nn.series import standardize
from ..views import VIEWS, View
from .architectures import backbone_config, build
from .features import FeatureSet, Static
from .ridges import Ridges
from .screen import Screened


class Transferred(View):
    """A part of a model that no longer trains. It reads the series in that model's scaling."""

    gain: Tensor
    offset: Tensor
    """(channels, 1): from the new model's scaling to the old one's."""

    def __init__(self, n_streams: int, per_case: bool, **settings: Any) -> None:
        super().__init__(n_streams, per_case=per_case, **settings)
        self.per_case = per_case
        self.register_buffer("gain", torch.ones(n_streams, 1))
        self.register_buffer("offset", torch.zeros(n_streams, 1))

    def rescale(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        x = x * self.gain + self.offset
        return standardize(x, lengths)[0] if self.per_case else x


class TransferredNetwork(Transferred):
    def __init__(self, n_streams: int, per_case: bool, backbone: Mapping[str, Any]) -> None:
        super().__init__(n_streams, per_case, backbone=backbone)
        self.backbone = build(backbone_config(backbone)).backbone
        self.width = self.backbone.n_features

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return self.backbone.features(self.rescale(x, lengths), lengths)[:, None]

    def activations(self, length: int) -> int:
        return self.backbone.activations(length)


class TransferredRidges(Transferred):
    """A score for each old output. What told the old classes apart often tells new ones apart."""

    def __init__(self, n_streams: int, per_case: bool, views: Any, ridges: Any, width: int) -> None:
        super().__init__(n_streams, per_case, views=views, ridges=ridges, width=width)
        self.features, self.width = FeatureSet.from_settings(views, n_streams, ALL_VIEWS), width
        self.ridges = Ridges.from_settings(ridges, self.features.widths, width)

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        batch = Screened(self.rescale(x, lengths), lengths)
        return self.ridges.scores(self.features(batch, self.features))[:, None]

    def activations(self, length: int) -> int:
        return max(view.activations(length) for view in self.features.views)


TRANSFERRED = {"pretrained": TransferredNetwork, "pretrained_ridges": TransferredRidges}
ALL_VIEWS: dict[str, type[View]] = VIEWS | {"static": Static} | TRANSFERRED
