"""Labels over time on scripted recordings: as recorded, out of order, alone, and live."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits

from gtnkron import KronTimeSegmenter
from gtnkron.inputs.recordings import runs

from . import peers, task_data
from .tasks import Run, run_all

DELAYS = (0, 25, 64, 250)
# The steps in a timed update of a stream.
CHUNK = 25
# Live labels are scored at one step in this many, since a peer needs a window for each.
LIVE_EVERY = peers.OnWindows.EVERY
# The code of the activity that is most easily mistaken for another when it comes alone.
SITTING = 4

LOADERS = {"HAPT": task_data.hapt, "Myo": task_data.myo}
OURS: dict[str, dict[str, Any]] = {
    "KronTimeSegmenter": {},
    "no attention": {"n_layers": 0},
    "context=8192": {"context": 8192},
}
PEERS = {"extra trees": peers.trees_on_statistics, "MiniRocket": peers.minirocket}
RUNS = [
    Run(dataset, model, seed)
    for seed in range(3)
    for dataset in LOADERS
    for model in (OURS | PEERS if seed == 0 else OURS)
]


def main(args: Namespace) -> None:
    runs = [run for run in RUNS if run.model in (args.models or [run.model])]
    run_all("segmenting", runs, score, args)


def score(run: Run, args: Namespace) -> dict[str, Any]:
    torch.set_num_threads(args.threads)
    (X, y), (X_test, y_test) = (LOADERS[run.dataset](args.data, s) for s in ("train", "test"))

    def make(**params: Any) -> Any:
        if run.model in PEERS:
            return peers.OnWindows(partial(PEERS[run.model], run.seed))
        return KronTimeSegmenter(
            random_state=run.seed, device=args.device, **OURS[run.model] | params
        )

    with threadpool_limits(args.threads):
        make(max_epochs=1).fit(X[:1], y[:1]).predict(X[:1])  # Imports and compilation.
        model = make(**{"max_epochs": 1} if args.tiny else {})
        _, fit_s = _timed(model.fit, X, y)
        predicted, predict_s = _timed(model.predict, X_test)
        scores = dict(_offline(model, predicted, X_test, y_test, run.dataset))
        scores["far too short"] = _far_too_short(predicted, y)
        if (held_out := getattr(model, "cv_score_", None)) is not None:
            scores["cv_score_"] = 100 * held_out
        if run.model in PEERS or not OURS[run.model]:
            scores["update, ms"] = _update_ms(model, X_test[0])
            for delay in DELAYS[2:3] if args.tiny else DELAYS:
                truth = [labels[::LIVE_EVERY] for labels in y_test]
                scores[f"delay {delay}"] = _accuracy(_live(model, X_test, delay), truth)
    return run._asdict() | {"fit_s": fit_s, "predict_s": predict_s} | scores


def _timed(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """Use the process's CPU time, which other work on the machine affects least."""
    start = time.process_time()
    return function(*args), time.process_time() - start


def _labelled(predicted: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    predicted, y = np.concatenate(predicted), np.concatenate(y)
    return y[~np.isnan(y)], predicted[~np.isnan(y)]


def _accuracy(predicted: Any, y: Any) -> float:
    return 100 * float(np.mean(np.equal(*_labelled(predicted, y))))


def cut_bouts(x: np.ndarray, labels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut a recording into its runs of one label, and drop what is unlabelled."""
    edges = runs(np.nan_to_num(labels, nan=-1))[1:-1]
    parts = zip(np.split(x, edges, 1), np.split(labels, edges), strict=True)
    return [part for part in parts if not np.isnan(part[1][0])]


def _offline(model: Any, predicted: Any, X: Any, y: Any, name: str) -> Iterator[tuple[str, float]]:
    yield "as recorded", _accuracy(predicted, y)
    yield "macro F1", 100 * f1_score(*_labelled(predicted, y), average="macro")
    rng, bouts = np.random.default_rng(0), list(map(cut_bouts, X, y, strict=True))
    shuffled = [[own[i] for i in rng.permutation(len(own))] for own in bouts]
    X, y = ([np.hstack([bout[part] for bout in own]) for own in shuffled] for part in (0, 1))
    yield "bouts shuffled", _accuracy(model.predict(X), y)
    X, y = ([bout[part] for own in bouts for bout in own] for part in (0, 1))
    truth, alone = _labelled(model.predict(X), y)
    yield "each bout alone", 100 * float(np.mean(truth == alone))
    if name == "HAPT":
        yield "sitting alone", 100 * float(np.mean(alone[truth == SITTING] == SITTING))


def _far_too_short(predicted: Any, y: Any) -> int:
    """Count the inner segments under a quarter as long as their class's shortest in training."""

    def sizes(recordings: Any, kept: slice) -> pd.Series:
        edges = [runs(np.nan_to_num(labels, nan=-1)) for labels in recordings]
        pairs = zip(recordings, edges, strict=True)
        return pd.concat(pd.Series(np.diff(e), labels[e[:-1]]).iloc[kept] for labels, e in pairs)

    shortest, found = sizes(y, slice(None)).groupby(level=0).min(), sizes(predicted, slice(1, -1))
    return int((found.to_numpy() < shortest[found.index].to_numpy() / 4).sum())


def _live(model: Any, X: Any, delay: int) -> list[np.ndarray]:
    """A stream's labels do not depend on the size of its chunks, so it takes each as one."""
    if isinstance(model, peers.OnWindows):
        return model.live(X, delay)
    stream = model.stream(delay=delay)
    return [np.concatenate([stream.update(x), stream.flush()])[::LIVE_EVERY] for x in X]


def _update_ms(model: Any, x: np.ndarray) -> float:
    """Return the mean time of an update at a delay of 64 steps, or of a peer's one window."""
    if isinstance(model, peers.OnWindows):
        update = model.classifier.predict
        chunks = task_data.windows(x, task_data.WINDOW, CHUNK)[:50, None].copy()
    else:
        update, chunks = model.stream(delay=64).update, task_data.windows(x, CHUNK, CHUNK)[:400]
    update(chunks[0])  # Compilation.
    return 1000 * _timed(lambda: [update(chunk) for chunk in chunks[1:]])[1] / len(chunks[1:])


def tables(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield means over the seeds, with a row for each model on each set."""
    columns = {
        "conditions": [
            "as recorded",
            "macro F1",
            "bouts shuffled",
            "each bout alone",
            "sitting alone",
            "far too short",
            "fit_s",
        ],
        "live": [*(f"delay {delay}" for delay in DELAYS), "update, ms"],
    }
    names = (rows.dataset + ": " + rows.model).rename("model")
    order = [f"{dataset}: {model}" for dataset in LOADERS for model in OURS | PEERS]
    for name, shown in columns.items():
        means = rows.reindex(columns=shown).groupby(names).mean().reindex(order).dropna(how="all")
        means = means.rename(columns={"fit_s": "fit, s"})
        if "far too short" in means:
            means["far too short"] = means["far too short"].map("{:.0f}".format)
        yield f"segmenting-{name}", means
