"""Replay training steps as CUDA graphs.

A step of a small network is hundreds of tiny kernels. Launched one by one from Python, they leave
a GPU idle most of the time.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..nn.backbone import Backbone
from ..nn.series import pad_steps, step_counts
from .augmenting import Batch

# A graph holds its step's activations for the whole fit, so larger steps are not recorded.
MAX_FLOATS = 2**27


class Recording(NamedTuple):
    """A graph, with the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: Batch
    outputs: dict[str, Tensor]


class Replayer:
    """Records the whole of `step` for each shape of batch that comes a second time.

    A replay runs no Python, so nothing but the learning rate may change between steps.
    """

    def __init__(
        self,
        step: Callable[[Batch], dict[str, Tensor]],
        optimizer: torch.optim.Optimizer,
        backbone: Backbone,
        lengths: Any,
        device: torch.device,
    ) -> None:
        self.step, self.optimizer, self.backbone = step, optimizer, backbone
        self.longest, self.ragged = int(lengths.max()), lengths.min() < lengths.max()
        self.recordings: dict[tuple[int, ...], Recording | None] = {}
        self.pool, self.rate = torch.cuda.graph_pool_handle(), torch.zeros((), device=device)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with _side_stream(self.rate.device):
                yield
        finally:
            self.recordings.clear()

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        n_cases, _, n_steps, *features = batch.x.shape
        n_steps *= self.backbone.stride if features else 1
        # Unequal lengths are padded to a power of two, so that shapes repeat. Patches are few.
        pads = self.ragged and not features
        width = min(2 ** (n_steps - 1).bit_length(), self.longest) if pads else n_steps
        if n_cases * self.backbone.activations(width) > MAX_FLOATS:
            return self.step(batch)
        batch = _padded(batch, width) if pads else batch
        shape = (*batch.x.shape, batch.lengths is None)
        if shape not in self.recordings:  # Libraries and the optimiser set themselves up here.
            self.recordings[shape] = None
            return self.step(batch)
        recording = self.recordings[shape] = self.recordings[shape] or self._record(batch)
        for target, source in zip(recording.inputs, batch, strict=True):
            if target is not None and source is not None:
                target.copy_(source)
        self.rate.fill_(self.optimizer.param_groups[0]["lr"])
        recording.graph.replay()
        return {name: output.clone() for name, output in recording.outputs.items()}

    def _record(self, batch: Batch) -> Recording:
        graph, groups = torch.cuda.CUDAGraph(), self.optimizer.param_groups
        inputs = Batch._make(None if tensor is None else tensor.clone() for tensor in batch)
        # A number would be frozen into the graph, so the optimiser reads its rate from a tensor.
        self.optimizer.param_groups = [g | {"lr": self.rate, "capturable": True} for g in groups]
        with torch.cuda.graph(graph, self.pool, torch.cuda.current_stream(), "thread_local"):
            outputs = self.step(inputs)
        self.optimizer.param_groups = groups
        return Recording(graph, inputs, outputs)


def _padded(batch: Batch, width: int) -> Batch:
    x, lengths, pad = batch.x, batch.lengths, partial(pad_steps, n_steps=width)
    lengths = step_counts(x, None).flatten().long() if lengths is None else lengths
    padded = batch.with_steps(pad)
    # Where each step has a weight, the loss is a mean over steps, which the padding would dilute.
    weights = padded.weights * (padded.weights.numel() / batch.weights.numel())
    return padded._replace(x=pad(x), lengths=lengths, weights=weights)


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
