"""The two views that the pretrained encoder gives."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ..nn import texture
from ..nn.pretrained import PretrainedEncoder
from ..nn.series import Padded, standardize, stretch
from .plain import View


class EncoderView(View):
    def __init__(self, n_streams: int, **settings: Any) -> None:
        super().__init__(n_streams, **settings)
        self.encoder = PretrainedEncoder()


class Texture(EncoderView):
    """How often each filter's response passes each threshold, and its extremes.

    `dilations` are the distances between the taps of the filters.
    """

    max_streams = 16
    ramps: Tensor

    def __init__(self, n_streams: int, dilations: Sequence[int], stride: int | None = None) -> None:
        """With a `stride`, it is pooled by patch first, so that a network can read the patches."""
        super().__init__(n_streams, dilations=tuple(dilations), stride=stride)
        self.stride = stride
        self.dilations, self.width = dilations, n_streams * len(dilations) * texture.WIDTH
        self.register_buffer("ramps", texture.blank_ramps(len(dilations), n_streams))

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self:
        return cls(n_streams, texture.usual_dilations(n_cases * n_streams, length))

    def fit(self, sample: Sequence[Padded]) -> None:
        filters = self.encoder.load_shipped().filters
        self.ramps = texture.fit_ramps(sample, filters, self.dilations)

    def forward(self, x: Tensor, lengths: Tensor | None, patches: Tensor | None = None) -> Tensor:
        if self.stride is None:
            return texture.of_cases(x, lengths, self.encoder.filters, self.dilations, self.ramps)
        patches = self.patches(x, lengths) if patches is None else patches
        return texture.join_patches(patches, lengths, x.shape[2], self.stride)

    def patches(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        assert self.stride is not None
        settings = self.encoder.filters, self.dilations, self.ramps, self.stride
        return texture.of_patches(x, lengths, *settings)

    def activations(self, length: int) -> int:
        return texture.activations(self.n_streams, length, self.dilations) + self.width


class Shape(EncoderView):
    """Every layer of the encoder, pooled over time.

    `octaves` are the powers of two by which the series is stretched before it is read.
    """

    max_streams = 4
    log_gains: Tensor
    """(octaves, streams, filters)."""

    def __init__(self, n_streams: int, octaves: Sequence[int]) -> None:
        super().__init__(n_streams, octaves=tuple(octaves))
        self.octaves = octaves
        self.width = n_streams * len(octaves) * PretrainedEncoder.N_FEATURES
        self.register_buffer("log_gains", torch.zeros(len(octaves), n_streams, texture.FILTERS))

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self:
        # Long series are read at 160 to 320 steps. Short ones are doubled, until they have 80.
        octave = math.ceil(math.log2(160 / length))
        return cls(n_streams, [octave if octave <= 1 else min(octave - 1, 3)])

    def fit(self, sample: Sequence[Padded]) -> None:
        filters = self.encoder.load_shipped().filters
        for level, octave in enumerate(self.octaves):
            scores = [stretch(standardize(x, n)[0], n, octave) for x, n in sample]
            rows = [self.encoder.gains(*texture.responses(*batch, filters, 1)) for batch in scores]
            self.log_gains[level] = torch.cat(rows).mean(0)

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        scores, pairs = standardize(x, lengths)[0], zip(self.octaves, self.log_gains, strict=True)
        return torch.cat([self.encoder(*stretch(scores, lengths, o), g.exp()) for o, g in pairs], 2)

    def activations(self, length: int) -> int:
        return int(self.n_streams * length * (4 + 256 * 2.0 ** max(self.octaves))) + self.width
