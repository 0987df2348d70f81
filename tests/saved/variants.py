"""Save tiny models with unusual settings, beside the answers of the release that saved them.

To use an earlier release, put its source first on the path, and give its format version:
``PYTHONPATH=release python tests/saved/variants.py 1``. Formats 1, 2 and 3 come from the commits
d17a786, 0e589c4 and 17205a6.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gtnkron

HERE = Path(__file__).parent
METHODS = ("predict_proba", "predict", "transform", "novelty", "predict_interval", "predict_set")
TINY = {"d_model": 8, "n_heads": 2, "n_layers": 1, "d_ff": 8, "batch_size": 12, "max_epochs": 8}
# Each variant's estimator, and the first format that has it.
VARIANTS = {
    "paper": ("GTNClassifier", 1),
    "scale-true": ("GTNClassifier", 1),
    "scale-false": ("KronTimeClassifier", 1),
    "scale-case": ("KronTimeClassifier", 1),
    "static": ("GTNRegressor", 3),
    "transferred": ("GTNClassifier", 3),
    "multilabel": ("GTNClassifier", 3),
    "texture": ("GTNClassifier", 4),
    "readings": ("GTNClassifier", 4),
    "steps": ("KronTimeStepRegressor", 4),
    "detector": ("SeriesDetector", 4),
}


def answer(model, method, X):
    options = [0.7] if method == "predict_set" else [0.5] * (method == "predict_interval")
    values = np.array(getattr(model, method)(X, *options)).reshape(len(X), -1)
    return values[:, :: 31 if method == "transform" else 1]


def answers(name, model, X):
    return {f"{name}.{m}": answer(model, m, X) for m in METHODS if hasattr(model, m)}


def data(name, n_cases, seed):
    """Noisy waves, near 30 in one channel and near -0.02 in the other."""
    rng = np.random.RandomState(seed)  # Unlike a Generator, it never changes its stream.
    fast, loud, site = rng.randint(2, size=(3, n_cases))
    angle = np.arange(24) * np.where(fast, 1.2, 0.3)[:, None, None]
    X = (1 + loud[:, None, None]) * np.sin(angle + rng.uniform(0, 7, (n_cases, 1, 1)))
    X = (X + 0.7 * rng.normal(size=(n_cases, 2, 24))) * [[8], [0.004]] + [[30], [-0.02]]
    if name == "static":
        age = rng.normal(50, 9, n_cases)
        columns = {"ecg": list(X[:, 0]), "age": age, "site": np.array(["Zürich", "007"])[site]}
        return pd.DataFrame(columns), fast + 3 * site + age / 6
    if name == "readings":
        times = rng.exponential(size=X.shape).cumsum(2)
        states = np.where(X[:, 1] > -0.02, "on", "off")
        cells = [
            map(pd.Series, own, times[:, i], strict=True) for i, own in enumerate((X[:, 0], states))
        ]
        return pd.DataFrame([{"x": x, "mode": mode} for x, mode in zip(*cells, strict=True)]), fast
    if name == "steps":
        return X, X[:, 0].cumsum(1)
    return X, np.column_stack([fast, loud, site]) if name == "multilabel" else fast


def fit(name, version):
    cls, params = getattr(gtnkron, VARIANTS[name][0]), TINY | {"random_state": 0}
    if name in ("steps", "detector"):
        return cls(context=8, **params if name == "steps" else {}).fit(*data(name, 48, 0))
    params |= {"learning_rate": 0.01} | ({"pretrained": False} if version > 1 else {})
    if name == "paper":
        return cls.from_paper(**params).fit(*data(name, 48, 0))
    if name == "transferred":
        fit("multilabel", version).to_safetensors(source := HERE / "source.safetensors")
        model = cls(**params | {"pretrained": str(source)}).fit(*data(name, 12, 2))
        source.unlink()
        return model.set_params(pretrained="auto")  # A pickle would keep the path.
    params["scale"] = {"scale-false": False, "scale-case": "case"}.get(name, True)
    if name in ("static", "readings"):
        params["pretrained"] = "auto"
    if name == "texture":
        params |= {"pretrained": "auto", "embedding": "texture"}
    return cls(**params).fit(*data(name, 48, 0))


def save(version):
    expected = {}
    for name in (name for name, (_, first) in VARIANTS.items() if first <= version):
        model, X = fit(name, version), data(name, 12, 1)[0]
        model.to_safetensors(HERE / f"v{version}-{name}.safetensors")
        (HERE / f"v{version}-{name}.pickle").write_bytes(pickle.dumps(model))
        expected |= answers(name, model, X)
    np.savez_compressed(HERE / f"v{version}-variants.npz", **expected)


if __name__ == "__main__":
    save(int(sys.argv[1]))
