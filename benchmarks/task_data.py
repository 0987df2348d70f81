"""The data of the tasks beyond classification. Each loader gives a training and a test part."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Part = tuple[Any, Any]
WINDOW, HOP = 128, 64
# 20 seconds at 50 Hz.
STRETCH = 1000
CYCLES, MAX_LIFE = 30, 125


def recordings(path: Path, split: str) -> Part:
    with np.load(path) as file:
        X, lengths, y = (file[f"{part}_{split}"] for part in ("X", "len", "y"))
    cases = [x[:, :n].astype(np.float32) for x, n in zip(X, lengths, strict=True)]
    return cases, y if y.ndim == 1 else [row[:n] for row, n in zip(y, lengths, strict=True)]


def hapt(folder: Path, split: str) -> Part:
    """Recordings with a label for each step, and NaN where there is none."""
    X, y = recordings(folder / "tasks" / "HAPT.npz", split)
    return X, [np.where(labels > 0, labels, np.nan) for labels in y]


def myo(folder: Path, split: str) -> Part:
    """Two people's rounds of seven gestures, always in one order, rejoined from their windows."""
    X, y = [], []
    for person in ("MyoFemale0", "MyoMale0"):
        with np.load(folder / "field" / f"{person}.npz") as file:
            cut, labels = file[f"X_{split}"], file[f"y_{split}"]
        hop = next(k for k in range(1, cut.shape[2]) if (cut[0, :, k:] == cut[1, :, :-k]).all())
        # A window that does not overlap the one before it starts a bout.
        starts = np.flatnonzero((cut[:-1, :, hop:] != cut[1:, :, :-hop]).any((1, 2))) + 1
        bouts = [np.hstack([own[0], *own[1:, :, -hop:]]) for own in np.split(cut, starts)]
        gestures = labels[np.append(0, starts)].astype(float)
        for own in np.split(np.arange(len(bouts)), np.flatnonzero(np.diff(gestures) < 0) + 1):
            X.append(np.hstack([bouts[i] for i in own]).astype(np.float32))
            y.append(gestures[own].repeat([bouts[i].shape[1] for i in own]))
    return X, y


def windows(x: np.ndarray, size: int, hop: int) -> np.ndarray:
    return sliding_window_view(x, size, -1)[..., ::hop, :].swapaxes(0, -2)


def centre_windows(
    X: list[np.ndarray], y: list[np.ndarray], hop: int = HOP, at: int = WINDOW // 2
) -> Part:
    """Cut recordings into windows, and keep those with a label at step `at`."""
    cases = np.concatenate([windows(x, WINDOW, hop) for x in X])
    labels = np.concatenate([windows(row, WINDOW, hop)[:, at] for row in y])
    return cases[~np.isnan(labels)], labels[~np.isnan(labels)].astype(int)


def hapt_windows(folder: Path, split: str) -> Part:
    return centre_windows(*hapt(folder, split))


def hapt_dense_windows(folder: Path, split: str) -> Part:
    """Eight times as many training windows, and the same test windows."""
    return centre_windows(*hapt(folder, split), HOP // 8 if split == "train" else HOP)


def hapt_stretches(folder: Path, split: str) -> Part:
    """Stretches of 20 seconds, with the activities that occur in each."""
    X, y = hapt(folder, split)
    steps = np.concatenate([windows(row, STRETCH, STRETCH) for row in y])
    occurs = (steps[..., None] == np.arange(1, 13)).any(1).astype(int)
    return np.concatenate([windows(x, STRETCH, STRETCH) for x in X]), occurs


def cmapss(folder: Path, split: str) -> Part:
    """Windows of an engine's cycles and its life left: all in training, the last in the test."""
    X, y = recordings(folder / "tasks" / "CMAPSS.npz", split)
    cut = [windows(x, CYCLES, 1)[None if split == "train" else -1 :] for x in X]
    left = [life + np.arange(len(own))[::-1] for own, life in zip(cut, y, strict=True)]
    return np.concatenate(cut), np.concatenate(left).clip(max=MAX_LIFE).astype(float)


def cmapss_engines(folder: Path) -> np.ndarray:
    """The engine of each training window."""
    X, _ = recordings(folder / "tasks" / "CMAPSS.npz", "train")
    return np.repeat(np.arange(len(X)), [x.shape[1] - CYCLES + 1 for x in X])


def _from_aeon(loader: str, folder: Path, split: str) -> Part:
    import aeon.datasets

    return getattr(aeon.datasets, loader)(split=split)


def tecator(folder: Path, split: str) -> Part:
    from sktime.datasets import load_tecator

    return load_tecator(split=split, return_type="numpy3D", y_dtype="float")


def _classified(name: str, folder: Path, split: str) -> Part:
    return recordings(folder / f"{name}.npz", split)


LOADERS: dict[str, Callable[[Path, str], Part]] = {
    "HAPT windows": hapt_windows,
    "HAPT dense windows": hapt_dense_windows,
    "HAPT stretches": hapt_stretches,
    "C-MAPSS": cmapss,
    "Covid3Month": partial(_from_aeon, "load_covid_3month"),
    "CardanoSentiment": partial(_from_aeon, "load_cardano_sentiment"),
    "Tecator": tecator,
    "MITBIH": partial(_classified, "field/MITBIH"),
    "ArabicDigits": partial(_classified, "ArabicDigits"),
    "LSST": partial(_classified, "LSST"),
}
