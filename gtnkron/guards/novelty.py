"""How unlike the training data a case is. The case is read as it came in, without the screen.

The score is a product of powers of three measures: the Mahalanobis distance of plain statistics
from the nearest stratum, the distance in the views from the nearest training case, and the doubt
of the ridges. A model without views has only the first.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..data import memory
from ..data.labelled import Labelled
from ..data.panel import Panel
from ..preprocessing.scaling import Scaler, map_cases
from ..preprocessing.screen import Screened
from ..views.features import FeatureSet, Sketch, Table, mean_squares
from ..views.plain import Statistics

# The views in which a case is compared with the training cases.
NOVELTY_VIEWS = (
    "texture",
    "shape",
    "statistics",
    "bands",
    "lines",
    "covariance",
    "summary",
    "static",
)
# The share of held-out training cases that pass the threshold.
REJECTED = 0.05
# Within the screen's limits, a score is at most this many times the threshold.
CEILING = 100
# The training cases that are kept, and the numbers that each keeps of a view.
MAX_NEIGHBOURS, SKETCH_SIZE = 512, 256
# Distances are measured to as many strata at once as so many numbers allow.
BLOCK_FLOATS = 2**18

Moments = tuple[Tensor, Tensor, Tensor]
Doubt = tuple[Callable[[Table], Tensor | None], Collection[str]]
"""What gives the ridges' doubt, and the views that it reads."""


