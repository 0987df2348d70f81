"""Accuracy, confidence and novelty when the test cases have faults that training did not."""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from gtnkron import UnusableInputWarning

from . import datasets, models
from .tasks import Run, run_all

SETS = ("Epilepsy", "NATOPS", "JapaneseVowels", "ERing")
RUNS = [Run(s, m, seed) for seed in range(3) for s in SETS for m in ("GTN", "MiniRocket")]
Cases = list[np.ndarray]


def main(args: Namespace) -> None:
    run_all("faults", RUNS, score, args)


def faults(cases: Cases, rng: np.random.Generator) -> Iterator[tuple[str, Cases]]:
    """Yield the same cases under each fault. Every channel is the faulty one equally often."""

    def changed(value: Any, whole: bool = True) -> Cases:
        copies, channels = [case.copy() for case in cases], rng.permutation(len(cases))
        for case, channel in zip(copies, channels % len(cases[0]), strict=True):
            steps = slice(None) if whole else rng.integers(case.shape[1])
            case[channel, steps] = case[channel, 0] if value is None else value
        return copies

    def noise(case: np.ndarray) -> np.ndarray:
        return rng.normal(case.mean(1, keepdims=True), case.std(1, keepdims=True), case.shape)

    yield "none", cases
    yield "one channel lost", changed(np.nan)
    yield "one channel stuck", changed(None)
    yield "one value of -999", changed(-999, whole=False)
    yield "zero padding", [np.pad(case, ((0, 0), (0, case.shape[1] // 2))) for case in cases]
    for gain in (0, 0.001, 1000, 9.81):
        yield f"units × {gain}", [gain * case for case in cases]
    yield "white noise", [noise(case) for case in cases]


def with_impacts(cases: Cases, units: Any, rng: np.random.Generator) -> Cases:
    """Add a ringing impact to every channel, four times as high as each case's unit."""
    struck = []
    for case, unit in zip(cases, units, strict=True):
        since = np.arange(case.shape[1]) - rng.integers(case.shape[1] // 4, case.shape[1] - 1)
        ring = (since >= 0) * np.exp(-abs(since) / 2) * np.cos(2 * since)
        struck.append((case + 4 * unit * ring).astype(np.float32))
    return struck


def score(run: Run, args: Namespace) -> dict[str, Any]:
    torch.set_num_threads(args.threads)
    warnings.filterwarnings("ignore", category=UnusableInputWarning)
    train, test = datasets.load("BasicMotions" if args.tiny else run.dataset, args.data)
    ours, length = run.model == "GTN", max(case.shape[1] for case in train.cases + test.cases)
    params = {"device": args.device} | ({"max_epochs": 1} if args.tiny else {}) if ours else {}

    def held(cases: Cases) -> Any:
        """The peer takes one length and no NaN, so it gets zeros for both."""
        return (
            cases
            if ours
            else datasets.padded([np.nan_to_num(c[:, :length]) for c in cases], length)
        )

    start, rows = time.perf_counter(), {}
    model = models.MODELS[run.model](random_state=run.seed, **params)
    model.fit(held(train.cases), train.labels)
    fitted = time.perf_counter()
    for fault, cases in faults(test.cases, np.random.default_rng(run.seed)):
        row = rows[fault] = {}
        if ours:
            row["flagged"] = _flagged(model, test.cases, cases)
        probabilities = model.predict_proba(held(cases))
        answered = probabilities.max(1) != model._model.prior.max().item() if ours else True
        answered = np.broadcast_to(answered, len(cases))
        hits = model.classes_[probabilities.argmax(1)] == test.labels
        row["no answer"] = 100 * np.mean(~answered)
        if answered.any():
            row["accuracy"] = 100 * hits[answered].mean()
            row["confidence"] = 100 * float(probabilities.max(1)[answered].mean())

    # A second model learns to tell the same cases with an impact from those without.
    rng, marked = np.random.default_rng(run.seed), np.arange(len(train.cases)) % 2 == 1
    spread = np.concatenate(train.cases, 1).std(1, keepdims=True)
    model.fit(held(with_impacts(train.cases, marked[:, None, None] * spread, rng)), marked)
    for gain in (1, 3, 10, 100, 1000):
        cases = with_impacts(test.cases, [gain * spread] * len(test.cases), rng)
        probabilities = model.predict_proba(held(cases))
        row = rows[f"an impact × {gain}"] = {"accuracy": 100 * probabilities.argmax(1).mean()}
        if ours:
            row["no answer"] = 100 * np.mean(probabilities[:, 1] == model._model.prior[1].item())
            row["confidence"] = 100 * float(probabilities.max(1).mean())
            row["flagged"] = _flagged(model, test.cases, cases)
    times = {"fit_s": fitted - start, "predict_s": time.perf_counter() - fitted}
    return run._asdict() | times | {"faults": rows}


def _flagged(model: Any, clean: Cases, cases: Cases) -> float:
    """Return the share of cases above the novelty that 5% of the clean ones pass."""
    return 100 * float(np.mean(model.novelty(cases) > np.quantile(model.novelty(clean), 0.95)))
