"""Fit and predict beside MiniRocket, over a grid of made-up shapes."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from gtnkron import GTNClassifier, KronTimeClassifier

from . import datasets, peers
from .speed_networks import Rows
from .timing import seconds

N_CLASSES, N_GROUPS = 4, 5
OURS = ("default", "max_epochs=0")
# MiniRocket's ridge regression takes several minutes on more cases than this.
PEER_CASES = 10_000


class Cell(NamedTuple):
    cases: int
    channels: int
    steps: int
    form: str = "equal"
    """Or "unequal", "zero-padded" or "groups". Unequal cases have `steps` steps on average."""


SIZES = (30, 300, 3000, 30_000)
CELLS = [
    Cell(cases, channels, steps)
    for channels, cases, steps in product((1, 8, 64), SIZES, SIZES)
    if cases * channels * steps <= 10**7
] + [
    Cell(cases, 1, steps, form)
    for form in ("unequal", "zero-padded", "groups")
    for cases, steps in ((30, 30_000), (300, 3000), (300, 300), (3000, 300))
]
# A small set of long recordings, where unequal lengths cost most.
CELLS += [Cell(60, 1, 3750, form) for form in ("equal", "unequal")]


def tones(cell: Cell, seed: int) -> tuple[Any, np.ndarray]:
    """Noise with a faint tone, whose pitch is the class. Larger cases have fainter tones."""
    rng, y = np.random.default_rng(seed), np.arange(cell.cases) % N_CLASSES
    is_equal = cell.form in ("equal", "groups")
    lengths = rng.permutation(np.linspace(0.4, 1.6, cell.cases)) * cell.steps
    lengths = np.full(cell.cases, cell.steps) if is_equal else lengths.round().astype(int)
    X = rng.standard_normal((cell.cases, cell.channels, lengths.max()), np.float32)
    pitches = 0.4 * (1 + y) * rng.uniform(0.95, 1.05, cell.cases)
    phases = pitches[:, None] * np.arange(X.shape[2]) + rng.uniform(0, 7, (cell.cases, 1))
    X += 2 * (cell.steps * cell.channels) ** -0.25 * np.sin(phases, dtype=np.float32)[:, None]
    if is_equal:
        return X, y
    cases = [x[:, :length] for x, length in zip(X, lengths, strict=True)]
    return cases if cell.form == "unequal" else datasets.padded(cases, X.shape[2]), y


def measure(cell: Cell, name: str, args: Namespace) -> dict[str, Any]:
    (X, y), (X_test, y_test), options = tones(cell, 0), tones(cell, 1), {}
    if name == "MiniRocket":
        model = peers.minirocket(0)
        if cell.form == "unequal":
            X, X_test = (datasets.padded(x, max(c.shape[1] for c in x)) for x in (X, X_test))
    else:
        kind = KronTimeClassifier if cell.steps >= 2000 else GTNClassifier
        epochs = 0 if name == "max_epochs=0" else 1 if args.tiny else "auto"
        model = kind(max_epochs=epochs, device=args.device, random_state=0)
        if cell.form == "groups":
            options["groups"] = np.arange(cell.cases) * N_GROUPS // cell.cases
    scores = []
    with threadpool_limits(args.threads):  # Numba, under MiniRocket, lifts an earlier limit.
        fit = seconds(partial(model.fit, X, y, **options))
        predict = seconds(lambda: scores.append(model.score(X_test, y_test)))
    scored = {"fit": fit, "predict": predict, "accuracy": 100 * scores[0]}
    return cell._asdict() | {"model": name} | scored


def speed_map(args: Namespace) -> Rows:
    names, small = (*OURS, "MiniRocket"), [Cell(12, 1, 30), Cell(12, 2, 2000, "unequal")]
    warm_up = [measure(cell, name, args) for cell, name in product(small, names)]
    if args.tiny:
        yield from warm_up
        return
    for cell, name in product(CELLS, names):
        if name in OURS or cell.cases <= PEER_CASES:
            yield measure(cell, name, args)


def by_cell(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each cell, and columns by measure and model."""
    rows = rows.assign(total=rows.fit + rows.predict)
    return rows.pivot_table(index=list(Cell._fields), columns="model", sort=False)


