"""How well `novelty` tells a class that was left out of training from the known ones."""

import time
from argparse import Namespace
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from gtnkron import GTNClassifier

from . import datasets
from .tasks import Run, run_all

SETS = (
    *("Epilepsy", "NATOPS", "ERing", "JapaneseVowels", "Libras", "Plane", "FaceFour", "CBF"),
    *("OSULeaf", "CricketX", "ACSF1", "BonnEEG", "CWRU"),
)
RUNS = [Run(name, "GTN", seed) for seed in range(3) for name in SETS]


def main(args: Namespace) -> None:
    run_all("novelty", RUNS, score, args)


def score(run: Run, args: Namespace) -> dict[str, Any]:
    """Leave out each of the first three classes in turn. The network has no part in novelty."""
    torch.set_num_threads(args.threads)
    train, test = datasets.load("BasicMotions" if args.tiny else run.dataset, args.data)
    model = GTNClassifier(max_epochs=0, random_state=run.seed, device=args.device)
    start, rows = time.perf_counter(), []
    for label in np.unique(train.labels)[:3]:
        known = np.flatnonzero(train.labels != label)
        scores = model.fit([train.cases[i] for i in known], train.labels[known]).novelty(test.cases)
        new, flagged = test.labels == label, scores > model.novelty_threshold_
        rows.append([roc_auc_score(new, scores), flagged[new].mean(), flagged[~new].mean()])
    means = dict(zip(("AUC", "new flagged", "known flagged"), 100 * np.mean(rows, 0), strict=True))
    return run._asdict() | means | {"fit_s": time.perf_counter() - start, "predict_s": 0}
