"""The architectures, by their names in a file."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch

from .backbone import Backbone, BackboneConfig
from .gtn import GTN, GTNConfig
from .krontime import KronTime, KronTimeConfig
from .network import CaseHead, Head, Network

ARCHITECTURES: dict[str, tuple[type[BackboneConfig], Any]] = {
    "GTN": (GTNConfig, GTN),
    "KronTime": (KronTimeConfig, KronTime),
}


def architecture_name(config: BackboneConfig) -> str:
    return next(name for name, (kind, _) in ARCHITECTURES.items() if type(config) is kind)


def backbone_settings(config: BackboneConfig) -> dict[str, Any]:
    return {"kind": architecture_name(config), **asdict(config)}


def backbone_config(settings: Mapping[str, Any]) -> BackboneConfig:
    fields = dict(settings)
    return ARCHITECTURES[fields.pop("kind")][0](**fields)


def build(config: BackboneConfig, n_outputs: int = 1, head: type[Head] = CaseHead) -> Network:
    _, network = ARCHITECTURES[architecture_name(config)]
    return network(n_classes=n_outputs, head=head, **asdict(config))


def skeleton(config: BackboneConfig) -> Backbone:
    """Return a backbone that has shapes and no values, and so takes no memory or random numbers."""
    with torch.device("meta"):
        return build(config).backbone
