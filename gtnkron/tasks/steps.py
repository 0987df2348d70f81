"""Targets for each step. The cases that train are windows, which overlap by half."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from ..data.labelled import Labelled
from ..data.panel import Panel
from ..inputs.labels import check_groups, check_weights
from ..nn.layers import ceil_div
from ..nn.network import CausalHead
from .columns import describe_columns, read_numbers
from .regression import Regression

# The automatic context has at most so many steps, and no context has more tokens.
MOST_STEPS = 256
# The automatic context leaves at least so many windows, so that some can be held out.
FEWEST_WINDOWS = 20
# A regression needs so many steps with a target.
FEWEST_TARGETS = 32


@dataclass(frozen=True, eq=False)
class StepRegression(Regression):
    """y is a list with a DataFrame for each recording: numbers, or NaN, for each of its rows.

    A window answers only for its second half, so that each step has a past, unless it is the first.
    """

    kind = "step regression"
    head = CausalHead
    per_case, is_causal = False, True

    stride: int
    hop: int
    lookahead: int
    """A step's number is the network's output this many steps later."""

    @classmethod
    def from_recordings(
        cls, panel: Panel, y: list[pd.DataFrame], context: int | None, lookahead: int
    ) -> Self:
        known = pd.concat(y).dropna(how="all")
        if len(known) < FEWEST_TARGETS or panel.lengths.max() <= 2 * lookahead:
            raise ValueError(
                f"y has numbers for {len(known)} steps, and the longest recording has "
                f"{panel.lengths.max():,} steps. Pass at least {FEWEST_TARGETS} numbers, and a "
                "recording over twice as long as lookahead."
            )
        usual = max(8, min(MOST_STEPS // 2, panel.lengths.sum() // FEWEST_WINDOWS), 2 * lookahead)
        hop = int(min(ceil_div(context, 2) if context else usual, panel.lengths.max()))
        if context and hop <= lookahead:
            raise ValueError(f"context={context} must be over twice lookahead={lookahead}.")
        stride, values = ceil_div(2 * hop, MOST_STEPS), read_numbers(known, len(known), "y")
        columns: Any = describe_columns(known, panel, values) | {"has_ids": False}
        moments = {"center": np.nanmean(values, 0), "spread": np.nanstd(values, 0)}
        sizes = {"stride": stride, "hop": stride * ceil_div(hop, stride), "lookahead": lookahead}
        return cls(is_flat=y[0].attrs["is_flat"], **columns | moments | sizes)

    @property
    def prior_shape(self) -> tuple[int, ...]:
        return (self.n_outputs, 1)

    def named(self, numbers: pd.DataFrame) -> pd.DataFrame:
        """An array's columns are matched by position, and a single target may have any name."""
        by_position = numbers.attrs.get("is_array") or self.n_outputs == 1
        if by_position and numbers.shape[1] == self.n_outputs:
            return numbers.set_axis(self.names, axis=1)
        return numbers

    def by_row(self, numbers: pd.DataFrame, name: str) -> np.ndarray:
        """Return one recording's standardised (rows, outputs) targets."""
        targets, known = (
            np.full((len(numbers), self.n_outputs), np.nan, "f4"),
            numbers.notna().any(axis=1),
        )
        if known.any():
            targets[known] = self.encode(self.named(numbers[known]), int(known.sum()), name)
        return targets

    def label(
        self, panel: Panel, y: Any, name: str, sample_weight: Any, class_weight: Any, groups: Any
    ) -> Labelled:
        given, groups = check_weights(sample_weight, len(panel)), check_groups(groups, len(panel))
        rows = [self.by_row(own, name).T for own in y]
        windows, targets, owners = cut_windows(panel, rows, self.hop, np.nan, self.lookahead)
        targets[np.diff(owners, prepend=-1) == 0, :, : self.hop] = np.nan
        weights = ~np.isnan(targets).all(1, keepdims=True) * given[owners, None, None].astype("f4")
        groups = groups[owners] if np.ptp(groups) else owners
        return Labelled(windows, targets, weights, 0 * owners, groups, False).without_weightless()

    def check_can_learn(self, data: Labelled, prior: Tensor) -> None:
        super().check_can_learn(replace(data, targets=by_step(data.targets)), prior[:, 0])

    def prior(self, data: Labelled) -> Tensor:
        return torch.zeros(self.prior_shape)

    def loss(self, outputs: Tensor, ideal: Tensor) -> Tensor:
        return super().loss(outputs, ideal)[:, None]

    def held_out_score(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> float:
        return super().held_out_score(by_step(outputs), by_step(targets), weights)

    def batch_size(self, n_cases: float, n_tokens: int) -> int:
        return max(2, 1536 // n_tokens)

    def answerable(self, seen: Tensor) -> Tensor:
        """A step is answered if something was usable in it, or in the last few before it."""
        reach = 8 * self.stride + self.lookahead
        counts = F.pad(seen.cumsum(1), (reach, 0))
        return (counts[:, reach:] > counts[:, :-reach])[:, None]


def by_step(values: Any) -> Any:
    """From (windows, outputs, time), return (steps, outputs)."""
    return values.swapaxes(1, 2).reshape(-1, values.shape[1])


def cut_windows(
    panel: Panel, rows: list[np.ndarray], hop: int, unknown: float, delay: int = 0
) -> tuple[Panel, np.ndarray, np.ndarray]:
    """From each recording's (outputs, rows) targets, return windows, their targets and owners.

    Steps without a row get the `unknown` target. Each target comes `delay` steps after its row.
    """
    counts, parts = ((panel.lengths - 1) // hop).clip(min=1), []
    for i, (own, count) in enumerate(zip(rows, counts, strict=True)):
        steps = row_steps(panel, i)
        steps = delay + (np.arange(own.shape[1]) if isinstance(steps, slice) else steps)
        targets, kept = (
            np.full((len(own), (count + 1) * hop), unknown, own.dtype),
            steps < panel.lengths[i],
        )
        targets[:, steps[kept]] = own[:, kept]
        parts.append(sliding_window_view(targets, 2 * hop, 1)[:, ::hop].swapaxes(0, 1))
    owners = np.arange(len(panel)).repeat(counts)
    starts = hop * (np.arange(len(owners)) - (counts.cumsum() - counts)[owners])
    return cut(panel, owners, starts, 2 * hop), np.concatenate(parts), owners


def row_steps(panel: Panel, index: int) -> np.ndarray | slice:
    """Return the step of each of the user's rows in a recording."""
    steps = panel.steps[index] if panel.steps else None
    return slice(None) if steps is None else steps


def cut(panel: Panel, owners: np.ndarray, starts: np.ndarray, size: int) -> Panel:
    """Return views of at most `size` steps, each of the case in `owners` from its start."""
    whole = {i: panel.case(i) for i in set(owners.tolist())}  # `case` may read or copy.
    stops = np.minimum(starts + size, panel.lengths[owners])
    spans = zip(owners.tolist(), starts.tolist(), stops.tolist(), strict=True)
    cases = [whole[i][:, start:stop] for i, start, stop in spans]
    rows = np.arange(len(cases))
    return replace(panel, cases=cases, rows=rows, lengths=stops - starts, steps=None)
