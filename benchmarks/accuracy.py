"""Fit and score models on datasets, skipping the runs that are already stored."""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterable
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from gtnkron import KronTimeClassifier, UnusableInputWarning

from . import ablations, datasets, field, models, store
from .datasets import BAYDOGAN_9, FEW, FIELD, LONG, SHORT, UCR, UNSEEN, Split


class Run(NamedTuple):
    dataset: str
    model: str
    seed: int
    scored_on: str
    """Either "validation", "test", or the test split after training on "four a class"."""


def grid(sets: Iterable[str], names: Iterable[str], seeds: int = 3, on: str = "test") -> list[Run]:
    return [Run(*run, on) for run in product(sets, names, range(seeds))]


TABLE_2 = ("CharacterTrajectories", "ECG", "JapaneseVowels", "Libras", "Wafer")
ABLATION_SHORT = ("ECG", "Handwriting", "Libras", "NATOPS", "UWave")
ABLATION_LONG = ("ACSF1", "BinaryHeartbeat", "BonnEEG", "CatsDogs", "PigCVP")

EXPERIMENTS = {
    # Seed 0 of each default beside its peers. These runs give the timings.
    "peers": grid(SHORT, ["GTN", "MiniRocket", "MultiRocket-Hydra"], 1)
    + grid(LONG, ["KronTime", "MiniRocket"], 1),
    "ucr-peers": grid(
        UCR, ["GTN", "KronTime", "no training", "MiniRocket", "MultiRocket-Hydra"], 1
    ),
    "ucr": grid(UCR, ["GTN", "GTN, no ridges", "KronTime", "no training"]),
    "ucr-ablation": grid(UCR, ["no training", *models.ENCODER_ABLATIONS], 1),
    "field": grid(FIELD, ["field's method", "MiniRocket"], 1) + grid(FIELD, ["GTN"]),
    # The default's two halves, each alone.
    "parts": grid([*SHORT, *FIELD, *LONG], ["no training"], 1)
    + grid(FIELD, ["GTN, no ridges"], 1)
    + grid(SHORT, ["GTN, no ridges"])
    + grid(LONG, ["KronTime, no ridges"]),
    "few": grid(FEW, ["GTN", "MiniRocket"], on="four a class"),
    "defaults": grid(SHORT, ["GTN"]) + grid(LONG, ["KronTime"]),
    "unseen": grid(UNSEEN, ["GTN", "KronTime", "MiniRocket"]),
    "ablation": grid(ABLATION_SHORT, ["GTN network", *models.GTN_ABLATIONS], 4, "validation")
    + grid(ABLATION_LONG, ["KronTime network", *models.KRONTIME_ABLATIONS], 4, "validation"),
    "gtn-table1": grid(BAYDOGAN_9, ["GTN"])
    + grid(["JapaneseVowels", "Libras", "ECG"], ["GTN paper"], 1),
    "gtn-table2": grid(TABLE_2, models.GTN_VARIANTS),
    "krontime-table1": grid(LONG, ["KronTime network", "KronTime batched", "KronTime full"])
    + grid(LONG, ["1-NN"], 1)
    + grid(["BonnEEG", "CatsDogs", "BinaryHeartbeat"], ["KronTime paper"], 1)
    + grid(["BonnEEG"], ["KronTime paper full"], 1),
    "krontime-figure3": grid(["CWRU"], models.DECOMPOSITIONS, 1),
    # These take hours on a CPU.
    "recipes": grid(LONG, ["KronTime paper flattened"], 1)
    + grid(["KickvsPunch", "UWave"], ["GTN paper"], 1),
}


def main(args: Namespace) -> None:
    path = args.results / f"accuracy{store.suffix(args.device)}.jsonl"
    runs = [run for name in args.experiments for run in EXPERIMENTS[name]]
    if args.models:
        runs = [run for run in runs if run.model in args.models] or [
            run._replace(model=model) for run in runs for model in args.models
        ]
    if args.datasets:
        runs = [run._replace(dataset=name) for name in args.datasets for run in runs]
    if args.seeds:
        runs = [run for run in runs if run.seed in args.seeds]
    if args.tiny:
        runs = [run._replace(dataset="UnitTest", seed=0) for run in runs]
    jobs = (delayed(score)(run, args) for run in store.remaining(path, runs, args.jobs))
    for row in Parallel(args.jobs, return_as="generator_unordered")(jobs):
        store.append(path, row, args.device)
        print(*(row[key] for key in Run._fields), f"{row['accuracy']:.1f}%", sep=" | ", flush=True)


