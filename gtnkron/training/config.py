"""The settings of a fit, with every "auto" resolved. `gtnkron.fitting.defaults` has the rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The estimators' docstrings explain the fields. A default stands for a missing parameter."""

    optimizer: str
    learning_rate: float
    lr_schedule: str
    weight_decay: float
    batch_size: int
    max_epochs: int
    augment: bool | str
    scale: bool | str
    n_estimators: int
    warm_start: bool
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    checkpoint: str
    precision: str
    pretrained: bool | str = False
    """True if the ridges read the encoder's views, and otherwise the parameter's value."""
    ridges: bool = False
    label_smoothing: float = 0.0
    tower_loss: float = 0.0
    class_weight: Mapping[Any, float] | str | None = None
    augment_strengths: Mapping[str, float] = field(default_factory=dict)
    static_inputs: tuple[int, ...] = ()
    """The positions of the static columns that the networks read."""


def pick[Config](kind: type[Config], params: Mapping[str, Any], **resolved: Any) -> Config:
    """Return a config from the parameters that are its fields, with some of them `resolved`."""
    names = {f.name for f in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: params[name] for name in names & params.keys()} | resolved)
