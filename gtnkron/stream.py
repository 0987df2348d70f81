"""Answer for a recording while it arrives."""

from typing import Any, Protocol

import numpy as np
import pandas as pd

from .data.panel import Panel
from .data.schema import Schema
from .inputs.chunks import read_chunk
from .inputs.recordings import with_index
from .nn.layers import ceil_div
from .tasks.steps import row_steps
from .training.devices import inference
from .windows import Windowed, smoothed_codes, warn_of_faults

# A long chunk is read in stretches of about so many values.
STRETCH_VALUES = 2**16


class RowStream:
    """Puts the rows of chunks on the steps of one recording, and answers back on those rows."""

    def __init__(self, schema: Schema, delay: int, reach: int, every: int) -> None:
        """No answer reads over `reach` steps back, and the work repeats itself `every` so many."""
        self.delay, self._schema, self._reach, self._every = delay, schema, reach, every
        self._reset()

    def _reset(self) -> None:
        self._n_steps = 0
        self._tail = np.empty((self._schema.n_channels, 0), np.float32)
        # The steps and the index of the rows that have had no answer yet.
        self._rows = np.zeros(0, int)
        self._index: pd.Index | None = None
        self._recent: pd.Index | None = None

    def update(self, chunk: Any) -> Any:
        """Take the next rows, and return the answers for those that are now `delay` steps old.

        Frames get a Series, or a DataFrame if a row has several values, on the index of the rows
        that are answered. A chunk that is refused leaves the stream as it was.

        Parameters
        ----------
        chunk : array or DataFrame
            (channels, steps), or a frame with a column a channel; of any length. NaN is missing,
            and so are rows that a time index skips.
        """
        values, intervals, index, recent = read_chunk(chunk, self._schema, self._recent, self._tail)
        if self._n_steps and (index is None) != (self._index is None):
            raise ValueError("Pass a stream either arrays or frames, and not both.")
        self._recent = recent
        self._index = index if self._index is None or index is None else self._index.append(index)
        if len(intervals) and intervals.max() > 1:
            # No window spans a longer break than this, so its other steps change nothing.
            longest = self._reach + self.delay + self._every
            intervals = np.minimum(intervals, longest + (intervals - longest) % self._every)
            spread = np.full((len(values), intervals.sum()), np.nan, np.result_type(values, "f4"))
            spread[:, intervals.cumsum() - 1], values = values, spread
        self._rows = np.concatenate([self._rows, self._n_steps - 1 + intervals.cumsum()])
        self._tail = np.hstack([self._tail[:, -self._reach :], values])
        self._n_steps += values.shape[1]
        self._advance(values.shape[1])
        return self._answer(self._n_steps - self.delay)

    def flush(self) -> Any:
        """End the recording, and return the answers that are left. The stream then starts anew."""
        self._end()
        try:
            return self._answer(self._n_steps)
        finally:  # The user may have turned the warning into an error.
            self._reset()

    def _advance(self, n_new: int) -> None:
        """Read the last `n_new` steps of the tail."""
        raise NotImplementedError

    def _end(self) -> None:
        raise NotImplementedError

    def _answer(self, until: int) -> Any:
        """Return the answers for the rows before step `until`, and forget those steps."""
        raise NotImplementedError

    def _due(self, until: int) -> np.ndarray:
        steps, self._rows = np.split(self._rows, [self._rows.searchsorted(until)])
        return steps

    def _indexed(self, answers: np.ndarray, columns: Any) -> Any:
        if self._index is None:
            return answers
        index, self._index = self._index[: len(answers)], self._index[len(answers) :]
        return with_index(answers, index, columns)


class Causal(Protocol):
    """Gives a row for each step of (channels, time) values that start at a multiple of `hop`.

    A row depends on no later step, and on none before the `hop` that precedes its own.
    """

    hop: int
    delay: int
    """A step's answer is in the row this many steps later."""
    columns: Any

    def read(self, x: np.ndarray) -> np.ndarray: ...

    def answers(self, rows: np.ndarray) -> np.ndarray: ...


