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

Params = Mapping[str, Any]

# Above this many channels, full attention across them would cost more than all the rest.
MANY_CHANNELS = 256
# With more cases than this, a network leads, and the pretrained encoder reads a sample of them.
FEW_CASES = 2000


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


def training_config(
    params: Params,
    task: Task,
    panel: Panel,
    backbone: Backbone,
    embedding: str,
    overlap: float,
    effort: float,
) -> TrainingConfig:
    """Choose the augmentation, the batch size, the epochs, the schedule and the checkpoint.

    Each stretch of data occurs in `overlap` cases, and counts once.
    """
    n_cases, length = len(panel), math.ceil(panel.lengths.mean())
    augment, batch_size, epochs = params["augment"], params["batch_size"], params["max_epochs"]
    if augment and not isinstance(augment, str):
        augment = "warp" if embedding == "conv" or length < 256 else "shift"
    n_distinct = n_cases / overlap
    if batch_size == "auto":
        wanted = task.batch_size(n_distinct, backbone.n_tokens(length))
        batch_size = max(1, min(wanted, n_cases, BATCH_FLOATS // backbone.activations(length)))
    if epochs == "auto":
        updates = effort * task.n_updates * max(1, n_distinct / 300) ** 0.3
        epochs = max(math.ceil(3 / overlap), round(updates / ceil_div(n_cases, batch_size)))
    checkpoint = params["checkpoint"]
    if checkpoint == "auto":
        checkpoint = "valid_loss" if params["early_stopping"] else "last"
    scheduled = any(isinstance(c, LRScheduler) for c in unnamed(params["callbacks"] or ()))
    return pick(
        TrainingConfig,
        params,
        augment=augment,
        batch_size=int(batch_size),
        max_epochs=int(epochs),
        checkpoint=checkpoint,
        lr_schedule="constant" if scheduled else params["lr_schedule"],
    )
