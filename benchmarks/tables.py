"""The docs' tables, from stored results."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from . import models, published, store
from .accuracy import ABLATION_LONG, ABLATION_SHORT, TABLE_2
from .datasets import BAYDOGAN_7, BAYDOGAN_9, FEW, FIELD, LONG, SHORT, UCR, UNSEEN
from .tasks import DEPTHS, LARGE, MODELS

Tables = Iterator[tuple[str, pd.DataFrame]]
ROCKETS = ["MiniRocket", "MultiRocket-Hydra"]
OURS_ON_UCR = ("GTN", "KronTime", "no training")
TASK_TABLES = {
    "multilabel": ["HAPT stretches"],
    "windows": ["HAPT windows", "HAPT dense windows"],
    "regression": ["C-MAPSS", "Covid3Month", "CardanoSentiment", "Tecator"],
}


def select(runs: pd.DataFrame, sets: Sequence[str], name: str, value: str) -> pd.DataFrame:
    """Return one model's values, with a row for each set and a column for each seed."""
    own = runs[runs.model == name].reindex(columns=["dataset", "seed", value])
    return own.pivot(index="dataset", columns="seed", values=value).reindex(sets)


def accuracies(
    runs: pd.DataFrame,
    sets: Sequence[str],
    names: Sequence[str],
    means: dict[str, Sequence[str]] | None = None,
    others: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Return mean ± deviation over seeds, then means over suites, beside published `others`."""
    columns = {name: select(runs, sets, name, "accuracy") for name in names}
    if others is not None:
        columns |= {f"{name} (published)": others[[name]].reindex(sets) for name in others}
    for seeds in columns.values():
        for title, suite in ({"mean": sets} if means is None else means).items():
            if seeds.shape[1]:
                seeds.loc[f"**{title}**"] = seeds.loc[list(suite)].mean(skipna=False)
    cells = {
        name: {row: _spread(s) for row, s in seeds.iterrows()} for name, seeds in columns.items()
    }
    return pd.DataFrame(cells).fillna("").rename_axis("dataset")


def _spread(seeds: pd.Series) -> str:
    if not seeds.count():
        return ""
    return f"{seeds.mean():.1f}" + (f" ± {seeds.std():.1f}" if seeds.count() > 1 else "")


def calibration(runs: pd.DataFrame, sets: Sequence[str], name: str) -> pd.DataFrame:
    keys = ("accuracy", "confidence", "log_loss")
    table = pd.DataFrame({key: select(runs, sets, name, key).mean(axis=1) for key in keys})
    table.insert(2, "gap", (table.confidence - table.accuracy).abs())
    table.loc["**mean**"] = table.mean()
    return table.rename(columns={"log_loss": "log loss"})


def times(runs: pd.DataFrame, sets: Sequence[str], ours: str, peers: Sequence[str]) -> pd.DataFrame:
    """Return seed 0's seconds, and how many times longer each peer takes."""

    def column(name: str, phase: str) -> pd.Series:
        values = select(runs[runs.seed == 0], sets, name, f"{phase}_s").sum(axis=1, min_count=1)
        return pd.concat([values, pd.Series({"**total**": values.sum(skipna=False)})])

    table = {f"{ours} {phase}, s": column(ours, phase) for phase in ("fit", "predict")}
    for peer in peers:
        for phase in ("fit", "predict"):
            table[f"{peer} {phase}, ×"] = column(peer, phase) / column(ours, phase)
    return pd.DataFrame(table).rename_axis("dataset")


def ablation(runs: pd.DataFrame, sets: Sequence[str], names: Sequence[str]) -> pd.DataFrame:
    """Return a row for each model: its accuracies, their mean, and its mean log loss."""
    scores, losses = (
        pd.DataFrame({name: select(runs, sets, name, key).mean(axis=1) for name in names}).T
        for key in ("accuracy", "log_loss")
    )
    means = {"mean": scores.mean(axis=1), "log loss": losses.mean(axis=1)}
    return scores.assign(**means).rename_axis("model")


def accuracy_tables(runs: pd.DataFrame) -> Tables:
    test, validation = (runs[runs.scored_on == on] for on in ("test", "validation"))
    suites = {"mean of 14": SHORT, "mean of the first 7": BAYDOGAN_7}
    yield "short", accuracies(test, SHORT, ["GTN", *ROCKETS], suites)
    yield "long", accuracies(test, LONG, ["KronTime", "MiniRocket"])
    yield "ucr", accuracies(test, UCR, list(OURS_ON_UCR), others=published.UCR)
    names = ["GTN", "GTN, no ridges", "KronTime", "no training", *ROCKETS]
    yield "ucr-summary", summary(test, UCR, names, published.UCR)
    yield "short-summary", summary(test, SHORT, ["GTN", "GTN, no ridges", "no training", *ROCKETS])
    yield "field", field(test)
    yield "held-out", held_out(test)
    names = ["KronTime", "KronTime, no ridges", "no training", "MiniRocket"]
    yield "long-summary", summary(test, LONG, names)
    yield "ucr-ablation", encoder_ablation(test)
    yield "few", accuracies(runs[runs.scored_on == "four a class"], FEW, ["GTN", "MiniRocket"])
    yield "false-alarms", false_alarms(test)
    yield "plaid", summary(test, ["PLAID"], ["GTN", "KronTime", "MiniRocket"])[["accuracy"]]
    yield "unseen", accuracies(test, UNSEEN, ["GTN", "KronTime", "MiniRocket"])
    yield "calibration-gtn", calibration(test, SHORT, "GTN")
    yield "calibration-krontime", calibration(test, LONG, "KronTime")
    yield (
        "ablation-gtn",
        ablation(validation, ABLATION_SHORT, ["GTN network", *models.GTN_ABLATIONS]),
    )
    names = ["KronTime network", *models.KRONTIME_ABLATIONS]
    yield "ablation-krontime", ablation(validation, ABLATION_LONG, names)
    yield "times-short", times(test, SHORT, "GTN", ["MiniRocket"])
    yield "times-long", times(test, LONG, "KronTime", ["MiniRocket"])

    names, others = ["GTN", "GTN paper"], published.GTN_TABLE_1
    yield "gtn-table1", accuracies(test, BAYDOGAN_9, names, others=others)
    yield "gtn-table2", accuracies(test, TABLE_2, list(models.GTN_VARIANTS))
    yield "gtn-table2-published", accuracies(test, TABLE_2, [], others=published.GTN_TABLE_2)
    forms = (" network", " batched", " full", " paper", " paper full")
    names = [f"KronTime{form}" for form in forms]
    yield "krontime-table1", accuracies(test, LONG, [*names, "1-NN"])
    yield "krontime-table1-published", published.KRONTIME_TABLE_1.rename_axis("dataset")


def cuda_tables(runs: pd.DataFrame) -> Tables:
    suites = {"GTN network": (SHORT, ROCKETS), "KronTime network": (LONG, ["MiniRocket"])}
    parts = [summary(runs, sets, [name, *peers]) for name, (sets, peers) in suites.items()]
    titled = zip(parts, ("14 short sets", "6 long sets"), strict=True)
    rows = [part.rename(lambda name, title=title: f"{title}: {name}") for part, title in titled]
    yield "summary-cuda", pd.concat(rows)[["accuracy", "fit, s", "predict, s"]]
    recipes = runs[runs.model.str.contains("paper")]
    curves = recipes.reindex(columns=["train_loss"]).train_loss  # Absent without validation.
    third = {"training loss in epoch 3": curves.map(lambda curve: pd.Series(curve).get(2))}
    yield "recipes-cuda", recipes[["model", "dataset", "accuracy"]].assign(**third)
    yield "machine-cuda", runs[["hardware", "versions"]].drop_duplicates()


def summary(
    runs: pd.DataFrame, sets: Sequence[str], names: Sequence[str], others: Any = None
) -> pd.DataFrame:
    """Return a row for each model. Its times are seed 0's, and a missing set blanks a cell."""
    rows, rival = {}, select(runs, sets, "MiniRocket", "accuracy").mean(axis=1)
    rival = rival if others is None else others.MiniRocket
    for name in names:
        seeds = select(runs, sets, name, "accuracy")
        row = rows[name] = {"accuracy": _spread(seeds.mean(skipna=False))}
        if name not in models.PEERS:
            row["worst against MiniRocket"] = (seeds.mean(axis=1) - rival).min(skipna=False)
            row["gap"] = calibration(runs, sets, name).gap.iloc[:-1].mean(skipna=False)
        for phase in ("fit", "predict"):
            seconds = select(runs[runs.seed == 0], sets, name, f"{phase}_s")
            row[f"{phase}, s"] = seconds.sum(axis=1, min_count=1).sum(skipna=False)
    for name in () if others is None else others:
        rows[f"{name} (published)"] = {"accuracy": f"{others[name].mean():.1f}"}
    return pd.DataFrame.from_dict(rows, "index").rename_axis("model")


def encoder_ablation(runs: pd.DataFrame) -> pd.DataFrame:
    def mean(name: str, value: str) -> float:
        return select(runs[runs.seed == 0], UCR, name, value).mean(axis=1).mean(skipna=False)

    names = ["no training", *models.ENCODER_ABLATIONS]
    rows = {n: {"accuracy": mean(n, "accuracy"), "log loss": mean(n, "log_loss")} for n in names}
    return pd.DataFrame.from_dict(rows, "index").rename_axis("model")


SUITES = {
    "42 UCR sets": (UCR, "GTN"),
    "14 short sets": (SHORT, "GTN"),
    "6 long sets": (LONG, "KronTime"),
    "5 field sets": (FIELD, "GTN"),
}


def field(runs: pd.DataFrame) -> pd.DataFrame:
    """EEG is scored by AUC, and the rest by accuracy."""
    runs = runs.assign(accuracy=runs.reindex(columns=["AUC"]).AUC.fillna(runs.accuracy))
    names = ["GTN", "GTN, no ridges", "no training", "field's method", "MiniRocket"]
    table = accuracies(runs, FIELD, names)
    seconds = summary(runs, FIELD, names)[["fit, s", "predict, s"]].sum(axis=1, min_count=2)
    return pd.concat([table, seconds.to_frame("**seconds**").T]).rename_axis("dataset")


def held_out(runs: pd.DataFrame) -> pd.DataFrame:
    def means(sets: Sequence[str], name: str) -> dict[str, float]:
        keys = ("accuracy", "cv_score", "coverage", "set size")
        return {key: select(runs, sets, name, key).mean(axis=1).mean(skipna=False) for key in keys}

    rows = {title: means(*suite) for title, suite in SUITES.items()}
    return pd.DataFrame.from_dict(rows, "index").rename_axis("suite")


def false_alarms(runs: pd.DataFrame) -> pd.DataFrame:
    rows = {}
    for title, (sets, name) in (SUITES | {"PLAID": (["PLAID"], "GTN")}).items():
        keys = {"test cases": "n_scored", "unusable": "n_unusable", "lose a channel": "n_faulty"}
        totals = {
            k: select(runs, sets, name, v).mean(axis=1).sum(skipna=False) for k, v in keys.items()
        }
        rows[title] = {k: "" if pd.isna(n) else f"{n:,.0f}" for k, n in totals.items()}
    return pd.DataFrame.from_dict(rows, "index").rename_axis("suite")


def novelty_table(runs: pd.DataFrame) -> pd.DataFrame:
    table = runs.groupby("dataset", sort=False)[["AUC", "new flagged", "known flagged"]].mean()
    table.loc["**mean**"] = table.mean()
    return table


def task_tables(runs: pd.DataFrame) -> Tables:
    """Scores are means over the seeds, and times are seed 0's."""
    keys = ["dataset", "model"]
    scores = (
        runs.reindex(columns=[*keys, "accuracy", "macro F1", "RMSE", "coverage"])
        .groupby(keys)
        .mean()
    )
    seconds = runs[runs.seed == 0].set_index(keys)[["fit_s", "predict_s"]]
    table = scores.join(seconds.rename(columns=lambda name: name.replace("_", ", ")))
    for name, sets in TASK_TABLES.items():
        rows = table.reindex([(dataset, model) for dataset in sets for model in MODELS[dataset]])
        rows.index = [f"{s}: {model}" if len(sets) > 1 else model for s, model in rows.index]
        rows["RMSE"] = rows["RMSE"].map("{:#.3g}".format, "ignore")
        yield name, rows.dropna(axis=1, how="all").rename_axis("model")
    macro_f1 = table["macro F1"].unstack().reindex(index=LARGE, columns=list(DEPTHS))
    yield "attention", macro_f1


def fault_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Return means over the sets and the seeds."""
    rows = [
        {"model": r.model, "fault": f, **v} for r in runs.itertuples() for f, v in r.faults.items()
    ]
    means = pd.DataFrame(rows).groupby(["model", "fault"], sort=False).mean()
    ours = means.loc["GTN"].reindex(columns=["accuracy", "confidence", "no answer", "flagged"])
    return ours.assign(MiniRocket=means["accuracy"].get("MiniRocket"))


def speed_tables(records: pd.DataFrame) -> Tables:
    for record in records.itertuples():
        yield f"speed-{record.measurement}{store.suffix(record.device)}", pd.DataFrame(record.rows)


def markdown(table: pd.DataFrame, before: str = "") -> str:
    """Format numbers to about three digits. A cell without a result keeps what it had `before`."""

    def cell(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        digits = 0 if abs(value) > 100 else 1 if abs(value) >= 10 else 2
        return "" if pd.isna(value) else f"{value:,.{digits}f}"

    indexed = table.index.name is not None
    cells = table.map(cell)
    lines = [
        [text.strip() for text in line.split("|")[1:-1]] for line in before.strip().split("\n")
    ]
    if indexed and len(lines) > 2 and cells.index.is_unique:
        old = pd.DataFrame(lines[2:], columns=lines[0]).set_index(lines[0][0])
        rows, columns = (a.union(b, sort=False) for a, b in zip(cells.axes, old.axes, strict=True))
        cells = (
            cells.where(cells != "").combine_first(old).reindex(rows, columns=columns).fillna("")
        )
        cells = cells.rename_axis(table.index.name)
    return cells.to_markdown(index=indexed, disable_numparse=True) + "\n"
