"""Put the rows of frames on an even grid, as their time index says.

Rows follow their times. Where the times lie on a grid, an absent row becomes NaN, and all cases
must share the grid's rate. Times that are irregular only order the rows.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.panel import Clock

# Two rates count as one if they are this close.
TOLERANCE = 0.05
# Fewer intervals than this cannot tell a lower rate from absent rows.
EVIDENCE = 8
# A case may have at most this many steps for each of its rows.
MAX_GROWTH = 10
NATIVE = (pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex, pd.MultiIndex)


class Times(NamedTuple):
    unit: str | None
    """Only times of one unit are compared. Those without a unit merely order the rows."""
    values: np.ndarray


def read_times(index: pd.Index, owner: str) -> Times | None:
    """Return the times in an index, or None if it only numbers or names the rows."""
    kind = index.dtype.kind
    if kind in "iu" and index.name is None:
        return None
    if (parsed := parse_times(index)) is not None:
        return read_times(parsed, owner)
    if kind not in "iufMm" and not isinstance(index, pd.PeriodIndex):
        return None
    if index.hasnans:
        raise ValueError(f"The index of {owner} has a missing time. Drop or fill that row.")
    if kind == "f":
        return Times("units", index.to_numpy(float))
    if kind in "iu":
        return Times("ticks", _from_first(index.to_numpy(np.int64)))
    if kind in "Mm":
        per_second = np.timedelta64(1, "s") / np.timedelta64(1, index.unit)
        calendar = not isinstance(index.freq, pd.offsets.Tick | pd.offsets.Day | None)
        return Times(None if calendar else "s", _from_first(index.asi8) / per_second)
    return Times(f"periods of {index.freqstr}", _from_first(index.asi8))


def parse_times(index: pd.Index) -> pd.Index | None:
    """Return times that are held as objects, by Arrow or as ISO text in pandas's own types."""
    if index.dtype.kind not in "OMmU" or isinstance(index, NATIVE) or index.empty:
        return None
    if index.dtype.kind == "m":
        return pd.TimedeltaIndex(index.to_numpy())
    first = str(index[0])
    if re.match(r"\d{4}-\d\d-\d\d", first):
        parsed = pd.to_datetime(index.astype(str), format="ISO8601", utc=True, errors="coerce")
    elif re.match(r"\d\d:\d\d:\d\d", first):
        parsed = pd.to_timedelta(index.astype(str), errors="coerce")
    else:
        return None
    return None if parsed.hasnans else parsed


def _from_first(ticks: np.ndarray) -> np.ndarray:
    """Subtract before converting, since a float cannot hold the nanoseconds since 1970."""
    return (ticks - ticks[:1]).astype(float)


def place_rows(
    times: list[Times | None], clock: Clock | None, cases: list[int] | None = None
) -> tuple[list[np.ndarray | None], Clock | None]:
    """Return each row's step, or None for a case whose rows are its steps, and the common clock.

    `clock` is the training data's. `cases` names the case of each item, if that is not its place.
    """
    timed = {i: _Intervals(item) for i, item in enumerate(times) if item and len(item.values) > 1}
    units = {item.unit for item in timed.values()}
    clocks = {unit: _common_clock([t for t in timed.values() if t.unit == unit]) for unit in units}
    clocks |= {clock.unit: clock} if clock else {}
    steps: list[np.ndarray | None] = [None] * len(times)
    for i, intervals in timed.items():
        expected = clocks[intervals.unit]
        source = "the training data has" if expected is clock else "most cases have"
        steps[i] = intervals.steps(expected, f"Case {cases[i] if cases else i}", source)
    return steps, clock or next(filter(None, clocks.values()), None)


def spread_rows(values: Any, steps: np.ndarray | None) -> np.ndarray:
    """Return (channels, time) from (channels, rows)."""
    if steps is None:
        return values
    shape, full = (*values.shape[:-1], steps.max() + 1), steps.max() + 1 == len(steps)
    out = (
        np.empty(shape, values.dtype)
        if full
        else np.full(shape, np.nan, np.result_type(values, "f4"))
    )
    out[..., steps] = values
    return out


