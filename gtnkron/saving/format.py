"""A model as plain data: settings and arrays, tied to no device and to no module's path.

Pickles and safetensors files both hold this. docs/saving.md describes it.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ..data.schema import Schema
from ..guards.novelty import Novelty
from ..model import CrossValidation, Experience, Model
from ..nn.architectures import backbone_config
from ..nn.backbone import BackboneConfig
from ..parameters import AMOUNT, check_params
from ..parts.networks import Networks
from ..parts.ridges import Ridges
from ..parts.transferred import ALL_VIEWS
from ..preprocessing.scaling import Scaler
from ..preprocessing.static import StaticEncoder
from ..tasks import TASKS
from ..training.net import TrainingConfig
from ..views.features import FeatureSet

FORMAT_VERSION = 4
# The only tensors in which inf has a meaning: a channel that is ignored, or has no limit.
MAY_BE_INFINITE = ("scaler.spread", "scaler.screen.")


class Plain(NamedTuple):
    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]


def to_plain(module: nn.Module, **settings: Any) -> Plain:
    arrays = {name: t.cpu().contiguous().numpy() for name, t in module.state_dict().items()}
    return Plain({"format_version": FORMAT_VERSION, **settings}, arrays)


def flatten(model: Model) -> Plain:
    saved = to_plain(
        model,
        input=asdict(model.schema),
        task={"kind": model.task.kind, **asdict(model.task)},
        static=model.scaler.static and tuple(map(tuple, model.scaler.static.columns)),
        views=model.features.settings,
        **model.networks.settings,
        **model.ridges.settings if model.ridges else {"ridges": None},
        blend=model.weights,
        novelty=model.novelty.settings,
        n_conformal=len(model.conformal.scores) if model.conformal else 0,
        cv={"score": model.cv.score, "n_cases": model.cv.n_cases},
        experience=asdict(model.experience),
        fit_seconds=model.fit_seconds,
    )
    saved.arrays.update({"cv.rows": model.cv.rows.astype(np.int32), "cv.values": model.cv.values})
    return saved


def restore(saved: Plain) -> Model:
    """Return the model, on the CPU. Raise before any large allocation if it is not sound."""
    settings, arrays = saved.settings, dict(saved.arrays)
    _check_settings(settings, arrays)
    task_fields, schema = dict(settings["task"]), Schema(**settings["input"])
    task = TASKS[task_fields.pop("kind")](**task_fields)
    config = TrainingConfig(**settings["training"])
    with torch.device("meta"):  # No memory or random numbers go on weights that will be replaced.
        static = StaticEncoder(settings["static"]) if schema.static else None
        scaler = Scaler.for_schema(schema, config.scale == "case", static)
        features = FeatureSet.from_settings(settings["views"], schema.n_channels, ALL_VIEWS)
        networks = Networks(backbone_config(settings["backbone"]), config)
        model = Model(schema, task, scaler, torch.empty(task.prior_shape), features, networks)
        for _ in settings["histories"]:
            networks.add_member(model)
        if features:
            model.ridges = Ridges.from_settings(settings["ridges"], features.widths, task.n_outputs)
        if model.conformal:
            model.conformal.scores = torch.empty(settings["n_conformal"], task.n_outputs)
        model.novelty = Novelty(features.widths, schema.n_channels, **settings["novelty"])
    rows, values = arrays.pop("cv.rows"), arrays.pop("cv.values")
    model.cv = CrossValidation(**settings["cv"], rows=rows, values=values)
    model.weights = dict(settings["blend"])
    model.experience, model.fit_seconds = (
        Experience(**settings["experience"]),
        settings["fit_seconds"],
    )
    networks.histories = [list(map(dict, epochs)) for epochs in settings["histories"]]
    load_weights(model, arrays)
    return model.share_texture()


def _check_settings(settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    backbone, n_members = backbone_config(settings["backbone"]), len(settings["histories"])
    check_params(settings["backbone"] | settings["training"])
    weights = settings["blend"]
    total = weights["networks"] * n_members + weights["ridges"] * bool(settings["ridges"])
    _require(all(map(AMOUNT.holds, weights.values())) and total > 0, "its blend is broken")
    counts = [*settings["experience"].values(), backbone.length - 1]
    _require(all(map(AMOUNT.holds, counts)), "a count is broken")
    _require(settings["input"]["n_channels"] == backbone.n_channels, "its channels disagree")
    if n_members:
        _check_size(backbone, n_members, arrays)
    _check_sources(settings["views"], arrays)


def _check_size(backbone: BackboneConfig, n_copies: int, arrays: Mapping[str, np.ndarray]) -> None:
    n_values = sum(array.size for array in arrays.values())
    _require(n_copies * (backbone.n_layers + 1) <= len(arrays), "it lacks weights")
    _require(backbone.stride <= backbone.patch_size <= 2**16 + n_values, "it lacks weights")


def _check_sources(views: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    if network := views.get("pretrained"):
        check_params(network["backbone"])
        _check_size(backbone_config(network["backbone"]), 1, arrays)
    if ridges := views.get("pretrained_ridges"):
        _check_sources(ridges["views"], arrays)


def load_weights(module: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """Give a module on the meta device these weights, if they are its own and are numbers."""
    shapes = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    for name in sorted(shapes.keys() | arrays.keys()):
        fits = name in arrays and arrays[name].shape == shapes.get(name)
        _require(fits, f"its settings and its weights disagree, first at {name[:80]}")
        array = arrays[name]
        broken = np.isnan(array) if name.startswith(MAY_BE_INFINITE) else ~np.isfinite(array)
        broken |= name.endswith(".spread") & (array <= 0)
        _require(not broken.any(), f"{name} holds NaN or other impossible values")
    module.load_state_dict({name: torch.tensor(a) for name, a in arrays.items()}, assign=True)
    module.eval()


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(f"it is damaged: {fault}")
