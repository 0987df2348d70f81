"""What a closed-form head reads: the pretrained encoder's views, or a summary of the spectra."""

import math
from collections.abc import Callable
from typing import Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ..data import memory
from ..data.panel import Panel
from ..nn.summary import Summary, SummaryConfig
from ..nn.views import Views, ViewsConfig
from .scaling import Scaler, map_cases

# A head is fitted on a sample of at most this many cases, and this many features in all.
MAX_CASES, MAX_FLOATS = 2**14, 2**27
# A summary is compared with at most this many training cases, which hold this many floats in all.
MAX_LANDMARKS, LANDMARK_FLOATS = 1024, 2**22
# A standardised feature is clipped here, so that no single one can decide.
CLIP = 6

Reader = TypeVar("Reader", Views, Summary)


class Features(nn.Module, Generic[Reader]):
    """The views of a series, standardised. A lost channel's features are their training means."""

    center: Tensor
    spread: Tensor

    def __init__(self, views: Reader, max_cases: int = MAX_CASES) -> None:
        super().__init__()
        self.views: Reader = views
        self.widths = list(views.widths.values())
        self.max_cases = min(max_cases, MAX_FLOATS // sum(self.widths))
        for name in ("center", "spread"):
            self.register_buffer(name, views.rests.new_zeros(sum(self.widths), dtype=torch.float32))

    def note_rests(self, panel: Panel, scaler: Scaler) -> Self:
        """Mark the channels that are all zeros in several cases, so that zeros mean no loss."""
        self.views.rests = self._map(self.views.is_silent, panel, scaler)[0].sum(0) > 1
        return self.eval()

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return self._standardize(self.views(x, lengths))

    def describe(self, panel: Panel, scaler: Scaler) -> tuple[Tensor, Tensor]:
        """Return the cases' features, and whether each case is usable."""
        return self._map(self, panel, scaler)

    def learn(self, panel: Panel, scaler: Scaler) -> Tensor:
        """Set the means and deviations from these cases, and return their features."""
        raw = self._map(self.views, panel, scaler)[0]
        self.center = raw.nanmean(0).nan_to_num()
        self.spread = (raw - self.center).square_().nanmean(0).nan_to_num().sqrt() + 1e-3
        return self._standardize(raw)

    def _map(
        self, function: Callable[..., Tensor], panel: Panel, scaler: Scaler
    ) -> tuple[Tensor, Tensor]:
        memory.check_views(self.views, panel, scaler.device)
        max_steps = memory.prediction_steps([self.views], panel, scaler.device)
        return map_cases(lambda batch: function(batch.x, batch.lengths), panel, scaler, max_steps)

    def _standardize(self, raw: Tensor) -> Tensor:
        return torch.where(raw.isnan(), 0, ((raw - self.center) / self.spread).clamp(-CLIP, CLIP))


class EncoderFeatures(Features[Views]):
    @classmethod
    def adapted(cls, panel: Panel, scaler: Scaler, max_cases: int = MAX_CASES) -> Self:
        """Take the shipped encoder, and set its thresholds and gains from a sample of the cases."""
        views = Views(ViewsConfig.of(panel.n_channels, int(np.median(panel.lengths))))
        views.encoder.load_shipped()
        memory.check_views(views, panel, scaler.device)
        affordable = memory.BATCH_FLOATS // views.activations(math.ceil(panel.lengths.mean()))
        sample = panel[torch.randperm(len(panel))[: np.clip(affordable, 4, 32)].numpy()]
        views.to(scaler.device).adapt([scaler.load(sample, i)[:2] for i in sample.chunks()])
        return cls(views, max_cases).note_rests(panel, scaler)


class KernelFeatures(Features[Summary]):
    """The likeness of a case's summary to those of some training cases, the landmarks.

    The likenesses are whitened (Nyström's method), so that a ridge regression on them is a kernel
    ridge regression. Far from every landmark they vanish, and the head says little.
    """

    # The likeness falls as exp(-GAMMA * the mean square difference of standardised features).
    GAMMA = 0.7

    landmarks: Tensor
    whitening: Tensor

    def __init__(self, views: Summary, n_landmarks: int) -> None:
        super().__init__(views)
        self.widths, self.max_cases = [n_landmarks], MAX_CASES
        self.register_buffer("landmarks", self.center.new_zeros(n_landmarks, len(self.center)))
        self.register_buffer("whitening", self.center.new_zeros(n_landmarks, n_landmarks))

    @classmethod
    def adapted(cls, panel: Panel, scaler: Scaler) -> Self:
        views = Summary(SummaryConfig(panel.n_channels, int(np.median(panel.lengths))))
        affordable = LANDMARK_FLOATS // sum(views.widths.values())
        n_landmarks = min(len(panel), MAX_LANDMARKS, affordable)
        return cls(views.to(scaler.device), n_landmarks).note_rests(panel, scaler)

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return self._likeness(super().forward(x, lengths)) @ self.whitening

    def learn(self, panel: Panel, scaler: Scaler) -> Tensor:
        count = len(self.landmarks)
        chosen = np.random.default_rng(0).permutation(len(panel))[:count]
        self.landmarks = super().learn(panel[np.sort(chosen)], scaler)
        kernel, identity = self._likeness(self.landmarks), torch.eye(count, dtype=torch.float64)
        root = torch.linalg.cholesky(kernel.cpu() + 1e-3 * identity, upper=True)
        inverse = torch.linalg.solve_triangular(root, identity, upper=True)
        self.whitening = (count**0.5 * inverse).to(kernel).contiguous()
        return kernel @ self.whitening if count == len(panel) else self.describe(panel, scaler)[0]

    def _likeness(self, rows: Tensor) -> Tensor:
        squares = rows.square().sum(1, keepdim=True) + self.landmarks.norm(dim=1).square()
        return (-self.GAMMA / rows.shape[1] * (squares - 2 * rows @ self.landmarks.T)).exp()


ProbeFeatures = EncoderFeatures | KernelFeatures