def read_from(reader: Causal, x: np.ndarray, first: int) -> np.ndarray:
    """Return the rows of the steps from `first` on, in bounded memory."""
    hop, size, parts = reader.hop, reader.hop * ceil_div(STRETCH_VALUES // len(x), reader.hop), []
    for start in range(first, x.shape[1], size):
        origin = max(0, (start // hop - 1) * hop)
        parts.append(reader.read(x[:, origin : start + size])[start - origin :])
    return np.concatenate(parts)


def read_recordings(reader: Causal, panel: Panel) -> list[np.ndarray]:
    """Return what a stream would read for each of the user's rows."""
    cases = (_ended(np.asarray(panel.case(i)), reader.delay) for i in range(len(panel)))
    return [read_from(reader, x, reader.delay)[row_steps(panel, i)] for i, x in enumerate(cases)]


def _ended(x: np.ndarray, delay: int) -> np.ndarray:
    return np.hstack([x, np.full((len(x), delay), np.nan, np.float32)]) if delay else x


class LiveStream(RowStream):
    """Gives each step of one recording the number or the score that the whole recording would.

    `KronTimeStepRegressor.stream` and `SeriesDetector.stream` make it.
    """

    def __init__(self, reader: Causal, schema: Schema) -> None:
        self._reader, self._blank = reader, reader.read(np.zeros((schema.n_channels, 1), "f4"))[:0]
        super().__init__(schema, reader.delay, 2 * reader.hop, reader.hop)

    def _reset(self) -> None:
        super()._reset()
        self._first, self._read = 0, self._blank  # The reader's rows, from step `_first` on.

    def _advance(self, n_new: int) -> None:
        if n_new:
            x = self._tail[:, (self._tail.shape[1] - self._n_steps) % self._every :]
            self._read = np.concatenate(
                [self._read, read_from(self._reader, x, x.shape[1] - n_new)]
            )

    def _end(self) -> None:
        self._tail, self._n_steps = _ended(self._tail, self.delay), self._n_steps + self.delay
        self._advance(self.delay)

    def _answer(self, until: int) -> Any:
        rows = self._read[self._due(until) + self.delay - self._first]
        self._first, self._read = self._n_steps, self._blank
        return self._indexed(self._reader.answers(rows), self._reader.columns)


class Stream(RowStream):
    """Labels each step of one recording once, `delay` steps late.

    `KronTimeSegmenter.stream` makes it. Its answers do not depend on the sizes of the chunks.
    """

    def __init__(self, windowed: Windowed, schema: Schema, delay: int, probabilities: bool) -> None:
        self.probabilities, self._windowed, self._task = probabilities, windowed, windowed.task
        self._window, self._fade = self._task.window, windowed.fade().numpy()[:, None]
        # A window ends every so many steps, so each label sees at least half of its delay ahead.
        super().__init__(schema, delay, self._window, min(self._task.hop, max(1, (delay + 1) // 2)))

    def _reset(self) -> None:
        super()._reset()
        # From step `_first` on: the faded sums of `Windowed.answer`, and the classes already fixed.
        self._first, self._last_code = 0, None
        self._sums = np.zeros((0, self._task.n_outputs + len(self._tail) + 2), np.float32)
        self._codes = np.zeros(0, int)

    def _advance(self, n_new: int) -> None:
        self._sums = np.vstack([self._sums, np.zeros((n_new, self._sums.shape[1]), "f4")])
        # If every label can wait for a whole window, the shorter ones at the start are not needed.
        earliest = max(self._n_steps - n_new + 1, self._window * (self.delay >= self._window - 1))
        first_end = ceil_div(earliest, self._every) * self._every
        self._read_windows(range(first_end, self._n_steps + 1, self._every))

    def _end(self) -> None:
        if len(self._rows) and (self._n_steps % self._every or not self._sums[-1, -1]):
            end = ceil_div(self._n_steps, self._every) * self._every
            self._read_windows(range(end, end + 1))
        self._choose(self._n_steps, self._n_steps, ends=True)

    def _read_windows(self, ends: range) -> None:
        """Add each window to the steps that were not yet due when it ended."""
        model = self._windowed.model
        origin, batch_size = self._n_steps - self._tail.shape[1], self._windowed.batch_size
        for batch in (ends[i : i + batch_size] for i in range(0, len(ends), batch_size)):
            spans = [(max(0, end - self._window), min(end, self._n_steps)) for end in batch]
            cases = [self._tail[:, start - origin : stop - origin] for start, stop in spans]
            sizes, rows = np.array([case.shape[1] for case in cases]), np.arange(len(cases))
            panel = Panel(cases, rows, sizes, has_gaps=any(np.isnan(x).any() for x in cases))
            with inference(model.device):
                windows = self._windowed.answer(model.scaler.load(panel, rows, align=False))
                values = windows.cpu().numpy().swapaxes(1, 2)
            for faded, (start, stop) in zip(values * self._fade[: sizes.max()], spans, strict=True):
                first = max(start, stop - 1 - self.delay, self._first)
                kept = faded[first - start : stop - start]
                self._sums[first - self._first : stop - self._first] += kept
                if stop % self._every == 0:
                    self._choose(min(stop, stop + self._every - 1 - self.delay), stop, ends=False)

    def _choose(self, until: int, stop: int, ends: bool) -> None:
        """Fix the classes of the steps before `until`, in view of those before `stop`."""
        start = self._first + len(self._codes)
        if until <= start:
            return
        sums = self._sums[len(self._codes) : stop - self._first]
        probabilities = sums[:, : self._task.n_outputs] / sums[:, -1:]
        codes = smoothed_codes(probabilities, self._task, self._last_code, ends)
        self._codes = np.concatenate([self._codes, codes[: until - start]])
        self._last_code = self._codes[-1]

    def _answer(self, until: int) -> Any:
        steps, n_steps = self._due(until) - self._first, max(0, until - self._first)
        values, codes = self._sums[steps, :-1] / self._sums[steps, -1:], self._codes[steps]
        self._sums, self._codes = self._sums[n_steps:], self._codes[n_steps:]
        self._first += n_steps
        probabilities, faulty, answered = np.split(values, [self._task.n_outputs, -1], 1)
        warn_of_faults("The stream has", answered > 0.5, faulty > 0, self._schema.channel_names)
        classes = self._task.classes
        return self._indexed(probabilities if self.probabilities else classes[codes], classes)
