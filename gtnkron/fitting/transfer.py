"""Start from another fitted model: its network's features are a view, and its weights a start."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any

import torch

from ..model.architectures import backbone_settings
from ..model.features import Features
from ..model.scaling import Scaler
from ..model.transferred import Transferred
from ..nn.backbone import BackboneConfig
from .record import Record


def transferred_view(source: Record, scaler: Scaler) -> Features:
    """Return a copy of the source's first backbone, for series that `scaler` has scaled."""
    old, n_channels = source.model.scaler, source.schema.n_channels
    with torch.device("meta"):  # Its own weights would only use up random numbers.
        view = Transferred(n_channels, backbone_settings(source.backbone), old.per_case)
    view.backbone = deepcopy(source.model.networks[0].backbone).cpu()
    gain = scaler.spread.cpu() / old.spread.cpu()
    offset = (scaler.center.cpu() - old.center.cpu()) / old.spread.cpu()
    # A channel that either model silences has an infinite spread.
    view.gain, view.offset = gain.nan_to_num(0, 0).float(), offset.float()
    return Features(view, n_channels)


def inherited_design(
    source: Record, own: BackboneConfig, params: Mapping[str, Any]
) -> BackboneConfig | None:
    """Return an architecture that can take the source's weights, if the parameters allow one.

    "auto" then follows the source, unless the cases are so much longer or shorter that its tokens
    would be too many or too few.
    """
    old = source.backbone
    if type(old) is not type(own) or not 1 / 3 <= own.length / old.length <= 3:
        return None
    is_tied = source.model.networks[0].backbone.max_length is not None
    design = replace(old, dropout=own.dropout, length=old.length if is_tied else own.length)
    differing = [name for name, value in asdict(own).items() if value != getattr(design, name)]
    is_allowed = all(params.get(name, "auto") == "auto" for name in differing)
    return design if is_allowed and not (is_tied and own.length > old.length) else None
