"""The methods that show what a fitted classifier has learned."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import inspection
from ..data.batching import load
from ..data.labels import encode
from ..data.outputs import shaped_like
from ..data.panel import Panel
from ..nn.network import Network
from .base import NeuralClassifier
from .memory import prediction_steps


class InspectionMixin(NeuralClassifier):
    def embed(self, X: Any) -> np.ndarray:
        """Return the feature vectors that the head reads, of shape (cases, features).

        An ensemble gives its members' vectors side by side.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        """
        return self._map(
            X,
            lambda x, lengths: torch.cat([n.features(x, lengths) for n in self._model.networks], 1),
        )

    def embed_steps(self, X: Any, member: int = 0) -> list[inspection.StepEmbeddings]:
        """Return each case's tokens as they enter the encoder, with the steps that each covers.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        member : int, default=0
            Which network of an ensemble to look at.
        """
        cases = self._each(self._read(X))
        return [inspection.step_embeddings(self._member(member), x) for x in cases]

    def attention_maps(self, X: Any, member: int = 0) -> list[Any]:
        """Return each case's attention weights for every layer and head, without padding.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        member : int, default=0
            Which network of an ensemble to look at.

        Returns
        -------
        list of gtnkron.inspection.GTNAttention or gtnkron.inspection.KronTimeAttention
        """
        return [inspection.attention(self._member(member), x) for x in self._each(self._read(X))]

    def attribute(self, X: Any, target: Any = None) -> Any:
        """Return how much each channel and step drove the prediction, laid out like X.

        These are Shapley values of 24 stretches of each channel, sampled by Captum. They add up to
        the class's log odds, less those of the case with each channel flat at its median. An
        ensemble is explained as a whole. Needs the extra ``explain``.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        target : label, optional
            The class to explain. By default, each case's predicted class.
        """
        X = list(X) if isinstance(X, Iterator) else X
        panel, code = self._read(X), None
        if target is not None:
            code = int(encode(np.array([target]), self.classes_, "target")[0])
        room = prediction_steps(self._member(0), panel, self._model.scaler.device)
        cases = [
            inspection.attribution(self._model, x, code, at_once=max(1, room // x.shape[2]))
            for x in self._each(panel)
        ]
        return shaped_like(X, cases, self.channel_names_)

    def _each(self, panel: Panel) -> Iterator[Tensor]:
        for index in np.arange(len(panel))[:, None]:
            yield load(panel, index, self._model.scaler)[0]

    def _member(self, member: int) -> Network:
        if member not in range(len(self._model.networks)):
            raise ValueError(
                f"member must be 0 to {len(self._model.networks) - 1}; got {member!r}."
            )
        return self._model.networks[member]
