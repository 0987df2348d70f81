"""Other people's classifiers, run from their own packages on zero-padded 3D arrays."""

from typing import Any

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import Tensor, nn

from .task_data import HOP, WINDOW, centre_windows, windows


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


class WindowedMiniRocket:
    """Labels overlapping windows, and gives each step the label of the nearest window's centre."""

    def __init__(self, random_state: int) -> None:
        self.model = minirocket(random_state)

    def fit(self, X: list[np.ndarray], y: list[np.ndarray]) -> "WindowedMiniRocket":
        self.model.fit(*centre_windows(X, y))
        return self

    def predict(self, X: list[np.ndarray]) -> list[np.ndarray]:
        predicted = []
        for x in X:
            labels = self.model.predict(windows(x, WINDOW, HOP).copy())
            nearest = ((np.arange(x.shape[1]) - WINDOW / 2) / HOP).round().astype(int)
            predicted.append(labels[nearest.clip(0, len(labels) - 1)])
        return predicted


class MiniRocketPerLabel:
    def __init__(self, random_state: int) -> None:
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> "MiniRocketPerLabel":
        self.models = [minirocket(self.random_state).fit(X, column) for column in y.T]
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([model.predict(X) for model in self.models])


def inception_time(random_state: int, **settings: Any) -> Any:
    from sktime.classification.deep_learning.inceptiontime import InceptionTimeClassifierTorch

    return InceptionTimeClassifierTorch(random_state=random_state, **settings)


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
