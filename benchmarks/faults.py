"""Accuracy, confidence and novelty when the test cases have faults that training did not."""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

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


def score(run: Run, args: Namespace) -> dict[str, Any]:
    torch.set_num_threads(args.threads)
    warnings.filterwarnings("ignore", "Cases .* get the average")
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
        try:
            probabilities = model.predict_proba(held(cases))
        except ValueError:
            row["no answer"] = 100.0
            continue
        answered = probabilities.max(1) != model._record.model.prior.max().item() if ours else True
        answered = np.broadcast_to(answered, len(cases))
        hits = model.classes_[probabilities.argmax(1)] == test.labels
        row |= {"no answer": 100 * np.mean(~answered), "accuracy": 100 * hits[answered].mean()}
        row["confidence"] = 100 * float(probabilities.max(1)[answered].mean())
    if ours:  # Novelty does not depend on the networks, so one epoch is enough.
        shares = []
        for label in model.classes_[: 1 if args.tiny else None]:
            known = [[c for c, y in zip(*s, strict=True) if y != label] for s in (train, test)]
            model.set_params(max_epochs=1, pretrained=False)
            model.fit(known[0], train.labels[train.labels != label])
            new = [case for case, y in zip(*test, strict=True) if y == label]
            shares.append(_flagged(model, known[1], new))
        rows["a class left out of training"] = {"flagged": float(np.mean(shares))}
    times = {"fit_s": fitted - start, "predict_s": time.perf_counter() - fitted}
    return run._asdict() | times | {"faults": rows}


def _flagged(model: Any, clean: Cases, cases: Cases) -> float:
    """Return the share of cases above the novelty that 5% of the clean ones pass."""
    return 100 * float(np.mean(model.novelty(cases) > np.quantile(model.novelty(clean), 0.95)))
