"""KronTime with a label for each step."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from .data.panel import Panel
from .estimators.architectures import KronTimeMixin
from .estimators.base import NeuralEstimator
from .estimators.docstrings import with_shared_docs
from .fitting.record import Record
from .inputs import recordings
from .inputs.labels import check_kind, check_order, check_weights
from .model.model import Model
from .model.screen import report_unusable
from .model.windows import Windowed
from .nn.backbone import BackboneConfig
from .tasks import Segmentation
from .training.devices import inference


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class KronTimeSegmenter(KronTimeMixin, NeuralEstimator):
    """Label every step of long recordings, with Kronecker attention over a long context.

    Recordings may have any lengths. They are read in windows of up to 256 tokens, which overlap
    by half and fade into each other, so memory does not grow with the length.

    Parameters
    ----------
    {parameters}
    stride : int or "auto", default="auto"
        The steps from one token to the next. "auto" is the power of two that gives about five
        tokens to the shorter labelled segments.
    embedding : {"auto", "conv", "spectral", "linear"}, default="auto"
        How steps become tokens. "auto" is "conv" up to a stride of 32, and "spectral" above.
    batch_size : int or "auto", default="auto"
        The windows in a batch. "auto" gives about 1,500 tokens.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, in the order of the columns of `predict_proba`.
    window_ : int
        The steps in a window. No step further away than this affects a label.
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

    n_layers: int = 2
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
        return self._per_row(
            X, lambda p: p, lambda p, i: pd.DataFrame(p, i, self.classes_, copy=False)
        )

    def predict(self, X: Any) -> Any:
        """Return each recording's most probable label for each step.

        A DataFrame gets a Series on its own index. A MultiIndex frame gets one for all its rows.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `fit` takes, with the same channels.
        """
        self.check_is_fitted()
        return self._per_row(X, self._task.decode, pd.Series)

    def predict_segments(self, X: Any) -> pd.DataFrame:
        """Return a table with a row for each run of one predicted label.

        Its columns are ``case`` (the recording's position, or its id in a MultiIndex), ``start``
        and ``stop`` (as in `fit`), ``label``, and ``confidence``: the label's mean probability.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `fit` takes, with the same channels.
        """
        items = recordings.as_recordings(X)
        answers = zip(self._probabilities(items), recordings.row_indexes(items), strict=True)
        tables = [
            recordings.segments(index[inside], p[inside], self.classes_)
            for (p, inside), index in answers
        ]
        ids = X.index.unique(0) if recordings.is_long(X) else range(len(tables))
        return pd.concat(tables, keys=ids, names=["case"]).reset_index(0).reset_index(drop=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy over the labelled steps.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        items, labels = _with_labels(X, y, "y")
        counts = np.zeros((len(labels), 2))
        for row, (p, _), truth in zip(counts, self._probabilities(items), labels, strict=True):
            places, distinct = pd.factorize(truth)
            if len(distinct):
                codes, known = self._task.codes(check_kind(distinct, "y")), places >= 0
                row[:] = (codes[places] == p.argmax(1))[known].sum(), known.sum()
        right, labelled = check_weights(sample_weight, len(labels)) @ counts
        if not labelled:
            raise ValueError("y has no labelled step.")
        return float(right / labelled)

    def _per_row(self, X: Any, convert: Any, with_index: Any) -> Any:
        items = recordings.as_recordings(X)
        results = [convert(p) for p, _ in self._probabilities(items)]
        if recordings.is_long(X):
            rows = np.argsort(pd.factorize(X.index.codes[0])[0], kind="stable")
            return with_index(np.concatenate(results)[rows.argsort()], X.index)
        if not isinstance(items, list):
            return results
        return [
            with_index(result, item.index) if recordings.has_index(item) else result
            for result, item in zip(results, items, strict=True)
        ]

    def _probabilities(self, items: Any) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield each recording's probabilities by row, and which rows are not padding."""
        panel, windowed, shares = self._read(items), self._predictor(self._placed_model()), []
        with inference(windowed.model.device):
            labels = windowed.label(panel)
        for i, (probabilities, answered) in enumerate(labels):
            steps = panel.steps[i] if panel.steps else None
            if steps is None:
                inside: Any = slice(len(answered))
            else:
                inside = steps < len(answered)
                probabilities, answered = probabilities[steps], answered[steps[inside]]
            shares.append(answered.mean())
            yield probabilities, inside
        report_unusable(np.array(shares) > 0, "the training frequencies of the classes")
        if partly := [i for i, share in enumerate(shares) if 0 < share < 1]:
            warnings.warn(
                f"Recordings {partly[:20]} have stretches in which every channel is missing or "
                "faulty. Those steps get the training frequencies of the classes.",
                stacklevel=4,
            )

    def _find_task(self, panel: Panel, y: Any, sample_weight: Any) -> Segmentation:
        stride = None if self.patch_size == "auto" else max(1, int(self.patch_size) // 2)
        return Segmentation.from_recordings(
            panel, y, stride if self.stride == "auto" else int(self.stride)
        )

    def _design(self, params: Mapping[str, Any], panel: Panel, task: Any) -> BackboneConfig:
        automatic = "conv" if task.stride <= 32 else "spectral"
        embedding = automatic if self.embedding == "auto" else self.embedding
        return super()._design(
            {**params, "stride": task.stride, "embedding": embedding}, panel, task
        )

    def _predictor(self, model: Model) -> Windowed:
        return Windowed(model, self._task.hop)

    def _adopt(self, record: Record) -> None:
        super()._adopt(record)
        self.classes_, self.window_ = self._task.classes, 2 * self._task.hop


def _with_labels(X: Any, y: Any, name: str) -> tuple[Any, list[np.ndarray]]:
    items = recordings.as_recordings(X)
    return items, recordings.row_labels(X, items, y, name)
