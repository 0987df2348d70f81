"""Every benchmark command runs at a tiny size."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from benchmarks import accuracy, datasets, models, speed, store
from benchmarks.__main__ import parser


def benchmark(*arguments):
    args = parser.parse_args(map(str, arguments))
    args.main(args)


def test_accuracy_experiments_run_resume_and_reach_the_docs(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "docs" / "results.md", tmp_path)
    before = (tmp_path / "results.md").read_text()
    for _ in range(2):
        benchmark("accuracy", *accuracy.EXPERIMENTS, "--tiny", "--results", tmp_path)
    runs = store.read(tmp_path / "accuracy.jsonl")
    assert set(runs.model) == set(models.MODELS) - {"InceptionTime"}
    assert runs.accuracy.between(0, 100).all()
    assert not runs.duplicated(list(accuracy.Run._fields)).any()
    benchmark("report", "--results", tmp_path, "--docs", tmp_path)
    assert (tmp_path / "results.md").read_text() != before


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
