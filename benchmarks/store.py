"""Results as JSON lines, each with the versions and the hardware that gave it."""

import json
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from cpuinfo import get_cpu_info

PACKAGES = ("gtnkron", "torch", "scikit-learn", "skorch", "sktime", "aeon", "transformers")


@cache
def machine(device: str) -> dict[str, str]:
    hardware = get_cpu_info()["brand_raw"]
    if device.startswith("cuda"):
        hardware = f"{torch.cuda.get_device_name(device)}, {hardware}"
    versions = [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in PACKAGES)]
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
