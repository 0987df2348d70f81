"""Static columns, transfer and warm starts, each beside the model that does without."""

import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gtnkron import GTNClassifier, KronTimeClassifier, KronTimeSegmenter

from . import datasets, task_data
from .datasets import Split
from .tasks import Run, run_all

# The training cases of each new class.
SHOTS = {"AUSLAN": 2, "CricketX": 3, "ArabicDigits": 3, "ShapesAll": 3, "ESC10": 3}
# Ten seconds of HAPT.
LABELLED_STEPS = 500
Scores = dict[str, float]


def heartbeats(run: Run, folder: Path, params: dict[str, Any]) -> Scores:
    """Macro F1 on new patients."""
    file, scores = dict(np.load(folder / "field" / "MITBIH.npz")), {}

    def held(split: str) -> Any:
        beats, intervals = file[f"X_{split}"][:, 0].astype(np.float32), file[f"static_{split}"]
        if run.model == "logistic regression":
            return np.hstack([beats[:, ::4], np.log(intervals.astype(float))])
        if run.model == "beats alone":
            return beats
        return pd.DataFrame(intervals).add_prefix("interval ").assign(beat=list(beats))

    model, options = GTNClassifier(**params), {"groups": file["group_train"]}
    if run.model == "logistic regression":
        model, options = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)), {}
    X, start = held("train"), time.process_time()
    model.fit(X, file["y_train"], **options)
    scores["fit, CPU s"] = time.process_time() - start
    predicted = model.predict(held("test"))
    return {"macro F1": 100 * f1_score(file["y_test"], predicted, average="macro")} | scores


def noise(run: Run, folder: Path, params: dict[str, Any]) -> Scores:
    """Accuracy without and with ten random columns: six of numbers, and four of categories."""
    (train, test), rng = datasets.load(run.dataset, folder), np.random.default_rng(run.seed)

    def with_noise(cases: list[np.ndarray]) -> pd.DataFrame:
        columns = {f"number {i}": rng.normal(size=len(cases)) for i in range(6)}
        columns |= {
            f"one of {k}": rng.integers(k, size=len(cases)).astype(str) for k in (2, 3, 5, 20)
        }
        return pd.DataFrame(columns).assign(series=np.fromiter(cases, object))

    scores = {}
    for name, held in {"series alone": list, "with noise": with_noise}.items():
        model = GTNClassifier(**params).fit(held(train.cases), train.labels)
        scores[name] = 100 * model.score(held(test.cases), test.labels)
    return scores


def _half(split: Split, classes: np.ndarray) -> Split:
    chosen = np.flatnonzero(np.isin(split.labels, classes))
    return Split([split.cases[i] for i in chosen], split.labels[chosen])


@lru_cache(1)
def _source(dataset: str, folder: Path, **params: Any) -> Any:
    train = datasets.load(dataset, folder)[0]
    kind = KronTimeClassifier if dataset in datasets.LONG else GTNClassifier
    return kind(**params).fit(*_half(train, np.unique(train.labels)[::2]))


def transfer(run: Run, folder: Path, params: dict[str, Any]) -> Scores:
    """Accuracy on every second class, from a few cases. One source knows the other classes."""
    source = _source(run.dataset, folder, **params | {"random_state": 0})
    train, test = datasets.load(run.dataset, folder)
    new = np.unique(train.labels)[1::2]
    few, test = datasets.few(_half(train, new), SHOTS[run.dataset], run.seed), _half(test, new)
    return {
        name: 100 * type(source)(**params, pretrained=start).fit(*few).score(*test)
        for name, start in {"fresh": "auto", "pretrained": FrozenEstimator(source)}.items()
    }


def first_steps(labels: np.ndarray) -> np.ndarray:
    """Keep the first ten seconds of each activity."""
    ranks = pd.Series(labels).groupby(labels).cumcount().to_numpy()
    return np.where(ranks < LABELLED_STEPS, labels, np.nan)


