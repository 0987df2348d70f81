"""Look inside a fitted model, one unpadded case at a time."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .model import Model
from .nn.backbone import Backbone
from .preprocessing.screen import Screened
from .training.devices import seeded

Maps = dict[str, list[np.ndarray]]

# A map of more tokens than this, squared, would take gigabytes.
MAX_MAP_SIDE = 4096
# Attribution cuts each channel into stretches, and runs about so many forward passes for a case.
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

    @classmethod
    def from_maps(cls, maps: Maps, spans: np.ndarray) -> Self:
        matrices = {tower: layers[:, 0] for tower, (layers,) in maps.items()}
        return cls(matrices.get("channel"), matrices.get("step"), spans)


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

    @classmethod
    def from_maps(cls, maps: Maps, spans: np.ndarray) -> Self:
        return cls(maps["step"], spans)

    def received(self) -> np.ndarray:
        """Return (levels, tokens): the mean attention that each token gets, where 1 is even."""
        sizes = [level.shape[-1] for level in self.levels]
        rows = []
        for i, level in enumerate(self.levels):
            grid = (int(np.prod(sizes[:i])), sizes[i], int(np.prod(sizes[i + 1 :])))
            totals = level.mean((0, 1, 2)).sum(-2).transpose(0, 2, 1)
            rows.append(np.broadcast_to(totals, grid).ravel()[: len(self.spans)])
        return np.stack(rows)


def step_embeddings(backbone: Backbone, x: Tensor, start: int) -> StepEmbeddings:
    return StepEmbeddings(backbone.embed(x)[0].cpu().numpy(), start + backbone.spans(x.shape[2]))


def attention(backbone: Backbone, x: Tensor) -> Maps:
    if (side := backbone.widest_attention(x.shape[2])) > MAX_MAP_SIDE:
        raise ValueError(
            f"A case of {x.shape[2]:,} steps has maps of {side:,} × {side:,} tokens; the limit is "
            f"{MAX_MAP_SIDE:,} a side. Pass a shorter stretch of it."
        )
    maps = backbone.attention_maps(x)
    return {kind: [level.cpu().numpy() for level in levels] for kind, levels in maps.items()}


def attribution(
    model: Model, case: Screened, position: int | None, batch_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (channels, time): each step's share of the evidence for an output, over a flat case's.

    A channel's offset from its usual level has a share too, which is spread over its steps.
    Also return each static column's share, over an unknown entry's.

    Gradients would say little here, because z-scores and log spectra do not change as a series is
    scaled. Hiding one stretch at a time would miss evidence that repeats.
    """
    from captum.attr import ShapleyValueSampling

    x = case.x
    output = int(model.outputs(case).argmax()) if position is None else position
    _, n_channels, length = x.shape
    n_stretches, flat = min(N_STRETCHES, length), x.median(2, keepdim=True).values
    stretch = torch.arange(length, device=x.device) * n_stretches // length
    usual = model.novelty.levels
    offsets = 0 * flat if usual is None else x.mean(2, keepdim=True) - usual
    offsets = offsets if case.lost is None else offsets.masked_fill(case.lost, 0)

    # Each channel's players are its stretches, and then its offset.
    encoder, n_series = model.scaler.static, n_channels * (n_stretches + 1)
    n_players = n_series + (len(encoder.columns) if encoder else 0)

    def evidence(shown: Tensor) -> Tensor:
        hidden = shown[:, :n_series].unflatten(1, (n_channels, -1)) == 0
        series = torch.where(hidden[..., stretch], flat, x) - offsets * hidden[..., -1:]
        cases = case._replace(x=series)
        if encoder and case.static is not None:
            cases = cases._replace(static=case.static * shown[:, n_series + encoder.owners])
        return model.task.evidence(model.outputs(cases), output)

    with seeded(np.random.default_rng(0), x.device):
        values = ShapleyValueSampling(evidence).attribute(
            x.new_ones(1, n_players),
            n_samples=min(max(MAX_PASSES // n_players, 2), 24),
            perturbations_per_eval=batch_size,
        )
    shares = values[0, :n_series].view(n_channels, -1)
    steps = (shares[:, :-1] / stretch.bincount())[:, stretch] + shares[:, -1:] / length
    return steps.cpu().numpy(), values[0, n_series:].cpu().numpy()
