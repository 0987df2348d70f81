"""What a fitted model expects of X. Pickles of format 1 name this module, so it stays here."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Schema:
    n_channels: int
    channel_names: tuple[str, ...] | None
    shape: str
    """The shape of the training data, for messages."""
    width: int | None
    """The number of columns, if the training data was a flat table."""
    columns: tuple[str, ...] | None
    """That table's column names, if they were text."""
    clock: tuple[str, float] | None = None
    """The unit and the period of the steps, if an index gave them."""
    missing_values: tuple[float, ...] = ()
    """The numbers that are missing as NaN is."""
    static: tuple[str, ...] = ()
    """The names of the static columns."""
    reordered: bool = False
    """Whether the channels follow a pretrained model's order, and not that of the training data."""
    grid: tuple[Any, ...] = ()
    """The fields of a `panel.Grid`, if the channels have their own times."""
