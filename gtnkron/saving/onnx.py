"""Export a fitted model to ONNX."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.panel import sentinels
from ..preprocessing.scaling import Scaler
from .files import StrPath, replacing

# float32 keeps three digits of a signal that is this many times smaller than its offset.
MAX_FLOAT32_OFFSET = 1e4


class Blanking(nn.Module):
    """Replace `missing_values` by NaN, and then run the model."""

    def __init__(self, model: nn.Module, missing_values: tuple[float, ...]) -> None:
        super().__init__()
        self.model = model
        self.sentinels = {
            torch.float32: sentinels(missing_values, np.dtype("float32")).tolist(),
            torch.float64: sentinels(missing_values, np.dtype("float64")).tolist(),
        }

    def forward(self, series: Tensor, lengths: Tensor, static: Tensor | None = None) -> Any:
        codes = () if static is None else (self._blank_numbers(static),)
        return self.model(self._blank(series), lengths, *codes)

    def _blank(self, values: Tensor) -> Tensor:
        for value in self.sentinels[values.dtype]:
            # As a tensor, since the exporter may round a Python number to float32.
            values = values.masked_fill(values == values.new_tensor([value]), torch.nan)
        return values

    def _blank_numbers(self, codes: Tensor) -> Tensor:
        """A category's position may equal one of the missing values."""
        columns = self.get_submodule("model.scaler.static").columns
        is_category = torch.tensor([bool(column.categories) for column in columns])  # type: ignore[union-attr]
        return torch.where(is_category, codes, self._blank(codes))


def to_onnx(
    model: nn.Module,
    scaler: Scaler,
    path: StrPath,
    max_length: int,
    output: str,
    metadata: dict[str, Any],
) -> None:
    """Write a graph from `series`, padded to `max_length`, and `lengths` to two outputs."""
    offset = (scaler.center / scaler.spread).abs().max()
    dtype = torch.float64 if offset > MAX_FLOAT32_OFFSET else torch.float32
    series = torch.zeros(2, len(scaler.center), max_length, dtype=dtype)
    inputs = {"series": series, "lengths": torch.full((2,), max_length)}
    if scaler.static:
        columns = scaler.static.columns
        inputs["static"] = torch.zeros(2, len(columns), dtype=torch.float64)
        metadata = metadata | {
            "static_names": [column.name for column in columns],
            "static_categories": [column.categories or None for column in columns],
        }
    batch = {0: torch.export.Dim.DYNAMIC}
    program = torch.onnx.export(
        model,
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=[output, "usable"],
        dynamic_shapes=(batch,) * len(inputs),
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, which hold local paths.
    program.model.metadata_props.update(
        {key: json.dumps(value, default=_text) for key, value in metadata.items()}
    )
    with replacing(path) as temporary:
        program.save(temporary, external_data=False)


def _text(label: Any) -> str:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
