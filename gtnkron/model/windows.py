"""Label recordings of any length, by windows that overlap by half and fade into each other."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.memory import BATCH_FLOATS
from ..data.panel import Panel
from ..exceptions import UnusableInputWarning
from ..nn.layers import ceil_div
from ..tasks.segmentation import Segmentation, cut
from .model import Model
from .novelty import Novelty
from .screen import Screened


class Answer(NamedTuple):
    """What the model makes of one recording."""

    probabilities: np.ndarray
    """(steps, classes)."""
    answered: np.ndarray
    """Whether each step had usable data near it."""
    faulty: np.ndarray
    """Whether a channel was set aside in one of its windows."""
    steps: np.ndarray | slice
    """The step of each of the user's rows."""


class Windowed(nn.Module):
    def __init__(self, model: Model, task: Segmentation) -> None:
        super().__init__()
        self.model, self.task, self.hop = model, task, task.hop
        floats = model.networks[0].backbone.activations(2 * self.hop)
        self.batch_size = max(8, BATCH_FLOATS // 2 // floats)

    def answer(self, batch: Screened) -> Tensor:
        """Return (windows, classes + 3, time), to be weighted and added up over the windows.

        After the probabilities come whether a channel was set aside, whether there was usable
        data, and 1.
        """
        values = self.model.answer(batch)
        ones = torch.ones_like(values[:, :1])
        if batch.seen is None or batch.faulty is None:
            return torch.cat([values, 0 * ones, ones, ones], 1)
        faulty = batch.faulty.to(ones)[:, None, None] * ones
        return torch.cat([values, faulty, self.task.answerable(batch.seen), ones], 1)

    def novelty(self, panel: Panel, index: int) -> np.ndarray:
        """Score pieces of one recording, and give each step the score of the nearest."""
        size, length, model = self.hop, panel.lengths[index], self.model
        starts = np.unique(np.arange(0, length, ceil_div(size, 4)).clip(max=max(0, length - size)))
        pieces = cut(panel, [(index, start) for start in starts], size)
        scores = cast(Novelty, model.novelty).score(pieces, model.scaler, model.features)
        borders = np.r_[0, (starts[:-1] + starts[1:] + size) // 2, length]
        padding = panel.case(index).shape[1] - length
        return np.pad(scores.repeat(np.diff(borders)), (0, padding), constant_values=np.nan)

    def fade(self) -> Tensor:
        """Return the weight of each step of a window, which is greatest at its centre."""
        rise = (torch.arange(self.hop) + 0.5) / self.hop
        return torch.cat([rise, 1 - rise])

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return (batch, time, classes) probabilities for raw series, and the usable steps."""
        blended = self._blend(x, lengths)
        return blended[..., :-2], blended[..., -1] > 0.5

    def label(self, panel: Panel) -> list[Answer]:
        """Short recordings are read together, and long ones in stretches."""
        window, size = 2 * self.hop, self.batch_size * self.hop
        labels: dict[int, Any] = {}
        for indices in replace(panel, lengths=panel.lengths.clip(min=window)).chunks(size):
            results = self._label([panel.case(i) for i in indices], panel.lengths[indices], size)
            labels |= dict(zip(indices, results, strict=True))
        return [Answer._make([*labels[i], row_steps(panel, i)]) for i in range(len(panel))]

    def _label(self, cases: list[Any], lengths: np.ndarray, size: int) -> list[Any]:
        """Take `size` steps at a time, with a margin that gives each step all of its windows."""
        prior = self.model.prior.T.cpu().numpy()
        probabilities = [np.tile(prior, (case.shape[1], 1)) for case in cases]
        answered = [np.zeros(case.shape[1], bool) for case in cases]
        faulty = [np.zeros_like(own) for own in answered]
        for start in range(0, lengths.max(), size):
            first, stops = max(0, start - self.hop), lengths.clip(max=start + size + self.hop)
            stretches = [case[:, first : stops.max()] for case in cases]
            cut = Panel(stretches, np.arange(len(cases)), stops - first)
            blended = self._blend(torch.from_numpy(cut.read(cut.rows)), torch.tensor(cut.lengths))
            for i, values in enumerate(blended[:, start - first :].cpu().numpy()):
                stop = min(start + size, lengths[i])
                probabilities[i][start:stop] = values[: stop - start, :-2]
                faulty[i][start:stop] = values[: stop - start, -2] > 0
                answered[i][start:stop] = values[: stop - start, -1] > 0.5
        return list(zip(probabilities, answered, faulty, strict=True))

    def _blend(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return (batch, time, classes + 2): the weighted means of what `answer` gives."""
        hop, device, n_steps = self.hop, self.model.device, x.shape[2]
        n_windows = max(1, ceil_div(n_steps, hop) - 1)
        halves = F.pad(x, (0, (n_windows + 1) * hop - n_steps)).unflatten(2, (-1, hop))
        windows = torch.cat([halves[:, :, :-1], halves[:, :, 1:]], 3).transpose(1, 2)
        numbers = torch.arange(n_windows)
        sizes = (lengths[:, None] - hop * numbers).clamp(1, 2 * hop)
        values = self.answer(self.model.scaler(windows.flatten(0, 1), sizes.flatten(), align=False))

        # A window that would add no step to the one before it does not count.
        counts = ((sizes > hop) | (numbers == 0)).to(device)[..., None, None]
        values = values.unflatten(0, (-1, n_windows)) * counts * self.fade().to(device)
        early, late = values.transpose(1, 2).chunk(2, 3)
        sums = F.pad(early.flatten(2), (0, hop)) + F.pad(late.flatten(2), (hop, 0))
        return (sums[:, :-1] / sums[:, -1:].clamp(min=1e-9))[..., :n_steps].mT


def row_steps(panel: Panel, index: int) -> np.ndarray | slice:
    steps = panel.steps[index] if panel.steps else None
    return slice(None) if steps is None else steps


def warn_of_faults(subject: str, answered: np.ndarray, faulty: np.ndarray) -> None:
    """Warn once if any of these steps had no usable data, or else had a channel set aside."""
    if not answered.all():
        fault = (
            "every channel is missing, stuck, or far stronger or weaker than in training. Those "
            "steps get the training frequencies of the classes"
        )
    elif faulty.any():
        fault = "a channel is stuck, or far weaker than in training. It is treated as missing"
    else:
        return
    warnings.warn(f"{subject} stretches in which {fault}.", UnusableInputWarning, stacklevel=4)
