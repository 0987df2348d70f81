"""Read the chunks of a stream as the next steps of one recording."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.panel import Blanked, Clock
from ..data.schema import Schema
from .foreign import convert_case
from .frames import positions
from .numbers import as_numbers, frame_values
from .recordings import has_index
from .timeline import EVIDENCE, MAX_GROWTH, Times, place_rows, read_times

# A short chunk's rate is judged together with earlier rows, up to this many in all.
RECENT = 32


class Chunk(NamedTuple):
    values: np.ndarray
    """(channels, rows), in order of time, with NaN for what is missing."""
    intervals: np.ndarray
    """The steps to each row from the row before it: more than one where rows are absent."""
    rows: pd.Index | None
    """The index of a frame."""
    recent: pd.Index | None
    """The last few times of the stream, from which the next chunk goes on."""


def read_chunk(chunk: Any, schema: Schema, recent: pd.Index | None, tail: np.ndarray) -> Chunk:
    """`recent` and `tail` are the stream's last times, and its last (channels, steps) values."""
    chunk, index = convert_case(chunk), None
    if has_index(chunk):
        times = read_times(chunk.index, "the chunk")
        if times is not None and not chunk.index.is_monotonic_increasing:
            chunk = chunk.iloc[times.values.argsort(kind="stable")]
        index = chunk.index
    values = _values(chunk, schema)
    if index is None or times is None or not len(index):
        return Chunk(values, np.ones(values.shape[1], int), index, recent)
    is_copy = np.array_equal(values[:, :1], tail[:, -1:], equal_nan=True)
    recent = index if recent is None else recent[-max(1, RECENT - len(index)) :].append(index)
    intervals = np.append(1, _intervals(recent, len(index), is_copy, schema))[-len(index) :]
    return Chunk(values, intervals, index, recent[-RECENT:])


def _values(chunk: Any, schema: Schema) -> np.ndarray:
    if isinstance(chunk, pd.DataFrame):
        places = positions(chunk.columns, schema.channel_names, "The chunk")
        values = frame_values(chunk, "The chunk").T[places]
    else:
        values = np.atleast_2d(as_numbers(chunk, "The chunk"))
    if values.shape[:-1] != (schema.n_channels,):
        raise ValueError(
            f"The chunk has shape {np.shape(chunk)}. Pass an array of shape ({schema.n_channels}, "
            "steps), or a frame with a column for each channel. Transpose (steps, channels) with "
            "chunk.T; one step is chunk[:, None], or frame.iloc[[i]]."
        )
    if schema.missing_values:
        values = np.asarray(Blanked(values, schema.missing_values))
    if np.isinf(values).any():
        raise ValueError("The chunk holds inf. Replace it, with NaN if the value is missing.")
    return values


def _intervals(index: pd.Index, n_new: int, is_copy: bool, schema: Schema) -> np.ndarray:
    """Return the steps between these times, by the training data's clock.

    `is_copy` says whether the first of the `n_new` rows has the values of the row before it.
    """
    times, clock = read_times(index, "the chunk"), schema.clock and Clock(*schema.clock)
    if times is None:
        raise ValueError("The chunk has another kind of index than the chunks before it.")
    gaps, period = np.diff(times.values), clock.period if clock and clock.unit == times.unit else 0
    # Off a grid, the times may be so coarse that different rows share one.
    is_tied = n_new < len(index) and gaps[-n_new] == 0
    if (gaps < 0).any() or (is_tied and (period or (is_copy and (gaps == 0).sum() == 1))):
        raise ValueError(
            "The chunk starts before the end of the last one. Pass each row once and in order, or "
            "call flush() to start a new recording."
        )
    if not period:
        return np.ones(len(gaps), int)
    # `place_rows` refuses long breaks, and the first interval could hide a change of rate from it.
    counts = (gaps / period).round().astype(int).clip(min=1)
    if (counts[-EVIDENCE:] >= MAX_GROWTH).sum() == EVIDENCE:  # So many breaks are a lower rate.
        place_rows([Times(times.unit, times.values[-EVIDENCE - 1 :])], clock)
    judged = (counts < MAX_GROWTH) & (np.arange(len(gaps)) > 0)
    (steps,), _ = place_rows([Times(times.unit, np.append(0, gaps[judged].cumsum()))], clock)
    counts[judged] = 1 if steps is None else np.diff(steps)
    return counts
