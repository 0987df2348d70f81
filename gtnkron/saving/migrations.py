"""Bring a model that an earlier release saved up to today's format."""

import re
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from torch import nn

from ..guards.conformal import CONFORMAL
from ..guards.novelty import Novelty
from ..preprocessing.scaling import LIMIT
from ..preprocessing.screen import MARGIN
from ..training.net import TrainingConfig
from ..views import ENCODER_VIEWS, VIEWS
from .format import FORMAT_VERSION, Plain

Arrays = dict[str, np.ndarray]


def upgrade(saved: Plain) -> Plain:
    version = saved.settings["format_version"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade gtnkron"
        )
    for old in range(version, FORMAT_VERSION):
        saved = {1: _from_1, 2: _from_2, 3: _from_3}[old](saved)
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
    # Format 1 kept the strongest training case's root mean square, which bounds any one value.
    center, spread = arrays["scaler.center"], arrays["scaler.spread"]
    reach = 4 * arrays.pop("scaler.strongest") * (np.inf if old["model"]["per_case"] else spread)
    reach = reach * architecture["length"] ** 0.5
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
    return Plain(settings, arrays | {"prior": np.full(n_classes, 1 / n_classes, np.float32)})


def _from_2(saved: Plain) -> Plain:
    """Format 2 had one head on all its views, and a screen that erased what lay past its limits."""
    settings, arrays = dict(saved.settings), dict(saved.arrays)
    settings["format_version"] = 3
    n_channels, is_encoder = settings["input"]["n_channels"], "task" not in settings
    longest = 2**31 if is_encoder else settings["backbone"]["length"]
    _screen_from_2(arrays, longest)
    n_strata = len(arrays.get("novelty.counts", arrays.get("prior", [0])))
    settings["novelty"] = {"n_strata": n_strata}
    arrays = _blank("novelty", Novelty({}, n_channels, n_strata)) | arrays
    if is_encoder:
        settings["views"] = _views_from_2(arrays, "features", settings["views"])
        return Plain(settings, arrays)

    n_outputs, probe, blend = len(arrays["prior"]), settings.pop("probe"), settings["blend"]
    training = dict(settings["training"])
    training.pop("probe_share", None)
    settings |= {
        "views": {},
        "ridges": None,
        "blend": {"networks": blend["networks"], "ridges": blend["probe"]},
        "training": training,
        "n_conformal": 0,
        "cv": {"score": None, "n_cases": 0},
    }
    if probe:
        settings["views"] = _views_from_2(arrays, "probe.features", probe)
        settings["ridges"] = _ridges_from_2(arrays, settings["views"], probe.get("n_landmarks", 0))
        training["pretrained"] = "texture" in settings["views"] or "auto"
    if conformal := CONFORMAL.get(settings["task"]["kind"]):
        arrays |= _blank("conformal", conformal(0, n_outputs, n_channels))
    arrays |= {"cv.rows": np.zeros(0, np.int32), "cv.values": np.zeros((0, n_outputs), np.float32)}
    # These counted a sample of the cases. Format 1 has neither.
    n_cases = max(arrays["novelty.counts"].sum(), np.sum(arrays.get("ridges.n_seen", 0)))
    settings["experience"] = {"n_cases": float(n_cases)}
    return Plain(settings, arrays)


def _from_3(saved: Plain) -> Plain:
    """Format 3 had checksums of its cases, and one column of conformal scores for all classes.

    A copy of that column for each class gives the same sets.
    """
    settings: dict[str, Any] = saved.settings | {"format_version": 4}
    arrays = {
        re.sub(r"^members\.", "networks.members.", name): array
        for name, array in saved.arrays.items()
        if not name.endswith(("experience.fingerprints", "ridges.n_seen"))
    }
    if "experience" in settings:
        n_cases = settings["experience"]["n_cases"]
        settings["experience"] = {
            "n_fits": settings["n_fits"],
            "total_cases": n_cases,
            "most_cases": n_cases,
        }
        # Whether there were ridges followed `pretrained`.
        settings["training"] = settings["training"] | {"ridges": bool(settings["views"])}
    if saved.settings.get("task", {}).get("kind") in ("classification", "multilabel"):
        scores = arrays["conformal.scores"][:, :1]  # `_from_2` leaves more columns, and no rows.
        arrays["conformal.scores"] = scores.repeat(len(arrays["prior"]), 1)
    return Plain(settings, arrays)


