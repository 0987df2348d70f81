"""The interface of a view, and the views of each stream's own values."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ..nn.backbone import FLOATS_PER_VALUE
from ..nn.series import Padded, hold_ends, resample, standardize, step_counts, zero_steps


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


class Level(View):
    """The mean and the deviation."""

    def __init__(self, n_streams: int) -> None:
        super().__init__(n_streams)
        self.width = 2 * n_streams

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return standardize(x, lengths)[1]


class Outline(View):
    """The series' own z-scores, at a fixed number of points."""

    def __init__(self, n_streams: int, n_points: int) -> None:
        super().__init__(n_streams, n_points=n_points)
        self.n_points, self.width = n_points, n_streams * n_points

    @classmethod
    def for_data(cls, n_cases: int, n_streams: int, length: int) -> Self:
        return cls(n_streams, min(length, 256))

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return resample(standardize(x, lengths)[0], lengths, self.n_points)


class Statistics(View):
    """Level, peakedness, roughness at several lags, autocorrelation and a coarse outline."""

    LAGS, POINTS = (1, 2, 3, 4, 6, 8, 12, 16), 8
    PER_STREAM = 4 + len(LAGS) + POINTS
    max_streams = 2**31

    def __init__(self, n_streams: int) -> None:
        super().__init__(n_streams)
        self.width = n_streams * self.PER_STREAM

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        scores, level = standardize(x, lengths)
        counts, sizes = step_counts(x, lengths), [scores.abs().sum(2)]
        memory = torch.zeros_like(sizes[0])
        for lag in (min(lag, x.shape[2]) for lag in self.LAGS):
            now, earlier = scores[..., lag:], scores[..., : x.shape[2] - lag]
            changes = zero_steps(now - earlier, None if lengths is None else lengths - lag)
            sizes.append(changes.abs().sum(2))
            memory = memory + (now * earlier).sum(2).abs() / len(self.LAGS)
        logs = (torch.stack([*sizes, memory], 2) / counts + 0.01).log()
        return torch.cat([level, logs, resample(scores, lengths, self.POINTS)], 2)


class Summary(View):
    """For series with many gaps: the first, last, extreme and mean readings, and when they came."""

    PER_STREAM, max_streams = 14, 2**31

    def __init__(self, n_streams: int) -> None:
        super().__init__(n_streams)
        self.width = n_streams * self.PER_STREAM

    def forward(self, x: Tensor, lengths: Tensor | None, held: Tensor | None = None) -> Tensor:
        """`held` marks the readings. Bridging adds no extreme, and repeats the first and last."""
        read = zero_steps(
            torch.ones_like(x) if held is None else held.to(x.dtype).expand_as(x), lengths
        )
        x, count, n_steps = hold_ends(x, lengths), read.sum(2), step_counts(x, lengths)[:, 0]
        values = [
            x[..., 0],
            x[..., -1],
            x.amin(2),
            x.amax(2),
            (x * read).sum(2) / count.clamp(min=1),
        ]
        places = torch.arange(1, x.shape[2] + 1, device=x.device) * read
        times = [count.log1p(), count / n_steps, places.amax(2) / n_steps, places.amax(2).log1p()]
        return torch.stack([*values, *map(abs, values), *times], 2)
