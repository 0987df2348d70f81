"""Fit a ridge regression to each view, and stack them."""

from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.labelled import Labelled
from ..model.linear import Ridge, SparseRidge
from ..model.ridges import Part, Ridges, Table
from ..model.transferred import TRANSFERRED
from ..tasks import Task
from .splitter import Splitter
from .stacker import Evidence, stack

# The parts that compare a case with training cases, by their views. The others are linear.
KERNELS = {"bands": ("bands",), "similarity": ("texture", "shape", "statistics", "covariance")}
# A kernel keeps at most so many training cases, and so many numbers for each.
N_LANDMARKS, LANDMARK_SIZE = 512, 2048
# The penalty, if no case can be held out to choose it.
PENALTY = 0.03
# The ridges' loss over that of chance, if no case can be held out to measure it.
UNKNOWN_LOSS = 0.5
# The nats that the best blend of so many parts gains over chance, if none has any skill.
LUCK = 4.0
# How firmly the stacker holds to the prior weights.
PULL = 5.0
# A part with a smaller share of the weights is dropped.
LEAST_SHARE = 0.01


class Solution(NamedTuple):
    held_out: Tensor
    matrix: Tensor
    intercept: Tensor


class FittedRidges(NamedTuple):
    ridges: Ridges
    outputs: Tensor
    """For each case, from the regressions without its unit. They are on the CPU."""
    loss: float
    """Their loss over that of chance."""


@torch.no_grad()
def fit_ridges(
    table: Table, data: Labelled, splitter: Splitter, task: Task, prior: Tensor
) -> FittedRidges:
    parts = _new_parts(table, task, splitter, prior.device)
    targets = task.ideal(torch.from_numpy(data.targets)).to(prior.device) - prior
    solutions = [
        _solve(name, part.inputs(table), targets, data, splitter) for name, part in parts.items()
    ]
    scores = torch.stack([solution.held_out for solution in solutions]).cpu()
    scorable, offset, loss = splitter.scorable, torch.zeros(task.n_outputs), UNKNOWN_LOSS
    if scorable.any():
        evidence = Evidence.from_data(data[scorable], task, prior, splitter.repetition).smoothed()
        rows = torch.from_numpy(scorable)
        capped, scores = _without_recall(evidence, scores, rows, list(parts))
        weights = _weigh(evidence, capped)
    else:  # Without evidence, a view counts by its size, since small ones tell few classes apart.
        sizes = np.array([part.weight.shape[1] * (part.kernel is None) for part in parts.values()])
        weights = task.ridge_gain * sizes / sizes.sum()
    gain = float(weights.sum())
    shares = np.where(weights < LEAST_SHARE * gain, 0, weights)
    shares /= shares.sum()
    outputs = gain * torch.tensordot(torch.from_numpy(shares).float(), scores, 1)
    if scorable.any():
        own = outputs[torch.from_numpy(scorable)]
        # A class that is never held out has a rate of zero there, and would be shifted away.
        offset = evidence.offset(own) if set(data.strata[scorable]) == set(data.strata) else offset
        loss = evidence.relative_loss(own + offset)

    named = dict(zip(parts, shares.tolist(), strict=True))
    ridges = Ridges({k: p for k, p in parts.items() if named[k]}, named, task.n_outputs)
    ridges.gain[:], ridges.offset[:], ridges.n_seen[:] = gain, offset, len(data)
    _add(ridges.to(prior.device), dict(zip(parts, solutions, strict=True)), 1)
    return FittedRidges(ridges, outputs + offset, loss)


@torch.no_grad()
def update_ridges(
    fitted: Ridges,
    table: Table,
    data: Labelled,
    splitter: Splitter,
    task: Task,
    prior: Tensor,
    pace: float,
) -> FittedRidges:
    """Fit what the ridges still get wrong on more cases, by these cases' share of all so far."""
    ridges = deepcopy(fitted)
    ridges.n_seen += pace * len(data)
    pace *= len(data) / float(ridges.n_seen)
    errors = (
        task.ideal(torch.from_numpy(data.targets)).to(prior.device) - prior - fitted.scores(table)
    )
    inputs: dict[str, Tensor] = {name: part.inputs(table) for name, part in ridges.parts.items()}  # type: ignore[operator]
    _add(ridges, {k: _solve(k, x, errors, data, splitter) for k, x in inputs.items()}, pace)
    evidence, outputs = Evidence.from_data(data, task, prior), fitted(table).cpu()
    return FittedRidges(ridges, outputs, evidence.relative_loss(outputs))


