"""The method that each field reaches for first, on (cases, channels, time) arrays."""

from typing import Any

import numpy as np
from scipy.signal import butter, sosfiltfilt
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer


def method(dataset: str) -> Any:
    from pyriemann.estimation import Covariances, ERPCovariances
    from pyriemann.tangentspace import TangentSpace

    if dataset in ("P300s1", "N170s1"):
        steps = [FunctionTransformer(np.float64), ERPCovariances(estimator="oas")]
    elif dataset == "SSAEP":
        steps = [FunctionTransformer(_bands), Covariances("oas")]
    else:
        return make_pipeline(FunctionTransformer(_time_domain), LinearDiscriminantAnalysis())
    return make_pipeline(*steps, TangentSpace(), LogisticRegression(max_iter=1000))


def _bands(X: np.ndarray) -> np.ndarray:
    """Two bands of 2 Hz, about the two rates at which the tone beats."""
    filters = [
        butter(4, [hertz - 1, hertz + 1], "band", fs=256, output="sos") for hertz in (40, 45)
    ]
    return np.concatenate([sosfiltfilt(sos, X) for sos in filters], 1)


def _time_domain(X: np.ndarray) -> np.ndarray:
    """Hudgins' features of EMG: log amplitude and waveform length, zero crossings and turns."""
    slopes = np.diff(X)
    counts = [(x[..., 1:] * x[..., :-1] < 0).sum(2) for x in (X, slopes)]
    return np.hstack([np.log1p(abs(X).mean(2)), np.log1p(abs(slopes).sum(2)), *counts])
