"""Every benchmark command runs at a tiny size."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.io import savemat

from benchmarks import accuracy, datasets, models, speed, store, tables, tasks
from benchmarks.__main__ import parser


def benchmark(*arguments):
    args = parser.parse_args(map(str, arguments))
    args.main(args)


def test_accuracy_experiments_run_resume_and_leave_other_figures_alone(tmp_path, capsys):
    shutil.copy(Path(__file__).parents[2] / "docs" / "results.md", tmp_path)
    before = (tmp_path / "results.md").read_text()
    for _ in range(2):
        benchmark("accuracy", *accuracy.EXPERIMENTS, "--tiny", "--results", tmp_path)
    runs = store.read(tmp_path / "accuracy.jsonl")
    assert set(runs.model) == set(models.MODELS)
    assert runs.accuracy.between(0, 100).all()
    assert not runs.duplicated(list(accuracy.Run._fields)).any()
    benchmark("report", "--results", tmp_path, "--docs", tmp_path)
    after = (tmp_path / "results.md").read_text()
    assert numbers(after) == numbers(before)  # The toy set is in no table, and blanks none.
    assert "0 are left" in capsys.readouterr().out


def numbers(page):
    return re.findall(r"(?<=\| )-?\d[\d.,]*", page)


def test_a_new_result_replaces_its_own_cell_and_no_other():
    old = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}, pd.Index(["x", "y"], name="set"))
    new = pd.DataFrame({"a": [np.nan, 9.0]}, old.index)
    assert tables.markdown(new, tables.markdown(old)) == tables.markdown(old.assign(a=[1.0, 9.0]))


def test_tasks_and_faults_run_and_reach_the_docs(tmp_path):
    rng, steps = np.random.default_rng(0), np.arange(8000).reshape(2, -1) // 150 % 13
    (tmp_path / "tasks").mkdir()
    (tmp_path / "field").mkdir()
    sets = [(name, 20, ["a", "b"]) for name in ("field/MITBIH", "ArabicDigits", "LSST")]
    for name, length, y in [("tasks/HAPT", 4000, steps), ("tasks/CMAPSS", 40, [3, 9]), *sets]:
        parts = {"X": rng.normal(size=(2, 2, length)), "len": [length] * 2, "y": y}
        both = {f"{key}_{s}": v for s in ("train", "test") for key, v in parts.items()}
        np.savez(tmp_path / name, **both)
    bouts = sliding_window_view(rng.normal(size=(4, 2, 202)), 52, 2)[:, :, ::10].swapaxes(1, 2)
    parts = {"X": bouts.reshape(-1, 2, 52), "y": np.repeat(["0", "1"] * 2, bouts.shape[1])}
    for person in ("MyoFemale0", "MyoMale0"):
        both = {f"{key}_{s}": v for s in ("train", "test") for key, v in parts.items()}
        np.savez(tmp_path / "field" / person, **both)
    places = ("--tiny", "--data", tmp_path, "--results", tmp_path)
    benchmark("tasks", *places)
    benchmark("segmenting", *places, "--datasets", "Myo")
    benchmark("novelty", *places, "--datasets", "Epilepsy")
    benchmark("faults", *places, "--datasets", "Epilepsy")
    assert set(store.read(tmp_path / "tasks.jsonl").model) == {*tasks.OURS, *tasks.PEERS}
    names = (*tables.TASK_TABLES, "faults", "novelty", "segmenting-conditions", "segmenting-live")
    names += ("attention",)
    slots = [f"<!-- table: {name} -->\n<!-- end -->" for name in names]
    (tmp_path / "page.md").write_text("\n".join(slots))
    benchmark("report", "--results", tmp_path, "--docs", tmp_path)
    assert all(numbers(part) for part in (tmp_path / "page.md").read_text().split("table:")[1:])


def test_knowledge_experiments_run_and_reach_the_docs(tmp_path):
    rng, cases = np.random.default_rng(0), np.arange(16)
    parts = {"X": rng.normal(size=(16, 1, 16)), "len": [16] * 16, "y": (cases % 4).astype(str)}
    parts |= {"group": cases // 8, "static": rng.uniform(1, 2, (16, 4))}
    steps = {"X": rng.normal(size=(4, 1, 1200)), "len": [1200] * 4, "subject": [1, 1, 2, 2]}
    steps["y"] = np.tile(1 + np.arange(1200) // 600, (4, 1))
    sets = dict.fromkeys(["AUSLAN", "field/MITBIH", "field/MyoFemale0", "field/MyoMale0"], parts)
    for name, own in (sets | {"tasks/HAPT": steps}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        both = {f"{key}_{s}": v for s in ("train", "test") for key, v in own.items()}
        np.savez(tmp_path / name, **both)
    places = ("--tiny", "--data", tmp_path, "--results", tmp_path)
    benchmark("knowledge", *places, "--datasets", "AUSLAN", "MITBIH", "MyoMale0", "HAPT")
    names = ("heartbeats", "noise", "transfer", "new-subject", "new-wearer")
    slots = [f"<!-- table: knowledge-{name} -->\n<!-- end -->" for name in names]
    (tmp_path / "page.md").write_text("\n".join(slots))
    benchmark("report", "--results", tmp_path, "--docs", tmp_path)
    assert all(numbers(part) for part in (tmp_path / "page.md").read_text().split("table:")[1:])


def test_readings_and_steps_run_and_reach_the_docs(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(1200)
    table = {"stay": rows // 60, "minute": rng.integers(999, size=1200), "variable": rows % 2}
    table |= {"value": rng.normal(size=1200), "variable_names": ["a", "b"], "y": rows[:20] % 2}
    table |= {"static": rows[:20, None] % 3.0, "static_names": ["ICUType"]}
    pump = {"X": rng.normal(size=(1200, 2)), "recording": rows // 600, "y": rows % 600 > 500}
    engines = {"X": rng.normal(size=(4, 2, 60)), "len": [60] * 4, "y": [0, 3, 9, 2]}
    (tmp_path / "tasks").mkdir()
    np.savez(tmp_path / "tasks" / "P12", **table)
    np.savez(tmp_path / "tasks" / "SKAB", **pump)
    for name, own in {"tasks/CMAPSS": engines, "NATOPS": engines | {"y": list("abab")}}.items():
        np.savez(
            tmp_path / name, **{f"{k}_{s}": v for s in ("train", "test") for k, v in own.items()}
        )
    places = ("--tiny", "--data", tmp_path, "--results", tmp_path, "--datasets")
    benchmark("readings", *places, "P12", "NATOPS", "P12 × 1")
    benchmark("steps", *places, "SKAB", "C-MAPSS")
    names = ("readings-p12", "readings-thinned", "readings-cost", "steps-numbers", "steps-alarms")
    (tmp_path / "page.md").write_text(
        "\n".join(f"<!-- table: {n} -->\n<!-- end -->" for n in names)
    )
    benchmark("report", "--results", tmp_path, "--docs", tmp_path)
    assert all(numbers(part) for part in (tmp_path / "page.md").read_text().split("table:")[1:])


@pytest.mark.parametrize("name", speed.MEASUREMENTS)
def test_speed_measurement(name, tmp_path):
    benchmark("speed", name, "--tiny", "--results", tmp_path)
    benchmark("report", "--results", tmp_path, "--docs", tmp_path)
    assert len(store.read(tmp_path / "speed.jsonl").rows.item()) > 0


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_files_give_their_cases_unpadded(suffix, tmp_path):
    cases = np.array([np.ones((2, 3)).tolist(), np.full((2, 5), 2.0).tolist(), None], object)[:2]
    cases[:] = [np.array(case) for case in cases]
    labels, path = np.array([1, 2]), tmp_path / f"Toy{suffix}"
    if suffix == ".mat":
        parts = {"": cases, "labels": labels}
        mts = {split + key: v for split in ("train", "test") for key, v in parts.items()}
        savemat(path, {"mts": mts})
    else:
        parts = {"X": datasets.padded(cases, 5), "len": [3, 5], "y": labels.astype(str)}
        np.savez(path, **{f"{key}_{s}": v for s in ("train", "test") for key, v in parts.items()})
    for split in datasets.load("Toy", tmp_path):
        assert [case.tolist() for case in split.cases] == [case.tolist() for case in cases]
        assert split.labels.tolist() == ["1", "2"]
