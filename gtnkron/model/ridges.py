"""The parts of a model that take no gradient step: ridge regressions on views."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from .features import Sketch, mean_squares

Table = Mapping[str, Tensor]
"""The features of some cases, by view."""


class Kernel(nn.Module):
    """The similarity of a case to some training cases, the landmarks.

    The similarities are whitened (Nyström's method), so that a ridge regression on them is a kernel
    ridge regression. Far from every landmark they vanish.
    """

    # The similarity falls as exp(-GAMMA * the mean square difference of standardised features).
    GAMMA = 0.7

    landmarks: Tensor
    whitening: Tensor

    def __init__(self, sketch: Sketch, n_landmarks: int) -> None:
        super().__init__()
        self.sketch = sketch
        self.register_buffer("landmarks", torch.zeros(n_landmarks, sketch.width))
        self.register_buffer("whitening", torch.zeros(n_landmarks, n_landmarks))

    def fit(self, table: Table, chosen: Tensor) -> None:
        rows = {name: table[name][chosen] for name in self.sketch.widths}
        self.landmarks = self.sketch.randomize().to(self.landmarks.device)(rows)
        identity = torch.eye(len(chosen), dtype=torch.float64)
        kernel = self._similarity(self.landmarks).cpu().double()
        root = torch.linalg.cholesky(kernel + 1e-3 * identity, upper=True)
        inverse = torch.linalg.solve_triangular(root, identity, upper=True)
        self.whitening = (len(chosen) ** 0.5 * inverse).float().contiguous().to(self.landmarks)

    def forward(self, table: Table) -> Tensor:
        return self._similarity(self.sketch(table)) @ self.whitening

    def _similarity(self, rows: Tensor) -> Tensor:
        return (-self.GAMMA * mean_squares(rows, self.landmarks)).exp()


class Part(nn.Module):
    """A linear map of one view's features or, with `n_landmarks`, of a kernel on several views."""

    weight: Tensor

    def __init__(
        self,
        widths: Mapping[str, int],
        n_outputs: int,
        views: Sequence[str],
        n_landmarks: int = 0,
        sketch_size: int = 0,
    ) -> None:
        super().__init__()
        self.views, own = tuple(views), {name: widths[name] for name in views}
        self.settings = {"views": views, "n_landmarks": n_landmarks, "sketch_size": sketch_size}
        self.kernel = Kernel(Sketch(own, sketch_size), n_landmarks) if n_landmarks else None
        self.register_buffer("weight", torch.zeros(n_outputs, n_landmarks or widths[views[0]]))

    def inputs(self, table: Table) -> Tensor:
        return table[self.views[0]] if self.kernel is None else self.kernel(table)

    def forward(self, table: Table) -> Tensor:
        return self.inputs(table) @ self.weight.T


class Ridges(nn.Module):
    """The weighted mean of the ridges, calibrated. Its outputs are added to those of the prior."""

    bias: Tensor
    """With the parts, gives the scores: estimates of the ideal values, less the prior."""
    gain: Tensor
    offset: Tensor
    """With `gain`, turns scores into outputs."""
    n_seen: Tensor

    def __init__(self, parts: Mapping[str, Part], shares: Mapping[str, float], n_outputs: int):
        """Each part's weight already includes its share. Parts with no share may be left out."""
        super().__init__()
        self.parts, self.shares = nn.ModuleDict(parts), dict(shares)
        self.views = {view for part in parts.values() for view in part.views}
        for name, size in {"bias": n_outputs, "gain": 1, "offset": n_outputs, "n_seen": 1}.items():
            self.register_buffer(name, torch.zeros(size))

    @classmethod
    def from_settings(cls, settings: Any, widths: Mapping[str, int], n_outputs: int) -> Self:
        parts = {name: Part(widths, n_outputs, **own) for name, own in settings["parts"].items()}
        return cls(parts, settings["shares"], n_outputs)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "parts": {k: part.settings for k, part in self.parts.items()},
            "shares": self.shares,
        }

    def scores(self, table: Table) -> Tensor:
        return sum((part(table) for part in self.parts.values()), self.bias)

    def forward(self, table: Table) -> Tensor:
        return self.gain * self.scores(table) + self.offset
