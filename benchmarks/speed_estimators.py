"""Time and memory of fit and predict. Each function yields a table's rows."""

import cProfile
import pstats
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from joblib import parallel_config
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback

from gtnkron import GTNClassifier, KronTimeClassifier, KronTimeSegmenter
from gtnkron.model.screen import Screen

from . import datasets, peers
from .speed_networks import Rows
from .timing import cap_private_memory, isolated, peak_bytes, reset_peak, seconds, side_by_side

CLASSES = {"GTN": GTNClassifier, "KronTime": KronTimeClassifier}
WIDE = {"d_model": 512, "n_heads": 8, "d_ff": 2048, "n_layers": 4, "stride": 32, "batch_size": 32}


def make(name: str, args: Namespace, **params: Any) -> Any:
    tiny = {"max_epochs": 1} if args.tiny else {}
    return CLASSES[name](device=args.device, random_state=0, **params | tiny)


def hums(n_cases: int, n_channels: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Noise, with a hum in every other case."""
    X = np.random.default_rng(0).standard_normal((n_cases, n_channels, length), np.float32)
    X[1::2] += np.sin(np.arange(length, dtype=np.float32))
    return X, np.arange(n_cases) % 2


def inception(args: Namespace) -> Rows:
    """InceptionTime is timed for a few epochs, and scaled to the 1,500 of its defaults."""
    for name in ["UnitTest"] if args.tiny else ["JapaneseVowels", "NATOPS", "Handwriting"]:
        cases, y = datasets.load(name, args.data)[0]
        X = datasets.padded(cases, max(case.shape[1] for case in cases))
        fits = [partial(peers.inception_time(0, num_epochs=n).fit, X, y) for n in (1, 3)]
        one, three = side_by_side(*fits, repeats=1)
        theirs = (three - one) / 2 * peers.inception_time(0).num_epochs
        ours = seconds(partial(make("GTN", args).fit, cases, y))
        yield {"dataset": name, "InceptionTime, s": theirs, "GTN, s": ours, "ratio": theirs / ours}


def overhead(args: Namespace) -> Rows:
    """The profiler slows Python and not torch, so this overstates the share outside the steps."""
    work = {"augment", "_outputs", "get_loss", "backward", "wrapper"}  # The last is Optimizer.step.
    callers = {"batches", "train_step_single", "step"}
    for name, dataset in (("GTN", "JapaneseVowels"), ("KronTime", "BinaryHeartbeat")):
        train = datasets.load("UnitTest" if args.tiny else dataset, args.data)[0]
        make(name, args, max_epochs=1).fit(*train)
        profile = cProfile.Profile()
        total = seconds(partial(profile.runcall, make(name, args, pretrained=False).fit, *train))
        inside = sum(
            times[3]
            for (_, _, function), (*_, calls) in pstats.Stats(profile).stats.items()
            for (file, _, caller), times in calls.items()
            if (function in work and caller in callers and "adam" not in Path(file).name)
            and "optimizers" not in file
        )
        outside = total - inside
        yield {
            "model": name,
            "dataset": dataset,
            "fit, ms": 1e3 * total,
            "outside, ms": 1e3 * outside,
            "outside, %": 100 * outside / total,
        }


def replay(args: Namespace) -> Rows:
    """What CUDA graphs and mixed precision gain. Any callback switches the graphs off."""
    trials = {
        "GTN": ("GTN", "JapaneseVowels", {}),
        "KronTime": ("KronTime", "BinaryHeartbeat", {}),
        "KronTime, wide": ("KronTime", "BinaryHeartbeat", WIDE),
    }
    ways = {
        "fit": {},
        "with a callback": {"callbacks": [Callback()]},
        "bf16": {"precision": "bf16"},
    }
    for title, (name, dataset, params) in trials.items():
        train = datasets.load("UnitTest" if args.tiny else dataset, args.data)[0]
        row: dict[str, Any] = {"model": title, "dataset": dataset}
        for way, changes in ways.items():
            clf = make(name, args, **params | changes)
            clone(clf).set_params(max_epochs=2).fit(*train)
            row[f"{way}, s"] = seconds(partial(clf.fit, *train))
        yield row


def latency(args: Namespace) -> Rows:
    for name, shape in (("GTN", (12, 29)), ("KronTime", (1, 16_384))):
        X, y = hums(8, *shape)
        clf = make(name, args, max_epochs=1, pretrained=False).fit(X, y)
        forward = torch.inference_mode()(clf.nets_[0].module_)
        calls = (
            partial(forward, torch.tensor(X[:1], device=args.device)),
            partial(clf.predict_proba, X[:1]),
        )
        bare, whole = (1e3 * time for time in side_by_side(*calls, repeats=300))
        yield {
            "model": name,
            "network, ms": bare,
            "predict_proba, ms": whole,
            "added, ms": whole - bare,
        }


def checks(args: Namespace) -> Rows:
    """What the search for faulty sensors adds to a prediction."""
    for name, dataset in (("GTN", "NATOPS"), ("GTN", "ArabicDigits"), ("KronTime", "HeartPCGECG")):
        train, test = datasets.load("UnitTest" if args.tiny else dataset, args.data)
        predict = partial(make(name, args, max_epochs=1).fit(*train).predict_proba, test.cases)
        unchecked = patch.object(Screen, "_is_suspect", lambda *_: False)(predict)
        whole, bare = side_by_side(predict, unchecked, repeats=7)
        yield {"dataset": dataset, "predict, ms": 1e3 * whole, "added, %": 100 * (whole / bare - 1)}


def channels(args: Namespace) -> Rows:
    for n_channels in (3, 300) if args.tiny else (100, 1000, 3000):
        clf = make("GTN", args, max_epochs=2, pretrained=False)
        epoch, megabytes = isolated(args.device, _epoch, clf, (32, n_channels, 50))
        yield {"channels": n_channels, "epoch, s": epoch, "peak MB": megabytes}


def segment(args: Namespace) -> Rows:
    for n_steps in (10**4,) if args.tiny else (10**6, 10**7):
        yield {"steps": n_steps} | isolated(args.device, _segment, args.device, n_steps)


def _segment(device: str, n_steps: int) -> dict[str, float]:
    (x,), _ = hums(1, 3, n_steps)
    segmenter = KronTimeSegmenter(max_epochs=1, device=device, random_state=0)
    segmenter.fit([x[:, :10_000]], [np.arange(10_000) // 200 % 2])
    before = reset_peak(device)
    time = seconds(partial(segmenter.predict, [x]))
    return {"predict, s": time, "peak MB": (peak_bytes(device) - before) / 1e6}


def ragged(args: Namespace) -> Rows:
    """The long sets, with each case cut to a random length from 1,000 to 20,000 steps."""
    rng = np.random.default_rng(0)
    for name in (
        ["UnitTest"] if args.tiny else ["BinaryHeartbeat", "CatsDogs", "ESC10", "HeartPCGECG"]
    ):
        train, test = datasets.load(name, args.data)
        cut = [[x[:, : rng.integers(1000, 20_001)] for x in s.cases] for s in (train, test)]
        longest = max(x.shape[1] for x in cut[0] + cut[1])
        trials = {
            "KronTime": (make("KronTime", args), *cut),
            "MiniRocket": (peers.minirocket(0), *(datasets.padded(X, longest) for X in cut)),
        }
        row: dict[str, Any] = {"dataset": name}
        for title, (clf, X, X_test) in trials.items():
            clone(clf).fit(*hums(4, len(X[0]), 20))  # Imports and compilation.
            row[f"{title} fit, s"] = seconds(partial(clf.fit, X, train.labels))
            row[f"{title} accuracy"] = 100 * clf.score(X_test, test.labels)
        yield row


def growth(args: Namespace) -> Rows:
    n_cases, length = (4, 256) if args.tiny else (128, 4096)
    fixed = {"patch_size": 64, "batch_size": 8, "augment": False, "max_epochs": 3}
    trials = {
        "GTN, 10× the cases": ("GTN", {"max_epochs": 3}, (4 * n_cases, 6, 100), (10, 1, 1)),
        "KronTime, 10× the cases": ("KronTime", fixed, (n_cases, 1, length), (10, 1, 1)),
        "KronTime, 10× the length": ("KronTime", fixed, (n_cases, 1, length), (1, 1, 10)),
    }
    for title, (name, params, shape, factors) in trials.items():
        shapes = shape, np.multiply(shape, factors)
        small, large = (
            isolated(args.device, _epoch, make(name, args, **params, pretrained=False), size)
            for size in shapes
        )
        yield {
            "trial": title,
            "epoch, s": small[0],
            "time grows": large[0] / small[0],
            "peak MB": small[1],
            "memory grows": large[1] / small[1],
        }


def _epoch(clf: Any, shape: tuple[int, int, int]) -> tuple[float, float]:
    X, y = hums(*shape)
    before = reset_peak(clf.device)
    time = min(row["dur"] for row in clf.fit(X, y).history_)
    return time, (peak_bytes(clf.device) - before) / 1e6


def million(args: Namespace) -> Rows:
    for name in CLASSES:
        length = 1000 if args.tiny else 10**6
        yield {"model": name} | isolated(args.device, _million, make(name, args), length)


def _million(clf: Any, length: int) -> dict[str, float]:
    row = _fit_and_score(clf, *hums(64, 1, length))
    return row | {"peak GB": peak_bytes(clf.device) / 1e9}


def memmap(args: Namespace) -> Rows:
    """One epoch on a 6 GB file, with the process's private memory capped at 2 GB."""
    block, y = hums(20, 1, 1000 if args.tiny else 100_000)
    with tempfile.TemporaryDirectory() as folder:
        path, repeats = Path(folder) / "X.npy", 2 if args.tiny else 750
        X = np.lib.format.open_memmap(path, "w+", block.dtype, (20 * repeats, *block.shape[1:]))
        X.reshape(repeats, *block.shape)[:] = block
        X.flush()
        clf = make("KronTime", args, max_epochs=1)
        row = isolated(args.device, _capped, clf, path, np.tile(y, repeats))
        yield {"model": "KronTime", "file, GB": path.stat().st_size / 1e9} | row


def _capped(clf: Any, path: Path, y: np.ndarray) -> dict[str, float]:
    if clf.device == "cpu":  # CUDA's driver reserves far more address space than it uses.
        cap_private_memory(2 * 10**9)
    return _fit_and_score(clf, np.load(path, mmap_mode="r"), y)


def _fit_and_score(clf: Any, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    fit, predicted = seconds(lambda: clf.fit(X, y)), []
    predict = seconds(lambda: predicted.append(clf.predict(X)))
    return {
        "fit, s": fit,
        "predict, s": predict,
        "training accuracy": 100 * np.mean(predicted == y),
    }


def grid_search(args: Namespace) -> Rows:
    """The workers' start-up is timed apart: joblib keeps them for later searches."""
    train = datasets.load("UnitTest" if args.tiny else "JapaneseVowels", args.data)[0]

    def search(n_jobs: int, **params: Any) -> float:
        grid = {"learning_rate": [1e-3, 3e-3]}
        searcher = GridSearchCV(make("GTN", args, **params), grid, cv=4, n_jobs=n_jobs, refit=False)
        return seconds(partial(searcher.fit, *train))

    with parallel_config("loky", inner_max_num_threads=args.threads):
        search(1, max_epochs=1)
        start_up = search(2, max_epochs=1)
        serial, parallel = search(1), search(2)
    yield {
        "1 job, s": serial,
        "2 jobs, s": parallel,
        "times faster": serial / parallel,
        "workers' start-up, s": start_up,
    }
