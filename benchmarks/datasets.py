"""The suites, and how a dataset is read."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat
from sktime.datasets import load_UCR_UEA_dataset

from . import published

BAYDOGAN_7 = (
    "ArabicDigits",
    "CharacterTrajectories",
    "ECG",
    "JapaneseVowels",
    "KickvsPunch",
    "Libras",
    "Wafer",
)
BAYDOGAN_9 = (*BAYDOGAN_7, "AUSLAN", "UWave")
UEA = ("ERing", "Epilepsy", "Handwriting", "LSST", "NATOPS")
SHORT = (*BAYDOGAN_9, *UEA)
LONG = ("BinaryHeartbeat", "CatsDogs", "BonnEEG", "CWRU", "ESC10", "HeartPCGECG")
LONG_UCR = ("PigCVP", "ACSF1")
UCR = tuple(published.UCR.index)
EEG = ("P300s1", "N170s1", "SSAEP")
FIELD = (*EEG, "MyoFemale0", "MyoMale0")
UNSEEN = ("PLAID", "BasicMotions")
FEW = ("CharacterTrajectories", "Epilepsy", "JapaneseVowels", "Libras", "NATOPS")


class Split(NamedTuple):
    cases: list[np.ndarray]
    labels: np.ndarray


def load(name: str, folder: Path) -> tuple[Split, Split]:
    """Return train and test from NAME.npz or NAME.mat in `folder`, or else through sktime."""
    folder = folder / "field" if name in FIELD else folder
    for suffix, reader in ((".npz", _from_npz), (".mat", _from_mat)):
        if (path := folder / f"{name}{suffix}").exists():
            return reader(path, "train"), reader(path, "test")
    return _from_sktime(name, "train"), _from_sktime(name, "test")


def groups(name: str, folder: Path) -> np.ndarray | None:
    """Return the run or the round of each training case, where the set has them."""
    if name not in FIELD:
        return None
    with np.load(folder / "field" / f"{name}.npz") as file:
        return file["group_train"]


def _from_npz(path: Path, split: str) -> Split:
    with np.load(path) as file:
        X, lengths, y = (file[f"{part}_{split}"] for part in ("X", "len", "y"))
    return Split([x[:, :n].astype(np.float32) for x, n in zip(X, lengths, strict=True)], y)


def _from_mat(path: Path, split: str) -> Split:
    mts = loadmat(path, simplify_cells=True)["mts"]
    cases = [np.atleast_2d(case).astype(np.float32) for case in mts[split]]
    return Split(cases, mts[f"{split}labels"].astype(str))


def _from_sktime(name: str, split: str) -> Split:
    X, y = load_UCR_UEA_dataset(name, split=split, return_type="nested_univ")
    return Split([np.stack(list(row)).astype(np.float32) for row in X.to_numpy()], np.asarray(y))


def halves(split: Split, fold: int) -> tuple[Split, Split]:
    """Cut a training split into stratified halves. Folds 0 and 1 swap the same two halves."""
    order = np.random.default_rng(fold // 2).permutation(len(split.labels))
    order = order[np.argsort(split.labels[order], kind="stable")]
    first, second = (
        Split([split.cases[i] for i in order[start::2]], split.labels[order[start::2]])
        for start in (fold % 2, 1 - fold % 2)
    )
    return first, second


def few(split: Split, per_class: int, seed: int) -> Split:
    rng = np.random.default_rng(seed)
    classes = [np.flatnonzero(split.labels == label) for label in np.unique(split.labels)]
    chosen = np.concatenate([rng.permutation(members)[:per_class] for members in classes])
    return Split([split.cases[i] for i in chosen], split.labels[chosen])


def padded(cases: list[np.ndarray], length: int) -> np.ndarray:
    """Return a 3D array, padded with zeros, for peers that need equal lengths."""
    return np.stack([np.pad(case, ((0, 0), (0, length - case.shape[1]))) for case in cases])
