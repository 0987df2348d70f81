"""Resolve every "auto" from the training data."""

import math
from collections.abc import Mapping
from typing import Any

from skorch.callbacks import LRScheduler

from ..data.memory import BATCH_FLOATS
from ..data.panel import Panel
from ..nn.backbone import Backbone
from ..nn.gtn import GTNConfig
from ..nn.krontime import KronTimeConfig, level_sizes
from ..nn.layers import ceil_div
from ..nn.spectral import usual_stride
from ..tasks import Task
from ..training.callbacks import unnamed
from ..training.config import TrainingConfig, pick
from ..views import VIEWS
from ..views.encoder import EncoderView, Texture

Params = Mapping[str, Any]

# Above this many channels, full attention across them would cost more than all the rest.
MANY_CHANNELS = 256
# The ridges are fitted on a sample: at most so many cases beside a network, and so many alone.
RIDGE_CASES, RIDGE_CASES_ALONE = 2000, 8192
# Their features hold at most this many floats in all.
RIDGE_FLOATS = 2**27
# "auto" takes the pretrained encoder if the ridges' cases hold at most this many values.
ENCODER_VALUES = 2**21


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
    """Choose the embedding, its patch size and its stride from the mean length."""
    length = float(panel.lengths.mean())
    embedding = params["embedding"]
    if embedding == "auto":
        embedding = "spectral" if length >= long_from else "conv"
    patch_size, stride = params.get("patch_size", "auto"), params.get("stride", "auto")
    if stride == "auto" and patch_size != "auto":
        stride = max(1, patch_size // 2)
    elif stride == "auto" and embedding == "conv":  # About 24 tokens.
        stride = 1 if length <= 24 else 2 * math.ceil(length / 48 - 0.25)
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


def view_names(params: Params, panel: Panel) -> list[str]:
    """Return every view, less the encoder's two where "auto" finds them too costly."""
    pretrained = params.get("pretrained", False)
    n_series = min(len(panel), RIDGE_CASES) * min(panel.n_channels, Texture.max_streams)
    # The encoder stretches short series, so they cost as much as those of 128 steps.
    n_values = n_series * max(panel.lengths.mean(), 128)
    if pretrained == "auto" and params["max_epochs"] != 0 and n_values > ENCODER_VALUES:
        return [name for name, view in VIEWS.items() if not issubclass(view, EncoderView)]
    return list(VIEWS) if pretrained else []


def n_ridge_cases(params: Params, n_features: int) -> int:
    most = RIDGE_CASES if params["max_epochs"] != 0 else RIDGE_CASES_ALONE
    return min(most, RIDGE_FLOATS // n_features)


def needs_validation(params: Params) -> bool:
    return params["early_stopping"] or params["checkpoint"] == "valid_loss"


def validation_fraction(params: Params) -> float:
    """Cases that never train cost more than those that sit out some epochs, so fewer are taken."""
    if params["validation_fraction"] != "auto":
        return params["validation_fraction"]
    return 0.1 if needs_validation(params) else 0.2


def update_share(ridge_loss: float, share_read: float, embedding: str, n_channels: int) -> float:
    """Return the share of its usual gradient steps that a network takes beside the ridges.

    The lower their held-out loss, where 1 is chance's, the less a network can add. That counts
    only for the share of the cases which they read. A step on spectra costs several times as much,
    so there they must do worse to earn it.
    """
    if embedding == "spectral":
        # Under a twentieth of chance's loss, even a sample shows that little is left to gain.
        return (1 - share_read * max(0.75 - ridge_loss**5, 0)) * min(0.3 + 14 * ridge_loss, 1)
    # Most views read one channel at a time, so a network adds more where there are several.
    return (1 - share_read * max(0.75 - ridge_loss, 0)) * (0.5 if n_channels == 1 else 1.25)


def training_config(
    params: Params,
    task: Task,
    panel: Panel,
    backbone: Backbone,
    embedding: str,
    n_distinct: float,
    share: float,
    pretrained: bool | str,
) -> TrainingConfig:
    """Choose the augmentation, the batch size, the epochs, the schedule and the checkpoint.

    `share` is the share of its usual gradient steps that a network takes.
    """
    n_cases, length = len(panel), math.ceil(panel.lengths.mean())
    augment, batch_size, epochs = params["augment"], params["batch_size"], params["max_epochs"]
    if augment and not isinstance(augment, str):
        augment = "warp" if embedding == "conv" or length < 256 else "shift"
    if batch_size == "auto":
        wanted = task.batch_size(n_distinct, backbone.n_tokens(length))
        batch_size = max(1, min(wanted, n_cases, BATCH_FLOATS // backbone.activations(length)))
    if epochs == "auto":
        updates = share * task.n_updates * max(1, n_distinct / 300) ** 0.3
        epochs = max(1, round(updates / ceil_div(n_cases, batch_size)))
    checkpoint = params["checkpoint"]
    if checkpoint == "auto":
        checkpoint = "valid_loss" if params["early_stopping"] else "last"
    scheduled = any(isinstance(c, LRScheduler) for c in unnamed(params["callbacks"] or ()))
    return pick(
        TrainingConfig,
        params,
        augment=augment,
        pretrained=pretrained,
        validation_fraction=validation_fraction(params),
        batch_size=int(batch_size),
        max_epochs=int(epochs),
        checkpoint=checkpoint,
        lr_schedule="constant" if scheduled else params["lr_schedule"],
    )
