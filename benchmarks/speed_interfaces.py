"""The time of every estimator's methods, through each form of X that users hold."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import gtnkron

from .speed_estimators import hums
from .speed_networks import Rows
from .timing import seconds

# Cases, channels and steps.
SIZES = {"small": (40, 3, 200), "many": (3000, 10, 60), "long": (24, 2, 200_000)}
METHODS = {
    "GTNClassifier": ("predict_proba", "novelty", "embed"),
    "KronTimeRegressor": ("predict",),
    "KronTimeSegmenter": ("predict", "predict_segments"),
    "SeriesEncoder": ("transform",),
}


def forms(X: np.ndarray) -> dict[str, Any]:
    frames = [pd.DataFrame(case.T) for case in X]
    return {
        "3D array": X,
        "list of arrays": list(X),
        "list of DataFrames": frames,
        "MultiIndex": pd.concat(dict(enumerate(frames))),
        "nested DataFrame": pd.DataFrame([dict(frame.items()) for frame in frames]),
    }


def interfaces(args: Namespace) -> Rows:
    """Each method's time on an array, and the most that another form adds. Fits take one epoch."""
    for size, shape in ({"small": (8, 2, 40)} if args.tiny else SIZES).items():
        X, labels = hums(*shape)
        held, steps = forms(X), np.arange(shape[2]) * 10 // shape[2] % 2
        for name, methods in METHODS.items():
            if name == "SeriesEncoder" and size != "small":
                continue  # Its tables of features would take gigabytes.
            y = [steps] * len(X) if name == "KronTimeSegmenter" else labels
            epochs = {} if name == "SeriesEncoder" else {"max_epochs": 1}
            model = getattr(gtnkron, name)(device=args.device, random_state=0, **epochs)
            calls: dict[str, Callable[..., Any]] = {"fit": partial(model.fit, y=y)}
            calls["fit"](X)
            for method, call in (calls | {m: getattr(model, m) for m in methods}).items():
                times = pd.Series({form: seconds(partial(call, x)) for form, x in held.items()})
                yield {
                    "data": size,
                    "call": f"{name}.{method}",
                    "array, s": times["3D array"],
                    "slowest form": times.idxmax(),
                    "it adds, s": times.max() - times["3D array"],
                }


def inspection(args: Namespace) -> Rows:
    """The methods that look into one case."""
    for shape in [(8, 2, 40)] if args.tiny else [(40, 3, 200), (8, 1, 200_000)]:
        X, y = hums(*shape)
        clf = gtnkron.KronTimeClassifier(max_epochs=1, device=args.device).fit(X, y)
        clf.attribute(X[:1, :, :30])  # Imports.
        methods = ("attribute", "attention_maps", "embed_steps")
        times = {f"{m}, s": seconds(partial(getattr(clf, m), X[:1])) for m in methods}
        yield {"case": f"{shape[1]} × {shape[2]:,}"} | times