class Novelty(nn.Module):
    counts: Tensor
    means: Tensor
    scatters: Tensor
    """For each stratum and channel, the summed outer products of deviations from the means."""
    neighbours: Tensor
    threshold: Tensor

    def __init__(
        self,
        widths: Mapping[str, int],
        n_channels: int,
        n_strata: int,
        views: Sequence[str] = (),
        n_neighbours: int = 0,
    ) -> None:
        super().__init__()
        self.statistics, self.views = Statistics(n_channels), tuple(views)
        self.sketch = Sketch({name: widths[name] for name in views}, SKETCH_SIZE)
        self.register_buffer("counts", torch.zeros(n_strata, 1, 1))
        self.register_buffer("means", torch.zeros(n_strata, n_channels, Statistics.PER_STREAM))
        self.register_buffer("scatters", torch.zeros(*self.means.shape, Statistics.PER_STREAM))
        self.register_buffer("neighbours", torch.zeros(n_neighbours, self.sketch.width))
        self.register_buffer("threshold", torch.zeros(()))

    @property
    def settings(self) -> dict[str, Any]:
        sizes = {"n_strata": len(self.counts), "n_neighbours": len(self.neighbours)}
        return {"views": self.views, **sizes}

    @property
    def levels(self) -> Tensor | None:
        """Return (channels, 1): the usual mean of a scaled training case, if any were seen."""
        if not self.counts.any():
            return None
        # The first statistic is the `soft_log` of the mean, so extreme cases count for little.
        logs = (self.counts * self.means[..., :1]).sum(0) / self.counts.sum()
        return logs.abs().expm1() * logs.sign()

    @classmethod
    def for_table(cls, table: Table, n_channels: int, n_strata: int) -> Self:
        widths = {name: table[name].shape[1] for name in NOVELTY_VIEWS if name in table}
        return cls(widths, n_channels, n_strata, list(widths))

    @torch.no_grad()
    def fit(
        self, data: Labelled, scaler: Scaler, table: Table, doubt: Tensor | None = None
    ) -> Self:
        """Add these cases, with their features and their held-out doubt, to any that it knows.

        The threshold comes from each case's score without its own group, or its own fold.
        """
        if not table:
            affordable = np.clip(2**22 * len(data) // data.panel.n_values, 200, 2000)
            data = data.thinned(affordable, np.random.default_rng(0))
        # If a stratum left whole with its group, its cases would look new and not ordinary.
        apart = data.groups.max() + 1 + np.arange(len(data))
        data = replace(
            data, groups=np.where(data.in_several_groups(data.strata), data.groups, apart)
        )
        n_known, measures = float(self.to(scaler.device).counts.sum()), torch.ones(len(data), 3)
        measures[:, 0] = self._fit_moments(data, scaler)
        if self.views:
            measures[:, 1] = self._fit_neighbours(table, data.groups)
        if doubt is not None:
            measures[:, 2] = doubt.cpu()
        scores = self._combine(measures.nan_to_num(1, 1)).numpy()
        scores = scores[data.is_separate] if np.any(data.is_separate) else scores
        # In a warm start, the highest 1% of all scores so far cannot raise the threshold.
        if (rejected := max(REJECTED, 0.01 * n_known / len(data))) < 1:
            self.threshold = self.threshold.clamp(min=float(np.quantile(scores, 1 - rejected)))
        return self

    def _fit_moments(self, data: Labelled, scaler: Scaler) -> Tensor:
        """Return each case's distance from the strata of the other folds."""
        known = self.counts, self.means, self.scatters
        rows = map_cases(lambda batch: self.statistics(*batch[:2]), data.panel, scaler).rows
        strata, distances = torch.from_numpy(data.strata).to(rows.device), rows.new_ones(len(rows))
        for held in torch.from_numpy(data.folds == np.unique(data.folds)[:, None]).to(rows.device):
            distances[held] = _distance(rows[held], _merged(known, rows[~held], strata[~held]))
        self.counts, self.means, self.scatters = _merged(known, rows, strata)
        return distances.cpu()

    def _fit_neighbours(self, table: Table, groups: np.ndarray) -> Tensor:
        """Return each case's mean square difference from its nearest neighbour in another group."""
        if not len(self.neighbours):
            self.sketch.randomize().to(self.neighbours.device)
        sketches, kept = self.sketch(table), torch.randperm(len(groups))[:MAX_NEIGHBOURS]
        is_own = np.pad(
            groups[:, None] == groups[kept.numpy()], ((0, 0), (len(self.neighbours), 0))
        )
        neighbours = torch.cat([self.neighbours, sketches[kept]])
        self.neighbours = neighbours[torch.randperm(len(neighbours))[: 2 * MAX_NEIGHBOURS]]
        squares = mean_squares(sketches, neighbours).cpu()
        return squares.masked_fill(torch.from_numpy(is_own), torch.inf).amin(1)

    def score(
        self,
        panel: Panel,
        scaler: Scaler,
        features: FeatureSet,
        doubt: Doubt | None = None,
        beyond: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Return each case's score. Cases that pass a limit, or are `beyond` one, score highest."""
        if not self.counts.any():
            raise ValueError("This model was saved before it could have novelty. Fit it again.")
        features = features.only({*self.views, *(doubt[1] if doubt and self.views else ())})

        def describe(batch: Screened) -> Tensor:
            others = batch.x.new_ones(len(batch.x), 2)
            if self.views:
                table = features(batch, features)
                others[:, 0] = mean_squares(self.sketch(table), self.neighbours).amin(1)
                if doubt and (own := doubt[0](table)) is not None:
                    others[:, 1] = own
            return torch.cat([others, self.statistics(*batch[:2]).flatten(1)], 1)

        memory.check_views(features.views, panel, scaler.device)
        max_steps = memory.prediction_steps(
            [self.statistics, *features.views], panel, scaler.device
        )
        rows = map_cases(describe, panel, scaler, max_steps, screened=False).rows
        statistics = rows[:, 2:].unflatten(1, self.means.shape[1:])
        distances = _distance(statistics, (self.counts, self.means, self.scatters))
        scores = self._combine(torch.cat([distances[:, None], rows[:, :2]], 1)).cpu().numpy()
        # The views saturate, so past the limits only the excess tells how large an event is.
        ceiling = CEILING * max(float(self.threshold), 1)
        excess = np.maximum(scaler.screen.excess(panel), beyond)
        scores = np.where(excess > 0, ceiling * (1 + np.log1p(excess)), np.fmin(scores, ceiling))
        return scores.astype(np.float32)

    def _combine(self, measures: Tensor) -> Tensor:
        distance, squares, doubt = measures.unbind(1)
        return distance.sqrt() * (squares + 0.05) * doubt**0.3 if self.views else distance


def _merged(known: Moments, rows: Tensor, strata: Tensor) -> Moments:
    """Return the moments of the known cases and the new ones together."""
    counts, before, scatters = known
    codes = torch.arange(len(counts), device=rows.device)
    members = (strata == codes[:, None]).to(rows.dtype)
    sizes = members.sum(1)[:, None, None]
    sums = (members @ rows.flatten(1)).view_as(before)
    means = (counts * before + sums) / (counts + sizes).clamp(min=1)
    # A known mean that moves adds to the scatter as one more deviation would.
    deviations = torch.cat([rows - means[strata], (before - means) * counts.sqrt()])
    order = torch.cat([strata, codes]).argsort(stable=True)
    groups = deviations[order].transpose(0, 1).split((sizes.flatten().long() + 1).tolist(), 1)
    scatters = scatters.clone()
    for scatter, group in zip(scatters, groups, strict=True):
        scatter.baddbmm_(group.mT, group)
    return counts + sizes, means, scatters


def _distance(rows: Tensor, moments: Moments) -> Tensor:
    """Return each row's root mean square of whitened deviations, in the nearest stratum."""
    counts, means, scatters = moments
    pooled = scatters.sum(0) / (counts - 1).clamp(min=0).sum().clamp(min=1)
    floor = torch.diag_embed((0.02 + 4 / counts.sum()) * pooled.diagonal(0, 1, 2) + 1e-4)
    nearest, shared = rows.new_full((len(rows),), torch.inf), 10 * pooled
    rows = rows.transpose(0, 1).contiguous()
    strata = counts.flatten().nonzero()[:, 0]
    for block in strata.split(max(1, BLOCK_FLOATS // rows.numel())) if len(strata) else ():
        # Small strata lean on the others.
        roots = torch.linalg.cholesky(
            (scatters[block] + shared) / (counts[block, None] + 9) + floor
        )
        white = torch.linalg.solve_triangular(roots, (rows - means[block, :, None]).mT, upper=False)
        nearest = nearest.minimum(white.square_().sum(2).mean(1).amin(0) / rows.shape[2])
    return nearest.sqrt()
