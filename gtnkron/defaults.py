"""Resolve every "auto" from the training data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from skorch.callbacks import LRScheduler

from .data.labelled import Labelled
from .data.memory import BATCH_FLOATS
from .data.panel import Panel, some_of
from .nn import texture
from .nn.architectures import skeleton
from .nn.backbone import BackboneConfig
from .nn.gtn import GTNConfig
from .nn.krontime import KronTimeConfig, level_sizes
from .nn.layers import ceil_div
from .nn.spectral import usual_stride
from .tasks import Task
from .training.callbacks import unnamed
from .training.net import TrainingConfig
from .views import VIEWS
from .views.encoder import Texture
from .views.features import FeatureSet

Params = Mapping[str, Any]

# Above this many channels, full attention across them would cost more than all the rest.
MANY_CHANNELS = 256
# The ridges are fitted on a sample: at most so many cases beside a network, and so many alone.
RIDGE_CASES, RIDGE_CASES_ALONE = 2000, 8192
# With no more features than this, they are cheap enough to read as many as they do alone.
FEW_FEATURES = 1024
# Their features hold at most this many floats in all.
RIDGE_FLOATS = 2**27
# "auto" takes the pretrained encoder if the ridges' cases hold at most this many values.
ENCODER_VALUES = 2**21
# Series on a grid get the summary of their readings if this share of their values is missing.
MANY_GAPS = 0.25
# A large set is sparse if its mean channel has fewer readings than this. Other views than the
# summary would then read mostly gaps, and the network needs fewer tokens and gradient steps.
FEW_READINGS = 24
# The texture embedding cuts a usual case into this many patches, or more if they would be longer.
N_PATCHES, LONGEST_PATCH = 12, 256
# These embeddings start from fixed features, so their networks need half the gradient steps.
QUICK_TO_TRAIN = ("texture", "spectral")


def gtn_config(params: Params, panel: Panel) -> GTNConfig:
    if params["embedding"] == "linear":
        return pick(GTNConfig, params, **_sizes(panel), patch_size=1, stride=1)
    decomposed = panel.n_channels > MANY_CHANNELS and params["mask"] in (None, "step")
    levels = level_sizes("auto", panel.n_channels) if decomposed else None
    embedding = _embedding(params, panel, long_from=1024)
    return pick(GTNConfig, params, **_sizes(panel), **embedding, channel_levels=levels)


def krontime_config(params: Params, panel: Panel) -> KronTimeConfig:
    sizes, embedding = _sizes(panel), _embedding(params, panel, long_from=512)
    levels = level_sizes(params["levels"], ceil_div(sizes["length"], embedding["stride"]))
    return pick(KronTimeConfig, params, **sizes, **embedding, levels=levels)


def _sizes(panel: Panel) -> dict[str, int]:
    return {"n_channels": panel.n_channels, "length": int(panel.lengths.max())}


def _embedding(params: Params, panel: Panel, long_from: int) -> dict[str, Any]:
    """Choose the embedding, its patch size and its stride from the shape of the data."""
    length = float(panel.lengths.mean())
    embedding = params["embedding"]
    patch_size, stride = params.get("patch_size", "auto"), params.get("stride", "auto")
    n_series = min(len(panel), RIDGE_CASES) * panel.n_channels
    dilations = texture.usual_dilations(n_series, int(np.median(panel.lengths)))
    # Learned filters beat the texture across channels, on many cases, or without its finest ones.
    is_suited = panel.n_channels == 1 and len(panel) <= RIDGE_CASES and dilations[0] == 1
    is_allowed = params.get("pretrained") and patch_size == stride == "auto"
    if embedding == "auto" and is_suited and is_allowed:
        embedding = "texture"
    elif embedding == "auto":
        embedding = "spectral" if length >= long_from else "conv"
    if embedding == "texture":
        return _texture(length, dilations, patch_size, stride)
    if stride == "auto" and patch_size != "auto":
        stride = max(1, patch_size // 2)
    elif stride == "auto" and embedding == "conv":
        n_tokens = 8 if _is_sparse(panel) else 24
        stride = 1 if length <= n_tokens else 2 * math.ceil(length / n_tokens / 2 - 0.25)
    elif stride == "auto":
        stride = usual_stride(length)
    if patch_size == "auto":
        patch_size = max(3, stride + 1) if embedding == "conv" else 2 * stride
    if stride > patch_size:
        raise ValueError(
            f"stride={stride} would skip steps between patches of patch_size={patch_size}. "
            "Lower stride or raise patch_size."
        )
    return {"embedding": embedding, "patch_size": int(patch_size), "stride": int(stride)}


def _texture(length: float, dilations: Sequence[int], *given: int | str) -> dict[str, Any]:
    """Size the patches by the `given` patch size or stride, or else by the mean length."""
    if len(sizes := {int(size) for size in given if size != "auto"}) > 1:
        raise ValueError(
            "The patches of embedding='texture' do not overlap, so patch_size and stride must be "
            f"equal; got {given[0]} and {given[1]}. Leave one of them at 'auto'."
        )
    unit = texture.pooling(dilations[-1])
    usual = unit * math.ceil(min(length / N_PATCHES, LONGEST_PATCH) / unit)
    stride = sizes.pop() if sizes else usual
    # A patch must hold a whole number of the averages that a dilation reads.
    dilations = tuple(d for d in dilations if stride % texture.pooling(d) == 0) or (1,)
    return {"embedding": "texture", "patch_size": stride, "stride": stride, "dilations": dilations}


def view_names(params: Params, panel: Panel) -> list[str]:
    """Return the ridges' views. The encoder's two are left out where "auto" finds them costly."""
    pretrained, ridges = params.get("pretrained", False), params.get("ridges", False)
    if not (pretrained if ridges == "auto" else ridges):
        return []
    n_series = min(len(panel), RIDGE_CASES) * min(panel.n_channels, Texture.max_streams)
    # The encoder stretches short series, so they cost as much as those of 128 steps.
    n_values = n_series * max(panel.lengths.mean(), 128)
    is_costly = pretrained == "auto" and params["max_epochs"] != 0 and n_values > ENCODER_VALUES
    names = [
        name for name in VIEWS if name not in ("texture", "shape") or (pretrained and not is_costly)
    ]
    if panel.n_channels <= Texture.max_streams:
        names.remove("common")
    has_summary = panel.grid or _share_read(panel) < 1 - MANY_GAPS
    return ["summary"] if _is_sparse(panel) else [n for n in names if n != "summary" or has_summary]


def _share_read(panel: Panel) -> float:
    """Estimate the share of the values that are not missing."""
    rows = some_of(len(panel), 64) if panel.has_gaps else ()
    missing = [np.isnan(panel.read(np.array([row]))).mean() for row in rows]
    return 1 - float(np.mean(missing or 0))


def _is_sparse(panel: Panel) -> bool:
    """Whether this is a large set whose channels have their own times, and few readings."""
    is_large = panel.grid is not None and panel.n_values > ENCODER_VALUES
    return is_large and _share_read(panel) * panel.lengths.mean() < FEW_READINGS


def n_ridge_cases(params: Params, n_features: int = 2 * FEW_FEATURES) -> int:
    """Return the size of the sample that the ridges read, and on which all parts are scored."""
    most = (
        RIDGE_CASES
        if params["max_epochs"] != 0 and n_features > FEW_FEATURES
        else RIDGE_CASES_ALONE
    )
    return min(most, RIDGE_FLOATS // max(n_features, 1))


def needs_validation(params: Params) -> bool:
    is_watched = params["early_stopping"] or params["checkpoint"] == "valid_loss"
    return is_watched and params["max_epochs"] != 0


def validation_fraction(params: Params) -> float:
    """Cases that never train cost more than those that sit out some epochs, so fewer are taken."""
    if params["validation_fraction"] != "auto":
        return params["validation_fraction"]
    return 0.1 if needs_validation(params) else 0.2


def training_config(
    params: Params,
    task: Task,
    data: Labelled,
    design: BackboneConfig,
    views: FeatureSet,
    share: float = 1.0,
) -> TrainingConfig:
    """Choose the augmentation, the batch size, the epochs, the schedule and the checkpoint.

    A warm start with only a `share` of all cases takes fewer gradient steps.
    """
    if params["max_epochs"] == 0 and not views:
        raise ValueError(
            "max_epochs=0 would train nothing without the ridges. Raise max_epochs, or fit "
            "afresh with ridges=True where the estimator has it."
        )
    n_cases, length = len(data), math.ceil(data.panel.lengths.mean())
    backbone, embedding = skeleton(design), design.embedding
    n_distinct = task.n_distinct(n_cases, data.repetition)
    augment, batch_size, epochs = params["augment"], params["batch_size"], params["max_epochs"]
    if augment and not isinstance(augment, str):
        augment = "warp" if embedding in ("conv", "texture") or length < 256 else "shift"
    if batch_size == "auto":
        wanted = task.batch_size(n_distinct, backbone.n_tokens(length))
        batch_size = max(1, min(wanted, n_cases, BATCH_FLOATS // backbone.activations(length)))
    if epochs == "auto":
        updates = share**0.5 * task.n_updates * max(1, n_distinct / 300) ** 0.3
        updates /= 2 if embedding in QUICK_TO_TRAIN or _is_sparse(data.panel) else 1
        epochs = max(1, round(updates / ceil_div(n_cases, batch_size)))
    checkpoint = params["checkpoint"]
    if checkpoint == "auto":
        checkpoint = "valid_loss" if params["early_stopping"] else "last"
    scheduled = any(isinstance(c, LRScheduler) for c in unnamed(params["callbacks"] or ()))
    return pick(
        TrainingConfig,
        params,
        augment=augment,
        pretrained="texture" in views or params.get("pretrained", False),
        ridges=bool(views),
        validation_fraction=validation_fraction(params),
        batch_size=int(batch_size),
        max_epochs=int(epochs),
        checkpoint=checkpoint,
        lr_schedule="constant" if scheduled else params["lr_schedule"],
    )


def pick[Config](kind: type[Config], params: Mapping[str, Any], **resolved: Any) -> Config:
    """Return a config from the parameters that are its fields, with some of them `resolved`."""
    names = {f.name for f in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: params[name] for name in names & params.keys()} | resolved)
