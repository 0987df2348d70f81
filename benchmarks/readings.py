"""Data with its own times: intensive care records, and short sets with most readings removed."""

import time
import tracemalloc
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from gtnkron import GTNClassifier, from_table

from . import datasets, peers
from .tasks import Run, run_all
from .timing import side_by_side

KEYS = {"case": "stay", "time": "minute", "channel": "variable", "value": "value"}
OURS: dict[str, dict[str, Any]] = {"GTN": {}, "no training": {"max_epochs": 0}}
THINNED, KEPT = ("Epilepsy", "NATOPS", "UWave"), 0.3
RUNS = [
    *(Run("P12", model, 0) for model in ("boosting", *OURS)),
    *(Run(name, m, seed) for name in THINNED for m in ("MiniRocket", *OURS) for seed in range(3)),
    *(Run(f"P12 × {factor}", "cost", 0) for factor in (1, 10)),
]


def main(args: Namespace) -> None:
    runs = [run for run in RUNS if run.model in (args.models or [run.model])]
    run_all("readings", runs, score, args)


def score(run: Run, args: Namespace) -> dict[str, Any]:
    torch.set_num_threads(args.threads)
    experiment = {"P12": mortality, **dict.fromkeys(THINNED, thinned)}.get(run.dataset, cost)
    with threadpool_limits(args.threads):
        GTNClassifier(max_epochs=1).fit(np.eye(8), np.arange(8) % 2)  # Imports.
        return run._asdict() | {"predict_s": 0} | experiment(run, args)


def _ours(run: Run, args: Namespace) -> GTNClassifier:
    params = OURS[run.model] | ({"max_epochs": 1} if args.tiny else {})
    return GTNClassifier(**params, random_state=run.seed, device=args.device)


def p12(folder: Path) -> pd.DataFrame:
    """Return the long table, with each stay's static columns and outcome on all of its rows."""
    file = dict(np.load(folder / "tasks" / "P12.npz"))
    rows = pd.DataFrame({name: file[name] for name in KEYS.values()})
    rows["variable"] = file["variable_names"][rows["variable"]]
    stays = pd.DataFrame(file["static"], columns=file["static_names"]).assign(died=file["y"])
    stays["ICUType"] = stays["ICUType"].astype("category")
    return rows.merge(stays.rename_axis("stay").reset_index(), how="right")


def summaries(rows: pd.DataFrame) -> pd.DataFrame:
    by_variable = rows.sort_values("minute", kind="stable").groupby(["stay", "variable"])["value"]
    table = by_variable.agg(["first", "last", "min", "max", "mean", "std", "count"]).unstack()
    static = rows.drop(columns=["minute", "variable", "value", "died"]).groupby("stay").first()
    return static.astype(float).join(table.set_axis(table.columns.map(" ".join), axis=1))


def mortality(run: Run, args: Namespace) -> dict[str, float]:
    """A fold's time includes making its cases from the table: summaries, or `from_table`."""
    rows, start = p12(args.data), time.perf_counter()
    X = (
        summaries(rows)
        if run.model == "boosting"
        else from_table(rows, **KEYS).drop(columns="died")
    )
    prepared, y = time.perf_counter(), rows.groupby("stay")["died"].first().to_numpy()
    boosting = HistGradientBoostingClassifier(
        max_depth=4, learning_rate=0.03, max_iter=300, early_stopping=False, random_state=0
    )
    risks = np.zeros(len(y))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(y, y):
        model = boosting if run.model == "boosting" else _ours(run, args)
        risks[test] = model.fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])[:, 1]
    return {
        "AUROC": 100 * roc_auc_score(y, risks),
        "AUPRC": 100 * average_precision_score(y, risks),
        "fit_s": prepared - start + (time.perf_counter() - prepared) / 5,
    }


def thinned(run: Run, args: Namespace) -> dict[str, float]:
    """Each channel keeps 30% of its readings, at times that are off by up to 0.3 of a step."""
    (train, test), rng = datasets.load(run.dataset, args.data), np.random.default_rng(run.seed)
    length = max(case.shape[1] for case in train.cases + test.cases)

    def thin(values: np.ndarray) -> pd.Series:
        kept = np.sort(rng.permutation(len(values))[: round(KEPT * len(values))])
        return pd.Series(values[kept], kept + rng.uniform(-0.3, 0.3, len(kept)))

    def interpolated(X: pd.DataFrame) -> np.ndarray:
        steps = np.arange(length)
        return np.array([[np.interp(steps, c.index, c) for c in row] for row in X.to_numpy()], "f4")

    X, X_test = (
        pd.DataFrame([dict(enumerate(map(thin, x))) for x in s.cases]) for s in (train, test)
    )
    model = peers.minirocket(run.seed) if run.model == "MiniRocket" else _ours(run, args)
    if run.model == "MiniRocket":
        X, X_test = interpolated(X), interpolated(X_test)
    start = time.perf_counter()
    accuracy = 100 * model.fit(X, train.labels).score(X_test, test.labels)
    return {"accuracy": accuracy, "fit_s": time.perf_counter() - start}


def cost(run: Run, args: Namespace) -> dict[str, float]:
    """Copies of P12 get new ids and slightly other values. The peak counts only numpy's arrays."""
    rows, factor = p12(args.data), int(run.dataset.split()[-1])
    y = np.tile(rows.groupby("stay")["died"].first(), factor)
    rows = rows[list(KEYS.values())].dropna().astype({"variable": "category"})
    copies = [
        rows.assign(stay=rows.stay + len(y) // factor * i, value=rows.value * (1 + i / 1e3))
        for i in range(factor)
    ]
    rows = pd.concat(copies, ignore_index=True)
    ours, pivot = side_by_side(
        lambda: from_table(rows, **KEYS),
        lambda: rows.pivot_table("value", ["stay", "minute"], "variable"),
    )
    X, start = from_table(rows, **KEYS), time.perf_counter()
    model = GTNClassifier(max_epochs=0, random_state=0).fit(X, y[X.index])
    fit_s = time.perf_counter() - start
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return {"from_table, s": ours, "pivot_table, s": pivot, "fit_s": fit_s, "peak, MB": peak}


def tables(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    if len(own := runs[runs.dataset == "P12"]):
        table = own.set_index("model")[["AUROC", "AUPRC", "fit_s"]]
        yield "readings-p12", table.rename(columns={"fit_s": "a fold, s"})
    if len(own := runs[runs.dataset.isin(THINNED)]):
        table = own.pivot_table("accuracy", "dataset", "model")
        table.loc["mean"] = table.mean()
        yield "readings-thinned", table
    if len(own := runs[runs.model == "cost"]):
        table = own.set_index("dataset")[["from_table, s", "pivot_table, s", "fit_s", "peak, MB"]]
        yield "readings-cost", table.rename(columns={"fit_s": "fit, s"})
