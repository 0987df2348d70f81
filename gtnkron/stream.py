"""Label a recording while it arrives."""

from typing import Any

import numpy as np
import pandas as pd

from .data.panel import Panel
from .data.schema import Schema
from .inputs.chunks import read_chunk
from .nn.layers import ceil_div
from .training.devices import inference
from .windows import Windowed, smoothed_codes, warn_of_faults


class Stream:
    """Labels each step of one recording once, `delay` steps late.

    `KronTimeSegmenter.stream` makes it. Its answers do not depend on the sizes of the chunks.
    """

    def __init__(self, windowed: Windowed, schema: Schema, delay: int, probabilities: bool) -> None:
        self.delay, self.probabilities = delay, probabilities
        self._windowed, self._schema, self._task = windowed, schema, windowed.task
        self._window = self._task.window
        # A window ends every so many steps, so each label sees at least half of its delay ahead.
        self._every = min(self._task.hop, max(1, (delay + 1) // 2))
        self._fade = windowed.fade().numpy()[:, None]
        self._reset()

    def _reset(self) -> None:
        self._n_steps = 0
        self._tail = np.empty((self._schema.n_channels, 0), np.float32)
        # From step `_first` on: the faded sums of `Windowed.answer`, and the classes already fixed.
        self._first, self._last_code = 0, None
        self._sums = np.zeros((0, self._task.n_outputs + len(self._tail) + 2), np.float32)
        self._codes = np.zeros(0, int)
        # The steps and the index of the rows that have had no answer yet.
        self._rows = np.zeros(0, int)
        self._index: pd.Index | None = None
        self._recent: pd.Index | None = None

    def update(self, chunk: Any) -> Any:
        """Take the next rows, and return the answers for those that are now `delay` steps old.

        Frames get a Series of labels or a DataFrame of probabilities, on the index of the rows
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
            longest = self._window + self.delay + self._every
            intervals = np.minimum(intervals, longest + (intervals - longest) % self._every)
            spread = np.full((len(values), intervals.sum()), np.nan, np.result_type(values, "f4"))
            spread[:, intervals.cumsum() - 1], values = values, spread
        self._rows = np.concatenate([self._rows, self._n_steps - 1 + intervals.cumsum()])
        self._tail = np.hstack([self._tail[:, -self._window :], values])
        self._sums = np.vstack([self._sums, np.zeros((values.shape[1], self._sums.shape[1]), "f4")])
        before, self._n_steps = self._n_steps, self._n_steps + values.shape[1]
        # If every label can wait for a whole window, the shorter ones at the start are not needed.
        earliest = max(before + 1, self._window * (self.delay >= self._window - 1))
        first_end = ceil_div(earliest, self._every) * self._every
        self._read_windows(range(first_end, self._n_steps + 1, self._every))
        return self._answer(self._n_steps - self.delay)

    def flush(self) -> Any:
        """End the recording, and return the answers that are left. The stream then starts anew."""
        if len(self._rows) and (self._n_steps % self._every or not self._sums[-1, -1]):
            end = ceil_div(self._n_steps, self._every) * self._every
            self._read_windows(range(end, end + 1))
        self._choose(self._n_steps, self._n_steps, ends=True)
        try:
            return self._answer(self._n_steps)
        finally:  # The user may have turned the warning into an error.
            self._reset()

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
        """Return the answers for the rows before step `until`, and forget those steps."""
        n_rows, n_steps = self._rows.searchsorted(until), max(0, until - self._first)
        steps, self._rows = self._rows[:n_rows] - self._first, self._rows[n_rows:]
        values, codes = self._sums[steps, :-1] / self._sums[steps, -1:], self._codes[steps]
        self._sums, self._codes = self._sums[n_steps:], self._codes[n_steps:]
        self._first += n_steps
        probabilities, faulty, answered = np.split(values, [self._task.n_outputs, -1], 1)
        warn_of_faults("The stream has", answered > 0.5, faulty > 0, self._schema.channel_names)
        answers = probabilities if self.probabilities else self._task.classes[codes]
        if self._index is None:
            return answers
        index, self._index = self._index[:n_rows], self._index[n_rows:]
        if self.probabilities:
            return pd.DataFrame(answers, index, self._task.classes)
        return pd.Series(answers, index)