def score(run: Run, args: Namespace) -> dict[str, Any]:
    torch.set_num_threads(args.threads)
    train, test = _splits(run, args)
    X_train, X_test = train.cases, test.cases
    make, options = models.MODELS[run.model], {}
    model = make(run.dataset) if make is field.method else make(random_state=run.seed)
    warnings.filterwarnings("ignore", category=UnusableInputWarning)  # The rows count them.
    if run.model in models.PEERS:
        length = max(case.shape[1] for case in X_train + X_test)
        X_train, X_test = datasets.padded(X_train, length), datasets.padded(X_test, length)
        if make is not field.method:
            _warm_up(run.model, X_train.shape[1] > 1, "cpu")
    else:
        options["groups"] = datasets.groups(run.dataset, args.data)
        model.set_params(device=args.device)
        if args.tiny:
            model.set_params(
                max_epochs=int(model.max_epochs != 0),
                d_model=16,
                d_ff=16,
                n_layers=min(model.n_layers, 1),
            )
        _warm_up("KronTime" if isinstance(model, KronTimeClassifier) else "GTN", True, args.device)
    with threadpool_limits(args.threads):
        start = time.perf_counter()
        model.fit(X_train, train.labels, **options)
        fitted = time.perf_counter()
        probabilities = model.predict_proba(X_test)
        predicted = time.perf_counter()
    truth = test.labels[:, None] == model.classes_
    row = run._asdict() | {
        "threads": args.threads,
        "n_scored": len(truth),
        "accuracy": 100 * truth[np.arange(len(truth)), probabilities.argmax(1)].mean(),
        "confidence": 100 * float(probabilities.max(1).mean()),
        "log_loss": float(-np.log((probabilities * truth).sum(1).clip(min=1e-15)).mean()),
        "fit_s": fitted - start,
        "predict_s": predicted - fitted,
    }
    if run.dataset in datasets.EEG:  # MiniRocket's probabilities are only zeros and ones.
        ranked = (
            model.pipeline_.decision_function(X_test)
            if run.model == "MiniRocket"
            else probabilities[:, 1]
        )
        row["AUC"] = 100 * roc_auc_score(truth[:, 1], ranked)
    if run.model in ("GTN", "KronTime"):
        with warnings.catch_warnings(action="ignore"):  # Too few cases give full sets.
            sets = model.predict_set(X_test)
        row["coverage"], row["set size"] = 100 * (sets & truth).any(1).mean(), sets.sum(1).mean()
        row["cv_score"] = 100 * getattr(model, "cv_score_", np.nan)
        row |= ablations.parts(model, X_test, test.labels)
    history = getattr(model, "history_", None) or [{}]
    curves = ("train_loss", "valid_loss", "valid_acc") if "valid_loss" in history[0] else ()
    return row | {key: [round(epoch[key], 4) for epoch in history] for key in curves}


def _splits(run: Run, args: Namespace) -> tuple[Split, Split]:
    train, test = datasets.load(run.dataset, args.data)
    if run.scored_on == "validation":
        return datasets.halves(train, run.seed)
    if run.scored_on == "four a class":
        return datasets.few(train, 4, run.seed), test
    return train, test


@cache
def _warm_up(name: str, multivariate: bool, device: str) -> None:
    """Get imports and just-in-time compilation out of the timings."""
    length = 1024 if name == "KronTime" else 40
    X = np.random.default_rng(0).normal(size=(8, 1 + multivariate, length)).astype(np.float32)
    model = models.MODELS[name](random_state=0)
    if name not in models.PEERS:
        model.set_params(max_epochs=2, device=device)
    model.fit(X, np.arange(8) % 2).predict_proba(X)
