"""KronTime with a label for each step."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from .data.panel import Panel
from .estimators.architectures import KronTimeMixin
from .estimators.docstrings import with_shared_docs
from .estimators.supervised import NeuralEstimator
from .inputs import recordings
from .inputs.labels import check_kind, check_order, check_weights
from .model import Model
from .nn.attention import SHORT_ROW
from .nn.backbone import BackboneConfig
from .parameters import WHOLE
from .stream import Stream
from .tasks.segmentation import Segmentation, factorize_labels
from .tasks.steps import row_steps
from .training.devices import inference
from .windows import Answer, Windowed, smoothed_codes, warn_of_faults


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class KronTimeSegmenter(KronTimeMixin, NeuralEstimator):
    """Label every step of long recordings or of a live stream, from the signal near it.

    Recordings may have any lengths. They are read in windows of `context` steps, which overlap by
    half and fade into each other, so memory does not grow with the length.

    Parameters
    ----------
    {parameters}
    context : int or "auto", default="auto"
        The steps in a window: how much of a recording a label may depend on. "auto" is two
        fifths of a usual segment, and training then hides the order of the segments. A longer
        context learns that order, so set one only where the order is real, as in sleep stages.
    stride : int or "auto", default="auto"
        The steps from one token to the next. "auto" gives at least four tokens
        to a short segment of the briefest class, and at least 16 to the context.
    embedding : {"auto", "texture", "conv", "spectral", "linear"}, default="auto"
        How steps become tokens. "auto" is "conv" up to a stride of 32, and "spectral" above.
    batch_size : int or "auto", default="auto"
        The windows in a batch. "auto" gives about 1,500 tokens.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, in the order of the columns of `predict_proba`.
    window_ : int
        The context in use. No step further away than this affects a probability.
    {novelty}
    {attributes}

    References
    ----------
    {krontime}

    Examples
    --------
    >>> import numpy as np
    >>> from gtnkron import KronTimeSegmenter
    >>> rng = np.random.default_rng(0)
    >>> y = [rng.choice(["slow", "fast"], 12).repeat(80) for _ in range(6)]
    >>> X = [np.sin(np.where(labels == "fast", 1.0, 0.3).cumsum()) for labels in y]
    >>> segmenter = KronTimeSegmenter(max_epochs=40, random_state=0).fit(X[:5], y[:5])
    >>> segmenter.score(X[5:], y[5:]) > 0.9
    True
    """

    context: int | Literal["auto"] = "auto"
    label_smoothing: float = 0.1
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None

    _saved_as = "KronTimeSegmenter"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train on recordings. If it fails or is interrupted, the segmenter is unchanged.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings, each a DataFrame with a column a channel or a (channels, time) array; or
            any other form that the classifiers take.
        y : list
            For each recording, a label for each step, where None or NaN is unlabelled; or a table
            with the columns ``start``, ``stop`` and ``label``, in the recording's own index. A
            segment ends just before its stop.
        sample_weight : array-like of shape (recordings,), optional
            The weight of each recording's steps in the loss.
        groups : array-like of shape (recordings,), optional
            Subjects, say. Early stopping holds out whole groups, or else whole recordings.
        X_val, y_val : optional
            Validation recordings. They are scored after each epoch, and calibrate the model.

        Returns
        -------
        self
        """
        check_order(X, sample_weight=sample_weight, groups=groups)
        if X_val is not None:
            X_val, y_val = _with_labels(X_val, y_val, "y_val")
        X, y = _with_labels(X, y, "y")
        return super().fit(X, y, sample_weight, groups=groups, X_val=X_val, y_val=y_val)

    def predict_proba(self, X: Any) -> Any:
        """Return each recording's probabilities, of shape (steps, classes).

        A DataFrame gets a DataFrame on its own index. A MultiIndex frame gets one for all its rows.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `fit` takes, with the same channels.
        """
        items = recordings.as_recordings(X)
        results = [answer.probabilities[answer.steps] for answer in self._answers(items)]
        return recordings.like(X, items, results, self.classes_)

    def predict(self, X: Any) -> Any:
        """Return each recording's label for each step.

        It is the most probable one, except that a doubtful run, far briefer than its class ever
        was in training, joins a neighbour.

        A DataFrame gets a Series on its own index. A MultiIndex frame gets one for all its rows.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `fit` takes, with the same channels.
        """
        items = recordings.as_recordings(X)
        results = [self.classes_[self._codes(answer)] for answer in self._answers(items)]
        return recordings.like(X, items, results)

    def predict_segments(self, X: Any) -> pd.DataFrame:
        """Return a table with a row for each run of one predicted label.

        Its columns are ``case`` (the recording's position, or its id in a MultiIndex), ``start``
        and ``stop`` (as in `fit`), ``label``, and ``confidence``: the label's mean probability.
        A segment ends at a hole in the index, and steps without usable data are in none.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `fit` takes, with the same channels.
        """
        items = recordings.as_recordings(X)
        # The network reads across a gap of up to three tokens.
        tables, hole = [], max(8, 3 * self._task.stride)
        for answer, index in zip(self._answers(items), recordings.row_indexes(items), strict=True):
            codes = self._codes(answer)
            confidence = answer.probabilities[answer.steps][np.arange(len(codes)), codes]
            codes = np.where(answer.answered[answer.steps], codes, -1)
            tables.append(recordings.segments(index, codes, confidence, self.classes_, hole))
        return recordings.joined(X, tables)

    def novelty(self, X: Any) -> Any:
        """Return a score for each step: larger is less like the labelled training data.

        It judges the half window around the step, so it looks ahead; `SeriesDetector` does not.
        About one in twenty steps of new
        recordings like those in training scores above ``novelty_threshold_``. The scores come in
        the form that `predict` gives.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `fit` takes, with the same channels.
        """
        items = recordings.as_recordings(X)
        panel, windowed = self._read(items), self._predictor(self._placed_model())
        with inference(windowed.model.device):
            scores = [windowed.novelty(panel, i)[row_steps(panel, i)] for i in range(len(panel))]
        return recordings.like(X, items, scores)

    def stream(self, delay: int | None = None, *, probabilities: bool = False) -> Stream:
        """Return a `Stream`, which labels a recording chunk by chunk as it arrives.

        Any number of streams can share the model. Fitting again does not change a stream.

        Parameters
        ----------
        delay : int, optional
            The steps that must follow a step before it is labelled; by default, a quarter of
            ``window_``. A longer delay is more accurate and takes less work. From ``window_`` on,
            the probabilities are those of `predict_proba`.
        probabilities : bool, default=False
            Whether to give (steps, classes) probabilities in place of labels.
        """
        windowed = self._predictor(self._placed_model())
        delay = self.window_ // 4 if delay is None else delay
        if not WHOLE.holds(delay):
            raise ValueError(f"delay is in steps, and must be {WHOLE.wanted}; got {delay!r}.")
        return Stream(windowed, self._model.schema, int(delay), bool(probabilities))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy over the labelled steps.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        items, labels = _with_labels(X, y, "y")
        places, distinct = factorize_labels(labels, "y")
        codes = self._task.codes(check_kind(distinct, "y"))
        counts = [
            ((codes[own] == self._codes(answer))[own >= 0].sum(), (own >= 0).sum())
            for own, answer in zip(places, self._answers(items), strict=True)
        ]
        right, labelled = check_weights(sample_weight, len(labels)) @ np.array(counts)
        if not labelled:
            raise ValueError("Every labelled recording has a sample_weight of zero.")
        return float(right / labelled)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False  # One label for a whole recording is refused.
        return tags

    def _answers(self, items: Any) -> list[Answer]:
        panel, windowed = self._read(items), self._predictor(self._placed_model())
        with inference(windowed.model.device):
            answers = windowed.label(panel)
        # Absent rows and the NaN that pad the end are no cause for a warning.
        answered = np.ones(len(panel), bool)
        faulty = np.zeros((len(panel), panel.n_channels), bool)
        for i, answer in enumerate(answers):
            steps = np.arange(len(answer.answered))[answer.steps]
            steps = steps[steps < panel.lengths[i]]
            answered[i], faulty[i] = answer.answered[steps].all(), answer.faulty[steps].any(0)
        marked = np.flatnonzero(faulty.any(1) if answered.all() else ~answered)[:20].tolist()
        warn_of_faults(f"Recordings {marked} have", answered, faulty, panel.channel_names)
        return answers

    def _codes(self, answer: Answer) -> np.ndarray:
        """Return each row's class. Runs do not join across a stretch without data."""
        codes = answer.probabilities.argmax(1)
        for start, stop in pairwise(recordings.runs(answer.answered)):
            if answer.answered[start]:
                codes[start:stop] = smoothed_codes(answer.probabilities[start:stop], self._task)
        return codes[answer.steps]

    def _find_task(self, panel: Panel, y: Any, sample_weight: Any) -> Segmentation:
        overlap = 1 if self.embedding == "texture" else 2
        stride = None if self.patch_size == "auto" else max(1, int(self.patch_size) // overlap)
        stride = stride if self.stride == "auto" else int(self.stride)
        context = None if self.context == "auto" else int(self.context)
        return Segmentation.from_recordings(panel, y, stride, context)

    def _design(self, params: Mapping[str, Any], panel: Panel, task: Any) -> BackboneConfig:
        automatic = "conv" if task.stride <= 32 else "spectral"
        embedding = automatic if self.embedding == "auto" else self.embedding
        resolved = {"stride": task.stride, "embedding": embedding}
        if self.levels == "auto" and task.window <= SHORT_ROW * task.stride:
            resolved["levels"] = 1  # So few tokens gain nothing from being split into levels.
        return super()._design({**params, **resolved}, panel, task)

    def _predictor(self, model: Model) -> Windowed:
        return Windowed(model, self._task)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self.classes_, self.window_ = self._task.classes, self._task.window
        self.resolved_params_["context"] = self.window_
        self.novelty_threshold_ = float(model.novelty.threshold)


def _with_labels(X: Any, y: Any, name: str) -> tuple[Any, list[np.ndarray]]:
    items = recordings.as_recordings(X)
    return items, recordings.row_labels(X, items, y, name)
