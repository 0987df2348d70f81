"""Resolve every "auto" from the training data."""

import math
from collections.abc import Mapping
from typing import Any

from ..data.panel import Panel
from ..nn.network import Network
from .memory import BATCH_FLOATS


def resolve_embedding(params: Mapping[str, Any], panel: Panel, long_from: int) -> dict[str, Any]:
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


def resolve_training(params: Mapping[str, Any], panel: Panel, network: Network) -> dict[str, Any]:
    """Choose the augmentation, the batch size, the epochs and the checkpoint."""
    n_cases, length = len(panel), math.ceil(panel.lengths.mean())
    augment, batch_size, epochs = params["augment"], params["batch_size"], params["max_epochs"]
    if augment and not isinstance(augment, str):
        augment = "warp" if params["embedding"] == "conv" or length < 256 else "shift"
    if batch_size == "auto":
        wanted = 32 * 2 ** ((n_cases > 10_000) + (n_cases > 50_000))
        batch_size = max(1, min(wanted, n_cases, BATCH_FLOATS // network.activations(length)))
    if epochs == "auto":
        steps = 400 * max(1, n_cases / 300) ** 0.3
        epochs = max(3, round(steps / math.ceil(n_cases / batch_size)))
    checkpoint = params["checkpoint"]
    if checkpoint == "auto":
        checkpoint = "valid_loss" if params["early_stopping"] else "last"
    return {
        "augment": augment,
        "batch_size": int(batch_size),
        "max_epochs": int(epochs),
        "checkpoint": checkpoint,
    }


def temperature(params: Mapping[str, Any], n_classes: int) -> float:
    """Return the divisor of the logits that corrects for label smoothing.

    Small sets have no cases to spare for calibration, so this is a formula, fitted to validation
    halves of the benchmark sets. Smoothing makes a network underconfident, but with two classes
    overfitting outweighs that.
    """
    smoothing = params["label_smoothing"]
    return 1 / ((1 + 4 * smoothing) * (1 - 7 * min(smoothing, 0.1) / max(n_classes, 2)))
