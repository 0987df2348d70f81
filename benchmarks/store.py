"""Results as JSON lines, each with the versions and the hardware that gave it."""

import json
import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from cpuinfo import get_cpu_info

import gtnkron

PACKAGES = ("torch", "scikit-learn", "skorch", "sktime", "aeon", "transformers")


@cache
def machine(device: str) -> dict[str, str]:
    hardware = get_cpu_info()["brand_raw"]
    if device.startswith("cuda"):
        hardware = f"{torch.cuda.get_device_name(device)}, {hardware}"
    versions = [f"Python {platform.python_version()}", f"gtnkron {gtnkron.__version__}"]
    versions += [f"{package} {version(package)}" for package in PACKAGES]
    return {"hardware": hardware, "versions": ", ".join(versions)}


def suffix(device: str) -> str:
    """Return what sets a GPU's files and tables apart from the CPU's."""
    return "" if device == "cpu" else f"-{torch.device(device).type}"


def append(path: Path, row: dict[str, Any], device: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row | machine(device)) + "\n")


def read(path: Path) -> pd.DataFrame:
    return pd.read_json(path, lines=True, dtype=False) if path.exists() else pd.DataFrame()


def finished(path: Path, keys: list[str]) -> set[tuple[Any, ...]]:
    return set(read(path).reindex(columns=keys).itertuples(index=False, name=None))


def remaining(path: Path, runs: Sequence[Any], n_jobs: int) -> list[Any]:
    """Return the runs that are not stored, and say how long they should take."""
    runs, stored = list(dict.fromkeys(runs)), read(path)
    done = finished(path, list(runs[0]._fields)) if runs else set()
    left = [run for run in runs if run not in done]
    print(f"Skipping {len(runs) - len(left)} runs that {path} already holds; {len(left)} are left.")
    if left and len(stored):
        seconds = stored.fit_s + stored.predict_s
        alike = seconds.groupby([stored.dataset, stored.model]).median()
        total = sum(alike.get((run.dataset, run.model), seconds.median()) for run in left)
        print(f"Going by the stored runs, they should take {total / n_jobs / 60:.0f} minutes.")
    return left
