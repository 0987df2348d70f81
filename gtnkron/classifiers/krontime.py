"""KronTime as a classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..data.panel import Panel
from ..nn import KronTime
from ..nn.krontime import level_sizes
from ..nn.layers import ceil_div
from .auto import resolve_embedding
from .docstrings import with_shared_docs
from .inspecting import InspectionMixin
from .saving import SavingMixin


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class KronTimeClassifier(InspectionMixin, SavingMixin):
    """A Transformer with Kronecker-decomposed attention, for very long time series.

    Patches of the series are laid out on a grid, and attend along one level of it at a time (Feng
    et al., 2024). `from_paper` gives the published model.

    Parameters
    ----------
    {parameters}
    patch_size : int or "auto", default="auto"
        The steps in a patch. "auto" is twice the stride.
    stride : int or "auto", default="auto"
        The steps from one patch to the next. "auto" is half of a given `patch_size`, or else
        makes about 64 patches, up to 1,024 steps apart.
    channel_mixing : bool, default=True
        Whether a patch spans all channels, or each channel is encoded alone with shared weights.
    levels : int, tuple of int or "auto", default="auto"
        The number of levels, or their sizes from coarse to fine; the first size follows the
        length of the case. 1 is full attention. "auto" keeps levels near 32 or smaller.
    attention : {"shared", "batched"}, default="shared"
        Whether a level has one attention matrix, or each of its rows has its own.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from gtnkron import KronTimeClassifier
    >>> y = np.repeat([50, 60], 20)  # The frequency of a faint hum, sampled at 1 kHz.
    >>> hum = 0.5 * np.sin(2 * np.pi * y[:, None] * np.arange(4000) / 1000)
    >>> X = hum + np.random.default_rng(0).normal(size=hum.shape)
    >>> clf = KronTimeClassifier(max_epochs=20, random_state=0).fit(X[::2], y[::2])
    >>> clf.score(X[1::2], y[1::2]) > 0.9
    True
    """

    dropout: float = 0.0
    label_smoothing: float = 0.2
    patch_size: int | Literal["auto"] = "auto"
    stride: int | Literal["auto"] = "auto"
    channel_mixing: bool = True
    levels: int | Sequence[int] | Literal["auto"] = "auto"
    attention: str = "shared"

    _network_type = KronTime
    _paper: ClassVar[dict[str, Any]] = {
        "d_model": 128,
        "n_heads": 16,
        "n_layers": 3,
        "d_ff": 256,
        "dropout": 0.2,
        "norm": "batch",
        "pooling": "mean",
        "patch_size": 16,
        "stride": 8,
        "channel_mixing": False,
        "levels": 2,
        "attention": "batched",
        "optimizer": "adamw",
        "learning_rate": 1e-4,
        "lr_schedule": "constant",
        "batch_size": 32,
        "max_epochs": 100,
        "scale": "case",
        "early_stopping": True,
        "n_iter_no_change": 20,
    }

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Return small settings for sktime's estimator checks."""
        small = {"d_model": 8, "n_heads": 2, "d_ff": 8, "max_epochs": 1}
        return [small, small | {"embedding": "spectral", "attention": "batched", "levels": 3}]

    def _resolve_network(self, params: Mapping[str, Any], panel: Panel) -> dict[str, Any]:
        resolved = resolve_embedding(params, panel, long_from=512)
        n_tokens = ceil_div(int(panel.lengths.max()), resolved["stride"])
        return resolved | {"levels": level_sizes(params["levels"], n_tokens)}
