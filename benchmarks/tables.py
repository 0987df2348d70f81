"""The docs' tables, from stored results."""

from collections.abc import Iterator, Sequence

import pandas as pd

from . import models, published, store
from .accuracy import ABLATION_LONG, ABLATION_SHORT, TABLE_2
from .datasets import BAYDOGAN_7, BAYDOGAN_9, LONG, LONG_UCR, SHORT, UEA, UNSEEN

Tables = Iterator[tuple[str, pd.DataFrame]]
ROCKETS = ["MiniRocket", "MultiRocket-Hydra"]


def select(runs: pd.DataFrame, sets: Sequence[str], name: str, value: str) -> pd.DataFrame:
    """Return one model's values, with a row for each set and a column for each seed."""
    own = runs[runs.model == name]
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
    yield "ensemble", accuracies(test, UEA, ["GTN ×5", "GTN"], others=published.HIVE_COTE_2)
    suites = {"mean of the first 6": LONG}
    yield "long", accuracies(test, LONG + LONG_UCR, ["KronTime", "MiniRocket"], suites)
    yield "unseen", accuracies(test, UNSEEN, ["GTN", "KronTime", "MiniRocket"])
    yield "calibration-gtn", calibration(test, SHORT, "GTN")
    yield "calibration-krontime", calibration(test, LONG + LONG_UCR, "KronTime")
    yield "ablation-gtn", ablation(validation, ABLATION_SHORT, ["GTN", *models.GTN_ABLATIONS])
    names = ["KronTime", *models.KRONTIME_ABLATIONS]
    yield "ablation-krontime", ablation(validation, ABLATION_LONG, names)
    yield "missing", missing(runs)
    yield from time_tables(test, "")

    names, others = ["GTN", "GTN paper"], published.GTN_TABLE_1
    yield "gtn-table1", accuracies(test, BAYDOGAN_9, names, others=others)
    yield "gtn-shortfall", shortfall(runs[runs.scored_on == "each epoch"])
    yield "gtn-table2", accuracies(test, TABLE_2, list(models.GTN_VARIANTS))
    yield "gtn-table2-published", accuracies(test, TABLE_2, [], others=published.GTN_TABLE_2)
    forms = ("", " batched", " full", " paper", " paper full")
    names = [f"KronTime{form}" for form in forms]
    yield "krontime-table1", accuracies(test, LONG, [*names, "1-NN"])
    yield "krontime-table1-published", published.KRONTIME_TABLE_1.rename_axis("dataset")


def time_tables(runs: pd.DataFrame, suffix: str) -> Tables:
    yield f"times-short{suffix}", times(runs, SHORT, "GTN", ROCKETS)
    yield f"times-long{suffix}", times(runs, LONG, "KronTime", ["MiniRocket"])


def cuda_tables(runs: pd.DataFrame) -> Tables:
    yield from time_tables(runs, "-cuda")
    suites = {"GTN": SHORT, "KronTime": LONG}
    means = {n: _spread(select(runs, sets, n, "accuracy").mean()) for n, sets in suites.items()}
    yield "accuracy-cuda", pd.DataFrame([means])
    recipes = runs[runs.model.str.contains("paper")]
    curves = recipes.reindex(columns=["train_loss"]).train_loss  # Absent without validation.
    third = {"training loss in epoch 3": curves.map(lambda curve: pd.Series(curve).get(2))}
    yield "recipes-cuda", recipes[["model", "dataset", "accuracy"]].assign(**third)
    yield "machine-cuda", runs[["hardware", "versions"]].drop_duplicates()


def missing(runs: pd.DataFrame) -> pd.DataFrame:
    patterns = {"complete": "test", "20% scattered": "scattered", "20% in gaps": "gaps"}
    sets, names = ["NATOPS", "Epilepsy"], ["GTN", "KronTime"]
    columns = {
        title: accuracies(runs[runs.scored_on == on], sets, names, {}).T.stack()
        for title, on in patterns.items()
    }
    return pd.DataFrame(columns).rename_axis(["model", "dataset"]).reset_index("dataset")


def shortfall(runs: pd.DataFrame) -> pd.DataFrame:
    """Set the honest score beside the best of 20 looks at the test split."""
    return pd.DataFrame(
        {
            "dataset": run.dataset,
            "model": run.model,
            "lowest training loss": min(run.train_loss),
            "accuracy there": run.accuracy,
            "best of 20 test scores": 100 * max(run.valid_acc[::-5]),
            "published": published.GTN_TABLE_1.GTN.get(run.dataset),
        }
        for run in runs.itertuples()
    )


def speed_tables(records: pd.DataFrame) -> Tables:
    for record in records.itertuples():
        yield f"speed-{record.measurement}{store.suffix(record.device)}", pd.DataFrame(record.rows)


def markdown(table: pd.DataFrame) -> str:
    """Format numbers to about three digits."""

    def cell(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        digits = 0 if abs(value) > 100 else 1 if abs(value) >= 10 else 2
        return "" if pd.isna(value) else f"{value:,.{digits}f}"

    indexed = table.index.name is not None
    return table.map(cell).to_markdown(index=indexed, disable_numparse=True) + "\n"
