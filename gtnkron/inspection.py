"""Look inside a fitted model, one unpadded case at a time."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .model import Model
from .nn import GTN
from .nn.attention import Attention
from .nn.network import Network
from .training.devices import seeded

# A map of more tokens than this, squared, would take gigabytes.
MAX_MAP_SIDE = 4096
# Attribution cuts each channel into stretches, and spends about so many passes on a case.
N_STRETCHES, MAX_PASSES = 24, 3000


@dataclass(frozen=True)
class StepEmbeddings:
    """One case's tokens as they enter the encoder.

    Attributes
    ----------
    values : ndarray of shape (tokens, width)
        With independent channels, each channel's vector follows the last one's.
    spans : ndarray of shape (tokens, 2)
        The first step of each token, and the step after its last.
    """

    values: np.ndarray
    spans: np.ndarray


@dataclass(frozen=True)
class GTNAttention:
    """One case's attention in a GTN. Row i holds the weights that token i gives to each token.

    Attributes
    ----------
    channel : ndarray of shape (layers, heads, channels, channels), or None without that tower
        In the order of ``channel_names_``.
    step : ndarray of shape (layers, heads, tokens, tokens), or None without that tower
        In the order of `spans`.
    spans : ndarray of shape (tokens, 2)
        The first step of each token, and the step after its last.
    """

    channel: np.ndarray | None
    step: np.ndarray | None
    spans: np.ndarray


@dataclass(frozen=True)
class KronTimeAttention:
    """One case's attention in KronTime, level by level.

    Attributes
    ----------
    levels : list of ndarray of shape (layers, streams, heads, coarser, finer, size, size)
        Coarse to fine. ``[..., a, b, i, j]`` is the weight that token
        ``(a * size + i) * finer + b`` gives to token ``(a * size + j) * finer + b``, or zero if
        either is past the case's end.
        The shared form has one matrix for all positions, so ``coarser`` and ``finer`` are 1.
        ``streams`` is 1, or the number of channels if they are independent.
    spans : ndarray of shape (tokens, 2)
        The first step of each token, and the step after its last.
    """

    levels: list[np.ndarray]
    spans: np.ndarray

    def received(self) -> np.ndarray:
        """Return (levels, tokens): the mean attention that each token gets, where 1 is even."""
        sizes = [level.shape[-1] for level in self.levels]
        rows = []
        for i, level in enumerate(self.levels):
            grid = (int(np.prod(sizes[:i])), sizes[i], int(np.prod(sizes[i + 1 :])))
            totals = level.mean((0, 1, 2)).sum(-2).transpose(0, 2, 1)
            rows.append(np.broadcast_to(totals, grid).ravel()[: len(self.spans)])
        return np.stack(rows)


def spans(network: Network, length: int) -> np.ndarray:
    """Return each token's own steps, on the case's time axis even if it was resampled."""
    seen = min(length, network.max_length or length)
    edges = np.minimum(np.arange(network.n_tokens(length) + 1) * network.stride, seen)
    edges = edges * length // seen
    return np.column_stack([edges[:-1], edges[1:]])


@torch.inference_mode()
def step_embeddings(network: Network, x: Tensor) -> StepEmbeddings:
    holder: Any = network
    if isinstance(network, GTN):
        if "step" not in network.towers:
            raise ValueError("This model has no step tower. Fit with towers='both' or 'step'.")
        holder = network.towers["step"]
    tokens = holder.embedding(network.series(x, None)).transpose(0, 1).flatten(1)
    return StepEmbeddings(tokens.cpu().numpy(), spans(network, x.shape[2]))


@torch.inference_mode()
def attention(network: Network, x: Tensor) -> GTNAttention | KronTimeAttention:
    length = x.shape[2]
    if (side := network.widest_attention(length)) > MAX_MAP_SIDE:
        raise ValueError(
            f"A case of {length:,} steps has maps of {side:,} × {side:,} tokens; the limit is "
            f"{MAX_MAP_SIDE:,} a side. Pass a shorter stretch of it."
        )
    inputs = _attention_inputs(network, x)
    if not inputs:
        raise ValueError("This model has no attention layers. Fit with n_layers=1 or more.")

    def stacked(owner: nn.Module) -> list[np.ndarray]:
        layers = [layer.maps(inputs[layer]) for layer in _attention_layers(owner)]
        return [torch.stack(level).cpu().numpy() for level in zip(*layers, strict=True)]

    if isinstance(network, GTN):
        maps = {name: stacked(tower)[0][:, 0] for name, tower in network.towers.items()}
        return GTNAttention(maps.get("channel"), maps.get("step"), spans(network, length))
    return KronTimeAttention(stacked(network), spans(network, length))


def _attention_layers(owner: nn.Module) -> Iterator[Attention]:
    return (module for module in owner.modules() if isinstance(module, Attention))


def _attention_inputs(network: Network, x: Tensor) -> dict[nn.Module, Tensor]:
    inputs: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
        inputs[layer] = args[0]

    with ExitStack() as hooks:
        for layer in _attention_layers(network):
            hooks.enter_context(layer.register_forward_pre_hook(note))
        network(x)
    return inputs


@torch.no_grad()
def attribution(model: Model, x: Tensor, target: int | None, at_once: int) -> np.ndarray:
    """Return (channels, time): each step's share of the target's log odds over a flat series's.

    Gradients would say little here, because z-scores and log spectra do not change as a series is
    scaled. Hiding one stretch at a time would miss evidence that repeats.
    """
    from captum.attr import ShapleyValueSampling

    target = int(model.logits(x, None).argmax()) if target is None else target

    def log_odds(batch: Tensor) -> Tensor:
        logits = model.logits(batch, None)
        rivals = torch.cat([logits[:, :target], logits[:, target + 1 :]], 1)
        return logits[:, target] - rivals.logsumexp(1) if rivals.numel() else 0 * logits[:, 0]

    _, n_channels, length = x.shape
    n_stretches = min(N_STRETCHES, length)
    stretch = torch.arange(length, device=x.device) * n_stretches // length
    parts = stretch + n_stretches * torch.arange(n_channels, device=x.device)[:, None]
    with seeded(np.random.default_rng(0), x.device):
        values = ShapleyValueSampling(log_odds).attribute(
            x,
            baselines=x.median(2, keepdim=True).values.expand_as(x),
            feature_mask=parts[None],
            n_samples=min(max(MAX_PASSES // (n_channels * n_stretches), 2), 24),
            perturbations_per_eval=at_once,
        )
    return (values[0] / stretch.bincount()[stretch]).cpu().numpy()
