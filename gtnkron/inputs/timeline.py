"""Put the rows of frames on an even grid, as their time index says.

Rows follow their times. Where the times lie on a grid, an absent row becomes NaN, and all cases
must share the grid's rate. Times that are irregular only order the rows. Each case says whether
it lies on a grid, and the training cases' majority settles it for all later ones. If training had
no such times, each later case settles it alone.
"""

import math
import re
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import detrend

from ..data.panel import Clock

# Two rates count as one if they are this close.
TOLERANCE = 0.05
# Fewer intervals than this cannot tell a lower rate from absent rows.
EVIDENCE = 8
# A case may have at most this many steps for each of its rows.
MAX_GROWTH = 10
DAY = 86_400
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
    check_clock_change(index, f"The index of {owner}")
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


def plain_times(index: pd.Index) -> np.ndarray:
    """Return numbers, durations, or dates in UTC."""
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    index = index if (parsed := parse_times(index)) is None else parsed
    return (index.tz_convert(None) if getattr(index, "tz", None) else index).to_numpy()


def check_clock_change(index: pd.Index, owner: str, cases: np.ndarray | None = None) -> None:
    """Refuse local times that go back by up to an hour, on a Sunday when summer time can end."""
    if index.dtype.kind != "M" or getattr(index, "tz", True) or index.is_monotonic_increasing:
        return
    gaps = np.diff(index.to_numpy()) / np.timedelta64(1, "h")
    is_within = np.True_ if cases is None else np.diff(cases) == 0
    (back,) = np.nonzero((gaps < -0.25) & (gaps >= -1) & is_within)
    ends = index[back + 1]
    is_change = (ends.day_of_week == 6) & (ends.hour < 4) & ends.month.isin([3, 4, 10, 11])
    if is_change.any() and np.mean(gaps >= 0, where=is_within) > 0.75:  # Not rows in any order.
        raise ValueError(
            f"{owner} goes back to {ends[is_change][0]}, as local time does when summer time ends. "
            "Give it its time zone, with tz_localize(zone, ambiguous='infer'), or else sort it."
        )


def _from_first(ticks: np.ndarray) -> np.ndarray:
    """Subtract before converting, since a float cannot hold the nanoseconds since 1970."""
    return (ticks - ticks[:1]).astype(float)


def place_rows(
    times: list[Times | None], clock: Clock | None, cases: list[int] | None = None
) -> tuple[list[np.ndarray | None], Clock | None]:
    """Return each row's step, or None for a case whose rows are its steps, and the common clock.

    `clock` is the training data's, or None if this is the training data. `cases` names the case of
    each item, if that is not its place.
    """
    timed: dict[int, _Intervals] = {}
    last = None
    for i, item in enumerate(times):
        if item and len(item.values) > 1:  # Neighbours often have equal times: analyse them once.
            timed[i] = last = last if last and last.describes(item) else _Intervals(item)
    units = [] if clock else dict.fromkeys(item.unit for item in timed.values())
    clocks = {unit: _common_clock([t for t in timed.values() if t.unit == unit]) for unit in units}
    clocks |= {clock.unit: clock} if clock else {}
    steps: list[np.ndarray | None] = [None] * len(times)
    placed: dict[_Intervals, np.ndarray | None] = {}
    for i, intervals in timed.items():
        if intervals not in placed:
            expected = clocks.get(intervals.unit) or _common_clock([intervals])
            source = "the training data has" if expected is clock else "most cases have"
            placed[intervals] = intervals.steps(
                expected, f"Case {cases[i] if cases else i}", source
            )
        steps[i] = placed[intervals]
    return steps, clock or next(filter(None, clocks.values()), None)


def is_uneven(cases: list[Times | None]) -> bool:
    """Whether the times are data. They only order the rows if most cases keep one pace."""
    timed = [_Intervals(own) for own in cases if own and own.unit and len(own.values) > 3]
    n_steady = sum(own.period is not None for own in timed)
    for pace in ("even", "timetable"):
        if means := [own.gaps.mean() for own in timed if own.pace == pace]:
            n_steady = max(n_steady, int(np.isclose(means, np.median(means), 0.25, 0).sum()))
    return n_steady < 0.75 * len(timed)


def without_jitter(times: np.ndarray, clock: Clock, owner: str) -> np.ndarray:
    """Move one case's sorted times to the ticks of a clock that starts at 0."""
    distinct, ticks = np.unique(times, return_inverse=True)
    counts: Any = (np.diff(distinct) / clock.period).round()
    if len(counts) >= EVIDENCE:
        counts = _Intervals(Times(clock.unit, distinct)).counts(
            clock, owner, "the training data has"
        )
    ticks = ticks if counts is None else np.append(0, counts.cumsum())[ticks]
    return clock.period * (ticks + round(times[0] / clock.period))


