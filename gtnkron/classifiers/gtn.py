"""The Gated Transformer Network as a classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from ..data.panel import Panel
from ..nn import GTN
from .auto import resolve_embedding
from .docstrings import with_shared_docs
from .inspecting import InspectionMixin
from .saving import SavingMixin


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class GTNClassifier(InspectionMixin, SavingMixin):
    """A Gated Transformer Network, for multivariate time series.

    One Transformer tower attends across channels and one across steps, and a learned gate weighs
    the two for each case (Liu et al., 2021). `from_paper` gives the published model.

    Parameters
    ----------
    {parameters}
    towers : {"both", "step", "channel"}, default="both"
        Which towers to build.
    merge : {"gate", "concat"}, default="gate"
        Whether two towers are weighed by the gate or only joined.
    mask : {None, "step", "channel", "both"}, default=None
        The towers in which a token cannot attend to later ones.
    d_head : int, optional
        The width of a head. By default, ``d_model / n_heads``.
    tower_loss : float, default=0.3
        The weight of an extra loss on each tower alone, so that neither idles behind the gate.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sktime.datasets import load_basic_motions
    >>> from gtnkron import GTNClassifier
    >>> X, y = load_basic_motions(split="train")
    >>> clf = GTNClassifier(max_epochs=20, random_state=0).fit(X, y)
    >>> clf.score(*load_basic_motions(split="test")) > 0.9
    True
    """

    towers: str = "both"
    merge: str = "gate"
    mask: str | None = None
    d_head: int | None = None
    tower_loss: float = 0.3

    _network_type = GTN
    _paper: ClassVar[dict[str, Any]] = {
        "d_model": 512,
        "n_heads": 8,
        "d_head": 8,
        "n_layers": 8,
        "d_ff": 1024,
        "dropout": 0.2,
        "norm": "post",
        "pooling": "flatten",
        "mask": "both",
        "tower_loss": 0.0,
        "optimizer": "adagrad",
        "learning_rate": 1e-4,
        "lr_schedule": "plateau",
        "batch_size": 3,
        "max_epochs": 100,
        "scale": False,
        "checkpoint": "train_loss",
    }

    def gate_weights(self, X: Any) -> np.ndarray:
        """Return (cases, 2): the gate's weight on the channel tower, then on the step tower.

        An ensemble gives the mean of its members' weights.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        """

        def mean_weights(x: Tensor, lengths: Tensor | None) -> Tensor:
            networks = cast(list[GTN], self._model.networks)
            return torch.stack([network.gate_weights(x, lengths) for network in networks]).mean(0)

        return self._map(X, mean_weights)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Return small settings for sktime's estimator checks."""
        small = {"d_model": 8, "n_heads": 2, "d_ff": 8, "max_epochs": 1}
        return [small, small | {"embedding": "linear", "mask": "both", "norm": "post"}]

    def _resolve_network(self, params: Mapping[str, Any], panel: Panel) -> dict[str, Any]:
        if params["embedding"] == "linear":
            return {"patch_size": 1, "stride": 1}
        return resolve_embedding(params, panel, long_from=1024)