def tables(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    cells, table = by_cell(rows), {}
    for name in (*OURS, "MiniRocket"):
        table |= {f"{name} {phase}, s": cells[phase, name] for phase in ("fit", "predict")}
        table[f"{name}, %"] = cells["accuracy", name]
    yield "speed-map", pd.DataFrame(table).reset_index()

    fit, total, steps = cells["fit"], cells["total"], cells.index.get_level_values("steps")
    forms = total[list(OURS)].unstack("form").stack("model")
    ratios = {
        "`max_epochs=0` over MiniRocket, where that takes over 1 s": (
            total["max_epochs=0"] / total.MiniRocket
        )[total.MiniRocket > 1],
        "the default over MiniRocket, in the same cells": (total.default / total.MiniRocket)[
            total.MiniRocket > 1
        ],
        "KronTime's fit over MiniRocket's, where that takes over 10 s": (
            fit.default / fit.MiniRocket
        )[(fit.MiniRocket > 10) & (steps >= 2000)],
        "unequal lengths over equal ones": forms.get("unequal", np.nan) / forms["equal"],
        "10 times the cases or steps, or 8 times the channels": _growth(total),
    }
    summary = {title: r.agg(["count", "median", "max"]) for title, r in ratios.items()}
    summary = pd.DataFrame(summary, ["count", "median", "max"]).T.astype({"count": int})
    yield "speed-map-summary", summary.rename_axis("ratio of times")


def _growth(total: pd.DataFrame) -> pd.Series:
    """Return how much longer each of our models takes in the next larger cell along any axis."""
    factors = []
    for cell in map(Cell._make, total.index):
        for axis, factor in {"cases": 10, "channels": 8, "steps": 10}.items():
            larger = cell._replace(**{axis: factor * getattr(cell, axis)})
            if larger in total.index:
                factors += [total[name][larger] / total[name][cell] for name in OURS]
    return pd.Series(factors, dtype=float)


def picture(rows: pd.DataFrame) -> Figure:
    total = by_cell(rows)["total"]
    panels = total.groupby(["form", "channels"], sort=False)
    figure, axes = plt.subplots(
        2, len(panels), figsize=(13, 5), layout="constrained", sharex=True, sharey=True
    )
    labels = [f"{size / 1000:g}k" if size > 1000 else size for size in SIZES]
    for column, ((form, channels), own) in zip(axes.T, panels, strict=True):
        title = f"{channels} channel{'s' * (channels > 1)}"
        column[0].set_title(title if form == "equal" else f"{title}, {form}", fontsize=10)
        for ax, name in zip(column, OURS, strict=True):
            ratios = (own[name] / own.MiniRocket).droplevel(["form", "channels"]).unstack()
            ratios = ratios.reindex(index=SIZES[:-1], columns=SIZES).to_numpy()
            image = ax.imshow(ratios, "RdBu_r", LogNorm(1 / 30, 30), aspect="auto")
            for (i, j), ratio in np.ndenumerate(ratios):
                if not np.isnan(ratio):
                    color = "black" if 1 / 8 < ratio < 8 else "white"
                    text = f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 1 else 2}f}"
                    ax.text(j, i, text, color=color, ha="center", va="center")
            ax.set(xticks=range(4), xticklabels=labels, yticks=range(3), yticklabels=labels[:-1])
        column[1].set_xlabel("steps")
    for ax, name in zip(axes[:, 0], OURS, strict=True):
        ax.set_ylabel(f"{name}\ncases")
    label = "fit and prediction: our time over MiniRocket's"
    figure.colorbar(image, ax=axes, label=label, format="{x:g}")
    return figure
