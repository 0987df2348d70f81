"""The optimisers that users can name."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..nn.network import Network


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum (Jordan et al., 2024) for hidden matrices, AdamW for the rest.

    `torch.optim.Muon` takes no convolutions and works through one matrix at a time in bfloat16,
    which is slow for many small matrices.
    """

    MOMENTUM = 0.9
    # Relative to AdamW's rate, for a matrix whose longer side is 1.
    RATE = 0.5

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float) -> None:
        super().__init__(params, lr, (0.9, 0.99), weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group.get("hidden"):
                self._step_matrices(group["params"], group["lr"], group["weight_decay"])
        super().step()

    def _step_matrices(self, params: list[Tensor], lr: float | Tensor, weight_decay: float) -> None:
        by_side, kept = defaultdict(list), 1 - lr * weight_decay
        for param in params:
            if param.grad is None:
                continue
            # A float16 step that overflowed must not poison the momentum.
            grad, param.grad = param.grad.nan_to_num_(0, 0, 0), None  # AdamW now passes it over.
            if not (state := self.state[param]):
                # AdamW loads no state that lacks a step.
                state.update(momentum=torch.zeros_like(param), step=torch.zeros(()))
            direction = grad.lerp_(state["momentum"].lerp_(grad, 1 - self.MOMENTUM), self.MOMENTUM)
            matrix, weight = _wide(direction), _wide(param.mul_(kept))
            by_side[len(matrix)].append((weight, matrix))
        for pairs in by_side.values():
            roots = lr * _inverse_roots(torch.stack([matrix @ matrix.T for _, matrix in pairs]))
            for (weight, matrix), root in zip(pairs, roots, strict=True):
                weight.addmm_(root, matrix, alpha=-self.RATE * matrix.shape[1] ** 0.5)


def _wide(tensor: Tensor) -> Tensor:
    matrix = tensor.view(len(tensor), -1)
    return matrix if len(matrix) <= matrix.shape[1] else matrix.T


def _inverse_roots(gram: Tensor) -> Tensor:
    """For each M Mᵀ, return R such that the singular values of R M are all near 1.

    This is Muon's quintic Newton-Schulz iteration, run on the small square matrices alone.
    """
    size = torch.linalg.matrix_norm(gram, keepdim=True).clamp(min=1e-18)
    gram, identity = gram / size, torch.eye(gram.shape[1], device=gram.device)

    def polynomial(gram: Tensor) -> Tensor:
        return torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315).add_(
            identity, alpha=3.4445
        )

    root = factor = polynomial(gram)
    for _ in range(3):
        gram = factor @ gram @ factor
        factor = polynomial(gram)
        root = factor @ root
    return root / size.sqrt()


class Adagrad(torch.optim.Adagrad):
    """Adagrad with AdamW's decoupled decay. As an L2 penalty, the default would stop learning."""

    def __init__(self, params: list[dict[str, Any]], lr: float, weight_decay: float) -> None:
        on_cpu = params[0]["params"][0].is_cpu
        super().__init__(params, lr, fused=on_cpu, foreach=not on_cpu)
        for group in self.param_groups:
            group["decay"] = weight_decay

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for param in group["params"] if group["decay"] else ():
                param.mul_(1 - group["lr"] * group["decay"])
        super().step()


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "muon": Muon,
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adagrad": Adagrad,
}


def make_optimizer(
    name: str, weight_decay: float, network: Network, lr: float
) -> torch.optim.Optimizer:
    hidden: list[Tensor] = []
    rest: list[Tensor] = []
    for param in network.parameters():
        sides = sorted([len(param), param[0].numel()])
        # Thin matrices gain nothing from Muon, and very wide ones cost too much.
        suits = param is not network.head.weight and sides[0] >= 16 and sides[1] <= 2048
        (hidden if suits else rest).append(param)
    groups = [{"params": rest}, {"params": hidden, "hidden": True}]
    return OPTIMIZERS[name](groups, lr=lr, weight_decay=weight_decay)
