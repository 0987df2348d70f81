"""Open the model that `pretrained` names, and check that it has the channels of X."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.frozen import FrozenEstimator

from ..data.panel import Panel
from ..data.schema import Schema
from ..fitting.parameters import is_source
from ..fitting.record import Record
from ..saving import files, format, migrations
from ..training.devices import CPU, ordinary_torch


def open_source(pretrained: Any) -> Record | None:
    if not is_source(pretrained):
        return None
    if isinstance(pretrained, FrozenEstimator):
        record = getattr(pretrained.estimator, "_record", None)
    else:
        record = _read(pretrained)
    if not isinstance(record, Record):
        raise ValueError(
            "pretrained must be a gtnkron classifier, regressor or segmenter that has been fitted; "
            f"got {pretrained!r}."
        )
    return record


def _read(path: files.StrPath) -> Record | None:
    if not Path(path).is_file():
        raise ValueError(
            "pretrained must be 'auto', True, False, a FrozenEstimator or the path of a saved "
            f"model, but there is no file {str(path)!r}."
        )
    with files.explained(f"Cannot load {path}"), ordinary_torch(CPU):
        saved = migrations.upgrade(files.read(path))
        return format.restore(saved) if "task" in saved.settings else None


def match_channels(source: Record, schema: Schema, panel: Panel) -> tuple[Schema, Panel]:
    """Return the schema and the panel of X, with named channels in the source's order."""
    old, new = source.schema.channel_names, schema.channel_names
    if source.schema.n_channels != schema.n_channels or (old and new and set(old) != set(new)):
        raise ValueError(
            f"The pretrained model has {_channels(source.schema)}, but X has {_channels(schema)}. "
            "Pass the same channels, with NaN for any that was not recorded."
        )
    if old and new and old != new:
        order = [new.index(name) for name in old]
        cases = [panel.cases[row][order] for row in range(len(panel.cases))]
        schema = replace(schema, channel_names=old, reordered=True)
        return schema, replace(panel, cases=cases, channel_names=old)
    return schema, panel


def _channels(schema: Schema) -> str:
    names = schema.channel_names
    return f"the channels {list(names)}" if names else f"{schema.n_channels} channel(s)"
