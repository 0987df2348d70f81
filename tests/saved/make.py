"""Save a tiny model of each estimator in today's format: ``python -m tests.saved.make``."""

import json
import pickle
from pathlib import Path

import numpy as np

import gtnkron
from gtnkron.saving.format import FORMAT_VERSION
from tests.helpers import small, waves

HERE = Path(__file__).parent
NAMES = gtnkron.__all__


def answers(model, X):
    for method in ("predict_proba", "predict", "transform"):
        if hasattr(model, method):
            return np.array(getattr(model, method)(X)).reshape(len(X), -1)[
                :, :: 31 if method == "transform" else 1
            ]


def fit(name, X, y):
    cls, sizes = getattr(gtnkron, name), {"d_model": 8, "d_ff": 8, "max_epochs": 3}
    if name == "SeriesEncoder":
        return cls().fit(X)
    if name == "KronTimeSegmenter":
        return cls(**sizes, random_state=0).fit(X, [np.arange(50) // 25] * len(X))
    if name == "KronTimeClassifier":  # Long cases give it a summary of the spectra.
        return small(cls, **sizes, pretrained="auto").fit(*waves(8, 1, 4096))
    return small(cls, **sizes, pretrained=name == "GTNClassifier").fit(X, y)


if __name__ == "__main__":
    X, y = waves(channels=1)
    cases = waves(2, channels=1, seed=1)[0].round(3)
    expected = {"X": cases.tolist()}
    for name in NAMES:
        model, stem = fit(name, X, y), HERE / f"v{FORMAT_VERSION}-{name}"
        model.to_safetensors(stem.with_suffix(".safetensors"))
        stem.with_suffix(".pickle").write_bytes(pickle.dumps(model))
        expected[name] = answers(model, cases).tolist()
    (HERE / f"v{FORMAT_VERSION}-expected.json").write_text(json.dumps(expected))
