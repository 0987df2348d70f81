"""The architectures, by their names in a file."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ..nn import GTN, KronTime
from ..nn.backbone import BackboneConfig
from ..nn.gtn import GTNConfig
from ..nn.heads import CaseHead, Head
from ..nn.krontime import KronTimeConfig
from ..nn.network import Network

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
