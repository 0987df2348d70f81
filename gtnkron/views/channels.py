"""Views of the relations between channels, from their covariance in each case.

ONNX has no eigendecomposition, so functions of a matrix are sums over its repeated squares.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..nn.series import Padded, resample, step_counts, zero_steps
from .plain import View

# Eigenvalues under 2 ** -SQUARINGS of the trace count as that much.
SQUARINGS = 13


class Covariance(View):
    """The matrix logarithm of the covariance of the streams and of delayed copies of them.

    It is taken about the training mean, as in the tangent space of Barachant et al. (2012).
    """

    max_streams = 16
    whitening: Tensor

    def __init__(self, n_streams: int, delays: Sequence[int]) -> None:
        super().__init__(n_streams, delays=tuple(delays))
        self.delays, self.size = delays, n_streams * len(delays)
        self.width = self.size * (self.size + 1) // 2
        self.register_buffer("whitening", torch.zeros(self.size, self.size))

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self | None:
        delays = [d for d in (0, 1, 2, 4, 8, 16) if 8 * d < length][: max(1, 24 // n_streams)]
        return cls(n_streams, delays) if n_streams > 1 else None

    def fit(self, sample: Sequence[Padded]) -> None:
        matrices = torch.cat([self._covariance(*batch) for batch in sample])
        self.whitening = _inverse_root((matrices / _trace(matrices)).mean(0, keepdim=True))[0]

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        matrices = self.whitening @ self._covariance(x, lengths) @ self.whitening
        identity = torch.eye(self.size, device=x.device)
        logs = _trace(matrices).log2() * identity - sum(_decays(matrices))
        rows = [logs[:, i, i:] for i in range(self.size)]
        return torch.cat(rows, 1)[:, None]

    def _covariance(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        x, last = _centred(x, lengths), max(self.delays)
        copies = torch.cat([F.pad(x, (delay, last - delay)) for delay in self.delays], 1)
        return copies @ copies.mT / step_counts(x, lengths)


class Whitened(View):
    """The outline, after the case's own covariance has been divided out of its streams."""

    max_streams = 16

    def __init__(self, n_streams: int, n_points: int) -> None:
        super().__init__(n_streams, n_points=n_points)
        self.n_points, self.width = n_points, n_streams * n_points

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self | None:
        return cls(n_streams, min(length, 64)) if n_streams > 1 else None

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        x = _centred(x, lengths)
        whitening = _inverse_root(x @ x.mT / step_counts(x, lengths))
        return (whitening @ resample(x, lengths, self.n_points)).flatten(1)[:, None]


def _centred(x: Tensor, lengths: Tensor | None) -> Tensor:
    return zero_steps(x - x.sum(2, keepdim=True) / step_counts(x, lengths), lengths)


def _trace(matrices: Tensor) -> Tensor:
    identity = torch.eye(matrices.shape[1], device=matrices.device)
    return (matrices * identity).sum((1, 2), keepdim=True).clamp(min=1e-8)


def _decays(matrices: Tensor) -> Iterator[Tensor]:
    """Yield (I - A) ** 2 ** k, for A scaled to a trace of 1.

    For an eigenvalue a, the first -log2(a) terms are near 1, and the others near 0.
    """
    power = torch.eye(matrices.shape[1], device=matrices.device) - matrices / _trace(matrices)
    for _ in range(SQUARINGS):
        yield power
        power = power @ power


def _inverse_root(matrices: Tensor) -> Tensor:
    """Return A ** -0.5, up to a constant factor."""
    total = torch.eye(matrices.shape[1], device=matrices.device) / (2**0.5 - 1)
    for k, decay in enumerate(_decays(matrices)):
        total = total + 2 ** (k / 2) * decay
    return total * _trace(matrices).rsqrt()