class _Intervals:
    """The intervals between one case's sorted times, and the period of their grid, if any."""

    def __init__(self, times: Times) -> None:
        self.unit, self.order, self.gaps = times.unit, None, np.diff(times.values)
        self.is_ambiguous = False
        if self.gaps.min() < 0:
            backwards = self.gaps.max() <= 0
            rows = np.arange(len(times.values))
            self.order = rows[::-1] if backwards else np.argsort(times.values, kind="stable")
            self.gaps = np.diff(times.values[self.order])
            self.is_ambiguous = not backwards and self.gaps.min() == 0
        shortest = self.gaps.min()
        self.is_even = self.gaps.max() < 1.45 * shortest
        if self.unit is None or shortest == 0:
            self.period = None
        elif self.is_even:
            self.period = float(self.gaps.mean())
        else:
            usual = self.gaps[self.gaps < 1.5 * np.quantile(self.gaps, 0.25)]
            period, counts = self._fit(float(np.median(usual)))
            # Breaks that recur like clockwork are packets or weekends, and not absent rows.
            runs = np.diff(np.flatnonzero(counts > 1))
            self.period = None if len(runs) >= 3 and runs.min() == runs.max() > 2 else period

    def steps(self, clock: Clock | None, owner: str, source: str) -> np.ndarray | None:
        if self.is_ambiguous:
            raise ValueError(
                f"{owner} has repeated times, and its rows are out of order. Sort it, or drop "
                "its index with reset_index(drop=True)."
            )
        counts = self._counts(clock, owner, source) if clock and clock.period else None
        if counts is None and self.order is None:
            return None
        steps = np.arange(len(self.gaps) + 1) if counts is None else np.append(0, counts.cumsum())
        if steps[-1] > MAX_GROWTH * len(steps):
            raise ValueError(
                f"{owner} has {len(steps):,} rows for {steps[-1] + 1:,} steps of time. Cut it at "
                "its long breaks, or drop its index with reset_index(drop=True)."
            )
        return steps if self.order is None else steps[self.order.argsort()]

    def _counts(self, clock: Clock, owner: str, source: str) -> np.ndarray | None:
        """Return the clock's periods in each interval, or None if there is one in each."""

        def agrees(period: float | None, slack: float = TOLERANCE) -> bool:
            jitter = 0.4 / len(self.gaps)
            return bool(period) and abs(math.log(period / clock.period)) < slack + jitter  # type: ignore[operator]

        if self.is_even and agrees(self.period):
            return None
        period, counts = self._fit(clock.period)
        if agrees(period) and (counts.min() == 1 or len(counts) < EVIDENCE):
            return counts if counts.max() > 1 else None
        own = self.period or float(np.median(self.gaps) or self.gaps.mean())
        if len(self.gaps) < 3 or not own or agrees(own, TOLERANCE if self.period else 0.4):
            return None
        raise ValueError(
            f"{owner} has {Clock(clock.unit, own)}, but {source} {clock}. Resample it to that "
            "rate, or drop its index with reset_index(drop=True) to take each row as one step."
        )

    def _fit(self, period: float) -> tuple[float | None, np.ndarray]:
        """Return the period of a grid near this one, if any, and the steps in each interval."""
        for _ in range(2):
            exact = self.gaps / period
            counts = np.maximum(exact.round(), 1).astype(int)
            # One late timestamp makes a long interval and a short one, and no row is absent.
            excess = np.convolve(exact - counts, [1, 1, 1])[1:-1]
            counts -= (counts > 1) & (excess < -0.5)
            near = counts <= 4 * counts.min()  # Across a long break, a clock may have been reset.
            period = float(self.gaps[near].sum() / counts[near].sum()) or period
        on_grid = np.mean(abs(exact - exact.round().clip(min=1))[near] < 0.35) >= 0.85
        return period if on_grid else None, counts


def _common_clock(cases: list[_Intervals]) -> Clock | None:
    """Return the median period, if most rows lie on a grid."""
    if (unit := cases[0].unit) is None:
        return None
    gridded = sorted((case.period, len(case.gaps)) for case in cases if case.period)
    n_rows = np.cumsum([0] + [size for _, size in gridded])
    if 2 * n_rows[-1] <= sum(len(case.gaps) for case in cases):
        return Clock(unit, 0.0)
    return Clock(unit, gridded[np.searchsorted(n_rows, n_rows[-1] / 2) - 1][0])
