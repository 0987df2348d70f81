"""Regression, several labels and large data beside their peers, and what attention adds."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.metrics import f1_score, root_mean_squared_error
from threadpoolctl import threadpool_limits

import gtnkron

from . import peers, store, task_data


class Run(NamedTuple):
    dataset: str
    model: str
    seed: int


# The network alone, by its layers of attention, on the sets with the most cases.
DEPTHS = {
    f"n_layers={n}": partial(gtnkron.GTNClassifier, ridges=False, n_layers=n) for n in range(3)
}
LARGE = ("MITBIH", "ArabicDigits", "LSST", "HAPT windows")

OURS: dict[str, Callable[..., Any]] = {
    "GTNClassifier": gtnkron.GTNClassifier,
    "GTNRegressor": gtnkron.GTNRegressor,
    "KronTimeRegressor": gtnkron.KronTimeRegressor,
    **DEPTHS,
}
PEERS: dict[str, Callable[..., Any]] = {
    "MiniRocket": peers.minirocket,
    "MiniRocket for each label": peers.MiniRocketPerLabel,
    "MiniRocket regressor": peers.minirocket_regressor,
    "extra trees on mean and slope": peers.trees_on_trends,
}
REGRESSORS = ["GTNRegressor", "KronTimeRegressor", "MiniRocket regressor"]
MODELS = {
    "HAPT stretches": ["GTNClassifier", "MiniRocket for each label"],
    "HAPT windows": ["GTNClassifier", "MiniRocket"],
    # MiniRocket's features of these 72,000 windows would take 3 GB, and its ridge far more.
    "HAPT dense windows": ["GTNClassifier"],
    # MiniRocket's ridge had not finished with these 17,731 windows after a quarter of an hour.
    "C-MAPSS": [*REGRESSORS[:2], "extra trees on mean and slope"],
    "Covid3Month": REGRESSORS,
    "CardanoSentiment": REGRESSORS,
    "Tecator": REGRESSORS,
}
RUNS = [
    Run(dataset, model, seed)
    for seed in range(3)
    for dataset, names in [*MODELS.items(), *((name, list(DEPTHS)) for name in LARGE)]
    for model in names
    if model in OURS or seed == 0
]


def run_all(name: str, runs: list[Any], score: Callable[..., Any], args: Namespace) -> None:
    path = args.results / f"{name}{store.suffix(args.device)}.jsonl"
    seeds = [0] if args.tiny else args.seeds
    runs = [run for run in runs if run.dataset in (args.datasets or [run.dataset])]
    runs = [run for run in runs if run.seed in (seeds or [run.seed])]
    jobs = (delayed(score)(run, args) for run in store.remaining(path, runs, args.jobs))
    for row in Parallel(args.jobs, return_as="generator_unordered")(jobs):
        store.append(path, row, args.device)
        print(row, flush=True)


def main(args: Namespace) -> None:
    run_all("tasks", RUNS, score, args)


def score(run: Run, args: Namespace) -> dict[str, Any]:
    torch.set_num_threads(args.threads)
    load = task_data.LOADERS[run.dataset]
    (X, y), (X_test, y_test) = (load(args.data, split) for split in ("train", "test"))

    def make(**params: Any) -> Any:
        if run.model in PEERS:
            return PEERS[run.model](random_state=run.seed)
        return OURS[run.model](random_state=run.seed, device=args.device, **params)

    few = slice(None, None, max(1, len(X) // 20))
    toy = np.eye(len(X[few]), 2, dtype=int) if run.dataset == "HAPT stretches" else y[few]
    # C-MAPSS's windows are held out by engine.
    is_grouped = run.dataset == "C-MAPSS" and run.model in OURS
    options = {"groups": task_data.cmapss_engines(args.data)} if is_grouped else {}
    with threadpool_limits(args.threads):
        make(max_epochs=1).fit(X[few], toy).predict(X[few])  # Imports and compilation.
        start = time.perf_counter()
        model = make(**{"max_epochs": 1} if args.tiny else {}).fit(X, y, **options)
        fitted = time.perf_counter()
        predicted = model.predict(X_test)
        times = {"fit_s": fitted - start, "predict_s": time.perf_counter() - fitted}
    if y.dtype.kind == "f":
        scores = {"RMSE": root_mean_squared_error(y_test, predicted)}
        if run.model in OURS:
            low, high = model.predict_interval(X_test).T
            covered, by_target = (
                (low <= y_test) & (y_test <= high),
                np.argsort(y_test, kind="stable"),
            )
            thirds = [
                100 * third.mean() for third in np.array_split(covered[by_target], min(3, len(low)))
            ]
            scores |= {"coverage": 100 * covered.mean(), "coverage by thirds": thirds}
        return run._asdict() | times | scores
    scores = {
        "accuracy": 100 * np.mean(y_test == predicted),
        "macro F1": 100 * f1_score(y_test, predicted, average="macro", zero_division=0),
    }
    return run._asdict() | times | scores
