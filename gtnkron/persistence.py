"""Save a fitted classifier as one safetensors file. docs/saving.md describes the format."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from .data.schema import Schema

FORMAT_VERSION = 1

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once it is wholly written."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield temporary
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write(path: StrPath, kind: str, params: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    """Write the parameters and the fitted state of a classifier of the class named `kind`."""
    settings, weights = state["_model"]
    record = {
        "format_version": FORMAT_VERSION,
        "estimator": kind,
        "params": _pack_params(params),
        "resolved_params": _pack_params(state["resolved_params_"]),
        "architecture": state["architecture_"],
        "model": settings,
        "input": asdict(state["_schema"]),
        "classes": _pack_labels(state["classes_"]),
        "history": state["history_"],
    }
    metadata = {"gtnkron": json.dumps(record, default=_plain)}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(weights, metadata))


def read(path: StrPath, kind: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what `write` was given. A damaged record raises KeyError, TypeError or ValueError."""
    try:
        with safetensors.safe_open(path, "np") as file:
            text = (file.metadata() or {}).get("gtnkron")
            if text is None:
                raise ValueError("it is a safetensors file, but gtnkron did not write it")
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated, or not a safetensors file ({error})") from error
    record = json.loads(text)
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {record['format_version']}, newer than this release's "
            f"{FORMAT_VERSION}. Upgrade gtnkron"
        )
    if record["estimator"] != kind:
        raise ValueError(f"it holds a {record['estimator']}. Use that class's from_safetensors")
    state = {
        "resolved_params_": _unpack_params(record["resolved_params"]),
        "architecture_": _tuples(record["architecture"]),
        "_model": (record["model"], weights),
        "_schema": Schema(**_tuples(record["input"])),
        "classes_": _unpack_labels(**record["classes"]),
        "history_": record["history"],
    }
    return _unpack_params(record["params"]), state


def _pack_labels(labels: np.ndarray) -> dict[str, Any]:
    kind = labels.dtype.kind
    values = np.strings.decode(labels, "latin-1") if kind == "S" else labels
    return {"dtype": labels.dtype.str, "values": values.astype(int) if kind in "Mm" else values}


def _unpack_labels(dtype: str, values: Any) -> np.ndarray:
    is_bytes = np.dtype(dtype).kind == "S"
    return np.array(np.strings.encode(values, "latin-1") if is_bytes else values, dtype)


def _pack_params(params: Mapping[str, Any]) -> dict[str, Any]:
    packed = {name: value for name, value in params.items() if name not in ("callbacks", "device")}
    if isinstance(packed.get("random_state"), np.random.RandomState):
        packed["random_state"] = None
    if isinstance(packed["class_weight"], Mapping):  # JSON would turn its keys into text.
        packed["class_weight"] = list(packed["class_weight"].items())
    return packed


def _unpack_params(packed: Mapping[str, Any]) -> dict[str, Any]:
    params = _tuples(packed)
    if isinstance(params["class_weight"], tuple):
        params["class_weight"] = dict(params["class_weight"])
    return params


def _tuples(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in record.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"{value!r} cannot go into a safetensors file. Use text or numbers as labels.")
