"""The texture embedding: a fixed description of each patch, and the layers that read it.

The description has no trained weight, so training computes it once and keeps it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from . import texture
from .layers import Linear, ceil_div, real_tokens
from .pretrained import PretrainedEncoder
from .series import (
    Padded,
    Series,
    hold_ends,
    pad_to_multiple,
    resample,
    soft_log,
    standardize,
    step_counts,
)

# A patch's z-scores and its values are each averaged over this many parts.
POINTS = 8
# Its place in the case is given by this many cosines.
CLOCK_WAVES = 8
# A standardised feature is clipped here, so that no single one can decide.
CLIP = 6


class Patches(nn.Module):
    """Maps series to standardised rows: (batch, channels, 1 + patches, features).

    The first row describes the whole series. Each of the others describes `stride` steps by their
    texture, their outline, the series' level and their place in it.
    """

    filters: Tensor
    ramps: Tensor
    center: Tensor
    spread: Tensor
    """(channels, 2, features): for the first row, and for the others."""

    def __init__(self, n_channels: int, stride: int, dilations: Sequence[int]) -> None:
        super().__init__()
        if not dilations or any(d < 1 or stride % texture.pooling(d) for d in dilations):
            raise ValueError(
                f"dilations must be positive, and a quarter of each above 4 must divide "
                f"stride={stride}; got {dilations}."
            )
        self.stride, self.dilations = stride, tuple(dilations)
        self.width = len(dilations) * texture.WIDTH + 2 * POINTS + 2 + CLOCK_WAVES
        self.register_buffer("filters", torch.zeros(texture.FILTERS, PretrainedEncoder.TAPS))
        self.register_buffer("ramps", texture.blank_ramps(len(dilations), n_channels))
        self.register_buffer("center", torch.zeros(n_channels, 2, self.width))
        self.register_buffer("spread", torch.ones(n_channels, 2, self.width))

    def forward(self, x: Tensor, lengths: Tensor | None, known: Tensor | None = None) -> Tensor:
        """`known` is the texture of the patches, if it has been computed already."""
        rows = [
            (raw - self.center[:, i, None]).div_(self.spread[:, i, None])
            for i, raw in enumerate(self._raw(x, lengths, known))
        ]
        return torch.cat(rows, 2).clamp_(-CLIP, CLIP)

    def adapt(self, sample: Sequence[Padded], ramps: Tensor | None = None) -> None:
        """Learn each feature's usual range and, unless `ramps` gives them, the thresholds."""
        self.filters.copy_(PretrainedEncoder().load_shipped().filters)
        self.ramps.copy_(
            texture.fit_ramps(sample[:1], self.filters, self.dilations) if ramps is None else ramps
        )
        wholes, patches = [], []
        for x, lengths in sample:
            whole, own = (rows.transpose(1, 2) for rows in self._raw(x, lengths))
            real = real_tokens(lengths, own.shape[1], self.stride)
            wholes.append(whole[:, 0])
            patches.append(own.flatten(0, 1) if real is None else own[real])
        for i, (rows, least) in enumerate([(torch.cat(wholes), 1e-3), (torch.cat(patches), 1e-2)]):
            self.center[:, i] = rows.mean(0)
            self.spread[:, i] = (rows - self.center[:, i]).square_().mean(0).sqrt() + least

    def n_floats[Count: (int, np.ndarray)](self, length: Count) -> Count:
        """Return the size of the rows of one case of this length."""
        return len(self.center) * (1 + ceil_div(length, self.stride)) * self.width

    def activations(self, length: int) -> int:
        responses = texture.activations(len(self.center), length, self.dilations)
        return responses + 3 * self.n_floats(length)

    def _raw(self, x: Tensor, lengths: Tensor | None, known: Tensor | None = None) -> list[Tensor]:
        """Return the row of the whole series, and the rows of the patches."""
        if known is None:
            settings = self.filters, self.dilations, self.ramps, self.stride
            known = texture.of_patches(x, lengths, *settings)
        scores, level = standardize(x, lengths)
        whole = [
            texture.join_patches(known, lengths, x.shape[2], self.stride),
            resample(scores, lengths, 2 * POINTS + CLOCK_WAVES),
            level,
        ]
        patches = [known, self._points(scores, lengths), self._points(soft_log(x), lengths)]
        for shared in (level[:, :, None], self._clock(x, lengths)[:, None]):
            patches.append(shared.expand(*known.shape[:3], -1))
        return [torch.cat(whole, 2)[:, :, None], torch.cat(patches, 3)]

    def _points(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        patches = pad_to_multiple(hold_ends(x, lengths), self.stride).unflatten(
            2, (-1, self.stride)
        )
        edges = torch.arange(POINTS + 1, device=x.device) * (self.stride / POINTS)
        passed = (edges - torch.arange(self.stride, device=x.device)[:, None]).clamp(0, 1)
        return patches @ (passed.diff(dim=1) * (POINTS / self.stride)).to(x.dtype)

    def _clock(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        places = torch.arange(ceil_div(x.shape[2], self.stride), device=x.device)[:, None] + 0.5
        waves = torch.arange(1, CLOCK_WAVES + 1, device=x.device)
        return (places * (torch.pi * self.stride / step_counts(x, lengths)) * waves).cos()


class TextureEmbedding(nn.Module):
    """Embed each patch by a linear map of its rows in all channels."""

    def __init__(self, n_channels: int, d_model: int, width: int) -> None:
        super().__init__()
        self.linear = Linear(n_channels * width, d_model)
        self.from_clock = Linear(CLOCK_WAVES, d_model)

    def forward(self, series: Series) -> Tensor:
        rows = series.x[:, :, 1:].transpose(1, 2)
        # Multiplying by the position lets a lone event carry its time through the pooling.
        return self.linear(rows.flatten(2)) * (1 + self.from_clock(rows[:, :, 0, -CLOCK_WAVES:]))


class ChannelTexture(nn.Module):
    """Embed each channel by the row of its whole series, and by its identity."""

    def __init__(self, n_channels: int, d_model: int, width: int) -> None:
        super().__init__()
        self.linear = Linear(width, d_model)
        self.identity = nn.Parameter(torch.zeros(n_channels, d_model))
        if n_channels > 1:
            nn.init.uniform_(self.identity, -0.9, 0.9)

    def forward(self, series: Series) -> Tensor:
        return self.linear(series.x[:, :, 0]) + self.identity
