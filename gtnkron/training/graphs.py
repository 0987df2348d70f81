"""Replay training steps as CUDA graphs.

A step of a small network is hundreds of tiny kernels. Launched one by one from Python, they leave
a GPU idle most of the time.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.batching import Batches, Inputs
from ..nn.series import step_counts
from .net import Batch, Net

# A graph holds its step's activations for the whole fit, so larger steps are not recorded.
MAX_FLOATS = 2**27


class Recording(NamedTuple):
    """A graph, with the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: dict[str, Tensor]


class GraphedNet(Net):
    """A net that records the whole step for each shape of batch that comes a second time.

    A replay runs no Python, so nothing but the learning rate may change between steps.
    """

    def partial_fit(self, X: Batches, y: None = None, **_: Any) -> Net:
        lengths = X.panel.lengths
        self.longest, self.ragged = int(lengths.max()), lengths.min() < lengths.max()
        self.recordings: dict[torch.Size, Recording | None] = {}
        self.pool, self.rate = torch.cuda.graph_pool_handle(), torch.zeros((), device=self.device)
        try:
            with _side_stream(self.rate.device):
                return super().partial_fit(X, y)
        finally:
            self.recordings.clear()

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        (x, lengths, weights), labels = batch
        # Unequal lengths are padded to a power of two, so that shapes repeat.
        width = min(2 ** (x.shape[2] - 1).bit_length(), self.longest) if self.ragged else x.shape[2]
        if len(x) * self.module_.activations(width) > MAX_FLOATS:
            return super().train_step(batch)
        if self.ragged:
            lengths = step_counts(x, None).flatten().long() if lengths is None else lengths
            x = F.pad(x, (0, width - x.shape[2]))
        inputs: list[Any] = [x, lengths, weights, labels]
        if x.shape not in self.recordings:  # Libraries and the optimiser set themselves up here.
            self.recordings[x.shape] = None
            return self._step(*inputs)
        recording = self.recordings[x.shape] = self.recordings[x.shape] or self._record(inputs)
        for target, source in zip(recording.inputs, inputs, strict=True):
            if target is not None:
                target.copy_(source)
        self.rate.fill_(self.optimizer_.param_groups[0]["lr"])
        recording.graph.replay()
        return {name: output.clone() for name, output in recording.outputs.items()}

    def _step(self, x: Tensor, lengths: Tensor | None, weights: Tensor, labels: Tensor) -> Any:
        return super().train_step((Inputs(x, lengths, weights), labels))

    def _record(self, inputs: list[Any]) -> Recording:
        graph, groups = torch.cuda.CUDAGraph(), self.optimizer_.param_groups
        inputs = [None if tensor is None else tensor.clone() for tensor in inputs]
        # A number would be frozen into the graph, so the optimiser reads its rate from a tensor.
        self.optimizer_.param_groups = [g | {"lr": self.rate, "capturable": True} for g in groups]
        with torch.cuda.graph(graph, self.pool, torch.cuda.current_stream(), "thread_local"):
            outputs = self._step(*inputs)
        self.optimizer_.param_groups = groups
        return Recording(graph, inputs, outputs)


@contextmanager
def _side_stream(device: torch.device) -> Iterator[None]:
    """Leave the default stream, which cannot be recorded."""
    stream = _stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        stream.synchronize()


# One for each device, because cuBLAS keeps a workspace for every stream that it has seen.
_stream: Callable[[torch.device], torch.cuda.Stream] = cache(torch.cuda.Stream)
