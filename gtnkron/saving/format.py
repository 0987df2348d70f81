"""A record as plain data: settings and arrays, tied to no device and to no module's path.

Pickles and safetensors files both hold this. docs/saving.md describes it.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ..data.schema import Schema
from ..fitting.parameters import AMOUNT, COUNT, WHOLE, check_params
from ..fitting.record import CrossValidation, Record, conditioned, epoch_numbers, new_network
from ..fitting.warm import Experience
from ..model.architectures import backbone_config, backbone_settings
from ..model.conformal import CONFORMAL
from ..model.features import FeatureSet
from ..model.model import Blend, Model
from ..model.novelty import Novelty
from ..model.ridges import Ridges
from ..model.scaling import Scaler
from ..model.static import StaticEncoder
from ..model.transferred import ALL_VIEWS
from ..nn.backbone import BackboneConfig
from ..tasks import TASKS
from ..training.config import TrainingConfig

FORMAT_VERSION = 4
# The only tensors in which inf has a meaning: a channel that is ignored, or has no limit.
MAY_BE_INFINITE = ("scaler.spread", "scaler.screen.")


class Plain(NamedTuple):
    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]


def to_plain(module: nn.Module, **settings: Any) -> Plain:
    arrays = {name: t.cpu().contiguous().numpy() for name, t in module.state_dict().items()}
    return Plain({"format_version": FORMAT_VERSION, **settings}, arrays)


def flatten(record: Record) -> Plain:
    model, cv = record.model, record.cv
    saved = to_plain(
        model,
        input=asdict(record.schema),
        task={"kind": model.task.kind, **asdict(model.task)},
        backbone=backbone_settings(record.backbone),
        training=asdict(record.training),
        static=model.scaler.static and tuple(map(tuple, model.scaler.static.columns)),
        views=model.features.settings,
        ridges=model.ridges and model.ridges.settings,
        novelty=model.novelty and model.novelty.settings,
        n_conformal=len(model.conformal.scores) if model.conformal else 0,
        cv={"score": cv.score, "n_cases": cv.n_cases},
        blend=asdict(model.blend),
        one_pass=model.one_pass,
        histories=tuple(tuple(map(epoch_numbers, epochs)) for epochs in record.histories),
        experience=asdict(record.experience),
        n_fits=record.n_fits,
        fit_seconds=record.fit_seconds,
    )
    saved.arrays.update({"cv.rows": cv.rows.astype(np.int32), "cv.values": cv.values})
    return saved


def restore(saved: Plain) -> Record:
    """Return the record, on the CPU. Raise before any large allocation if it is not sound."""
    settings, arrays = saved.settings, dict(saved.arrays)
    cv = CrossValidation(
        **settings["cv"], rows=arrays.pop("cv.rows"), values=arrays.pop("cv.values")
    )
    experience = Experience(**settings["experience"])
    _require(all(map(AMOUNT.holds, settings["experience"].values())), "a count is broken")
    task_fields = dict(settings["task"])
    task = TASKS[task_fields.pop("kind")](**task_fields)
    backbone = backbone_config(settings["backbone"])
    schema, training = Schema(**settings["input"]), TrainingConfig(**settings["training"])
    blend, n_members = Blend(**settings["blend"]), len(settings["histories"])
    check_params(settings["backbone"] | settings["training"])
    total = blend.networks * n_members + blend.ridges * bool(settings["ridges"])
    _require(min(blend.networks, blend.ridges) >= 0 and 0 < total < math.inf, "its blend is broken")
    _require(WHOLE.holds(settings["n_fits"]) and COUNT.holds(backbone.length), "a count is broken")
    _require(schema.n_channels == backbone.n_channels, "its channels disagree")
    if n_members:
        _check_size(backbone, n_members, arrays)
    _check_sources(settings["views"], arrays)

    with torch.device("meta"):  # No memory or random numbers go on weights that will be replaced.
        features = FeatureSet.from_settings(settings["views"], schema.n_channels, ALL_VIEWS)
        ridges, conformal = settings["ridges"], CONFORMAL.get(task.kind)
        static = StaticEncoder(settings["static"]) if schema.static else None
        scaler = Scaler(schema.n_channels, training.scale == "case", static)
        model = Model(
            task,
            scaler,
            torch.empty(task.prior_shape),
            [conditioned(new_network(backbone, task), scaler, training) for _ in range(n_members)],
            features,
            ridges and Ridges.from_settings(ridges, features.widths, task.n_outputs),
            blend,
            Novelty(features.widths, schema.n_channels, **settings["novelty"]),
            conformal(settings["n_conformal"], task.n_outputs, schema.n_channels)
            if conformal
            else None,
            settings["one_pass"],
        )
    load_weights(model, arrays)
    histories = tuple([dict(epoch) for epoch in epochs] for epochs in settings["histories"])
    return Record(
        schema,
        backbone,
        training,
        model,
        histories,
        cv,
        experience,
        settings["n_fits"],
        settings["fit_seconds"],
    )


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
