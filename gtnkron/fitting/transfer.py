"""Start from another fitted model: its features and scores are views, and its weights a start."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any

import torch

from ..model.architectures import backbone_settings
from ..model.features import Features
from ..model.scaling import Scaler
from ..model.transferred import Transferred, TransferredNetwork, TransferredRidges
from ..nn.backbone import BackboneConfig
from .record import Record


def transferred_views(source: Record, scaler: Scaler) -> dict[str, Features]:
    """Return copies of the source's first backbone and its ridges, for what `scaler` has scaled."""
    model, views = source.model, dict[str, Transferred]()
    inputs = source.schema.n_channels, model.scaler.per_case
    with torch.device("meta"):  # Their own weights would only use up random numbers.
        if model.members:
            network = TransferredNetwork(*inputs, backbone_settings(source.backbone))
            network.backbone, views["pretrained"] = deepcopy(model.networks[0].backbone), network
        if model.ridges:
            features = model.features.only(model.ridges.views)
            ridges = views["pretrained_ridges"] = TransferredRidges(
                *inputs, features.settings, model.ridges.settings, model.task.n_outputs
            )
            ridges.features, ridges.ridges = deepcopy(features), deepcopy(model.ridges)
    center, spread = model.scaler.center.cpu(), model.scaler.spread.cpu()
    for view in views.values():
        # A channel that either model silences has an infinite spread.
        view.gain = (scaler.spread.cpu() / spread).nan_to_num(0, 0).float()
        view.offset = ((scaler.center.cpu() - center) / spread).float()
    return {name: Features(view.cpu(), view.n_streams) for name, view in views.items()}


def inherited_design(
    source: Record, own: BackboneConfig, params: Mapping[str, Any]
) -> BackboneConfig | None:
    """Return an architecture that can take the source's weights, if the parameters allow one.

    "auto" then follows the source, unless the cases are so much longer or shorter that its tokens
    would be too many or too few.
    """
    old = source.backbone
    is_alike = type(old) is type(own) and 1 / 3 <= own.length / old.length <= 3
    if not (is_alike and source.model.members):
        return None
    is_tied = source.model.networks[0].backbone.max_length is not None
    design = replace(old, dropout=own.dropout, length=old.length if is_tied else own.length)
    differing = [name for name, value in asdict(own).items() if value != getattr(design, name)]
    is_allowed = all(params.get(name, "auto") == "auto" for name in differing)
    return design if is_allowed and not (is_tied and own.length > old.length) else None
