"""Time and memory of fit and predict. Each function yields a table's rows."""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from joblib import parallel_config
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback

from gtnkron import GTNClassifier, KronTimeClassifier, KronTimeSegmenter

from . import datasets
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
    """One case, through a default model of a real set."""
    for name, dataset in (("GTN", "NATOPS"), ("GTN", "CricketX"), ("KronTime", "CatsDogs")):
        train, test = datasets.load("UnitTest" if args.tiny else dataset, args.data)
        clf = make(name, args, **{"pretrained": False} if args.tiny else {}).fit(*train)
        x, options = test.cases[0][None].astype(np.float32), onnxruntime.SessionOptions()
        options.intra_op_num_threads = args.threads
        with tempfile.TemporaryDirectory() as folder:
            clf.to_onnx(path := Path(folder) / "model.onnx")
            session = onnxruntime.InferenceSession(path, options)
        inputs = {"series": x, "lengths": np.array([x.shape[2]])}
        calls = partial(clf.predict_proba, x), partial(session.run, None, inputs)
        python, onnx = (1e3 * time for time in side_by_side(*calls, repeats=100))
        shape = f"{x.shape[1]} × {x.shape[2]:,}"
        yield {"model": name, "case": f"{dataset}, {shape}", "Python, ms": python, "ONNX, ms": onnx}
        if args.tiny:
            return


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
