"""The time of every estimator's methods, through each form of X that users hold."""

from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import gtnkron

from .speed_estimators import hums
from .speed_networks import Rows
from .timing import seconds

# Cases, channels and steps.
SIZES = {"many": (1000, 6, 60), "long": (12, 2, 100_000)}
METHODS = {
    "GTNClassifier": ("fit", "predict_proba", "predict_set", "novelty", "embed"),
    "KronTimeRegressor": ("predict", "predict_interval"),
    "KronTimeSegmenter": ("fit", "predict", "predict_segments", "novelty"),
    "SeriesEncoder": ("transform",),
}
STATIC = "with static"


def forms(X: np.ndarray) -> dict[str, Any]:
    frames, rng = [pd.DataFrame(case.T) for case in X], np.random.default_rng(0)
    columns = {"age": rng.normal(60, 9, len(X)), "site": rng.choice(["a", "b"], len(X))}
    return {
        "array": X,
        "list of arrays": list(X),
        "list of frames": frames,
        "MultiIndex": pd.concat(dict(enumerate(frames))),
        "nested": pd.DataFrame([dict(frame.items()) for frame in frames]),
        STATIC: pd.DataFrame({"series": pd.Series(list(X))} | columns),
    }


def fitted(name: str, held: dict[str, Any], y: Any, args: Namespace) -> dict[str, Any]:
    """Return a model for each form that the estimator takes. Fits take one epoch."""
    epochs = {} if name == "SeriesEncoder" else {"max_epochs": 1}
    new = partial(getattr(gtnkron, name), device=args.device, random_state=0, **epochs)
    models = dict.fromkeys([form for form in held if form != STATIC], new().fit(held["array"], y))
    if name.endswith(("Classifier", "Regressor")):
        models[STATIC] = new().fit(held[STATIC], y)
    return models


def timed(models: dict[str, Any], method: str, held: dict[str, Any], **options: Any) -> Any:
    return {
        form: seconds(partial(getattr(model, method), held[form], **options))
        for form, model in models.items()
    }


def interfaces(args: Namespace) -> Rows:
    """The seconds that each method takes through each form."""
    for size, shape in ({"tiny": (8, 2, 40)} if args.tiny else SIZES).items():
        X, labels = hums(*shape)
        held, steps = forms(X), np.arange(shape[2]) * 2 // shape[2]
        for name, methods in METHODS.items():
            y = [steps] * len(X) if name == "KronTimeSegmenter" else labels
            models = fitted(name, held, y, args)
            low = {"coverage": 0.5}  # So few long cases cannot calibrate 90%.
            options = {"fit": {"y": y}, "predict_set": low, "predict_interval": low}
            for method in methods:
                times = timed(models, method, held, **options.get(method, {}))
                yield {"data": size, "call": f"{name}.{method}"} | times


def inspection(args: Namespace) -> Rows:
    """The seconds that the methods which look into one case take, through each form."""
    for shape in [(8, 2, 40)] if args.tiny else [(40, 3, 200), (8, 1, 200_000)]:
        X, y = hums(*shape)
        models, one = fitted("KronTimeClassifier", forms(X), y, args), forms(X[:1])
        models["array"].attribute(X[:1, :, :2])  # Imports.
        if shape[2] > 1000:  # Attribution takes seconds here, and the form adds nothing to that.
            models = {"array": models["array"]}
        for method in ("attribute", "attention_maps", "embed_steps"):
            yield {"case": f"{shape[1]} × {shape[2]:,}", "call": method} | timed(
                models, method, one
            )
