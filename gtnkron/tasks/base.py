"""The interface of a task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ..data.labelled import Labelled
from ..data.panel import Panel
from ..inputs.labels import check_groups, check_weights
from ..nn.network import CaseHead, Head


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """The way from y to targets, from a head's outputs to a loss, and back to predictions.

    `link` turns outputs into values, such as probabilities, and `ideal` gives the values that a
    perfect model would have. A task's fields are saved with the model.
    """

    kind: ClassVar[str]
    head: ClassVar[type[Head]] = CaseHead
    per_case: ClassVar[bool] = True
    is_causal: ClassVar[bool] = False
    has_logits: ClassVar[bool] = True
    """Whether the outputs are logits, whose size is confidence, or are the values themselves."""
    n_updates: ClassVar[int] = 400
    """The gradient steps of a default fit on a small set."""
    augmentations: ClassVar[tuple[str, ...]] = ()
    """The names of changes to training batches that this task always gets."""
    output_name: ClassVar[str] = "probabilities"
    metric_name: ClassVar[str] = "valid_acc"

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @property
    @abstractmethod
    def n_strata(self) -> int: ...

    @property
    def prior_shape(self) -> tuple[int, ...]:
        return (self.n_outputs,)

    @abstractmethod
    def encode(self, y: Any, n_cases: int, name: str) -> np.ndarray:
        """Check y, called `name` in messages, and return the targets."""

    @abstractmethod
    def stratify(self, targets: np.ndarray) -> np.ndarray:
        """Return a code below `n_strata` for each case. Splits keep the codes in proportion."""

    @abstractmethod
    def link(self, outputs: Tensor) -> Tensor: ...

    @abstractmethod
    def unlink(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def loss(self, outputs: Tensor, ideal: Tensor) -> Tensor:
        """Return the loss of each case, or of each step."""

    @abstractmethod
    def metric(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Return a batch's mean score, where higher is better."""

    @abstractmethod
    def decode(self, values: np.ndarray) -> Any:
        """Return the predictions in the form that y had."""

    def indexed(self, predictions: Any, ids: Any) -> Any:
        """Return what `decode` gave, on the ids of the cases if y was indexed by those."""
        return predictions

    @abstractmethod
    def locate(self, target: Any) -> int | None:
        """Return the position of the output that a user calls `target`. None is the largest."""

    @abstractmethod
    def metadata(self) -> dict[str, Any]:
        """Return what names the outputs of an exported graph."""

    def label(
        self, panel: Panel, y: Any, name: str, sample_weight: Any, class_weight: Any, groups: Any
    ) -> Labelled:
        """Check the parts, and leave out the cases of weight zero."""
        targets = self.encode(y, len(panel), name)
        weights = self.weigh(check_weights(sample_weight, len(panel)), targets, class_weight)
        groups = check_groups(groups, len(panel))
        strata = np.zeros(len(panel), int)
        data = Labelled(panel, targets, weights, strata, groups, has_classes=self.has_logits)
        data = data.without_weightless()  # A weightless target may be a code such as 1e20.
        return replace(data, strata=self.stratify(data.targets))

    def extended(self, panel: Panel, y: Any) -> Self:
        """Return the task with what further training cases add to it."""
        return self

    def check_can_learn(self, data: Labelled, prior: Tensor) -> None:  # noqa: B027
        """Raise if further training cases vary in a target that was constant, at this `prior`."""

    def weigh(self, weights: np.ndarray, targets: np.ndarray, class_weight: Any) -> np.ndarray:
        if class_weight is not None:
            raise ValueError("class_weight needs one class a case. Pass sample_weight instead.")
        return weights

    def batch_size(self, n_cases: float, n_tokens: int) -> int:
        """Return the default batch size for so many distinct cases of so many tokens."""
        return 8 * min(round(4 * max(1, n_cases / 2000) ** 0.4), 16)

    def ideal(self, targets: Tensor) -> Tensor:
        return targets.float()

    def prior(self, data: Labelled) -> Tensor:
        """Return the best values for a case of which nothing is known."""
        return torch.from_numpy(np.average(data.targets, 0, data.weights)).float()

    def nats(self, loss: Tensor) -> Tensor:
        """From the mean loss, return a case's negative log likelihood, up to a constant."""
        return loss

    def held_out_score(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> float:
        """Return what the estimator's `score` would."""
        return float(self.metric(outputs, targets, weights))

    def doubt(self, values: Tensor) -> Tensor | None:
        """Return how unsure each case's prediction is, if the values tell that."""
        return None

    def n_distinct(self, n_cases: int, repetition: float) -> float:
        """Return how many cases training should count, if each step occurs so many times."""
        return n_cases

    @property
    def ridge_gain(self) -> float:
        """The factor from a ridge's estimates to outputs, if no case can be held out to fit it."""
        return 1.0

    def answerable(self, seen: Tensor) -> Tensor:
        """From the (batch, time) steps that are usable, mark the values that rest on any."""
        return seen.any(1, keepdim=True)

    def restore(self, values: Tensor) -> Tensor:
        """Return the values in the user's units."""
        return values

    def shaped(self, values: np.ndarray) -> np.ndarray:
        """Return (cases, outputs, ...) without the axis of the outputs, if y had none."""
        return values

    def evidence(self, outputs: Tensor, position: int) -> Tensor:
        """Return the quantity that attribution shares out."""
        return outputs[:, position]

    def examples(self, data: Labelled) -> Labelled:
        """Return cases that each lie in one stratum, to learn limits and try augmentations on."""
        return data
