"""KronTime with a number for each step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.utils import Tags
from torch import Tensor

from . import defaults
from .data.panel import Panel
from .estimators.docstrings import with_shared_docs
from .estimators.supervised import NeuralEstimator
from .exceptions import UnusableInputWarning, warn
from .inputs import recordings
from .inputs.labels import check_order, check_weights
from .model import Model
from .nn.backbone import BackboneConfig
from .saving.files import StrPath
from .stream import LiveStream, read_recordings
from .tasks import StepRegression
from .tasks.steps import by_step
from .training.devices import inference


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class KronTimeStepRegressor(NeuralEstimator):
    """Predict a number, or several, at every step of recordings or of a live stream.

    A step's number depends only on that step and earlier ones, so a backtest equals live use.

    Parameters
    ----------
    {parameters}
    context : int or "auto", default="auto"
        The steps in a window. A number depends on between half of them and all, or on all since
        the start. "auto" is 256, or less for little data. Above 256, several steps share a token
        and its number.
    lookahead : int, default=0
        The later steps that a number may also depend on. A stream answers this many steps late.
    batch_size : int or "auto", default="auto"
        The windows in a batch. "auto" gives about 1,500 tokens.

    Attributes
    ----------
    window_ : int
        The context in use.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from gtnkron import KronTimeStepRegressor
    >>> X = np.random.default_rng(0).normal(size=(6, 1, 300))
    >>> y = [np.convolve(x[0], np.ones(5))[:300] for x in X]  # The sum of the last five steps.
    >>> model = KronTimeStepRegressor(max_epochs=20, random_state=0).fit(X[:5], y[:5])
    >>> model.score(X[5:], y[5:]) > 0.9
    True
    """

    context: int | Literal["auto"] = "auto"
    lookahead: int = 0
    weight_decay: float = 3.0  # The steps of a few recordings are soon learned by heart.

    # The other embeddings, scalings and augmentations all read later steps.
    embedding: ClassVar[str] = "causal"  # type: ignore[misc]
    scale: ClassVar[bool] = True  # type: ignore[misc]
    augment: ClassVar[bool] = False  # type: ignore[misc]
    _saved_as = "KronTimeStepRegressor"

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
        """Train on recordings. If it fails or is interrupted, the regressor is unchanged.

        Parameters
        ----------
        X, sample_weight, groups, X_val, y_val
            As in `KronTimeSegmenter.fit`.
        y : list
            For each recording, (steps,) or (steps, targets) numbers, where NaN is unknown. A
            Series or a DataFrame is matched by its index.

        Returns
        -------
        self
        """
        check_order(X, sample_weight=sample_weight, groups=groups)
        if X_val is not None:
            X_val, y_val = _with_numbers(X_val, y_val, "y_val")
        X, y = _with_numbers(X, y, "y")
        return super().fit(X, y, sample_weight, groups=groups, X_val=X_val, y_val=y_val)

    def predict(self, X: Any) -> Any:
        """Return each recording's numbers, in the form that y had and on its own index.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `fit` takes, with the same channels.
        """
        items, reader = recordings.as_recordings(X), _Reader(self._placed_model())
        results = list(map(reader.answers, read_recordings(reader, self._read(items))))
        return recordings.like(X, items, results, self._task.names)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """Return each recording's bounds: (steps, 2), or (steps, targets, 2).

        They are conformal: over the steps of many new recordings, this share holds the truth. One
        recording's errors go together, so its own share may be far from that. A DataFrame gets the
        columns ``lower`` and ``upper``.

        Parameters
        ----------
        X : list, array or DataFrame
            Recordings in any form that `fit` takes.
        coverage : float, default=0.9
            The share of the intervals that should hold the truth, for each target.
        """
        items, reader = recordings.as_recordings(X), _Reader(self._placed_model())
        bounds, columns = reader.model.conformal.bounds(coverage), pd.Index(["lower", "upper"])
        results = [
            reader.intervals(rows, bounds) for rows in read_recordings(reader, self._read(items))
        ]
        if not self._task.is_flat:
            columns = pd.MultiIndex.from_product([self._task.names, columns])
        return recordings.like(X, items, results, columns)

    def stream(self) -> LiveStream:
        """Return a `LiveStream`, which gives the numbers of `predict` chunk by chunk."""
        return LiveStream(_Reader(self._placed_model()), self._model.schema)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² over the steps whose numbers are known.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        items, numbers = _with_numbers(X, y, "y")
        predicted = np.vstack([np.reshape(own, (len(own), -1)) for own in self.predict(items)])
        weights = check_weights(sample_weight, len(numbers)).repeat(list(map(len, numbers)))
        known = (truth := pd.concat(numbers)).notna().any(axis=1).to_numpy()
        if not known.any():
            raise ValueError("y has no known number to score.")
        return self._task.score(
            predicted[known], self._task.named(truth[known]), weights[known], "uniform_average"
        )

    def to_onnx(self, path: StrPath, max_length: int | None = None) -> None:
        """Raise, since this estimator has no ONNX graph."""
        raise ValueError("KronTimeStepRegressor has no ONNX graph. Save it with to_safetensors.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False  # One number for a whole recording is refused.
        return tags

    def _params_in_effect(self, params: dict[str, Any], fitted: Model | None) -> dict[str, Any]:
        return super()._params_in_effect(params, fitted) | {"scale": True, "augment": False}

    def _find_task(self, panel: Panel, y: Any, sample_weight: Any) -> StepRegression:
        context = None if self.context == "auto" else int(self.context)
        return StepRegression.from_recordings(panel, y, context, int(self.lookahead))

    def _design(self, params: Mapping[str, Any], panel: Panel, task: Any) -> BackboneConfig:
        tokens = {"patch_size": task.stride + 2, "stride": task.stride, "levels": 1}
        return defaults.krontime_config({**params, **tokens, "embedding": "causal"}, panel)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self.window_ = self.resolved_params_["context"] = 2 * self._task.hop
        self.resolved_params_["lookahead"] = self._task.lookahead


class _Reader:
    """A `stream.Causal` whose rows are standardised numbers, and whether the step was usable."""

    def __init__(self, model: Any) -> None:
        self.model, self.task = model, model.task
        self.hop, self.delay, self.columns = self.task.hop, self.task.lookahead, self.task.names

    def read(self, x: np.ndarray) -> np.ndarray:
        hop, n_steps = self.hop, x.shape[1]
        with inference(self.model.device):
            series = torch.tensor(np.ascontiguousarray(x, np.result_type(x, np.float32)))
            size = min(n_steps, 2 * hop)
            windows = (
                F.pad(series, (0, -(n_steps - size) % hop)).unfold(1, size, hop).transpose(0, 1)
            )
            batch = self.model.scaler(windows, torch.full((len(windows),), size))
            rows = torch.cat([self.model.answer(batch), self.task.answerable(batch.seen)], 1)
            return torch.cat([rows[0, :, :hop].T, by_step(rows[..., hop:])])[:n_steps].cpu().numpy()

    def answers(self, rows: np.ndarray) -> np.ndarray:
        _warn_if_unusable(rows[:, -1])
        return self.task.shaped(rows[:, :-1] * self.task.spread + self.task.center)

    def intervals(self, rows: np.ndarray, bounds: Tensor) -> np.ndarray:
        _warn_if_unusable(rows[:, -1])
        with inference(self.model.device):
            ends = self.model.conformal(torch.from_numpy(rows[:, :-1]).to(bounds), None, bounds)
        return self.task.shaped(self.task.restore_intervals(ends, rows[:, -1] > 0))


def _warn_if_unusable(usable: np.ndarray) -> None:
    if not usable.all():
        warn(
            "In some stretches, every channel is missing, or one is far stronger than in "
            "training. Those steps get the average of the training targets.",
            UnusableInputWarning,
        )


def _with_numbers(X: Any, y: Any, name: str) -> tuple[Any, list[pd.DataFrame]]:
    items = recordings.as_recordings(X)
    return items, recordings.row_numbers(X, items, y, name)
