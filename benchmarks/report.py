"""Write the stored results into the docs' pages, and draw their plots."""

import re
from argparse import Namespace
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from . import models, store, tables
from .datasets import LONG, SHORT

# A page marks the place of a table with two comments.
SLOT = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def main(args: Namespace) -> None:
    files = ("accuracy", "accuracy-cuda", "speed")
    runs, cuda_runs, records = (store.read(args.results / f"{name}.jsonl") for name in files)
    found = dict(tables.speed_tables(records))
    figures = {}
    if len(runs):
        found |= dict(tables.accuracy_tables(runs))
        found["machine"] = runs[["hardware", "versions"]].drop_duplicates()
        figures["accuracy-against-time"] = accuracy_against_time(runs[runs.scored_on == "test"])
        figures["krontime-figure3"] = decompositions(runs)
    if len(cuda_runs):
        found |= dict(tables.cuda_tables(cuda_runs[cuda_runs.scored_on == "test"]))
    for name in ("krontime-figure2", "krontime-figure2-cuda"):
        if f"speed-{name}" in found:
            figures[name] = costs(found[f"speed-{name}"])
    (args.docs / "images").mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(args.docs / "images" / f"{name}.png", dpi=90)
    for page in args.docs.glob("*.md"):
        fill(page, found)


def fill(page: Path, found: dict[str, pd.DataFrame]) -> None:
    def filled(slot: re.Match[str]) -> str:
        if slot[2] not in found:
            return slot[0]
        return f"{slot[1]}\n{tables.markdown(found[slot[2]])}\n{slot[3]}"

    page.write_text(SLOT.sub(filled, page.read_text("utf-8")), "utf-8")


def accuracy_against_time(runs: pd.DataFrame) -> Figure:
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    suites = {
        "14 short sets": (SHORT, ["GTN", *tables.ROCKETS]),
        "6 long sets": (LONG, ["KronTime", "MiniRocket"]),
    }
    for ax, (title, (sets, names)) in zip(axes, suites.items(), strict=True):
        for name in names:
            seconds = tables.select(runs[runs.seed == 0], sets, name, "fit_s").to_numpy().sum()
            accuracy = tables.select(runs, sets, name, "accuracy").mean(axis=1).mean()
            ax.plot(seconds, accuracy, "o", markersize=9)
            ax.annotate(name, (seconds, accuracy), (0, 9), textcoords="offset points", ha="center")
        ax.margins(0.5, 0.25)
        ax.set(title=title, xlabel="total fit time on one thread, s", ylabel="mean accuracy, %")
        ax.set_xlim(0, 1.25 * max(1, ax.dataLim.x1))
    return figure


def costs(rows: pd.DataFrame) -> Figure:
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    labels = {"ms": "time of a training step, ms", "peak MB": "peak memory, MB"}
    for ax, (key, label) in zip(axes, labels.items(), strict=True):
        rows.pivot(index="steps", columns="network", values=key).plot(
            ax=ax, marker="o", loglog=True
        )
        lengths = rows.steps.unique()
        ax.set_xticks(lengths, [f"{length / 1024:g}k" for length in lengths])
        ax.set_xticks([], minor=True)
        ax.set_ylabel(label)
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:,.0f}")
        ax.yaxis.set_minor_formatter("")
    return figure


def decompositions(runs: pd.DataFrame) -> Figure:
    figure, axes = plt.subplots(2, 2, figsize=(10, 6.5), layout="constrained", sharex=True)
    names = list(models.DECOMPOSITIONS)
    groups = {"Number of levels": names[:4], "Sizes of two levels": [names[1], *names[4:]]}
    for row, (title, group) in zip(axes, groups.items(), strict=True):
        for run in runs[runs.model.isin(group)].itertuples():
            epochs = range(1, len(run.valid_loss) + 1)
            index = names.index(run.model)
            style = {"label": run.model, "color": f"C{index}", "linewidth": 1, "fillstyle": "none"}
            style |= {"marker": "os+x+x"[index], "markersize": 8}  # The curves overlap.
            row[0].plot(epochs, [100 * share for share in run.valid_acc], **style)
            row[1].plot(epochs, run.valid_loss, **style)
        row[0].set(title=title, xlabel="epoch", ylabel="validation accuracy, %")
        row[1].set(title=title, xlabel="epoch", ylabel="validation loss")
        row[1].legend()
    return figure
