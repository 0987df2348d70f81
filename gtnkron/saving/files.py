"""A model's plain data as one safetensors file, with its settings as JSON in the metadata."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from .format import Plain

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


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turn whatever a wrong file raises into a ValueError that starts with `failure`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{failure}: {str(error)[:300]}.") from error
    except (LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError) as error:
        raise ValueError(f"{failure}: it is damaged ({repr(error)[:300]}).") from error


def write(path: Path, saved: Plain) -> None:
    metadata = {"gtnkron": json.dumps(_pack(saved.settings))}
    path.write_bytes(safetensors.numpy.save(saved.arrays, metadata))


def read(path: StrPath) -> Plain:
    try:
        with safetensors.safe_open(path, "np") as file:
            text = (file.metadata() or {}).get("gtnkron")
            if text is None:
                raise ValueError("it is a safetensors file, but gtnkron did not write it")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated, or not a safetensors file ({error})") from error
    return Plain(_unpack(json.loads(text)), arrays)


def _pack(value: Any, key: str | None = None) -> Any:
    """Return what JSON can hold. It would turn the keys of a `class_weight` into text."""
    if isinstance(value, np.ndarray):
        kind = value.dtype.kind
        items = np.strings.decode(value, "latin-1") if kind == "S" else value
        items = items.astype(int) if kind in "Mm" else items
        return {"dtype": value.dtype.str, "values": _pack(items.tolist())}
    if isinstance(value, Mapping):
        if key == "class_weight":
            return _pack(list(value.items()))
        return {name: _pack(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_pack(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"{value!r} cannot go into a safetensors file. Use text or numbers.")
    return value


def _unpack(value: Any, key: str | None = None) -> Any:
    if isinstance(value, list):
        items = tuple(map(_unpack, value))
        return dict(items) if key == "class_weight" else items
    if not isinstance(value, dict):
        return value
    if value.keys() == {"dtype", "values"}:
        dtype, values = np.dtype(value["dtype"]), value["values"]
        return np.array(
            np.strings.encode(values, "latin-1") if dtype.kind == "S" else values, dtype
        )
    return {name: _unpack(item, name) for name, item in value.items()}
