"""The Gated Transformer Network as a classifier."""

from dataclasses import dataclass

from ..estimators.architectures import GTNMixin
from ..estimators.docstrings import with_shared_docs
from .base import Classifier


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class GTNClassifier(GTNMixin, Classifier):
    """A Gated Transformer Network, for multivariate time series.

    One Transformer tower attends across channels and one across steps, and a learned gate weighs
    the two for each case (Liu et al., 2021). `from_paper` gives the published model.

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
    {gtn}

    Examples
    --------
    >>> from sktime.datasets import load_basic_motions
    >>> from gtnkron import GTNClassifier
    >>> X, y = load_basic_motions(split="train")
    >>> clf = GTNClassifier(max_epochs=20, random_state=0).fit(X, y)
    >>> clf.score(*load_basic_motions(split="test")) > 0.9
    True
    """

    _saved_as = "GTNClassifier"
