"""Other people's classifiers, run from their own packages on zero-padded 3D arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.ndimage import convolve1d
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import Tensor, nn

from .task_data import WINDOW, centre_windows, windows


def minirocket(random_state: int) -> Any:
    from aeon.classification.convolution_based import MiniRocketClassifier

    return MiniRocketClassifier(random_state=random_state, n_jobs=torch.get_num_threads())


def multirocket_hydra(random_state: int) -> Any:
    from aeon.classification.convolution_based import MultiRocketHydraClassifier

    return MultiRocketHydraClassifier(random_state=random_state, n_jobs=torch.get_num_threads())


def minirocket_regressor(random_state: int) -> Any:
    from aeon.regression.convolution_based import MiniRocketRegressor

    return MiniRocketRegressor(random_state=random_state, n_jobs=torch.get_num_threads())


def trees_on_trends(random_state: int) -> Any:
    return make_pipeline(
        FunctionTransformer(_trends), ExtraTreesRegressor(random_state=random_state)
    )


def _trends(X: np.ndarray) -> np.ndarray:
    return np.hstack([X.mean(2), X @ np.linspace(-1, 1, X.shape[2])])


def trees_on_statistics(random_state: int) -> Any:
    trees = ExtraTreesClassifier(
        max_features=0.3, random_state=random_state, n_jobs=torch.get_num_threads()
    )
    return make_pipeline(FunctionTransformer(_statistics), trees)


def _statistics(X: np.ndarray) -> np.ndarray:
    """The usual features of activity recognition: levels, spreads, spectra and correlations."""
    centred, quarters = X - X.mean(2, keepdims=True), X.reshape(*X.shape[:2], 4, -1)
    scores = centred / (centred.std(2, keepdims=True) + 1e-9)
    power = abs(np.fft.rfft(centred)) ** 2
    features = [
        quarters.mean(3),
        quarters.std(3),
        np.moveaxis(np.quantile(X, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], 2), 0, 2),
        np.stack([X.mean(2), X.std(2), abs(np.diff(X)).mean(2), (scores**3).mean(2)], 2),
        np.log(np.add.reduceat(power, [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48], 2) + 1e-9),
        scores @ scores.swapaxes(1, 2),
    ]
    return np.concatenate(features, 2).reshape(len(X), -1)


class OnWindows:
    """Labels steps with a classifier of windows, which learns the label at a window's centre."""

    # The steps between windows at prediction, and the windows on each side that vote.
    EVERY, REACH = 16, 6

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make

    def fit(self, X: list[np.ndarray], y: list[np.ndarray]) -> OnWindows:
        self.data, self.classifier = (X, y), self.make().fit(*centre_windows(X, y))
        return self

    def predict(self, X: list[np.ndarray]) -> list[np.ndarray]:
        """Give each step the vote of the windows whose centres are near it."""
        predicted = []
        for x in X:
            padded = np.pad(x, ((0, 0), (0, max(0, WINDOW - x.shape[1]))), "reflect")
            labels = self._vote(self.classifier, padded, self.REACH)
            nearest = ((np.arange(x.shape[1]) - WINDOW / 2) / self.EVERY).round().astype(int)
            predicted.append(labels[nearest.clip(0, len(labels) - 1)])
        return predicted

    def live(self, X: list[np.ndarray], delay: int) -> list[np.ndarray]:
        """Label one step in `EVERY`, from windows that end at most `delay` steps after it.

        If that puts the step past the centre, a classifier is trained for that position.
        """
        at, classifier = max(WINDOW // 2, WINDOW - 1 - delay), self.classifier
        if at > WINDOW // 2:
            classifier = self.make().fit(*centre_windows(*self.data, at=at))
        ahead = min(self.REACH, (delay - (WINDOW - 1 - at)) // self.EVERY)
        padded = (np.pad(x, ((0, 0), (at, WINDOW - 1 - at)), "reflect") for x in X)
        return [self._vote(classifier, x, ahead) for x in padded]

    def _vote(self, classifier: Any, x: np.ndarray, reach: int) -> np.ndarray:
        """Smooth the windows' probabilities over `reach` windows on either side."""
        probabilities = classifier.predict_proba(windows(x, WINDOW, self.EVERY).copy())
        weights = reach + 1 - abs(np.arange(-reach, reach + 1))
        votes = convolve1d(probabilities.astype(float), weights, 0, mode="constant")
        return classifier.classes_[votes.argmax(1)]


class MiniRocketPerLabel:
    def __init__(self, random_state: int) -> None:
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> MiniRocketPerLabel:
        self.models = [minirocket(self.random_state).fit(X, column) for column in y.T]
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([model.predict(X) for model in self.models])


def nearest_neighbour(random_state: int) -> Any:
    return make_pipeline(FunctionTransformer(_flatten), KNeighborsClassifier(1))


def _flatten(X: np.ndarray) -> np.ndarray:
    return X.reshape(len(X), -1)


class PatchTST(nn.Module):
    """Hugging Face's PatchTST with fused attention, sized like a `gtnkron.nn.KronTime`."""

    def __init__(self, length: int, sizes: dict[str, Any]) -> None:
        from transformers import PatchTSTConfig, PatchTSTForClassification

        super().__init__()
        config = PatchTSTConfig(
            context_length=length,
            patch_length=sizes["patch_size"],
            patch_stride=sizes["stride"],
            d_model=sizes["d_model"],
            num_attention_heads=sizes["n_heads"],
            num_hidden_layers=sizes["n_layers"],
            ffn_dim=sizes["d_ff"],
            num_targets=2,
            attn_implementation="sdpa",
        )
        self.model = PatchTSTForClassification(config)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(past_values=x.mT).prediction_logits


class DilatedConvNet(nn.Module):
    """A temporal convolutional network on the same patches, deep enough to see all of them."""

    def __init__(self, length: int, sizes: dict[str, Any]) -> None:
        super().__init__()
        width, depth = sizes["d_model"], (length // sizes["stride"] // 4).bit_length()
        self.patches = nn.Conv1d(1, width, sizes["patch_size"], sizes["stride"])

        def layer(dilation: int) -> list[nn.Module]:
            return [nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation), nn.ReLU()]

        self.blocks = nn.ModuleList(nn.Sequential(*layer(2**i), *layer(2**i)) for i in range(depth))
        self.head = nn.Linear(width, 2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x.mean(2))
