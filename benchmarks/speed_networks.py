"""Time and memory of attention and of whole networks. Each function yields a table's rows."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from gtnkron import KronTimeClassifier
from gtnkron.nn import KronTime, kronecker_attention
from gtnkron.nn.krontime import level_sizes

from . import peers
from .timing import peak_tensor_bytes, seconds, side_by_side

Rows = Iterator[dict[str, Any]]

SIZES = ("patch_size", "stride", "d_model", "n_heads", "n_layers", "d_ff")
PAPER = {name: getattr(KronTimeClassifier.from_paper(), name) for name in SIZES}
paper_network = partial(KronTime, 1, 2, embedding="linear", norm="batch", pooling="mean", **PAPER)
NETWORKS: dict[str, Callable[[int], nn.Module]] = {
    "Kronecker, batched": partial(paper_network, attention="batched"),
    "Kronecker, shared": partial(paper_network, attention="shared"),
    "full attention": partial(paper_network, levels=1),
    "dilated convolutions": partial(peers.DilatedConvNet, sizes=PAPER),
    "Hugging Face PatchTST": partial(peers.PatchTST, sizes=PAPER),
}


def n_cases(device: str) -> int:
    """One case leaves a GPU idle, so it gets a batch as large as the paper recipe's."""
    return 1 if device == "cpu" else 32


def attention(args: Namespace) -> Rows:
    tokens = 256 if args.tiny else 16_384
    shape = (n_cases(args.device), 4, tokens, 16)
    qkv = [torch.randn(shape, device=args.device, requires_grad=True) for _ in range(3)]
    levels, direction = level_sizes("auto", tokens), torch.randn_like(qkv[0])
    forms = {
        "full, fused": F.scaled_dot_product_attention,
        "batched": partial(kronecker_attention, levels=levels),
        "shared": partial(kronecker_attention, levels=levels, shared=True),
    }
    steps = [lambda f=f: torch.autograd.grad(f(*qkv), qkv, direction) for f in forms.values()]
    times = side_by_side(*steps)
    for form, time in zip(forms, times, strict=True):
        yield {"attention": form, "ms": 1e3 * time, "times faster": times[0] / time}


def patchtst(args: Namespace) -> Rows:
    names = ("Hugging Face PatchTST", "Kronecker, batched", "Kronecker, shared")
    for length in [256] if args.tiny else [16_384, 65_536]:
        rows = [_cost(name, length, args.device) for name in names]
        for row in rows:
            yield row | {"share of the time": row["ms"] / rows[0]["ms"]}


def figure2(args: Namespace) -> Rows:
    for length in [256, 512] if args.tiny else [2**power for power in range(10, 17)]:
        for name in ("Kronecker, batched", "full attention", "dilated convolutions"):
            yield _cost(name, length, args.device)


def _training_step(network: nn.Module, x: torch.Tensor) -> Callable[[], None]:
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=True)
    labels = torch.zeros(len(x), dtype=torch.long, device=x.device)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(network(x), labels).backward()
        optimizer.step()

    return step


def _cost(name: str, length: int, device: str) -> dict[str, Any]:
    """Measure a training step. Its memory includes the weights and the optimiser's state."""

    def warmed_up() -> Callable[[], None]:
        x = torch.randn(n_cases(device), 1, length, device=device)
        step = _training_step(NETWORKS[name](length).to(device), x)
        step()  # The first step creates the optimiser's state.
        step()
        return step

    step, peak = peak_tensor_bytes(warmed_up, device)
    times = [seconds(step)]
    while len(times) < 5 and sum(times) < 5:
        times.append(seconds(step))
    return {"network": name, "steps": length, "ms": 1e3 * median(times), "peak MB": peak / 1e6}
