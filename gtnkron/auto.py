"""Resolve every "auto" from the training data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from skorch.callbacks import LRScheduler

from .config import TrainingConfig, pick
from .data.panel import Panel
from .data.scaling import Scaler
from .features import EncoderFeatures, KernelFeatures, ProbeFeatures
from .nn.backbone import Backbone
from .nn.gtn import GTNConfig
from .nn.krontime import KronTimeConfig, level_sizes
from .nn.layers import ceil_div
from .nn.spectral import usual_stride
from .tasks import Task
from .training.callbacks import unnamed
from .training.memory import BATCH_FLOATS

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


def check_trainable(params: Params, pretrained: bool) -> None:
    if params["max_epochs"] == 0 and not pretrained:
        raise ValueError(
            "max_epochs=0 would train nothing without the pretrained encoder. Raise max_epochs, "
            "or fit afresh with pretrained=True where the estimator has it."
        )


def probe_features(params: Params, panel: Panel, scaler: Scaler) -> ProbeFeatures | None:
    """Take the pretrained encoder where it is affordable, and else the far cheaper summary."""
    pretrained, length = params.get("pretrained", False), panel.lengths.mean()
    if not pretrained:
        return None
    if params["max_epochs"] == 0:
        return EncoderFeatures.adapted(panel, scaler)
    if pretrained == "auto":
        if panel.n_channels > 64:
            return None
        n_series = min(len(panel), FEW_CASES) * panel.n_channels
        # The encoder stretches short series, so they cost as much as those of 128 steps.
        if length >= 4096 or (n_series > 5000 and n_series * max(length, 128) > 2**21):
            return KernelFeatures.adapted(panel, scaler)
    return EncoderFeatures.adapted(panel, scaler, FEW_CASES)


@dataclass(frozen=True)
class Division:
    """How a probe and the networks divide the work."""

    probe_share: float = 0.0
    """The probe's weight in the outputs, where the networks have the rest."""
    effort: float = 1.0
    """The share of its usual gradient steps that a network takes."""
    slack: float = 0.0
    """Added to the harm that `gtnkron.data.harmless` allows an augmentation at full strength."""


def divide(task: Task, panel: Panel, embedding: str, pretrained: bool, loss: float) -> Division:
    """Give the networks less to do as the probe's held-out `loss` falls from chance, which is 1."""
    few, trust = len(panel) <= FEW_CASES, min(max((1 - loss) / 0.3, 0), 1)
    if pretrained and few:
        if task.memorises:
            return Division(0.6, min(0.35 + loss, 0.6))
        usual = 0.65 if panel.n_channels == 1 else 0.45  # Only a network sees channels together.
        return Division(usual * max(trust, 0.5), min(0.35 + loss, 1))
    if task.memorises:  # A weak probe hardly changes a class, but draws every number to the mean.
        trust = max(1 - 2 * loss, 0)
    if few and embedding == "spectral":
        # The summary is blind to timing, so the more it explains, the less a shift can hide.
        return Division(0.5 * trust, 1 - 0.68 * trust, min(max(0.12 - 0.4 * loss, -0.04), 0.06))
    return Division(0.45 * trust, 1 - 0.2 * trust) if pretrained else Division(0.3 * trust)


def needs_full_effort(pretrained: bool, strengths: Mapping[str, float]) -> bool:
    """Labels that cannot bear a shift lie in timing, which the summary leaves to the network."""
    return not pretrained and strengths.get("shift", 1) < 0.5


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
        wanted = 8 * min(round(4 * max(1, n_distinct / FEW_CASES) ** 0.4), 16)
        wanted = wanted if task.per_case else max(2, 1536 // backbone.n_tokens(length))
        batch_size = max(1, min(wanted, n_cases, BATCH_FLOATS // backbone.activations(length)))
    if epochs == "auto":
        updates = effort * (400 if task.per_case else 680) * max(1, n_distinct / 300) ** 0.3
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