def _new_parts(
    table: Table, task: Task, splitter: Splitter, device: torch.device
) -> dict[str, Part]:
    widths = {name: features.shape[1] for name, features in table.items()}
    parts = {name: Part(widths, task.n_outputs, (name,)) for name in table if name not in KERNELS}
    chosen = torch.from_numpy(splitter.sample(N_LANDMARKS, np.random.default_rng(0)))
    for name, wanted in KERNELS.items():
        if views := tuple(view for view in wanted if view in table):
            size = LANDMARK_SIZE // len(wanted)
            parts[name] = part = Part(widths, task.n_outputs, views, len(chosen), size).to(device)
            part.get_submodule("kernel").fit(table, chosen)  # type: ignore[operator]
    return parts


def _solve(
    name: str, inputs: Tensor, targets: Tensor, data: Labelled, splitter: Splitter
) -> Solution:
    """Fit the outputs that are known for the same cases together."""
    weights, n_outputs = torch.from_numpy(data.weights).float().to(inputs.device), targets.shape[1]
    matrix, intercept = inputs.new_zeros(n_outputs, inputs.shape[1]), inputs.new_zeros(n_outputs)
    held_out = torch.zeros_like(targets)
    patterns = ~targets.isnan().T.cpu().numpy()
    for known in {pattern.tobytes(): pattern for pattern in patterns if pattern.any()}.values():
        masks = known, (patterns == known).all(1)
        rows, columns = (torch.from_numpy(np.flatnonzero(mask)) for mask in masks)
        problem = (
            inputs if known.all() else inputs[rows],
            targets[rows][:, columns],
            weights[rows],
        )
        ridge = (
            SparseRidge(*problem, splitter.folds[known])
            if name == "lines"
            else Ridge(
                *problem, splitter.units[known], None if splitter.scorable.any() else PENALTY
            )
        )
        held_out[rows[:, None], columns] = ridge.held_out.nan_to_num(0, 0, 0)
        matrix[columns], intercept[columns] = ridge.matrix, ridge.intercept
    return Solution(held_out, matrix, intercept)


def _without_recall(
    evidence: Evidence, scores: Tensor, rows: Tensor, names: list[str]
) -> tuple[Tensor, Tensor]:
    """Let the best of the model's own parts stand in for the transferred ones.

    Return the scores of `rows` to weigh by, where it stands in only for those that beat it. Then
    all the scores to judge the model by, where it stands in for each.
    """
    is_transferred = [name in TRANSFERRED for name in names]
    if not any(is_transferred):
        return scores[:, rows], scores
    own = (part for part, taken in zip(scores, is_transferred, strict=True) if not taken)
    best = min(own, key=lambda part: evidence.best_gain(part[rows])[1])
    capped, honest = scores[:, rows], scores.clone()
    for i in np.flatnonzero(is_transferred):
        capped[i], honest[i] = evidence.capped(capped[i], best[rows]), best
    return capped, honest


def _weigh(evidence: Evidence, scores: Tensor) -> np.ndarray:
    """Stack the parts, from a prior that favours those with a low loss of their own."""
    losses = np.array([evidence.best_gain(own)[1] for own in scores]).clip(min=1e-9)
    prior = (1 - losses).clip(min=1e-3) / losses**2
    prior = torch.from_numpy(prior / prior.sum()).float()
    gain = evidence.best_gain(torch.tensordot(prior, scores, 1))[0]
    weights = stack(evidence, scores, gain * prior.double().numpy(), gain, PULL)
    outputs = torch.tensordot(torch.from_numpy(weights).float(), scores, 1)
    return weights * max(evidence.credibility(outputs, LUCK), 0.01)


def _add(ridges: Ridges, solutions: Mapping[str, Solution], pace: float) -> None:
    for name, part in ridges.parts.items():
        share = pace * ridges.shares[name]
        part.get_buffer("weight").add_(share * solutions[name].matrix)
        ridges.bias += share * solutions[name].intercept
