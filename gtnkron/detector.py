"""Alarms when a recording stops behaving as healthy ones did."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.callback import with_callbacks

from .data.panel import Panel, some_of
from .data.schema import Schema
from .estimators.base import SeriesEstimator
from .estimators.docstrings import with_shared_docs
from .exceptions import warn
from .guards.monitor import Monitor
from .inputs import recordings
from .inputs.frames import objects
from .inputs.schema import read_first
from .parameters import check_params
from .saving.format import FORMAT_VERSION, Plain
from .stream import LiveStream, read_recordings

# The healthy recordings must hold so many contexts, and so many steps.
FEWEST_CONTEXTS, FEWEST_STEPS = 6, 100
# An alarm names at most so many channels.
N_NAMED = 3


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class SeriesDetector(SeriesEstimator):
    """Detect anomalies in recordings or in a live stream, from healthy recordings alone.

    It notices shocks, shifts, a flat line, a new rhythm, and a changed relation between channels.
    A step's score depends only on that step and earlier ones.

    Parameters
    ----------
    {parameters}
    context : int, default=32
        The last steps that a score averages over. More notices fainter changes, and later.

    Attributes
    ----------
    n_channels_ : int
        The number of channels.
    channel_names_ : tuple of str or None
        The channels' names, if X had any.
    novelty_threshold_ : float
        The score above which a step is an alarm. Set it to trade misses for false alarms.

    Examples
    --------
    >>> import numpy as np
    >>> from gtnkron import SeriesDetector
    >>> healthy, later = np.random.default_rng(0).normal(size=(2, 4, 1000))
    >>> later[2, 600:] += 3
    >>> alarms = SeriesDetector().fit([healthy]).predict_segments([later])
    >>> alarms[["stop", "channels"]].values.tolist()
    [[1000, (2,)]]
    """

    context: int = 32
    missing_values: float | Sequence[float] | None = None

    _saved_as = "SeriesDetector"

    @with_callbacks
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what healthy recordings are like.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `KronTimeSegmenter.fit` takes.
        y : ignored

        Returns
        -------
        self
        """
        check_params(self.get_params(deep=False))
        if self.context == "auto":
            raise ValueError("context must be an integer of 2 or more; got 'auto'.")
        schema, panel = read_first(recordings.as_recordings(X), self.missing_values)
        if schema.width:
            warn(
                f"X has two axes, so it is read as {len(panel):,} recordings of one channel. If it "
                "is one recording of (channels, time), pass [X]. If not, pass X[:, None]."
            )
        lengths, needed = panel.lengths, max(FEWEST_CONTEXTS * self.context, FEWEST_STEPS)
        if lengths[lengths >= self.context].sum() < needed:
            raise ValueError(
                f"X has {lengths.sum():,} steps, and context={self.context} needs {needed:,}, in "
                f"recordings of at least {self.context}. Pass more healthy steps, or lower context."
            )
        task = self._init_callback_context().call_on_fit_task_begin(estimator=self, X=X, y=y)
        self._adopt(Monitor.fit(schema, _affordable(panel), int(self.context)))
        task.call_on_fit_task_end(estimator=self, X=X, y=y, reconstruction_attributes={})
        return self

    def novelty(self, X: Any) -> Any:
        """Return a score for each step of each recording: larger is less like the healthy ones.

        A DataFrame gets a Series on its own index. What is missing adds nothing to a score.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `fit` takes, with the same channels.
        """
        items = recordings.as_recordings(X)
        return recordings.like(X, items, [scores.max(1) for scores in self._by_channel(items)])

    def predict_segments(self, X: Any) -> pd.DataFrame:
        """Return a table with a row for each alarm: a run of steps above ``novelty_threshold_``.

        Its columns are ``case``, ``start`` and ``stop``, as for the segmenter; ``peak``, the
        highest score; and ``channels``, up to three that contributed most, in that order.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `fit` takes, with the same channels.
        """
        items, tables = recordings.as_recordings(X), []
        for scores, index in zip(
            self._by_channel(items), recordings.row_indexes(items), strict=True
        ):
            codes = np.where(scores.max(1) > self.novelty_threshold_, 0, -1)
            table = recordings.segments(
                index, codes, scores[:, 0], np.zeros(1), self._model.context
            )
            order, times = recordings.timeline(index)
            edges = zip(*(times.searchsorted(table[end]) for end in ("start", "stop")), strict=True)
            alarms = [scores[order[first : max(stop, first + 1)]] for first, stop in edges]
            peaks, channels = (
                np.array([own.max() for own in alarms]),
                objects([*map(self._named, alarms)]),
            )
            tables.append(table[["start", "stop"]].assign(peak=peaks, channels=channels))
        return recordings.joined(X, tables)

    def stream(self) -> LiveStream:
        """Return a `LiveStream`, which gives the scores of `novelty` chunk by chunk."""
        self.check_is_fitted()
        return LiveStream(self._model, self._model.schema)

    def _by_channel(self, items: Any) -> list[np.ndarray]:
        panel = self._read(items)
        return read_recordings(self._model, panel)

    def _named(self, scores: np.ndarray) -> tuple[Any, ...]:
        means, names = scores.mean(0), self.channel_names_ or range(self.n_channels_)
        return tuple(names[i] for i in np.argsort(-means)[:N_NAMED] if 2 * means[i] >= means.max())

    def _adopt(self, model: Monitor) -> None:
        super()._adopt(model)
        self.novelty_threshold_ = model.threshold

    def _flatten(self) -> Plain:
        fields = vars(self._model) | {"threshold": float(self.novelty_threshold_)}
        arrays = {
            k: np.ascontiguousarray(v) for k, v in fields.items() if isinstance(v, np.ndarray)
        }
        monitor = {"context": fields["context"], "threshold": fields["threshold"]}
        settings = {"format_version": FORMAT_VERSION, "input": asdict(fields["schema"])}
        return Plain(settings | {"monitor": monitor}, arrays)

    def _restore(self, saved: Plain) -> None:
        check_params(saved.settings["monitor"])
        arrays: Any = saved.arrays
        model = Monitor(Schema(**saved.settings["input"]), **saved.settings["monitor"], **arrays)
        if not all(np.isfinite(own).all() for own in (model.threshold, *arrays.values())):
            raise ValueError("it is damaged: it holds NaN or inf")
        model.read(np.zeros((model.schema.n_channels, 1)))  # Raises if the shapes disagree.
        self._adopt(model)


def _affordable(panel: Panel) -> list[np.ndarray]:
    """Return the recordings or, past four million values, that many in stretches from all over."""
    if panel.n_values <= 2**22:
        return [panel.read(np.array([i]))[0] for i in range(len(panel))]
    size = max(2**16 // panel.n_channels, 2**10)
    spans = [(i, start) for i, n in enumerate(panel.lengths) for start in range(0, n, size)]
    chosen = some_of(len(spans), len(spans) * 2**22 // panel.n_values + 1)
    return [
        np.asarray(panel.case(i)[:, start : start + size]) for i, start in np.array(spans)[chosen]
    ]
