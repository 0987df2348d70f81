"""The pretrained encoder as a scikit-learn transformer."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import _check_feature_names_in
from torch import nn

from .data.schema import Schema
from .estimators.compat import SktimeOperand
from .estimators.docstrings import with_shared_docs
from .estimators.reading import SeriesEstimator, seeds_from
from .fitting.parameters import check_params
from .inputs.schema import read_first
from .model.features import EncoderFeatures
from .model.scaling import Scaler
from .model.screen import report_unusable
from .nn.views import Views, ViewsConfig
from .saving.format import Plain, fill, plain
from .training.devices import inference, ordinary_torch, resolve_device, seeded


class EncoderRecord(NamedTuple):
    schema: Schema
    scaler: Scaler
    features: EncoderFeatures

    def module(self) -> nn.Module:
        return nn.ModuleDict({"scaler": self.scaler, "features": self.features})


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class SeriesEncoder(TransformerMixin, SeriesEstimator, SktimeOperand):
    """Turn time series into a table of features, by the pretrained encoder. It needs no labels.

    `fit` learns the channels' scales, the thresholds of the encoder's filters, and each feature's
    mean and deviation. Each channel gives a few thousand standardised features; more than 32
    channels are first blended into 32.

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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Adapt the encoder to these series.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that the classifiers take.
        y : ignored

        Returns
        -------
        self
        """
        check_params(self.get_params(deep=False))
        device, seeds = resolve_device(self.device), seeds_from(self.random_state)
        schema, panel = read_first(X, self.missing_values)
        with ordinary_torch(device), seeded(seeds, device):
            scaler = Scaler.learn(panel, np.zeros(len(panel), int), self.scale).place(device)
            features = EncoderFeatures.adapted(panel, scaler)
            sample = panel[seeds.permutation(len(panel))[: min(1000, features.max_cases)]]
            features.learn(sample, scaler)
        self._adopt(EncoderRecord(schema, scaler, features))
        return self

    def transform(self, X: Any) -> Any:
        """Return float32 features of shape (cases, features). A lost channel's are zero.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes, with the same channels, of any length.
        """
        panel, device = self._read(X), resolve_device(self.device)
        scaler, features = self._record.scaler.place(device), self._record.features.to(device)
        with inference(device):
            table, usable = features.describe(panel, scaler)
        report_unusable(usable.numpy(), "zeros")
        if _get_output_config("transform", self)["dense"] != "pandas":
            return table.cpu().numpy()
        # scikit-learn would use the index of X, which may have a row for each step.
        return pd.DataFrame(table.cpu().numpy(), panel.case_ids)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``texture_0_17``: the view, the channel's position and a number."""
        self.check_is_fitted()
        # In a ColumnTransformer, one column may hold whole cases with any number of channels.
        if self._record.schema.width or np.size(input_features) != 1:
            _check_feature_names_in(self, input_features, generate_names=False)
        config = self._record.features.views.config
        names = [
            f"{view}_{stream}_{i}"
            for view, width in config.widths.items()
            for stream in range(config.n_streams)
            for i in range(width // config.n_streams)
        ]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _flatten(self) -> Plain:
        schema, scaler, features = self._record
        settings = {"input": asdict(schema), "views": asdict(features.views.config)}
        return plain(self._record.module(), per_case=scaler.per_case, **settings)

    def _restore(self, saved: Plain) -> None:
        schema = Schema(**saved.settings["input"])
        with torch.device("meta"):
            scaler = Scaler(schema.n_channels, saved.settings["per_case"])
            features = EncoderFeatures(Views(ViewsConfig(**saved.settings["views"])))
        record = EncoderRecord(schema, scaler, features)
        fill(record.module(), saved.arrays)
        self._adopt(record)