def _blank(prefix: str, module: nn.Module) -> Arrays:
    return {f"{prefix}.{name}": tensor.numpy() for name, tensor in module.state_dict().items()}


def _take(arrays: Arrays, prefix: str) -> Arrays:
    names = [name for name in arrays if name.startswith(f"{prefix}.")]
    return {name.removeprefix(f"{prefix}."): arrays.pop(name) for name in names}


def _screen_from_2(arrays: Arrays, longest: int) -> None:
    """Values saturate where they used to vanish, so that ordinary ones are left alone as before."""
    old = _take(arrays, "scaler.screen")
    limited = np.isfinite(old["low"]) & np.isfinite(old["high"])
    # Where there was no limit, only the scaler's own clip applied.
    low, high = np.where(limited, old["low"], -LIMIT), np.where(limited, old["high"], LIMIT)
    center, reach = (low + high) / 2, old["watched"] * (high - low) / 2
    # This limit was 0.4 unless training repeated its values. If it did, flat stretches are data.
    repeated, anywhere = old["repeats"] > 0.43, np.array([-np.inf, np.inf])[:, None, None]
    screen = {
        "span": center + np.sign(anywhere) * reach / (1 + 2 * MARGIN),
        "scale": np.stack([old["faintest"] / 4, reach]),
        "flat_levels": np.where(repeated, anywhere, -anywhere),
        "center": center,
        "length": old["length"],
        "length_span": np.array([1, longest]),
        "zero_ends": old["zero_ends"] | repeated.all(),
    }
    arrays |= {f"scaler.screen.{name}": array for name, array in screen.items()}


def _views_from_2(arrays: Arrays, prefix: str, old: Any) -> dict[str, Any]:
    """Give each view its own copy of what they shared."""
    shared = _take(arrays, f"{prefix}.views")
    rests, blend = shared.pop("rests"), shared.pop("blend", None)
    if "length" in old:
        options, own = {"bands": {"length": old["length"]}}, {"bands": shared}
    else:
        keys = zip(ENCODER_VIEWS, (["dilations"], ["octaves"], ["n_points"], []), strict=True)
        options = {name: {key: old[key] for key in wanted} for name, wanted in keys}
        own = {
            "texture": {"ramps": shared.pop("ramps")},
            "shape": {"log_gains": shared.pop("log_gains")},
        }
        own = {name: tensors | shared for name, tensors in own.items()}
    views = {name: {"n_streams": len(rests), **settings} for name, settings in options.items()}
    centers, spreads = (
        _by_view(arrays.pop(f"{prefix}.{key}"), views) for key in ("center", "spread")
    )
    for name in views:
        parts = {
            "imputed": ~rests,
            "blend": blend,
            "center": centers[name],
            "spread": spreads[name],
        }
        parts |= {f"view.{key}": array for key, array in own.get(name, {}).items()}
        arrays |= {f"features.{name}.{key}": a for key, a in parts.items() if a is not None}
    return views


def _by_view(array: np.ndarray, views: dict[str, Any]) -> Arrays:
    with torch.device("meta"):
        edges = np.cumsum([VIEWS[name](**settings).width for name, settings in views.items()])
    return dict(zip(views, np.split(array, edges[:-1], -1), strict=True))


def _ridges_from_2(arrays: Arrays, views: dict[str, Any], n_landmarks: int) -> dict[str, Any]:
    """The views' shares were folded into one matrix and not kept, so they show as equal."""
    kernel, old = _take(arrays, "probe.features"), _take(arrays, "probe")
    if n_landmarks:
        size = kernel["landmarks"].shape[1]
        kernel["sketch.signs"] = np.ones(size, np.int8)
        arrays |= {f"ridges.parts.bands.kernel.{name}": array for name, array in kernel.items()}
        weights = {"bands": old.pop("weight")}
        options = {"n_landmarks": n_landmarks, "sketch_size": size}
    else:
        weights, options = _by_view(old.pop("weight"), views), {}
    arrays |= {f"ridges.parts.{name}.weight": weight for name, weight in weights.items()}
    arrays |= {f"ridges.{name}": array for name, array in old.items()}
    parts = {name: {"views": (name,), **options} for name in views}
    return {"parts": parts, "shares": dict.fromkeys(views, 1 / len(views))}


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
