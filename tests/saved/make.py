"""Save a tiny model of each estimator in today's format: ``python -m tests.saved.make``."""

import pickle
from pathlib import Path

import numpy as np

import gtnkron
from gtnkron.saving.format import FORMAT_VERSION
from tests.helpers import small, waves
from tests.saved import variants

HERE = Path(__file__).parent
NAMES = ["GTNClassifier", "GTNRegressor", "KronTimeClassifier", "KronTimeRegressor"]
NAMES += ["KronTimeSegmenter", "SeriesEncoder"]


def training_data(name, seed=0):
    """Long cases give one model the bands of the spectrum."""
    return waves(8, 1, 4096, seed) if name == "KronTimeClassifier" else waves(channels=1, seed=seed)


def fit(name):
    cls, sizes = getattr(gtnkron, name), {"d_model": 8, "d_ff": 8, "max_epochs": 3}
    X, y = training_data(name)
    if name == "SeriesEncoder":
        return cls().fit(X)
    if name == "KronTimeSegmenter":
        return cls(**sizes, random_state=0).fit(X, [np.arange(50) // 25] * len(X))
    if name == "GTNClassifier":  # Two channels give it the views of their relations.
        X = np.concatenate([X, X[..., ::-1]], 1)
    return small(cls, **sizes, pretrained="Classifier" in name).fit(X, y)


def cases_for(name, n_channels):
    """Two ordinary cases, and one between the classes, where probabilities move most."""
    X = training_data(name, seed=1)[0]
    X = 0.9 * np.stack([X[0], X[1], (X[2] + X[3]) / 2])
    return np.concatenate([X, X[..., ::-1]], 1)[:, :n_channels].astype(np.float16)


def expect(models, version):
    expected = {}
    for name, model in models.items():
        X = cases_for(name, model.n_channels_)
        expected |= variants.answers(name, model, X) | {f"{name}.X": X}
    np.savez_compressed(HERE / f"v{version}-expected.npz", **expected)


if __name__ == "__main__":
    models = {name: fit(name) for name in NAMES}
    for name, model in models.items():
        stem = HERE / f"v{FORMAT_VERSION}-{name}"
        model.to_safetensors(stem.with_suffix(".safetensors"))
        stem.with_suffix(".pickle").write_bytes(pickle.dumps(model))
    expect(models, FORMAT_VERSION)
    variants.save(FORMAT_VERSION)
