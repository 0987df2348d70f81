"""The optimisers that users can name."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Closure = Callable[[], Any] | None


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum (Jordan et al., 2024) for hidden matrices, AdamW for the rest.

    A group with ``hidden=False`` is left to AdamW. `torch.optim.Muon` takes no convolutions and
    works through one matrix at a time in bfloat16, which is slow for many small matrices.
    """

    MOMENTUM = 0.9
    # Relative to AdamW's rate, for a matrix whose longer side is 1.
    RATE = 0.5

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float) -> None:
        super().__init__(params, lr, (0.9, 0.99), weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Closure = None) -> Any:
        loss = _evaluate(closure)
        taken: dict[Tensor, Tensor] = {}
        for group in self.param_groups:
            if group.get("hidden", True):
                grads = {p: p.grad for p in group["params"] if p.grad is not None and _suits(p)}
                self._step_matrices(grads, group["lr"], group["weight_decay"])
                taken |= grads
        for param in taken:  # AdamW passes over a parameter without a gradient.
            param.grad = None
        super().step()
        for param, grad in taken.items():
            param.grad = grad
        return loss

    def _step_matrices(self, grads: dict[Tensor, Tensor], lr: Any, weight_decay: float) -> None:
        blend: Any = 1 - self.MOMENTUM
        # GradScaler leaves it to a fused optimiser to unscale, and to skip a step that overflowed.
        if (overflow := getattr(self, "found_inf", None)) is not None:
            scale, sound = getattr(self, "grad_scale", None), (overflow == 0).reshape(())
            grads = {p: g if scale is None else g / scale for p, g in grads.items()}
            grads = {p: torch.where(sound, g, 0) for p, g in grads.items()}
            lr, blend = lr * sound, blend * sound
        by_side, kept = defaultdict(list), 1 - lr * weight_decay
        for param, grad in grads.items():
            if not (state := self.state[param]):
                # AdamW loads no state that lacks a step.
                state.update(momentum=torch.zeros_like(param), step=torch.zeros(()))
            direction = grad.lerp(state["momentum"].lerp_(grad, blend), self.MOMENTUM)
            matrix, weight = _wide(direction), _wide(param.mul_(kept))
            by_side[matrix.shape[0]].append((weight, matrix))
        for pairs in by_side.values():
            roots = lr * _inverse_roots(torch.stack([matrix @ matrix.T for _, matrix in pairs]))
            for (weight, matrix), root in zip(pairs, roots, strict=True):
                weight.addmm_(root, matrix, alpha=-self.RATE * matrix.shape[1] ** 0.5)


def _evaluate(closure: Closure) -> Any:
    with torch.enable_grad():
        return None if closure is None else closure()


def _suits(param: Tensor) -> bool:
    """Thin matrices gain nothing from Muon, and very wide ones cost too much."""
    if param.ndim < 2:
        return False
    shorter, longer = sorted([param.shape[0], param.numel() // param.shape[0]])
    return shorter >= 16 and longer <= 2048


def _wide(tensor: Tensor) -> Tensor:
    matrix = tensor.view(tensor.shape[0], -1)
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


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
        super().__init__(params, lr, fused=not params[0]["params"][0].is_mps)  # No kernel there.
        for group in self.param_groups:
            group["decay"] = weight_decay

    @torch.no_grad()
    def step(self, closure: Closure = None) -> Any:
        loss = _evaluate(closure)
        overflow = getattr(self, "found_inf", None)
        sound = 1 if overflow is None else (overflow == 0).reshape(())
        for group in self.param_groups:
            for param in group["params"]:
                if group["decay"] and param.grad is not None:
                    param.mul_(1 - sound * group["lr"] * group["decay"])
        super().step()
        return loss


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "muon": Muon,
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adagrad": Adagrad,
}
