"""The one internal form of a collection of time series."""

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

# Passes over the data read about this many values at a time.
CHUNK_VALUES = 2**20


class Clock(NamedTuple):
    unit: str
    period: float
    """Zero if the times are irregular."""

    def __str__(self) -> str:
        rate = f" ({1 / self.period:.4g} Hz)" if self.unit == "s" else ""
        return f"a row every {self.period:.4g} {self.unit}{rate}"


class Grid(NamedTuple):
    """How channels with their own times become the rows of a case. See `inputs/readings.py`."""

    unit: str
    step: float
    names: tuple[str, ...]
    periods: tuple[float, ...]
    """Each channel's interval, or 0 if it follows no clock."""
    states: tuple[tuple[str, ...], ...]
    """Each channel's states, or none if it holds numbers."""

    @property
    def row_names(self) -> tuple[str, ...]:
        pairs = zip(self.names, self.states, strict=True)
        rows = [f"{name}={s}" if states else name for name, states in pairs for s in states or " "]
        return (*rows, *["number of readings"] * (not all(self.periods)))

    @property
    def n_rows(self) -> int:
        return len(self.row_names)

    @property
    def n_measured(self) -> int:
        """The number of first rows that hold the user's numbers."""
        return self.states.count(())


def some_of(n_items: int, most: int) -> np.ndarray:
    """Return the positions of a repeatable sample. Every n-th case might be of one class."""
    return np.sort(np.random.default_rng(0).permutation(n_items)[:most])


def sentinels(missing_values: tuple[float, ...], dtype: np.dtype) -> np.ndarray:
    """Return the numbers that stand for `missing_values` in an array of this type."""
    named = np.array(missing_values, np.float64)
    if dtype.kind != "f":
        return named
    # A float64 frame may hold a column that was float32, and was rounded as that.
    with np.errstate(over="ignore"):
        rounded = np.stack([named.astype(dtype), named.astype(np.float32).astype(dtype)])
    return np.unique(rounded[np.isclose(rounded, named, 1e-3, 0)])  # Not those out of range.


class Blanked:
    """An array in which `missing_values` read as NaN. Only what is selected is copied."""

    def __init__(self, array: Any, missing_values: tuple[float, ...]) -> None:
        self.array, self.sentinels = array, sentinels(missing_values, array.dtype)
        self.shape, self.dtype = array.shape, np.result_type(array.dtype, np.float32)

    def __getitem__(self, key: Any) -> np.ndarray:
        values = self.array[key]
        return np.where(np.isin(values, self.sentinels), self.dtype.type("nan"), values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[(slice(None),) * len(self.shape)], dtype)


@dataclass(frozen=True)
class Panel:
    """Cases as the user holds them, neither copied nor changed, with their true lengths."""

    cases: Any
    """A (cases, channels, time) array, or a list of (channels, time) arrays."""
    rows: np.ndarray
    """The positions in `cases` that belong to this panel."""
    lengths: np.ndarray
    """The steps of each row, without trailing NaN."""
    channel_names: tuple[str, ...] | None = None
    has_gaps: bool = False
    """Whether any value inside a case is missing."""
    clock: Clock | None = None
    """The rate of the steps, if an index gave it."""
    steps: list[np.ndarray | None] | None = None
    """For a list of frames, the step of each row; None where the rows are the steps."""
    ids: Any = None
    """A pandas index with an id for each of `cases`, if X had any."""
    static: Any = None
    """A DataFrame of the static columns with a row for each of `cases`, if X had any."""
    grid: Grid | None = None
    """How the cases were made, if their channels had their own times."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(self, rows=self.rows[indices], lengths=self.lengths[indices])

    @property
    def n_channels(self) -> int:
        return self._held[0].shape[-2]

    @property
    def case_ids(self) -> Any:
        return None if self.ids is None else self.ids[self.rows]

    @property
    def n_values(self) -> int:
        return self.n_channels * int(self.lengths.sum())

    @property
    def is_empty(self) -> np.ndarray:
        """Mark the cases that have only static values. Each is one missing step."""
        empty = (self.lengths == 1) & (self.static is not None)
        if empty.any():
            empty[empty] = np.isnan(self.read(np.flatnonzero(empty))).all((1, 2))
        return empty

    @cached_property
    def dtype(self) -> np.dtype:
        """float32, or float64 where float32 would lose digits before the data is centred."""
        fits = all(
            np.can_cast(dtype, np.float32) for dtype in {array.dtype for array in self._held}
        )
        return np.dtype(np.float32 if fits else np.float64)

    @property
    def is_on_disk(self) -> bool:
        owner = self._held[0]
        owner = owner.array if isinstance(owner, Blanked) else owner
        if not isinstance(owner, np.ndarray):
            return True
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return isinstance(owner, mmap.mmap)

    @property
    def _held(self) -> list[Any]:
        return self.cases if isinstance(self.cases, list) else [self.cases]

    def blanking(self, missing_values: tuple[float, ...]) -> Self:
        """Return a panel in which these values read as NaN."""
        if not missing_values:
            return self
        held = [Blanked(array, missing_values) for array in self._held]
        return replace(self, cases=held if isinstance(self.cases, list) else held[0])

    def case(self, index: int) -> Any:
        """Return one (channels, time) case with any padding, as a view where there is one."""
        row = int(self.rows[index])
        return self.cases[row] if isinstance(self.cases, list) else self.cases[row, :, :]

    def name(self, channels: np.ndarray) -> list[str | int]:
        """Return the names of the channels marked True, or else their positions."""
        names: Sequence[str | int] = self.channel_names or range(self.n_channels)
        return [name for name, marked in zip(names, channels, strict=True) if marked]

    def read(self, indices: np.ndarray) -> np.ndarray:
        """Return a fresh (cases, channels, time) array, padded with zeros."""
        rows, lengths = self.rows[indices], self.lengths[indices]
        longest = lengths.max()
        if not isinstance(self.cases, list):
            out = np.ascontiguousarray(self.cases[rows, :, : int(longest)], self.dtype)
            for short in np.flatnonzero(lengths < longest):
                out[short, :, lengths[short] :] = 0
            return out
        out = np.zeros((len(rows), self.n_channels, longest), self.dtype)
        for target, row, length in zip(out, rows.tolist(), lengths.tolist(), strict=True):
            target[:, :length] = self.cases[row][:, :length]
        return out

    def chunks(self, max_steps: int | None = None) -> Iterator[np.ndarray]:
        """Yield the indices of cases of similar length, within `max_steps` once padded."""
        max_steps = max_steps or CHUNK_VALUES // self.n_channels
        order = np.argsort(-self.lengths, kind="stable")
        descending = -self.lengths[order]
        start = 0
        while start < len(order):
            longest = -descending[start]
            much_shorter = int(np.searchsorted(descending, -0.75 * longest, side="right"))
            stop = min(start + max(1, max_steps // longest), much_shorter)
            yield order[start:stop]
            start = stop
