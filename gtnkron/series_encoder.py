"""The pretrained encoder as a scikit-learn transformer."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import TransformerMixin
from sklearn.callback import with_callbacks
from sklearn.utils import Tags
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import _check_feature_names_in
from torch import nn

from . import split
from .data.labelled import Labelled
from .data.schema import Schema
from .defaults import RIDGE_FLOATS
from .estimators.base import SeriesEstimator, seeds_from
from .estimators.compat import SktimeOperand
from .estimators.docstrings import with_shared_docs
from .guards.novelty import NOVELTY_VIEWS, Novelty
from .inputs.labels import check_groups
from .inputs.schema import read_first
from .parameters import check_params
from .preprocessing.scaling import Scaler
from .saving.format import Plain, load_weights, to_plain
from .training.devices import inference, ordinary_torch, resolve_device, seeded
from .views import ENCODER_VIEWS
from .views.features import FeatureSet


class Encoding(nn.Module):
    """All that a `SeriesEncoder` learns."""

    def __init__(
        self, schema: Schema, scaler: Scaler, features: FeatureSet, novelty: Novelty
    ) -> None:
        super().__init__()
        self.schema, self.scaler, self.features, self.novelty = schema, scaler, features, novelty

    @property
    def columns(self) -> FeatureSet:
        names = [name for name in (*ENCODER_VIEWS, "summary") if name in self.features]
        return FeatureSet({name: self.features[name] for name in names})


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class SeriesEncoder(TransformerMixin, SeriesEstimator, SktimeOperand):
    """Turn time series into a table of features, by the pretrained encoder. It needs no labels.

    `fit` learns the channels' scales, the thresholds of the encoder's filters, and each feature's
    mean and deviation. One channel gives about two thousand standardised features. Many channels
    are first projected onto their principal axes.

    Parameters
    ----------
    {parameters}
    random_state : int, numpy.random.RandomState or None, default=0
        Picks the cases from which the thresholds are taken.

    Attributes
    ----------
    n_channels_ : int
        The number of channels.
    channel_names_ : tuple of str or None
        The channels' names, if X had any.
    n_features_in_ : int
        The width of X if it was a flat table, and otherwise the number of channels.
    {novelty}

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from sktime.datasets import load_gunpoint
    >>> from gtnkron import SeriesEncoder
    >>> model = make_pipeline(SeriesEncoder(), LogisticRegression())
    >>> model.fit(*load_gunpoint(split="train")).score(*load_gunpoint(split="test")) > 0.9
    True
    """

    scale: bool | Literal["case"] = True
    missing_values: float | Sequence[float] | None = None
    device: str | torch.device = "cpu"
    random_state: int | np.random.RandomState | None = 0

    _saved_as = "SeriesEncoder"

    @with_callbacks
    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Adapt the encoder to these series.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that the classifiers take.
        y : ignored
        groups : array-like of shape (cases,), optional
            Recordings or machines, say. The threshold of `novelty` then holds for a new one.

        Returns
        -------
        self
        """
        check_params(self.get_params(deep=False))
        device, seeds = resolve_device(self.device), seeds_from(self.random_state)
        schema, panel = read_first(X, self.missing_values, own_times=True)
        context = self._init_callback_context().call_on_fit_task_begin(estimator=self, X=X, y=y)
        with ordinary_torch(device), seeded(seeds, device):
            data = split.with_groups(
                Labelled.without_targets(panel, check_groups(groups, len(panel)))
            )
            scaler = Scaler.from_data(panel, self.scale).place(device)
            names = {*ENCODER_VIEWS, *NOVELTY_VIEWS} - (set() if panel.grid else {"summary"})
            # The table must not depend on the number of cases, so the views are sized for one.
            features = FeatureSet.for_data(names, panel, n_cases=1)
            data = data.thinned(min(1000, RIDGE_FLOATS // sum(features.widths.values())), seeds)
            table = features.fit(data.panel, scaler)
            novelty = Novelty.for_table(table, panel.n_channels, 1).fit(data, scaler, table)
        self._adopt(Encoding(schema, scaler, features, novelty))
        context.call_on_fit_task_end(estimator=self, X=X, y=y, reconstruction_attributes={})
        return self

    def novelty(self, X: Any) -> np.ndarray:
        """Return a score for each case: larger is less like the training data.

        About one in twenty new cases like those in training scores above ``novelty_threshold_``.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        """
        panel, model = self._read(X), self._placed_model()
        with inference(model.scaler.device):
            return model.novelty.score(panel, model.scaler, model.features)

    def transform(self, X: Any) -> Any:
        """Return float32 features of shape (cases, features). A channel of NaN gives zeros.

        No value is saturated or set aside, so strange cases get strange features.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes, with the same channels, of any length.
        """
        panel, model = self._read(X), self._placed_model()
        with inference(model.scaler.device):
            features = model.columns.describe(panel, model.scaler)
        table = torch.cat(list(features.values()), 1)
        if _get_output_config("transform", self)["dense"] != "pandas":
            return table.cpu().numpy()
        # scikit-learn would use the index of X, which may have a row for each step.
        return pd.DataFrame(table.cpu().numpy(), panel.case_ids)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``texture_0_17``: the view, the channel's position and a number."""
        self.check_is_fitted()
        # In a ColumnTransformer, one column may hold whole cases with any number of channels.
        if self._model.schema.width or np.size(input_features) != 1:
            _check_feature_names_in(self, input_features, generate_names=False)
        views = {name: part.view for name, part in self._model.columns.by_name.items()}
        names = [
            f"{name}_{stream}_{i}"
            for name, view in views.items()
            for stream in range(view.n_streams)
            for i in range(view.width // view.n_streams)
        ]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _placed_model(self) -> Encoding:
        model, device = self._model, resolve_device(self.device)
        model.scaler.place(device)
        model.features.to(device)
        model.novelty.to(device)
        return model

    def _adopt(self, model: Encoding) -> None:
        super()._adopt(model)
        self.novelty_threshold_ = float(model.novelty.threshold)

    def _flatten(self) -> Plain:
        model = self._model
        return to_plain(
            model,
            input=asdict(model.schema),
            per_case=model.scaler.per_case,
            views=model.features.settings,
            novelty=model.novelty.settings,
        )

    def _restore(self, saved: Plain) -> None:
        settings, schema = saved.settings, Schema(**saved.settings["input"])
        with torch.device("meta"):
            scaler = Scaler.for_schema(schema, settings["per_case"])
            features = FeatureSet.from_settings(settings["views"], schema.n_channels)
            novelty = Novelty(features.widths, schema.n_channels, **settings["novelty"])
        load_weights(model := Encoding(schema, scaler, features, novelty), saved.arrays)
        self._adopt(model)
