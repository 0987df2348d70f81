"""Gated Transformer Networks and KronTime, as scikit-learn and sktime classifiers."""

from .classifiers.gtn import GTNClassifier
from .classifiers.krontime import KronTimeClassifier

__version__ = "0.1.0"
__all__ = ["GTNClassifier", "KronTimeClassifier"]
