"""Gated Transformer Networks and KronTime, as scikit-learn and sktime estimators."""

from .classifiers.gtn import GTNClassifier
from .classifiers.krontime import KronTimeClassifier
from .detector import SeriesDetector
from .exceptions import UnusableInputWarning
from .inputs.table import from_table
from .regressors import GTNRegressor, KronTimeRegressor
from .segmenter import KronTimeSegmenter
from .series_encoder import SeriesEncoder
from .step_regressor import KronTimeStepRegressor

__version__ = "0.3.0"
__all__ = [
    "GTNClassifier",
    "GTNRegressor",
    "KronTimeClassifier",
    "KronTimeRegressor",
    "KronTimeSegmenter",
    "KronTimeStepRegressor",
    "SeriesDetector",
    "SeriesEncoder",
    "UnusableInputWarning",
    "from_table",
]
