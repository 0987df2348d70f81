"""Start from another fitted model: its features and scores are views, and its weights a start."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..data.panel import Panel
from ..data.schema import Schema
from ..nn.architectures import backbone_config, backbone_settings, build
from ..nn.backbone import BackboneConfig
from ..nn.series import standardize
from ..preprocessing.scaling import Scaler
from ..preprocessing.screen import Screened
from ..views import VIEWS, View
from ..views.features import Features, FeatureSet, Static
from .ridges import TRANSFERRED, Ridges

if TYPE_CHECKING:
    from ..model import Model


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


ALL_VIEWS: dict[str, type[View]] = VIEWS | {"static": Static}
ALL_VIEWS |= zip(TRANSFERRED, (TransferredNetwork, TransferredRidges), strict=True)


def transferred_views(source: Model, scaler: Scaler) -> dict[str, Features]:
    """Return copies of the source's first backbone and its ridges, for what `scaler` has scaled."""
    views = dict[str, Transferred]()
    inputs = source.schema.n_channels, source.scaler.per_case
    with torch.device("meta"):  # Their own weights would only use up random numbers.
        if source.networks.members:
            network = TransferredNetwork(*inputs, backbone_settings(source.networks.design))
            network.backbone, views["pretrained"] = deepcopy(source.networks.backbones[0]), network
        if source.ridges:
            features = source.features.only(source.ridges.views)
            ridges = views["pretrained_ridges"] = TransferredRidges(
                *inputs, features.settings, source.ridges.settings["ridges"], source.task.n_outputs
            )
            ridges.features, ridges.ridges = deepcopy(features), deepcopy(source.ridges)
    center, spread = source.scaler.center.cpu(), source.scaler.spread.cpu()
    for view in views.values():
        # A channel that either model silences has an infinite spread.
        view.gain = (scaler.spread.cpu() / spread).nan_to_num(0, 0).float()
        view.offset = ((scaler.center.cpu() - center) / spread).float()
    return {name: Features(view.cpu(), view.n_streams) for name, view in views.items()}


def inherited_design(
    source: Model, own: BackboneConfig, params: Mapping[str, Any]
) -> BackboneConfig | None:
    """Return an architecture that can take the source's weights, if the parameters allow one.

    "auto" then follows the source, unless the cases are so much longer or shorter that its tokens
    would be too many or too few.
    """
    old = source.networks.design
    is_alike = type(old) is type(own) and 1 / 3 <= own.length / old.length <= 3
    if not (is_alike and source.networks.members):
        return None
    is_tied = source.networks.backbones[0].max_length is not None
    design = replace(old, dropout=own.dropout, length=old.length if is_tied else own.length)
    differing = [name for name, value in asdict(own).items() if value != getattr(design, name)]
    is_allowed = all(params.get(name, "auto") == "auto" for name in differing)
    return design if is_allowed and not (is_tied and own.length > old.length) else None


def match_channels(source: Model, schema: Schema, panel: Panel) -> tuple[Schema, Panel]:
    """Return the schema and the panel of X, with named channels in the source's order."""
    if source.schema.grid or schema.grid:
        raise ValueError(
            "pretrained= cannot start from a model of your own where channels have their own times "
            "or states. Fit afresh or, for the same task, set warm_start=True."
        )
    old, new = source.schema.channel_names, schema.channel_names
    if source.schema.n_channels != schema.n_channels or (old and new and set(old) != set(new)):
        raise ValueError(
            f"The pretrained model has {_channels(source.schema)}, but X has {_channels(schema)}. "
            "Pass the same channels, with NaN for any that was not recorded."
        )
    if old and new and old != new:
        order = [new.index(name) for name in old]
        cases = [panel.cases[row][order] for row in range(len(panel.cases))]
        schema = replace(schema, channel_names=old, reordered=True)
        return schema, replace(panel, cases=cases, channel_names=old)
    return schema, panel


def _channels(schema: Schema) -> str:
    names = schema.channel_names
    return f"the channels {list(names)}" if names else f"{schema.n_channels} channel(s)"
