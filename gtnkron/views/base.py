"""The interface of a view."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from torch import nn

from ..nn.backbone import FLOATS_PER_VALUE
from ..nn.series import Padded


class View(nn.Module):
    """Maps zero-padded (batch, streams, time) and the lengths to (batch, streams, features).

    A stream is a channel or a blend of channels. A view of the relations between the streams gives
    (batch, 1, features). `settings` holds the constructor's arguments, for saving.
    """

    max_streams: ClassVar[int] = 32
    """More channels than this are blended, along their principal axes."""
    width: int
    """The features of all streams together."""

    def __init__(self, n_streams: int, **settings: Any) -> None:
        super().__init__()
        self.n_streams, self.settings = n_streams, {"n_streams": n_streams, **settings}

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self | None:
        """Return the view sized for such training data, or None if it would show nothing."""
        return cls(n_streams)

    def fit(self, sample: Sequence[Padded]) -> None:
        """Set any thresholds or references from some batches of training cases."""

    def activations(self, length: int) -> int:
        """Estimate how many floats one case of this length takes at once."""
        return FLOATS_PER_VALUE * self.n_streams * length + self.width
