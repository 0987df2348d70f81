"""Bring a model that an earlier release saved up to today's format."""

import re
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from ..model.novelty import Novelty
from ..training.config import TrainingConfig
from .format import FORMAT_VERSION, Plain


def upgrade(saved: Plain) -> Plain:
    version = saved.settings["format_version"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade gtnkron"
        )
    for old in range(version, FORMAT_VERSION):
        saved = MIGRATIONS[old](saved)
    return saved


def _from_1(saved: Plain) -> Plain:
    """Format 1 had only classifiers, made of networks alone, with the head inside the backbone."""
    old, architecture = saved.settings, dict(saved.settings["architecture"])
    n_members, temperature = old["model"]["n_members"], old["model"]["temperature"]
    n_classes = len(old["classes"])
    if architecture.pop("n_classes") != n_classes:
        raise ValueError("it is damaged: its classes and its head disagree")
    if not 0 < temperature < np.inf:
        raise ValueError(f"it is damaged: its temperature is {temperature}")
    if f"members.{n_members - 1}.head.bias" not in saved.arrays:
        raise ValueError(f"it is damaged: it lacks the weights of {n_members} members")
    histories: list[list[Any]] = [[] for _ in range(n_members)]
    for row in old["history"]:
        histories[row["member"]].append({key: row[key] for key in row if key != "member"})
    resolved = old["resolved_params"]
    settings = {
        "format_version": 2,
        "params": old["params"] | {"pretrained": False},
        "input": old["input"],
        "task": {"kind": "classification", "classes": old["classes"]},
        "backbone": {"kind": "GTN" if "towers" in architecture else "KronTime", **architecture},
        "training": {
            f.name: resolved[f.name] for f in fields(TrainingConfig) if f.name in resolved
        },
        "probe": None,
        "blend": {"networks": 1 / temperature, "probe": 0.0},
        "histories": histories,
        "n_fits": 1,
        "fit_seconds": sum(row.get("dur", 0) for row in old["history"]),
    }
    arrays = {
        re.sub(r"^(members\.\d+\.)(?!head\.)", r"\1backbone.", name): array
        for name, array in saved.arrays.items()
    }
    # Format 1 knew one limit: a hundred times the strongest training case's root mean square.
    center, spread = arrays["scaler.center"], arrays["scaler.spread"]
    reach = 100 * arrays.pop("scaler.strongest") * (np.inf if old["model"]["per_case"] else spread)
    reach = reach * architecture["length"] ** 0.5  # The most that one value can be under that.
    screen = {
        "low": center - reach,
        "high": center + reach,
        "faintest": np.zeros_like(center),
        "repeats": np.ones_like(center),
        "watched": np.isfinite(spread),
        "length": np.array(architecture["length"]),
        "zero_ends": np.ones(2, bool),
    }
    arrays |= {f"scaler.screen.{name}": array for name, array in screen.items()}
    novelty = Novelty(n_classes, len(center)).float().state_dict()
    arrays |= {f"novelty.{name}": tensor.numpy() for name, tensor in novelty.items()}
    return Plain(settings, arrays | {"prior": np.full(n_classes, 1 / n_classes, np.float32)})


MIGRATIONS: dict[int, Callable[[Plain], Plain]] = {1: _from_1}


def take_from_pickle(state: dict[str, Any]) -> Plain | None:
    """Take any fitted model out of an estimator's pickled state, as a file would hold it."""
    if "_saved" in state:
        return Plain(*state.pop("_saved"))
    if "_class_dictionary" in state:  # Only format 1 has it, fitted or not.
        state.setdefault("pretrained", False)
    if "_model" not in state:  # Format 1 kept the model there, and in the attributes below.
        return None
    model, arrays = state.pop("_model")
    settings = {
        "format_version": 1,
        "params": {},
        "model": model,
        "input": asdict(state.pop("_schema")),
        "resolved_params": state.pop("resolved_params_"),
        "architecture": state.pop("architecture_"),
        "classes": state.pop("classes_"),
        "history": state.pop("history_"),
    }
    return Plain(settings, arrays)
