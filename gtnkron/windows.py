"""Label recordings of any length, by windows that overlap by half and fade into each other."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .data.memory import BATCH_FLOATS
from .data.panel import Panel
from .exceptions import UnusableInputWarning, name_faulty, warn
from .inputs.recordings import runs
from .model import Model
from .nn.layers import ceil_div
from .preprocessing.screen import Screened
from .tasks.segmentation import Segmentation
from .tasks.steps import cut, row_steps

# A run is brief if its class's shortest segment in training was this many times as long.
FAR_SHORTER = 3
# A brief run stays if its log odds over its neighbour sum to this times the limit of brief runs.
LOG_ODDS = 2


class Answer(NamedTuple):
    """The predictions for one recording."""

    probabilities: np.ndarray
    """(steps, classes)."""
    answered: np.ndarray
    """Whether each step had usable data near it."""
    faulty: np.ndarray
    """(steps, channels): whether the channel was set aside in one of the step's windows."""
    steps: np.ndarray | slice
    """The step of each of the user's rows."""


class Windowed(nn.Module):
    """A model of windows, applied to whole recordings."""

    def __init__(self, model: Model, task: Segmentation) -> None:
        super().__init__()
        self.model, self.task, self.hop = model, task, task.hop
        floats = model.networks.backbones[0].activations(task.window)
        self.batch_size = max(8, BATCH_FLOATS // 2 // floats)

    def answer(self, batch: Screened) -> Tensor:
        """Return (windows, classes + channels + 2, time), to be weighted and added up.

        After the probabilities come whether each channel was set aside, whether there was usable
        data, and 1.
        """
        values = self.model.answer(batch)
        ones = torch.ones_like(values[:, :1])
        if batch.seen is None or batch.faulty is None:
            return torch.cat([values, torch.zeros_like(batch.x), ones, ones], 1)
        faulty = batch.faulty.to(ones)[..., None] * ones
        return torch.cat([values, faulty, self.task.answerable(batch.seen), ones], 1)

    def novelty(self, panel: Panel, index: int) -> np.ndarray:
        """Score pieces of one recording, and give each step the score of the nearest."""
        size, length, model = self.hop, panel.lengths[index], self.model
        starts = np.unique(np.arange(0, length, ceil_div(size, 4)).clip(max=max(0, length - size)))
        pieces = cut(panel, np.full_like(starts, index), starts, size)
        scores = model.novelty.score(pieces, model.scaler, model.features)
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
        return blended[..., : self.task.n_outputs], blended[..., -1] > 0.5

    def label(self, panel: Panel) -> list[Answer]:
        """Short recordings are read together, and long ones in stretches."""
        padded = replace(panel, lengths=panel.lengths.clip(min=self.task.window))
        size, answers = self.batch_size * self.hop, dict[int, Answer]()
        for indices in padded.chunks(size):
            answers |= dict(zip(indices, self._label(panel, indices, size), strict=True))
        return [answers[i] for i in range(len(panel))]

    def _label(self, panel: Panel, indices: np.ndarray, size: int) -> list[Answer]:
        """Take `size` steps at a time, with a margin that gives each step all of its windows."""
        cases, lengths = [panel.case(i) for i in indices], panel.lengths[indices]
        prior, answers = self.model.prior.T.cpu().numpy(), []
        for i, case in zip(indices, cases, strict=True):
            n_steps = case.shape[1]
            answered, faulty = np.zeros(n_steps, bool), np.zeros((n_steps, panel.n_channels), bool)
            answers.append(Answer(prior.repeat(n_steps, 0), answered, faulty, row_steps(panel, i)))
        for start in range(0, lengths.max(), size):
            first, stops = max(0, start - self.hop), lengths.clip(max=start + size + self.hop)
            stretches = [case[:, first : stops.max()] for case in cases]
            part = Panel(stretches, np.arange(len(cases)), stops - first)
            blended = self._blend(*map(torch.from_numpy, (part.read(part.rows), part.lengths)))
            for answer, values, length in zip(answers, blended.cpu().numpy(), lengths, strict=True):
                stop = min(start + size, length)
                values = values[start - first : stop - first]
                answer.probabilities[start:stop] = values[:, : self.task.n_outputs]
                answer.faulty[start:stop] = values[:, self.task.n_outputs : -1] > 0
                answer.answered[start:stop] = values[:, -1] > 0.5
        return answers

    def _blend(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return (batch, time, classes + channels + 1): weighted means of `answer`'s values."""
        hop, device, n_steps = self.hop, self.model.device, x.shape[2]
        n_windows = max(1, ceil_div(n_steps, hop) - 1)
        halves = F.pad(x, (0, (n_windows + 1) * hop - n_steps)).unflatten(2, (-1, hop))
        windows = torch.cat([halves[:, :, :-1], halves[:, :, 1:]], 3).transpose(1, 2)
        numbers = torch.arange(n_windows)
        sizes = (lengths[:, None] - hop * numbers).clamp(1, self.task.window)
        values = self.answer(self.model.scaler(windows.flatten(0, 1), sizes.flatten(), align=False))

        # A window that would add no step to the one before it does not count.
        counts = ((sizes > hop) | (numbers == 0)).to(device)[..., None, None]
        values = values.unflatten(0, (-1, n_windows)) * counts * self.fade().to(device)
        early, late = values.transpose(1, 2).chunk(2, 3)
        sums = F.pad(early.flatten(2), (0, hop)) + F.pad(late.flatten(2), (hop, 0))
        return (sums[:, :-1] / sums[:, -1:].clamp(min=1e-9))[..., :n_steps].mT


def warn_of_faults(
    subject: str, answered: np.ndarray, faulty: np.ndarray, names: Sequence[str] | None
) -> None:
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
    warn(f"{subject} stretches in which {fault}.{name_faulty(faulty, names)}", UnusableInputWarning)


def smoothed_codes(
    probabilities: np.ndarray, task: Segmentation, before: int | None = None, ends: bool = True
) -> np.ndarray:
    """Return the most probable classes, after brief runs have joined their likelier neighbours.

    A brief run stays if it spans two tokens and its evidence is strong, since the durations in
    training may belong to a script. A run joins only a longer neighbour, so the gap between two
    brief events stays.

    In a stream, `before` is the class of the step before these, and `ends` is False while the last
    run may go on.
    """
    codes = probabilities.argmax(1)
    if not task.shortest or (codes == (codes[0] if before is None else before)).all():
        return codes
    limits = np.array(task.shortest) / FAR_SHORTER
    needed = LOG_ODDS * limits.clip(max=task.hop)
    while True:
        edges = runs(codes)
        labels, sizes = codes[edges[:-1]], np.diff(edges).astype(float)
        if before == labels[0]:
            sizes[0] = np.inf
        if not ends:
            sizes[-1] = np.inf
        brief, changed = np.flatnonzero(sizes < limits[labels]), -2
        # After this, run i is at i + 1, between its neighbours.
        labels = np.concatenate([[before or 0], labels, [0]])
        sizes = np.concatenate([[0 if before is None else np.inf], sizes, [0]])
        for i in brief.tolist():
            own, size, span = labels[i + 1], sizes[i + 1], slice(edges[i], edges[i + 1])
            longer = [labels[j] for j in (i, i + 2) if sizes[j] >= size]
            if not longer or i == changed + 1:  # The next pass measures the changed neighbour.
                continue
            logs = np.log(probabilities[span].clip(min=1e-6)).sum(0)
            best = longer[logs[longer].argmax()]
            if size < 2 * task.stride or logs[own] - logs[best] < needed[own]:
                codes[span], changed = best, i
        if changed < 0:
            return codes
