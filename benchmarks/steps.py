"""A number at each step on C-MAPSS, and alarms on SKAB and HAPT, beside their peers."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.covariance import EmpiricalCovariance
from sklearn.ensemble import HistGradientBoostingRegressor, IsolationForest
from sklearn.metrics import f1_score, roc_auc_score, root_mean_squared_error
from threadpoolctl import threadpool_limits

from gtnkron import KronTimeStepRegressor, SeriesDetector

from . import segmenting, task_data
from .task_data import CYCLES, MAX_LIFE
from .tasks import Run, run_all

HEALTHY_STEPS, CHUNK = 400, 25
# HAPT's walking, upstairs, downstairs, sitting, standing and lying.
ACTIVITIES = range(1, 7)


class OnTrailingMeans:
    """A peer that scores the means of the last 30 steps. Its threshold passes 1% of training."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: list[np.ndarray]) -> OnTrailingMeans:
        rows = np.vstack([_means(x) for x in X])
        self.center, self.spread = rows.mean(0), rows.std(0) + 1e-9
        self.model.fit((rows - self.center) / self.spread)
        self.novelty_threshold_ = np.quantile(np.concatenate(self.novelty(X)), 0.99)
        return self

    def novelty(self, X: list[np.ndarray]) -> list[np.ndarray]:
        measure = getattr(self.model, "mahalanobis", lambda rows: -self.model.score_samples(rows))
        return [measure((_means(x) - self.center) / self.spread) for x in X]


def _means(x: np.ndarray) -> np.ndarray:
    return pd.DataFrame(x.T).rolling(30, min_periods=1).mean().to_numpy()


DETECTORS: dict[str, Callable[[], Any]] = {
    "SeriesDetector": SeriesDetector,
    "Mahalanobis": lambda: OnTrailingMeans(EmpiricalCovariance()),
    "isolation forest": lambda: OnTrailingMeans(IsolationForest(random_state=0)),
}
RUNS = [
    Run("C-MAPSS", "boosting on windows", 0),
    *(Run("C-MAPSS", "KronTimeStepRegressor", seed) for seed in range(3)),
    *(Run(dataset, model, 0) for dataset in ("SKAB", "HAPT") for model in DETECTORS),
]


def main(args: Namespace) -> None:
    run_all("steps", RUNS, score, args)


def score(run: Run, args: Namespace) -> dict[str, Any]:
    torch.set_num_threads(args.threads)
    experiment = {"C-MAPSS": remaining_life, "SKAB": pump, "HAPT": new_activity}[run.dataset]
    with threadpool_limits(args.threads):
        start = time.perf_counter()
        scores = experiment(run, args)
    return run._asdict() | {"fit_s": time.perf_counter() - start, "predict_s": 0} | scores


