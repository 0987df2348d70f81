"""One class for each step. The cases that train are overlapping windows of the recordings."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.labelled import Labelled
from ..data.panel import Panel
from ..inputs.labels import check_groups, check_kind, check_weights, encode, find_classes
from ..inputs.recordings import check_are_classes, runs
from ..nn.layers import ceil_div
from ..nn.network import StepHead
from .classification import Classification
from .steps import cut, cut_windows

# The tokens in a short segment of the briefest class.
SEGMENT_TOKENS = 4
# The automatic context has at least and at most so many tokens, and at least so many steps.
FEWEST_TOKENS, MOST_TOKENS, FEWEST_STEPS = 16, 256, 128
# Its share of a typical segment. Most windows then hold one label, and few hold more than two.
CONTEXT_SHARE = 0.4
# A class weighs at least this share of an average class, as if there were four classes or more.
LEAST_WEIGHT = 0.1
# The pieces that novelty, the screen and the trial of augmentations read.
N_PIECES = 2000
# Round numbers, whose many divisors the embeddings need.
STRIDES = np.union1d(2 ** np.arange(11), 3 * 2 ** np.arange(1, 9))


@dataclass(frozen=True, eq=False)
class Segmentation(Classification):
    """y is a list with an array for each recording: a label, or NaN, for each of its rows."""

    kind = "segmentation"
    head = StepHead
    per_case = False

    stride: int
    hop: int
    """The steps from one window to the next, and half of a window."""
    shortest: tuple[int, ...] = ()
    """Each class's shortest segment in training. Without them, no brief run is removed."""
    spliced: bool = False
    """Whether training hides the order of the segments."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.stride <= self.hop:
            raise ValueError("its windows are empty")
        if len(self.shortest) not in (0, self.n_outputs):
            raise ValueError("its classes and their durations disagree")

    @classmethod
    def from_recordings(
        cls, panel: Panel, y: list[np.ndarray], stride: int | None, context: int | None
    ) -> Self:
        """Take the stride and the context, unless they are given, from the segments' lengths."""
        places, distinct = factorize_labels(y, "y")
        segments, sizes = _segments(places, panel)
        check_are_classes(distinct[segments], sizes)
        classes = find_classes(distinct := check_kind(distinct, "y"))
        codes = encode(distinct, classes, "y")[segments]
        by_class = [sizes[codes == code] for code in range(len(classes))]
        # The length of the segment in which the median step lies.
        typical = np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
        wanted, options = max(FEWEST_STEPS, CONTEXT_SHARE * typical), FEWEST_TOKENS * STRIDES
        auto = options[abs(np.log(options / wanted)).argmin()]
        if stride is None:
            brief = min(np.quantile(own, 0.1) for own in by_class)
            widest = min(brief / SEGMENT_TOKENS, (context or auto) / FEWEST_TOKENS)
            stride = int(STRIDES[widest >= STRIDES].max(initial=1))
        if context is not None and context < 2 * stride:
            raise ValueError(f"context={context} must be at least twice stride={stride}.")
        auto = int(np.clip(auto, FEWEST_TOKENS * stride, MOST_TOKENS * stride))
        longest = ceil_div(int(panel.lengths.max()), 2 * stride)
        hop = stride * min((context or auto) // (2 * stride), longest)
        shortest = tuple(int(own.min()) for own in by_class)
        return cls(classes, stride, hop, shortest, spliced=2 * hop <= auto)

    def extended(self, panel: Panel, y: Any) -> Self:
        """Briefer segments than any before must not be smoothed away."""
        places, distinct = factorize_labels(y, "y")
        segments, sizes = _segments(places, panel)
        codes = encode(check_kind(distinct, "y"), self.classes, "y")[segments]
        shortest = (sizes[codes == i].min(initial=old) for i, old in enumerate(self.shortest))
        return replace(self, shortest=tuple(map(int, shortest)))

    @property
    def window(self) -> int:
        return 2 * self.hop

    @property
    def augmentations(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("splice",) * self.spliced + ("shorten",)

    @property
    def n_updates(self) -> int:  # type: ignore[override]
        """Double the updates where a fine stride leaves room for few windows in a batch."""
        is_fine = self.spliced and self.hop > 2 * FEWEST_TOKENS * self.stride
        return Classification.n_updates * (2 if is_fine else 1)

    @property
    def prior_shape(self) -> tuple[int, ...]:
        return (self.n_outputs, 1)

    def label(
        self, panel: Panel, y: Any, name: str, sample_weight: Any, class_weight: Any, groups: Any
    ) -> Labelled:
        """Return the windows that have a labelled step. A recording's windows are one group."""
        given, groups = check_weights(sample_weight, len(panel)), check_groups(groups, len(panel))
        places, distinct = factorize_labels(y, name)
        lookup = np.append(encode(check_kind(distinct, name), self.classes, name), -1)
        rows = [lookup[own].astype(np.int32)[None] for own in places]
        windows, targets, owners = cut_windows(panel, rows, self.hop, -1)
        weights, targets = (targets >= 0) * given[owners, None, None], targets.clip(min=0)
        strata = _rarest(targets, weights > 0, self.n_outputs)[:, 0]
        if class_weight is None:  # Training would hardly notice a brief event in a long recording.
            totals = np.bincount(targets.ravel(), weights.ravel(), self.n_outputs).clip(min=1e-9)
            least = LEAST_WEIGHT * totals.sum() / max(self.n_outputs, 4)
            weights = weights * (least / totals).clip(min=1)[targets]
        weights = self.weigh(weights, targets, class_weight).astype(np.float32)
        groups = groups[owners] if np.ptp(groups) else owners
        return Labelled(windows, targets, weights, strata, groups).without_weightless()

    def examples(self, data: Labelled) -> Labelled:
        """Return halves of the windows, each under the rarest class that it holds.

        Pieces that cross a border are among them, so that a border is not taken for a novelty.
        """
        shape = (len(data), 2, self.hop)
        targets, labelled = data.targets.reshape(shape), (data.weights > 0).reshape(shape)
        # Unlabelled steps may hold anything, so only a class without whole pieces takes others.
        whole, codes = labelled.all(2), _rarest(targets, labelled, self.n_outputs)
        lacking = np.bincount(codes[whole], minlength=self.n_outputs) == 0
        chosen = np.argwhere(whole | (lacking[codes] & labelled.any(2)))
        codes = codes[*chosen.T]
        # Thin each class evenly, and keep at least one piece of it.
        ranks = pd.Series(codes).groupby(codes).cumcount().to_numpy()
        kept = ranks % ceil_div(len(codes), N_PIECES) == 0
        (windows, halves), codes = chosen[kept].T, codes[kept]
        pieces = cut(data.panel, windows, self.hop * halves, self.hop)
        weights = np.ones(len(codes))
        return replace(data[windows], panel=pieces, targets=codes, weights=weights, strata=codes)

    def batch_size(self, n_cases: float, n_tokens: int) -> int:
        return max(2, 1536 // n_tokens)

    def ideal(self, targets: Tensor) -> Tensor:
        return (targets == torch.arange(self.n_outputs, device=targets.device)[:, None]).float()

    def prior(self, data: Labelled) -> Tensor:
        return super().prior(data)[:, None]

    def loss(self, outputs: Tensor, ideal: Tensor) -> Tensor:
        return super().loss(outputs, ideal)[:, None]

    def metric(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        labelled = weights > 0
        return (labelled & (outputs.argmax(1, keepdim=True) == targets)).sum() / labelled.sum()

    def answerable(self, seen: Tensor) -> Tensor:
        """A step is answered if something was usable in its own token or in one beside it."""
        tokens = F.max_pool1d(seen[:, None].float(), self.stride, ceil_mode=True)
        near = F.max_pool1d(tokens, 3, 1, padding=1) > 0
        return near[..., None].expand(-1, -1, -1, self.stride).flatten(2)[..., : seen.shape[1]]


def factorize_labels(y: list[np.ndarray], name: str) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each row's position among the distinct labels, or -1, and those labels."""
    pairs = [pd.factorize(labels) for labels in y]
    found = [own for _, own in pairs if len(own)]
    if not found:
        raise ValueError(f"{name} has no labelled step.")
    if len({own.dtype.kind for own in found}) > 1:  # numpy would turn numbers into text.
        found = [own.astype(object) for own in found]
    merged, distinct = pd.factorize(np.concatenate(found))
    lookups = np.split(merged, np.cumsum([len(own) for _, own in pairs[:-1]], dtype=int))
    return [np.append(lookups[i], -1)[places] for i, (places, _) in enumerate(pairs)], distinct


def _rarest(targets: np.ndarray, labelled: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the rarest class that is labelled along the last axis."""
    order = np.bincount(targets[labelled], minlength=n_classes).argsort()
    ranks = np.where(labelled, order.argsort().astype(np.int32)[targets], n_classes - 1)
    return order[ranks.min(-1)]


def _segments(places: list[np.ndarray], panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Return the label's position and the number of rows of each labelled segment."""
    in_order = [
        np.append(own if steps is None else own[steps.argsort()], -1)  # -1 ends the last segment.
        for own, steps in zip(places, panel.steps or [None] * len(places), strict=True)
    ]
    edges = runs(joined := np.concatenate(in_order))
    labels, sizes = joined[edges[:-1]], np.diff(edges)
    return labels[labels >= 0], sizes[labels >= 0]