def spread_rows(values: Any, steps: np.ndarray | None) -> np.ndarray:
    """Return (channels, time) from (channels, rows)."""
    if steps is None:
        return values
    out = np.full((*values.shape[:-1], steps.max() + 1), np.nan, np.result_type(values, "f4"))
    out[..., steps] = values
    return out


class _Intervals:
    """The intervals between one case's sorted times, and the period of their grid, if any."""

    def __init__(self, times: Times) -> None:
        self.unit, self.order, self.gaps = times.unit, None, np.diff(times.values)
        self.values, self.is_ambiguous = times.values, False
        if self.gaps.min() < 0:
            backwards = self.gaps.max() <= 0
            rows = np.arange(len(times.values))
            self.order = rows[::-1] if backwards else np.argsort(times.values, kind="stable")
            self.gaps = np.diff(times.values[self.order])
            self.is_ambiguous = not backwards and self.gaps.min() == 0
        shortest = self.gaps.min()
        self.is_even = self.gaps.max() < 1.51 * shortest
        self.rounded = _fit_rounded(self.gaps) or _fit_whole_rate(self.gaps) if shortest else None
        self.period = self._own_period() if self.unit and shortest else None

    def describes(self, times: Times) -> bool:
        return times.unit == self.unit and np.array_equal(times.values, self.values)

    @cached_property
    def pace(self) -> str | None:
        """Return "even", "timetable" for rows that come in packets or on working days, or None."""
        gaps, mean = self.gaps, self.gaps.mean()
        scatter = np.ptp(np.append(0, (gaps - mean).cumsum()))
        is_jitter = max(scatter, gaps.max()) < 2.01 * mean
        if self.period or is_jitter or np.mean(abs(gaps - mean) < 0.35 * mean) >= 0.85:
            return "even"
        is_daily = self.unit == "s" and abs(gaps.min() / DAY - 1) < TOLERANCE
        is_weekly = is_daily and _skips_weekdays((gaps / DAY).round().astype(int))
        # Independent intervals would scatter the times over twice as far as this.
        is_bounded = scatter < 0.5 * gaps.std() * len(gaps) ** 0.5
        return (
            "timetable"
            if is_weekly or is_bounded or _has_packets(1 + (gaps > 1.5 * mean))
            else None
        )

    def _own_period(self) -> float | None:
        """Return the period, unless the rows are events, packets or days of a calendar."""
        if self.rounded:
            return self.rounded[0]
        if self.is_even:
            return None if _wanders(self.gaps) else float(self.gaps.mean())
        usual = self.gaps[self.gaps < 1.5 * np.quantile(self.gaps, 0.25)]
        period, counts = self._fit(float(np.median(usual)))
        single = self.gaps[counts == 1]
        share = len(single) / len(counts)
        # Rows that are lost at random leave mostly single steps, and, if many are, longer holes.
        is_sparse = share <= 0.8 - 0.1 * min(counts.max(), 4)
        if period is None or is_sparse or (share > 0.9 and _wanders(single)):
            return None
        is_daily = self.unit == "s" and abs(period / DAY - 1) < TOLERANCE
        return None if _has_packets(counts) or (is_daily and _skips_weekdays(counts)) else period

    def steps(self, clock: Clock | None, owner: str, source: str) -> np.ndarray | None:
        if self.is_ambiguous:
            raise ValueError(
                f"{owner} has repeated times, and its rows are out of order. Sort it, or drop "
                "its index with reset_index(drop=True). Local times may need their time zone."
            )
        counts = self.counts(clock, owner, source) if clock and clock.period else None
        if counts is None and self.order is None:
            return None
        steps = np.arange(len(self.gaps) + 1) if counts is None else np.append(0, counts.cumsum())
        if steps[-1] > MAX_GROWTH * len(steps):
            raise ValueError(
                f"{owner} has {len(steps):,} rows for {steps[-1] + 1:,} steps of time. Cut it at "
                "its long breaks, or drop its index with reset_index(drop=True)."
            )
        return steps if self.order is None else steps[self.order.argsort()]

    def counts(self, clock: Clock, owner: str, source: str) -> np.ndarray | None:
        """Return the clock's periods in each interval, or None if there is one in each."""

        def agrees(period: float | None, tolerance: float = TOLERANCE) -> bool:
            if not period:
                return False
            jitter = 0.4 / len(self.gaps)
            return abs(math.log(period / clock.period)) < tolerance + jitter

        if self.is_even and agrees(self.period):
            return None
        # Rounded times also fit a finer grid with absent rows. The nearer period decides.
        if self.rounded and agrees(self.period):
            own, counts = self.rounded
            if abs(own - clock.period) < abs(self.gaps.min() - clock.period):
                return counts if counts.max() > 1 else None
        # A case may have too few skips to show a rounded clock that the others have shown.
        if self.gaps.min() < 0.995 * clock.period and _is_rounding(self.gaps, clock.period):
            return None
        period, counts = self._fit(clock.period)
        if agrees(period) and (counts.min() == 1 or len(counts) < EVIDENCE):
            return counts if counts.max() > 1 else None
        own = self.period or float(np.median(self.gaps) or self.gaps.mean())
        is_near = agrees(own, TOLERANCE if self.period else 0.4) or agrees(self.gaps.mean())
        if len(self.gaps) < 3 or not own or is_near:
            return None
        raise ValueError(
            f"{owner} has {Clock(clock.unit, own)}, but {source} {clock}. Resample it to that rate"
            + ", or drop its index with reset_index(drop=True) to take each row as one step"
            * owner.startswith("Case")
            + "."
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


def _fit_rounded(gaps: np.ndarray) -> tuple[float, np.ndarray] | None:
    """Return the period and the steps in each interval, if these are an even clock's, rounded.

    Then the intervals have two sizes, and the rarer one is spread evenly.
    """
    is_long = gaps > 1.05 * gaps.min()
    if not is_long.any() or (longer := gaps[is_long].min()) > 2.05 * gaps.min():
        return None
    is_usual = gaps < 1.05 * longer
    is_long = is_long[is_usual]
    runs = np.diff(np.flatnonzero(is_long if is_long.mean() < 0.5 else ~is_long))
    if len(runs) < 3 or is_usual.mean() < 0.85:
        return None
    # The times stay within a digit of a line, unless absent rows have shifted them. In that case
    # the rarer interval still recurs every n or n + 1 rows, in most places.
    is_straight = np.ptp(detrend(np.append(0, is_long).cumsum())) < 1.25
    tally = np.bincount(runs, minlength=4)[2:]
    if not is_straight and (tally[:-1] + tally[1:]).max() < 0.75 * len(runs) + 2:
        return None
    period = float(gaps[is_usual].mean())
    return period, np.where(is_usual, 1, (gaps / period).round()).astype(int)


def _fit_whole_rate(gaps: np.ndarray) -> tuple[float, np.ndarray] | None:
    """Like `_fit_rounded`, for two or three skipped digits that a whole rate explains exactly.

    Absent rows seldom fall just there, unless the case is short or has only one skip.
    """
    digit, n_skips = gaps.min(), round(gaps.sum() / gaps.min()) - len(gaps)
    places = -math.log10(digit)
    if n_skips not in (2, 3) or len(gaps) < 20 * n_skips or abs(places - round(places)) > 0.01:
        return None
    rate = len(gaps) / gaps.sum()
    for period in (1 / whole for whole in (math.floor(rate), math.ceil(rate)) if whole):
        errors = (gaps - period).cumsum() / digit
        # Two skips fit some phase too easily, so the first time must be exact.
        is_exact = abs(errors).max() < 0.501 or abs(errors + 0.5).max() < 0.501
        if (n_skips == 3 or is_exact) and _is_rounding(gaps, period):
            return period, np.ones(len(gaps), int)
    return None


def _is_rounding(gaps: np.ndarray, period: float) -> bool:
    """Whether times with this period, rounded to the shortest interval, have these intervals."""
    if not (digit := gaps.min()) or abs(gaps / digit - (gaps / digit).round()).max() > 0.01:
        return False
    return bool(np.ptp(np.append(0, (gaps - period).cumsum())) < 1.001 * digit < period * 1.001)


def _wanders(gaps: np.ndarray) -> bool:
    """Whether the errors of single steps add up, as between heartbeats.

    On a clock, a late time shortens the next interval, which gives them a correlation of -0.5.
    """
    errors, low, high = gaps - gaps.mean(), gaps.min(), gaps.max()
    if len(gaps) < 3 or np.median(abs(errors)) < 0.005 * gaps.mean():
        return False
    is_rounded = high < 1.3 * low and (np.minimum(gaps - low, high - gaps) < 1e-3 * low).all()
    return not is_rounded and errors[1:] @ errors[:-1] > -0.25 * (errors @ errors)


def _has_packets(counts: np.ndarray) -> bool:
    """Whether most breaks come after the same number of rows."""
    runs = np.diff(np.flatnonzero(counts > 1))
    return len(runs) >= 3 and int(np.bincount(runs, minlength=4)[3:].max()) > 0.7 * len(runs)


def _skips_weekdays(counts: np.ndarray) -> bool:
    """Whether daily rows pass at least twice over days of the week that they never have."""
    days = np.append(0, counts.cumsum())
    unseen = np.setdiff1d(np.arange(7), days % 7)
    return ((days[-1] - unseen) // 7 + 1).sum() >= 2


def _common_clock(cases: list[_Intervals]) -> Clock | None:
    """Return the median period, if most rows lie on a grid."""
    if (unit := cases[0].unit) is None:
        return None
    gridded = sorted((case.period, len(case.gaps)) for case in cases if case.period)
    n_rows = np.cumsum([0] + [size for _, size in gridded])
    if 2 * n_rows[-1] <= sum(len(case.gaps) for case in cases):
        return Clock(unit, 0.0)
    return Clock(unit, gridded[np.searchsorted(n_rows, n_rows[-1] / 2) - 1][0])
