"""Write the stored results into the docs' pages, and draw their plots."""

import re
from argparse import Namespace
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from . import knowledge, models, published, readings, segmenting, speed_map, steps, store, tables
from .datasets import LONG, SHORT, UCR

# A page marks the place of a table with two comments.
SLOT = re.compile(r"(<!-- table: ([\w-]+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def main(args: Namespace) -> None:
    files = ("accuracy", "accuracy-cuda", "speed", "tasks", "faults")
    runs, cuda_runs, records, tasks, faults = (
        store.read(args.results / f"{name}.jsonl") for name in files
    )
    found = dict(tables.speed_tables(records))
    figures = {}
    if len(runs):
        found |= dict(tables.accuracy_tables(runs))
        found["machine"] = runs[["hardware", "versions"]].drop_duplicates()
        figures["accuracy-against-time"] = accuracy_against_time(runs[runs.scored_on == "test"])
        figures["critical-difference"] = critical_difference(runs[runs.scored_on == "test"])
        figures["krontime-figure3"] = decompositions(runs)
    if len(tasks):
        found |= dict(tables.task_tables(tasks))
    if len(segmented := store.read(args.results / "segmenting.jsonl")):
        found |= dict(segmenting.tables(segmented))
    if len(novel := store.read(args.results / "novelty.jsonl")):
        found["novelty"] = tables.novelty_table(novel)
    if len(known := store.read(args.results / "knowledge.jsonl")):
        found |= dict(knowledge.tables(known))
    if len(timed := store.read(args.results / "readings.jsonl")):
        found |= dict(readings.tables(timed))
    if len(stepwise := store.read(args.results / "steps.jsonl")):
        found |= dict(steps.tables(stepwise))
    if len(faults):
        found["faults"] = tables.fault_table(faults)
    if len(cuda_runs):
        found |= dict(tables.cuda_tables(cuda_runs[cuda_runs.scored_on == "test"]))
    if (cells := found.get("speed-map")) is not None:
        found |= dict(speed_map.tables(cells))
        figures["speed-map"] = speed_map.picture(cells)
    for name in ("krontime-figure2", "krontime-figure2-cuda"):
        if f"speed-{name}" in found:
            figures[name] = costs(found[f"speed-{name}"])
    (args.docs / "images").mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        if figure:  # A picture is drawn only from complete results.
            figure.savefig(args.docs / "images" / f"{name}.png", dpi=90, bbox_inches="tight")
    for page in args.docs.glob("*.md"):
        fill(page, found)


def fill(page: Path, found: dict[str, pd.DataFrame]) -> None:
    def filled(slot: re.Match[str]) -> str:
        if slot[2] not in found:
            return slot[0]
        return f"{slot[1]}\n{tables.markdown(found[slot[2]], slot[3])}\n{slot[4]}"

    page.write_text(SLOT.sub(filled, page.read_text("utf-8")), "utf-8")


def accuracy_against_time(runs: pd.DataFrame) -> Figure | None:
    figure, axes = plt.subplots(
        1, 3, figsize=(12, 3.8), layout="constrained", width_ratios=[5, 3, 3]
    )
    suites = {
        "42 UCR sets": (UCR, [*tables.OURS_ON_UCR, *tables.ROCKETS]),
        "14 short multivariate sets": (SHORT, ["GTN", *tables.ROCKETS]),
        "6 long sets": (LONG, ["KronTime", "MiniRocket"]),
    }
    for ax, (title, (sets, names)) in zip(axes, suites.items(), strict=True):
        for name, row in tables.summary(runs, sets, names).iterrows():
            if pd.isna(seconds := row["fit, s"] + row["predict, s"]):
                return None
            point = seconds, tables.select(runs, sets, name, "accuracy").mean(axis=1).mean()
            ax.plot(*point, "o", markersize=9, color="0.55" if name in models.PEERS else "C0")
            offset = (20, -4) if sets is UCR and name == "GTN" else (0, 9)
            ax.annotate(name, point, offset, textcoords="offset points", ha="center")
        ax.set(title=title, xlabel="total fit and prediction on one thread, s")
        ax.margins(y=0.25)
        ax.set(xscale="log", xlim=(ax.dataLim.x0 / 2.5, 3 * ax.dataLim.x1))
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set(major_formatter="{x:,.0f}", minor_formatter="")
    best = published.UCR["HIVE-COTE 2"].mean()
    axes[0].axhline(best, color="0.55", linestyle=":")
    axes[0].annotate(
        "HIVE-COTE 2 (published)", (axes[0].dataLim.x1 * 2.8, best), ha="right", va="bottom"
    )
    axes[0].set_ylabel("mean accuracy, %")
    return figure


def critical_difference(runs: pd.DataFrame) -> Figure | None:
    from aeon.visualisation import plot_critical_difference

    ours = {n: tables.select(runs, UCR, n, "accuracy").mean(axis=1) for n in tables.OURS_ON_UCR}
    scores = published.UCR.assign(**ours).round(2)
    if scores.isna().any(axis=None):
        return None
    return plot_critical_difference(scores.to_numpy(), list(scores), width=7, textspace=2)[0]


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


def decompositions(runs: pd.DataFrame) -> Figure | None:
    if not set(models.DECOMPOSITIONS) <= set(runs.model):
        return None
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
