"""Ridge regressions on the views: the part that takes no gradient step."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from .. import stack
from ..data.labelled import Labelled
from ..linear import Ridge, SparseRidge
from ..preprocessing.screen import Screened
from ..views.features import Sketch, Table, mean_squares
from .base import HeldOut, Job, Part, TrainingSet

if TYPE_CHECKING:
    from ..model import Model

# The ridges that compare a case with training cases, by their views. The others are linear.
KERNELS = {
    "bands": ("bands",),
    "similarity": ("texture", "shape", "statistics", "covariance"),
    "profile": ("summary", "static"),
}
# A kernel keeps at most so many training cases, and so many numbers for each.
N_LANDMARKS, LANDMARK_SIZE = 512, 2048
# The views that another fitted model gives.
TRANSFERRED = ("pretrained", "pretrained_ridges")
# The penalty, if no case can be held out to choose it.
PENALTY = 0.03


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


class ViewRidge(nn.Module):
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


class Ridges(Part):
    """The weighted mean of the views' ridges, calibrated."""

    share_read = 1.0
    """The share of the training cases that were in their sample."""
    bias: Tensor
    """With the ridges, gives the scores: estimates of the ideal values, less the prior."""
    gain: Tensor
    offset: Tensor
    """With `gain`, turns scores into shifts."""

    def __init__(self, parts: Mapping[str, ViewRidge], shares: Mapping[str, float], n_outputs: int):
        """Each ridge's weight already includes its share. Those with no share may be left out."""
        super().__init__()
        self.parts: Any = nn.ModuleDict(parts)
        self.shares = dict(shares)
        for name, size in {"bias": n_outputs, "gain": 1, "offset": n_outputs}.items():
            self.register_buffer(name, torch.zeros(size))

    @classmethod
    def from_settings(cls, settings: Any, widths: Mapping[str, int], n_outputs: int) -> Self:
        parts = {k: ViewRidge(widths, n_outputs, **own) for k, own in settings["parts"].items()}
        return cls(parts, settings["shares"], n_outputs)

    @property
    def settings(self) -> dict[str, Any]:
        parts = {name: ridge.settings for name, ridge in self.parts.items()}
        return {"ridges": {"parts": parts, "shares": self.shares}}

    @property
    def views(self) -> set[str]:
        return {view for ridge in self.parts.values() for view in ridge.views}

    def forward(self, batch: Screened, base: Tensor) -> Tensor:
        return self.shift(batch.features)

    def shift(self, table: Table) -> Tensor:
        return self.gain * self.scores(table) + self.offset

    def scores(self, table: Table) -> Tensor:
        return sum((ridge(table) for ridge in self.parts.values()), self.bias)

    @torch.no_grad()
    def fit(self, model: Model, cases: TrainingSet, job: Job) -> HeldOut:
        """Each ridge predicts every case from the other groups, and is weighed by that."""
        data, parts = cases.sample, _new_ridges(cases, model)
        targets = model.task.ideal(torch.from_numpy(data.targets)).to(model.device) - model.prior
        solutions = {
            k: _solve(k, ridge.inputs(cases.table), targets, data) for k, ridge in parts.items()
        }
        scores = torch.stack([solution.held_out for solution in solutions.values()]).cpu()
        is_inherited = np.isin(list(parts), TRANSFERRED)
        self.is_inherited, self.share_read = bool(is_inherited.any()), len(data) / len(cases.data)
        if data.is_scorable.any():
            weights, offset, shifts = stack.weigh_ridges(scores, is_inherited, data, model)
        else:  # Without evidence, a view counts by its size, as small ones separate few classes.
            sizes = np.array([own.weight.shape[1] * (own.kernel is None) for own in parts.values()])
            weights, offset = model.task.ridge_gain * sizes / sizes.sum(), 0 * model.prior
            shifts = 0 * scores[0]
        self.shares = dict(zip(parts, (weights / weights.sum()).tolist(), strict=True))
        self.parts = nn.ModuleDict({name: parts[name] for name in parts if self.shares[name]})
        self.gain[:], self.offset[:], self.bias[:] = weights.sum(), offset, 0
        self._add(solutions, 1)
        return HeldOut(data, shifts)

    @torch.no_grad()
    def update(self, model: Model, cases: TrainingSet, job: Job, pace: float) -> None:
        """Fit what the ridges still get wrong."""
        data, table = cases.sample, cases.table
        ideal = model.task.ideal(torch.from_numpy(data.targets)).to(model.device)
        errors = ideal - model.prior - self.scores(table)
        self._add(
            {k: _solve(k, own.inputs(table), errors, data) for k, own in self.parts.items()}, pace
        )

    def _add(self, solutions: Mapping[str, Solution], pace: float) -> None:
        for name, ridge in self.parts.items():
            ridge.weight += pace * self.shares[name] * solutions[name].matrix
            self.bias += pace * self.shares[name] * solutions[name].intercept


class Solution(NamedTuple):
    held_out: Tensor
    matrix: Tensor
    intercept: Tensor


def _new_ridges(cases: TrainingSet, model: Model) -> dict[str, ViewRidge]:
    sizes, table = (model.features.widths, model.task.n_outputs), cases.table
    ridges = {
        name: ViewRidge(*sizes, (name,)).to(model.device) for name in table if name not in KERNELS
    }
    chosen = torch.from_numpy(cases.sample.sample(N_LANDMARKS, np.random.default_rng(0)))
    for name, wanted in KERNELS.items():
        if (views := tuple(view for view in wanted if view in table)) not in ((), ("static",)):
            ridges[name] = ViewRidge(*sizes, views, len(chosen), LANDMARK_SIZE // len(wanted))
            cast(Kernel, ridges[name].to(model.device).kernel).fit(table, chosen)
    return ridges


def _solve(name: str, inputs: Tensor, targets: Tensor, data: Labelled) -> Solution:
    """Fit the outputs that are known for the same cases together."""
    weights, n_outputs = torch.from_numpy(data.weights).float().to(inputs.device), targets.shape[1]
    matrix, intercept = inputs.new_zeros(n_outputs, inputs.shape[1]), inputs.new_zeros(n_outputs)
    held_out, patterns = torch.zeros_like(targets), ~targets.isnan().T.cpu().numpy()
    penalty = None if data.is_scorable.any() else PENALTY
    for known in {pattern.tobytes(): pattern for pattern in patterns if pattern.any()}.values():
        masks = known, (patterns == known).all(1)
        rows, columns = (torch.from_numpy(np.flatnonzero(mask)) for mask in masks)
        problem = inputs if known.all() else inputs[rows], targets[rows][:, columns], weights[rows]
        ridge = (
            SparseRidge(*problem, data.folds[known])
            if name == "lines"
            else Ridge(*problem, data.groups[known], penalty)
        )
        held_out[rows[:, None], columns] = ridge.held_out.nan_to_num(0, 0, 0)
        matrix[columns], intercept[columns] = ridge.matrix, ridge.intercept
    return Solution(held_out, matrix, intercept)
