"""Resolve every "auto" from the training data."""

import math
from collections.abc import Mapping
from typing import Any

from skorch.callbacks import LRScheduler

from .config import TrainingConfig, pick
from .data.overlap import repetition
from .data.panel import Panel
from .nn.backbone import Backbone
from .nn.gtn import GTNConfig
from .nn.krontime import KronTimeConfig, level_sizes
from .nn.layers import ceil_div
from .tasks import Task
from .training.callbacks import unnamed
from .training.memory import BATCH_FLOATS

Params = Mapping[str, Any]

# Above this many channels, full attention across them would cost more than all the rest.
MANY_CHANNELS = 256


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
    elif stride == "auto":  # About 64 tokens, and more where patches would pass 2,048 steps.
        stride = 2 ** min(max(round(math.log2(length / 64)), 3), 10)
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


def wants_probe(params: Params, panel: Panel) -> bool:
    """The encoder pays where cases are few and short. Its cost grows with the channels."""
    pretrained = params.get("pretrained", False)
    if pretrained != "auto" or params["max_epochs"] == 0:
        return bool(pretrained)
    few = len(panel) <= 2000 and len(panel) * panel.n_channels <= 5000 and panel.n_channels <= 64
    return few and panel.lengths.mean() < 4096


def training_config(
    params: Params,
    task: Task,
    panel: Panel,
    backbone: Backbone,
    embedding: str,
    probe_loss: float | None,
) -> TrainingConfig:
    """Choose the augmentation, the batch size, the epochs, the schedule and the checkpoint."""
    n_cases, length = len(panel), math.ceil(panel.lengths.mean())
    augment, batch_size, epochs = params["augment"], params["batch_size"], params["max_epochs"]
    if augment and not isinstance(augment, str):
        augment = "warp" if embedding == "conv" or length < 256 else "shift"
    # A network that may memorise a number for each window soon does, so overlap counts once.
    n_distinct = n_cases / repetition(panel) if task.memorises and epochs == "auto" else n_cases
    if batch_size == "auto":
        wanted = 32 * 2 ** ((n_distinct > 10_000) + (n_distinct > 50_000))
        wanted = wanted if task.per_case else max(2, 1536 // backbone.n_tokens(length))
        batch_size = max(1, min(wanted, n_cases, BATCH_FLOATS // backbone.activations(length)))
    if epochs == "auto":
        fewest = math.ceil(3 * n_distinct / n_cases)
        updates = _updates(task, n_distinct, probe_loss)
        epochs = max(fewest, round(updates / ceil_div(n_cases, batch_size)))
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
        pretrained=probe_loss is not None,
        probe_share=0.0
        if probe_loss is None
        else params.get("probe_share") or _probe_share(task, panel, probe_loss),
    )


def _updates(task: Task, n_cases: float, probe_loss: float | None) -> float:
    """Return how many gradient steps to take. Beside a probe that does well, fewer are enough."""
    alone = (400 if task.per_case else 680) * max(1, n_cases / 300) ** 0.3
    most = 0.6 if task.memorises else 1
    return alone if probe_loss is None else alone * min(0.35 + probe_loss, most)


def _probe_share(task: Task, panel: Panel, probe_loss: float) -> float:
    """Return the probe's weight in the outputs, where the networks have the rest.

    Only a network sees how channels move together. A probe that is near chance steps back.
    """
    if task.memorises:
        return 0.6
    usual = 0.65 if panel.n_channels == 1 else 0.45
    return usual * min(max((1 - probe_loss) / 0.3, 0.5), 1)
