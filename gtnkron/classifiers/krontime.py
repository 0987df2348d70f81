"""KronTime as a classifier."""

from dataclasses import dataclass

from ..estimators.architectures import KronTimeMixin
from ..estimators.docstrings import with_shared_docs
from .base import Classifier


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class KronTimeClassifier(KronTimeMixin, Classifier):
    """A Transformer with Kronecker-decomposed attention, for very long time series.

    Patches of the series are laid out on a grid, and attend along one level of it at a time (Feng
    et al., 2024). `from_paper` gives the published model.

    y holds one label for each case, or a table of zeros and ones with a column for each label.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, in the order of the columns of `predict_proba`.
    {attributes}
    {cv_predictions}
    {novelty}

    References
    ----------
    {krontime}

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

    learning_rate: float = 5e-3
    label_smoothing: float = 0.2
    _saved_as = "KronTimeClassifier"
