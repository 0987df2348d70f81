"""Models with one of their parts taken out."""

from typing import Any
from unittest.mock import patch

import numpy as np

from gtnkron import GTNClassifier, defaults
from gtnkron.nn.pretrained import PretrainedEncoder
from gtnkron.parts.ridges import KERNELS
from gtnkron.views import VIEWS

REMOVED = ("texture", "shape", "outline", "statistics", "bands", "similarity")


def _fitted_under(change: Any, random_state: int) -> GTNClassifier:
    """Return the classifier without gradient steps, whose `fit` runs under a patch."""
    clf = GTNClassifier(max_epochs=0, random_state=random_state)
    clf.fit = change(clf.fit)
    return clf


def without(view: str, random_state: int) -> GTNClassifier:
    names = [name for name in VIEWS if name != view]
    if view == "similarity":
        return _fitted_under(patch.dict(KERNELS, similarity=()), random_state)
    return _fitted_under(patch.object(defaults, "view_names", lambda *_: names), random_state)


def random_weights(random_state: int) -> GTNClassifier:
    untrained = patch.object(PretrainedEncoder, "load_shipped", lambda e: e.requires_grad_(False))
    return _fitted_under(untrained, random_state)


def parts(clf: Any, X: list[np.ndarray], y: np.ndarray) -> dict[str, float]:
    """Count the cases that the screen sets aside, and score the network as it was trained."""
    _, usable, faulty = clf._model.map(lambda batch: batch.x[:, 0, 0], clf._read(X))
    return {
        "n_unusable": int((~usable).sum()),
        "n_faulty": int((usable & faulty.any(1)).sum()),
        "network_accuracy": 100 * np.mean(clf.classes_[clf.nets_[0].predict(X)] == y),
    }