def new_subject(run: Run, folder: Path, params: dict[str, Any]) -> Scores:
    """A little of each test recording in turn is labelled. The scores are on all other steps."""
    model = KronTimeSegmenter(**params, warm_start=True).fit(*task_data.hapt(folder, "train"))
    X, y = task_data.hapt(folder, "test")
    subjects = np.load(folder / "tasks" / "HAPT.npz")["subject_test"]
    before, rows = model.predict(X), []
    for i, subject in enumerate(subjects):
        given, row = first_steps(y[i]), {}
        after = deepcopy(model).fit([X[i]], [given]).predict(X)
        truths = [*y[:i], np.where(np.isnan(given), y[i], np.nan), *y[i + 1 :]]
        is_given = np.arange(len(X)) == i
        parts = {"recording": is_given, "subject": (subjects == subject) & ~is_given}
        for name, part in (parts | {"others": subjects != subject}).items():
            for when, predicted in {"before": before, "after": after}.items():
                hits = [
                    (p == t)[~np.isnan(t)].mean() for p, t in zip(predicted, truths, strict=True)
                ]
                row[f"{name} {when}"] = 100 * np.mean(hits, where=part)
        rows.append(row)
    return pd.DataFrame(rows).groupby(subjects).mean().mean().to_dict()


def new_wearer(run: Run, folder: Path, params: dict[str, Any]) -> Scores:
    """Accuracy on MyoMale0's later sessions, from MyoFemale0's model and one round of his."""
    her, him = (dict(np.load(folder / "field" / f"Myo{s}0.npz")) for s in ("Female", "Male"))
    source = GTNClassifier(**params).fit(her["X_train"], her["y_train"], groups=her["group_train"])
    rounds = np.unique(him["group_train"])
    chosen = him["group_train"] == rounds[run.seed % len(rounds)]
    one_round = him["X_train"][chosen], him["y_train"][chosen]
    models = {
        "unchanged": source,
        "warm start": deepcopy(source).set_params(warm_start=True).fit(*one_round),
        "pretrained": GTNClassifier(**params, pretrained=FrozenEstimator(source)).fit(*one_round),
        "fresh": GTNClassifier(**params).fit(*one_round),
    }
    scores = {name: 100 * m.score(him["X_test"], him["y_test"]) for name, m in models.items()}
    return scores | {
        f"her data, {name}": 100 * models[name].score(her["X_test"], her["y_test"])
        for name in ("unchanged", "warm start")
    }


HEARTBEAT_MODELS = ("with intervals", "beats alone", "logistic regression")
EXPERIMENTS: dict[str, tuple[Callable[..., Scores], tuple[str, ...]]] = {
    **dict.fromkeys(HEARTBEAT_MODELS, (heartbeats, ("MITBIH",))),
    "noise": (noise, datasets.SHORT),
    "transfer": (transfer, tuple(SHOTS)),
    "new subject": (new_subject, ("HAPT",)),
    "new wearer": (new_wearer, ("MyoMale0",)),
}
RUNS = [
    Run(dataset, model, seed)
    for model, (_, sets) in EXPERIMENTS.items()
    for dataset in sets
    for seed in range(1 if model == "logistic regression" else 3)
]


def main(args: Namespace) -> None:
    runs = [run for run in RUNS if run.model in (args.models or EXPERIMENTS)]
    run_all("knowledge", runs, score, args)


def score(run: Run, args: Namespace) -> dict[str, Any]:
    torch.set_num_threads(args.threads)
    warnings.filterwarnings("ignore", "(Cases|Recordings) ")
    params = {"random_state": run.seed, "device": args.device}
    start, experiment = time.perf_counter(), EXPERIMENTS[run.model][0]
    scores = experiment(run, args.data, params | ({"max_epochs": 1} if args.tiny else {}))
    return run._asdict() | {"fit_s": time.perf_counter() - start, "predict_s": 0, "scores": scores}


def tables(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for name, (experiment, _) in EXPERIMENTS.items():
        is_heartbeats = experiment is heartbeats
        own = runs[runs.model.isin(HEARTBEAT_MODELS if is_heartbeats else [name])]
        if len(own):
            groups = pd.DataFrame(own.scores.tolist(), own.index).groupby(
                own.model if is_heartbeats else own.dataset, sort=False
            )
            table = groups.mean()
            if experiment is noise:
                table.loc["mean"] = table.mean()
            yield (
                f"knowledge-{experiment.__name__.replace('_', '-')}",
                table.assign(runs=groups.size().astype(str)),
            )
