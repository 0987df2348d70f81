import json

import numpy as np
import onnxruntime
import pandas as pd

NAMES = ["x", "y", "z"]


def small(cls, **params):
    """A quick network alone. KronTime gets the embedding that it has on long series."""
    settings = {"d_model": 16, "n_heads": 2, "d_ff": 16, "max_epochs": 12, "batch_size": 12}
    settings |= {"learning_rate": 0.01, "random_state": 0, "pretrained": False}
    if cls.__name__.startswith("KronTime"):
        settings["embedding"] = "spectral"
    return cls(**settings | params)


def waves(n=24, channels=3, length=50, seed=0):
    """Slow waves for class 0 and fast ones for class 1."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    angle = np.arange(length) * np.where(y, 1.2, 0.3)[:, None, None]
    X = np.sin(angle + rng.uniform(0, 7, (n, channels, 1)))
    return (X + 0.2 * rng.normal(size=X.shape)).astype(np.float32), y


def ragged(n=24, seed=0):
    X, y = waves(n, seed=seed)
    lengths = np.random.default_rng(seed).integers(25, 51, n)
    return [x[:, :length] for x, length in zip(X, lengths, strict=True)], y


def frames(cases):
    return [pd.DataFrame(case.T, columns=NAMES) for case in cases]


def multiindex(cases):
    return pd.concat(dict(enumerate(frames(cases))), names=["case", "time"])


def nested(cases):
    return pd.DataFrame([dict(frame.items()) for frame in frames(cases)])


def nan_padded(cases, length=None):
    length = length or max(case.shape[1] for case in cases)
    pads = [((0, 0), (0, length - case.shape[1])) for case in cases]
    return np.stack(
        [np.pad(c, p, constant_values=np.nan) for c, p in zip(cases, pads, strict=True)]
    )


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0, equal_nan=False)


def run_onnx(path, cases, dtype=np.float32):
    session = onnxruntime.InferenceSession(path)
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    series = nan_padded(cases, metadata["max_length"]).astype(dtype)
    lengths = np.array([case.shape[1] for case in cases])
    return session.run(None, {"series": series, "lengths": lengths})[0], metadata


def flattened(fitted, case):
    """Return the flat case, without offsets, against which `attribute` explains this one."""
    model = fitted._model
    usual = (model.scaler.center + model.scaler.spread * model.novelty.levels).numpy()
    return np.median(case, 1, keepdims=True) - case.mean(1, keepdims=True) + usual + 0 * case