def engines(folder: Path, split: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    X, left = task_data.recordings(folder / "tasks" / "CMAPSS.npz", split)
    pairs = zip(X, left, strict=True)
    return X, [np.minimum(last + np.arange(x.shape[1])[::-1], MAX_LIFE) * 1.0 for x, last in pairs]


def _trends(x: np.ndarray) -> np.ndarray:
    """For each cycle: its number, and each sensor's last value, mean and slope over 30 cycles."""
    cut = task_data.windows(np.pad(x, ((0, 0), (CYCLES - 1, 0)), "edge"), CYCLES, 1)
    return np.c_[np.arange(len(cut)), cut[..., -1], cut.mean(2), cut @ np.linspace(-1, 1, CYCLES)]


def remaining_life(run: Run, args: Namespace) -> dict[str, float]:
    (X, y), (X_test, y_test) = (engines(args.data, split) for split in ("train", "test"))
    truth, scores, start = np.concatenate(y_test), {}, time.perf_counter()
    if run.model == "boosting on windows":
        peer = HistGradientBoostingRegressor(
            learning_rate=0.05, max_iter=200, max_depth=4, random_state=0
        )
        peer.fit(np.vstack([*map(_trends, X)]), np.concatenate(y))
        scores["fit_s"], predicted = (
            time.perf_counter() - start,
            [peer.predict(_trends(x)) for x in X_test],
        )
        scores["update, ms"] = _update_ms(
            lambda chunk: peer.predict(_trends(chunk)[-1:]), np.hstack(X_test)
        )
    else:
        epochs = 1 if args.tiny else "auto"
        model = KronTimeStepRegressor(
            max_epochs=epochs, random_state=run.seed, device=args.device
        ).fit(X, y)
        scores["fit_s"], predicted = time.perf_counter() - start, model.predict(X_test)
        low, high = np.vstack(model.predict_interval(X_test)).T
        scores["coverage"] = 100 * np.mean((low <= truth) & (truth <= high))
        scores["update, ms"] = _update_ms(model.stream().update, np.hstack(X_test))
    return scores | {
        "RMSE": root_mean_squared_error(truth, np.concatenate(predicted)),
        "RMSE at the last": root_mean_squared_error(
            *([own[-1] for own in v] for v in (y_test, predicted))
        ),
    }


def _update_ms(update: Callable[[np.ndarray], Any], x: np.ndarray) -> float:
    chunks, start = task_data.windows(x, CHUNK, CHUNK)[:400], time.process_time()
    for chunk in chunks:
        update(chunk)
    return 1000 * (time.process_time() - start) / len(chunks)


def pump(run: Run, args: Namespace) -> dict[str, float]:
    """Each step counts alone: one hit earns nothing for the rest of its fault."""
    file, truths, ratios = dict(np.load(args.data / "tasks" / "SKAB.npz")), [], []
    for recording in np.unique(file["recording"])[1:]:
        x, y = (file[key][file["recording"] == recording].T for key in ("X", "y"))
        model = DETECTORS[run.model]().fit([x[:, :HEALTHY_STEPS]])
        truths.append(y[HEALTHY_STEPS:] == 1)
        ratios.append(model.novelty([x])[0][HEALTHY_STEPS:] / model.novelty_threshold_)
    if isinstance(model, SeriesDetector):
        return _alarm_scores(truths, ratios) | {"update, ms": _update_ms(model.stream().update, x)}
    return _alarm_scores(truths, ratios)


def new_activity(run: Run, args: Namespace) -> dict[str, float]:
    """Each activity in turn is left out of training, and is the anomaly in new people's bouts."""
    train, test = (
        [
            b
            for x, y in zip(*task_data.hapt(args.data, s), strict=True)
            for b in segmenting.cut_bouts(x, y)
        ]
        for s in ("train", "test")
    )
    train, test = ([(x, y[0]) for x, y in own if y[0] in ACTIVITIES] for own in (train, test))
    truths, ratios = [], []
    for left_out in ACTIVITIES:
        model = DETECTORS[run.model]().fit([x for x, label in train if label != left_out])
        truths.append(np.concatenate([[label == left_out] * x.shape[1] for x, label in test]))
        ratios.append(
            np.concatenate(model.novelty([x for x, _ in test])) / model.novelty_threshold_
        )
    return _alarm_scores(truths, ratios)


def _alarm_scores(truths: list[np.ndarray], ratios: list[np.ndarray]) -> dict[str, float]:
    truth, is_alarm = np.concatenate(truths), np.concatenate(ratios) > 1
    return {
        "AUROC": 100 * np.mean(list(map(roc_auc_score, truths, ratios, strict=True))),
        "F1": 100 * f1_score(truth, is_alarm),
        "false alarms": 100 * is_alarm[~truth].mean(),
    }


def tables(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    columns = {
        "numbers": ["RMSE", "RMSE at the last", "coverage", "fit_s", "update, ms"],
        "alarms": ["AUROC", "F1", "false alarms", "update, ms"],
    }
    for name, shown in columns.items():
        own = runs.reindex(columns=shown).dropna(subset=shown[:1])
        means = own.groupby((runs.dataset + ": " + runs.model).rename("model"), sort=False).mean()
        yield f"steps-{name}", means.rename(columns={"fit_s": "fit, s"})
