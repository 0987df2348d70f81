"""Put channels on a common scale, and bridge missing values."""

import warnings
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr
from torch import Tensor, nn

from ..data.panel import Grid, Panel, some_of
from ..data.schema import Schema
from ..exceptions import warn
from ..nn.series import standardize
from .screen import Screen, Screened, held_values
from .static import StaticEncoder

# Scaled values are clipped here, so that their squares and sums stay finite in float32.
LIMIT = 1e9
# Readings with their own times become normal scores, by their quantiles at these scores.
SCORES = np.linspace(-3, 3, 25)


class Scaler(nn.Module):
    """Turn raw (cases, channels, time) values into finite float32 input for a network.

    Until it is fitted, it changes no scale. With `per_case`, each series becomes its own z-scores.
    """

    center: Tensor
    spread: Tensor
    quantiles: Tensor | None
    """(channels, 2, knots): readings and their normal scores, for the first channels."""

    def __init__(
        self,
        n_channels: int,
        per_case: bool = False,
        static: StaticEncoder | None = None,
        grid: Grid | None = None,
    ) -> None:
        super().__init__()
        self.static = static
        self.per_case, self.device = per_case, torch.device("cpu")
        self.screen = Screen(n_channels, per_case, grid.n_measured if grid else n_channels)
        knots = grid and torch.zeros(grid.n_measured, 2, len(SCORES), dtype=torch.float64)
        self.register_buffer("quantiles", knots)
        self.register_buffer("center", torch.zeros(n_channels, 1, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(n_channels, 1, dtype=torch.float64))

    @classmethod
    def for_schema(
        cls, schema: Schema, per_case: bool, static: StaticEncoder | None = None
    ) -> Self:
        return cls(schema.n_channels, per_case, static, Grid(*schema.grid) if schema.grid else None)

    @classmethod
    def from_data(cls, panel: Panel, scale: bool | str) -> Self:
        """Fit the screen and, as far as the parameter `scale` asks, the scales."""
        static = None if panel.static is None else StaticEncoder.from_data(panel)
        scaler = cls(panel.n_channels, scale == "case", static, panel.grid)
        scaler.screen.fit(panel)
        return scaler.fit(panel) if scale else scaler

    def place(self, device: torch.device) -> Self:
        """Deliver to `device`, and scale there too unless it is Apple's, which has no float64.

        The screen stays on the CPU, where a look at the values does not wait for the device.
        """
        self.device, place = device, "cpu" if device.type == "mps" else device
        self.center, self.spread = self.center.to(place), self.spread.to(place)
        return self

    def fit(self, panel: Panel) -> Self:
        """Learn each channel's centre and spread as medians over cases, which no spike can move."""
        mean, variance = _panel_moments(panel)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All-NaN channels.
            center = np.nan_to_num(np.nanmedian(mean, axis=0))
            power = variance + (mean - center) ** 2
            spread = np.sqrt(np.nanmedian(np.where(power > 0, power, np.nan), axis=0))
        self.center[:, 0] = torch.from_numpy(center)
        # A channel that never varied has taught the network nothing, so it is silenced.
        self.spread[:, 0] = torch.from_numpy(np.where(np.isnan(spread), np.inf, spread))
        if self.quantiles is not None and not self.per_case:
            self._fit_quantiles(panel, self.quantiles.numpy())
        return self

    def _fit_quantiles(self, panel: Panel, knots: np.ndarray) -> None:
        """Normal scores tame heavy tails. Equal quantiles share the mean of their scores."""
        rows = np.hstack(
            [panel.case(i) for i in some_of(len(panel), 1 + 2**24 * len(panel) // panel.n_values)]
        )
        for i in np.flatnonzero(self.spread[: len(knots), 0].isfinite()):
            if len(readings := rows[i][~np.isnan(rows[i])]) and np.ptp(readings):
                knots[i, 0] = np.quantile(readings, ndtr(SCORES))
                knots[i, 1] = pd.Series(SCORES).groupby(knots[i, 0]).transform("mean")
                self.center[i], self.spread[i] = 0, 1

    def update(self, panel: Panel) -> None:
        """Widen the screen to further training cases. The parts rely on the scales, which stay."""
        self.screen.fit(panel)
        if self.static:
            self.static.check_can_learn(panel)
        silenced = self.spread[:, 0].isinf().cpu().numpy()
        if silenced.any() and (
            names := panel.name(silenced & (_panel_moments(panel)[1] > 0).any(0))
        ):
            warn(
                f"Channels {names} were constant or missing in the first fit, so the model still "
                "ignores them. To use them, fit with warm_start=False."
            )

    def load(
        self, panel: Panel, indices: np.ndarray, screened: bool = True, align: bool = True
    ) -> Screened:
        """Read and scale some cases. Unless they are `screened`, only NaN is missing."""
        batch = self.load_series(panel, indices, screened, align)
        return batch._replace(static=self.load_static(panel[indices])) if self.static else batch

    def load_static(self, panel: Panel) -> Tensor | None:
        return None if self.static is None else self.static.load(panel).to(self.device)

    def load_series(
        self, panel: Panel, indices: np.ndarray, screened: bool = True, align: bool = True
    ) -> Screened:
        if screened:
            batch = self.screen.load(panel, indices, align)
        else:
            batch = Screened(
                torch.from_numpy(panel.read(indices)), torch.tensor(panel.lengths[indices])
            )
            if panel.has_gaps:
                held = held_values(*batch[:2])
                seen, lost = held.any(1), ~held.any(2, keepdim=True)
                batch = batch._replace(seen=seen, lost=lost, empty=~seen.any(1))
        is_padded = batch.lengths is not None and batch.lengths.min() < batch.x.shape[2]
        return self._scale(batch if is_padded else batch._replace(lengths=None))

    def forward(self, x: Tensor, lengths: Tensor, align: bool = True) -> Screened:
        """Screen and scale raw series, by operations that do not depend on their values."""
        return self._scale(self.screen(x, lengths, align))

    def _scale(self, batch: Screened) -> Screened:
        exporting = torch.compiler.is_compiling()
        has_gaps = batch.seen is not None and (exporting or bool(batch.x.isnan().any()))
        held = held_values(*batch[:2]).to(self.device) if has_gaps else None
        x = self._normal_scores(batch.x).to(self.center.device)
        marks = (*batch[1:4], batch.empty)
        lengths, seen, lost, empty = (t if t is None else t.to(self.device) for t in marks)
        x = (x - self.center.to(x.dtype)) / self.spread.to(x.dtype)
        x = x.clamp(-LIMIT, LIMIT).float().to(self.device)
        x = bridge_gaps(x, lengths, self.screen.is_causal) if has_gaps else x
        x = standardize(x, lengths)[0] if self.per_case else x
        return batch._replace(x=x, lengths=lengths, seen=seen, lost=lost, empty=empty, held=held)

    def _normal_scores(self, x: Tensor) -> Tensor:
        if self.quantiles is None:
            return x
        values = x.numpy().copy()
        for channel, knots in zip(values.swapaxes(0, 1), self.quantiles.numpy(), strict=False):
            is_read = ~np.isnan(channel) & knots.any()
            channel[is_read] = np.interp(channel[is_read], *knots)
        return torch.from_numpy(values)


class Mapped(NamedTuple):
    """A row for each case, whether it was usable, and which of its channels were faulty."""

    rows: Tensor
    usable: np.ndarray
    faulty: np.ndarray


def map_cases(
    function: Callable[[Screened], Tensor],
    panel: Panel,
    scaler: Scaler,
    max_steps: int | None = None,
    screened: bool = True,
) -> Mapped:
    """Apply `function` to scaled batches of similar length."""
    rows, usable = None, np.ones(len(panel), bool)
    faulty = np.zeros((len(panel), panel.n_channels), bool)
    for indices in panel.chunks(max_steps):
        batch = scaler.load(panel, indices, screened)
        values = function(batch) if len(indices) == 1 else _in_fixed_order(function, batch)
        rows = values.new_empty(len(panel), *values.shape[1:]) if rows is None else rows
        rows[torch.from_numpy(indices)] = values
        if batch.seen is not None and batch.faulty is not None:
            usable[indices] = batch.usable(batch.seen.any(1, keepdim=True))[:, 0].cpu()
            faulty[indices] = batch.faulty
    assert rows is not None
    return Mapped(rows, usable, faulty)


def _in_fixed_order(function: Callable[[Screened], Tensor], batch: Screened) -> Tensor:
    """Sort the cases by their values first, since kernels round a row by its place in the batch."""
    order = batch.x[:, 0, :8].sum(1).argsort()
    lengths, seen, lost = (t if t is None else t[order] for t in batch[1:4])
    static, empty, held = (
        t if t is None else t[order] for t in (batch.static, batch.empty, batch.held)
    )
    ordered = Screened(batch.x[order], lengths, seen, lost, static=static, empty=empty, held=held)
    return function(ordered)[order.argsort()]


def _panel_moments(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    moments = [_moments(panel.read(i), panel.lengths[i]) for i in panel.chunks()]
    means, variances = zip(*moments, strict=True)
    return np.concatenate(means), np.concatenate(variances)


def _moments(x: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of each case's channels, over the values that it has."""
    unseen = np.isnan(x) | (np.arange(x.shape[2]) >= lengths[:, None, None])
    # Measuring from a value of the series makes a constant channel's variance exactly zero.
    origin = np.take_along_axis(x, unseen.argmin(2)[..., None], 2).astype(np.float64)
    offsets, count = x - origin, x.shape[2] - np.count_nonzero(unseen, 2)
    offsets[unseen] = 0
    with np.errstate(invalid="ignore"):
        mean = offsets.sum(2) / count
        variance = np.einsum("nct,nct->nc", offsets, offsets) / count - mean**2
    return origin[..., 0] + mean, variance


def bridge_gaps(x: Tensor, lengths: Tensor | None, hold: bool = False) -> Tensor:
    """Replace NaN by a line between its neighbours, the nearest value at an end, or else zero.

    With `hold`, replace it by the last value before it, or else zero.
    """
    n_steps = x.shape[2]
    steps = torch.arange(n_steps, device=x.device).expand_as(x)
    seen = ~x.isnan() if lengths is None else ~x.isnan() & (steps < lengths[:, None, None])
    x = torch.where(seen, x, 0)
    # List the steps that were seen, in order. ONNX has no cummax to find the neighbours with.
    count = seen.long().cumsum(2)
    slots = torch.where(seen, count - 1, steps - count + count[..., -1:])
    seen_steps = torch.zeros_like(slots).scatter(2, slots, steps)
    before = seen_steps.gather(2, (count - 1).clamp(min=0))
    if hold:
        return x.gather(2, before) * (count > 0)
    after = seen_steps.gather(2, torch.minimum(count, count[..., -1:] - 1).clamp(min=0))
    share = ((steps - before).to(x.dtype) / (after - before).clamp(min=1)).clamp(0, 1)
    return torch.lerp(x.gather(2, before), x.gather(2, after), share)
