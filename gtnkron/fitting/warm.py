"""How far a warm start may move a model, and what it must refuse.

Whatever was learned before a fit may have seen any case in X, perhaps in another form. So nothing
here asks which cases are new, only how many there are.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from ..data.labelled import Labelled
from ..nn.backbone import BackboneConfig
from ..nn.krontime import level_sizes
from ..nn.layers import ceil_div
from ..tasks import Classification, Task

# A fit with this many times the cases of all earlier ones replaces what is cheap to fit again.
OUTGROWN = 2
# The parameters that a warm start keeps, besides those of the architecture.
FIXED = ("pretrained", "ridges", "scale")


@dataclass(frozen=True)
class Experience:
    """How many cases a model's fits have had, in all and at most. They may have been the same."""

    total: float = 0
    most: float = 0


@dataclass(frozen=True)
class Progress:
    """The size of one fit, beside those of the fits before it."""

    before: Experience
    n_cases: float
    contrasts: float
    """The share of the contrasts between the classes that these cases show."""
    adds_networks: bool

    @classmethod
    def from_data(
        cls, before: Experience | None, data: Labelled, task: Task, adds_networks: bool
    ) -> Self:
        """A case counts by the share of it that has a label."""
        sizes = (data.weights > 0).reshape(len(data), -1).mean(1)
        contrasts = 1.0
        if isinstance(task, Classification) and task.n_outputs > 1:
            contrasts = (int(task.prior(data).count_nonzero()) - 1) / (task.n_outputs - 1)
        progress = cls(before or Experience(), float(sizes.sum()), contrasts, adds_networks)
        if adds_networks and min(progress.share, contrasts) < 1:
            raise ValueError(
                "The fitted model has no network, and a new one would know only these cases. "
                "Pass the earlier cases too, or keep max_epochs=0."
            )
        return progress

    @property
    def merges(self) -> bool:
        """Whether the ridges and novelty are updated, and not fitted afresh."""
        is_outgrown = self.n_cases >= OUTGROWN * self.before.total and self.contrasts == 1
        return not (is_outgrown or self.adds_networks)

    @property
    def share(self) -> float:
        """This fit's share of the cases. One as large as any before may hold them all."""
        n_others = self.before.most if self.n_cases < self.before.most else 0
        return self.n_cases / (self.n_cases + n_others)

    def interpolation(self, loss: float) -> float:
        """Return the coefficient of a network's trained weights in their mean with its old ones.

        `loss` is its loss on these cases over that of chance. Muon and Adam take steps of full
        size even where the loss is low, and those steps only cause forgetting. So do cases of one
        class alone, from which a network learns to give that class to everything.
        """
        return self.contrasts * (self.share * min(1, self.share + loss)) ** (1 / 3)

    @property
    def after(self) -> Experience:
        return Experience(self.before.total + self.n_cases, max(self.before.most, self.n_cases))


def check_unchanged(
    params: Mapping[str, Any], resolved: Mapping[str, Any], backbone: BackboneConfig
) -> None:
    """Raise if a parameter that a warm start cannot apply differs from the `resolved` one."""
    wanted = {name: params[name] for name in params.keys() & {*asdict(backbone), *FIXED}}
    if wanted.get("levels", "auto") != "auto":
        wanted["levels"] = level_sizes(params["levels"], ceil_div(backbone.length, backbone.stride))
    for name, value in sorted(wanted.items()):
        if value != "auto" and value != resolved[name]:
            raise ValueError(
                f"{name}={params[name]!r} differs from the fitted model's {resolved[name]!r}, "
                "which a warm start keeps. Set it back, or fit afresh with warm_start=False."
            )
