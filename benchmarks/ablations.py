"""Models with one of their parts taken out."""

from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from gtnkron.nn.views import Views

from gtnkron import GTNClassifier
from gtnkron.model.screen import Screen
from gtnkron.nn.pretrained import PretrainedEncoder

VIEWS = ("texture", "shape", "outline", "level")


def _fitted_under(change: Any, random_state: int) -> GTNClassifier:
    """Return the classifier without gradient steps, whose `fit` runs under a patch."""
    clf = GTNClassifier(max_epochs=0, random_state=random_state)
    clf.fit = change(clf.fit)
    return clf


def without(view: str, random_state: int) -> GTNClassifier:
    """A view that is all zeros in training gets no weights."""
    forward = Views.forward

    def blanked(views: Views, x: torch.Tensor, lengths: torch.Tensor | None) -> torch.Tensor:
        features, widths = forward(views, x, lengths), views.config.widths
        features.split(list(widths.values()), 1)[list(widths).index(view)].zero_()
        return features

    return _fitted_under(patch.object(Views, "forward", blanked), random_state)


def random_weights(random_state: int) -> GTNClassifier:
    untrained = patch.object(PretrainedEncoder, "load_shipped", lambda e: e.requires_grad_(False))
    return _fitted_under(untrained, random_state)


def parts(clf: Any, X: list[np.ndarray], y: np.ndarray) -> dict[str, float]:
    """Score a fitted classifier's network alone, and the whole without its checks on sensors."""
    screen, panel = clf._record.model.scaler.screen, clf._read(X)
    seen = [screen.load(panel, indices).seen for indices in panel.chunks()]
    found = {"n_unusable": sum(int((~steps.any(1)).sum()) for steps in seen if steps is not None)}
    if any(steps is not None for steps in seen):
        with patch.object(Screen, "_suspects", lambda *_: False):
            found["unchecked_accuracy"] = 100 * clf.score(X, y)
    return found | {"network_accuracy": 100 * np.mean(clf.classes_[clf.nets_[0].predict(X)] == y)}
