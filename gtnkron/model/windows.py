"""Label recordings of any length, by windows that overlap by half and fade into each other."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.memory import BATCH_FLOATS
from ..data.panel import Panel
from ..nn.layers import ceil_div
from .model import Model

Labels = tuple[np.ndarray, np.ndarray]


class Windowed(nn.Module):
    def __init__(self, model: Model, hop: int) -> None:
        super().__init__()
        self.model, self.hop = model, hop

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return (batch, time, classes) probabilities for raw series."""
        return self._blend(x, lengths)[..., :-1]

    def label(self, panel: Panel) -> list[Labels]:
        """Return each recording's (time, classes) probabilities, and which steps were answered.

        Short recordings are read together, and long ones in stretches.
        """
        backbone, window = self.model.networks[0].backbone, 2 * self.hop
        size = self.hop * max(8, BATCH_FLOATS // 2 // backbone.activations(window))
        labels: dict[int, Labels] = {}
        for indices in replace(panel, lengths=panel.lengths.clip(min=window)).chunks(size):
            results = self._label([panel.case(i) for i in indices], panel.lengths[indices], size)
            labels |= dict(zip(indices, results, strict=True))
        return [labels[i] for i in range(len(panel))]

    def _label(self, cases: list[Any], lengths: np.ndarray, size: int) -> list[Labels]:
        """Take `size` steps at a time, with a margin that gives each step all of its windows."""
        prior = self.model.prior.T.cpu().numpy()
        probabilities = [np.tile(prior, (case.shape[1], 1)) for case in cases]
        answered = [np.zeros(length, bool) for length in lengths]
        for start in range(0, lengths.max(), size):
            first, stops = max(0, start - self.hop), lengths.clip(max=start + size + self.hop)
            stretches = [case[:, first : stops.max()] for case in cases]
            cut = Panel(stretches, np.arange(len(cases)), stops - first)
            blended = self._blend(torch.from_numpy(cut.read(cut.rows)), torch.tensor(cut.lengths))
            for i, values in enumerate(blended[:, start - first :].cpu().numpy()):
                stop = min(start + size, lengths[i])
                probabilities[i][start:stop] = values[: stop - start, :-1]
                answered[i][start:stop] = values[: stop - start, -1] > 0.5
        return list(zip(probabilities, answered, strict=True))

    def _blend(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return the probabilities and, as a last column, how far each step was answered."""
        hop, device, n_steps = self.hop, self.model.device, x.shape[2]
        n_windows = max(1, ceil_div(n_steps, hop) - 1)
        halves = F.pad(x, (0, (n_windows + 1) * hop - n_steps)).unflatten(2, (-1, hop))
        windows = torch.cat([halves[:, :, :-1], halves[:, :, 1:]], 3).transpose(1, 2)
        numbers = torch.arange(n_windows)
        sizes = (lengths[:, None] - hop * numbers).clamp(1, 2 * hop)
        batch = self.model.scaler(windows.flatten(0, 1), sizes.flatten(), align=False)
        answered = self.model.task.answerable(batch.seen)
        values = torch.cat([self.model.answer(batch), answered, torch.ones_like(answered)], 1)

        # A window that would add no step to the one before it does not count.
        counts = ((sizes > hop) | (numbers == 0)).to(device)[..., None, None]
        rise = (torch.arange(hop, device=device) + 0.5) / hop
        values = values.unflatten(0, (-1, n_windows)) * counts * torch.cat([rise, 1 - rise])
        early, late = values.transpose(1, 2).chunk(2, 3)
        sums = F.pad(early.flatten(2), (0, hop)) + F.pad(late.flatten(2), (hop, 0))
        return (sums[:, :-1] / sums[:, -1:].clamp(min=1e-9))[..., :n_steps].mT
