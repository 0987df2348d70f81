"""Ridge regression in closed form, with its predictions for cases that it has not seen."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.linalg import lapack
from torch import Tensor

from .nn.layers import linear

# The penalty is chosen on a sample of at most this many cases.
SEARCH_CASES = 256
# The intercept is a feature this large, so that the penalty hardly shrinks it.
INTERCEPT = 100.0
# A Gram matrix is computed in blocks of so many rows.
BLOCK = 512


class Ridge:
    """A weighted regression of (cases, outputs) targets on standardised (cases, width) features.

    Each case, or each set of cases with one code in `groups`, is left out in turn. Unless it is
    given, the penalty is the one with the least squared error on them. It is relative to the mean
    square of a standardised case, which is about 1.

    Attributes
    ----------
    held_out : Tensor of shape (cases, outputs)
        Each case's prediction by the regression on the others.
    matrix, intercept : Tensor of shape (outputs, width), and of shape (outputs,)
    """

    def __init__(
        self,
        features: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
        groups: np.ndarray | None = None,
        penalty: float | None = None,
    ) -> None:
        n_cases, width = features.shape
        root = (features.new_ones(n_cases) if weights is None else weights / weights.mean()).sqrt()
        groups = np.arange(n_cases) if groups is None else groups
        means = root.square() @ features / n_cases
        rows = (features - means).mul_(root[:, None] / width**0.5)
        roots, weighted = _exact(root[:, None]), _exact(targets * root[:, None])
        system = _System(rows, roots, weighted, groups)
        if penalty is None and n_cases > SEARCH_CASES:
            some = np.random.default_rng(0).permutation(n_cases)[:SEARCH_CASES]
            penalty = _System(rows[some], roots[some], weighted[some], groups[some]).search()
        self.penalty = system.search() if penalty is None else penalty
        errors, solution = system.solve(self.penalty)
        self.held_out = targets - errors.to(targets.dtype).to(targets.device) / root[:, None]
        matrix, intercept = system.coefficients(solution)
        self.matrix = matrix / width**0.5
        self.intercept = intercept - self.matrix @ means


class _System:
    """The normal equations, in the cases or in the features, whichever are fewer.

    H is the hat matrix. A group's held-out errors are its block of I - H, inverted, times its
    residuals.
    """

    def __init__(self, rows: Tensor, root: Tensor, targets: Tensor, groups: np.ndarray) -> None:
        self.rows, self.constant, self.targets = rows, INTERCEPT * root, targets
        self.blocks, self.is_dual = list(_blocks(groups)), len(rows) <= 1.25 * rows.shape[1]
        if self.is_dual:
            self.gram = _lower_gram(rows).addmm_(self.constant, self.constant.T)
        else:
            self.design = torch.cat([rows, self.constant.to(rows.dtype).to(rows.device)], 1)
            self.gram = _lower_gram(self.design.T.contiguous())

    def search(self) -> float:
        """Return the best penalty from 1e-5 to 100: first by wide steps, then by narrow ones."""

        def error(exponent: float) -> float:
            return float(self.solve(10**exponent)[0].square().sum().nan_to_num(torch.inf))

        errors = {exponent: error(exponent) for exponent in (1.5, 0.0, -1.5, -3.0, -4.5)}
        best = min(errors, key=errors.__getitem__)
        errors |= {exponent: error(exponent) for exponent in (best + 0.5, best - 0.5)}
        return 10 ** min(errors, key=errors.__getitem__)

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Return the held-out errors, and the solution of the equations."""
        root, errors = _inverse_root(self.gram, penalty), torch.empty_like(self.targets)
        if self.is_dual:  # I - H is the inverse times the penalty, which cancels.
            solution = root @ (root.T @ self.targets)
            for own in self.blocks:
                errors[own] = _solve(_outer(root[own]), solution[own])
            return errors, solution
        roots = _exact(linear(self.design, self._placed(root.T)))  # H = R Rᵀ.
        loadings = roots.T @ self.targets
        residuals = self.targets - roots @ loadings
        for own in self.blocks:
            r, residual = roots[own], residuals[own]
            if own.shape[1] <= len(root):
                errors[own] = _solve(torch.eye(own.shape[1]) - _outer(r), residual)
            else:  # Woodbury's identity keeps a large group's system as small as the features.
                inner = torch.eye(len(root)) - _outer(r.mT)
                errors[own] = residual + r @ _solve(inner, r.mT @ residual)
        return errors, root @ loadings

    def coefficients(self, solution: Tensor) -> tuple[Tensor, Tensor]:
        if self.is_dual:
            intercept = INTERCEPT * self.constant.T @ solution
            return self._placed(solution.T) @ self.rows, self._placed(intercept)[0]
        return self._placed(solution[:-1].T), self._placed(INTERCEPT * solution[-1])

    def _placed(self, values: Tensor) -> Tensor:
        return values.to(self.rows.dtype).to(self.rows.device)


def _lower_gram(rows: Tensor) -> Tensor:
    """Return rows @ rows.T. Most of what lies above its diagonal is left at zero."""
    gram = torch.zeros(len(rows), len(rows), dtype=torch.float64)
    for start in range(0, len(rows), BLOCK):
        block = slice(start, start + BLOCK)
        gram[start:, block] = linear(rows[start:], rows[block]).cpu()
    return gram


def _inverse_root(gram: Tensor, penalty: float) -> Tensor:
    """Return a triangular R, such that R Rᵀ is the inverse of the penalised Gram matrix.

    This takes half the time of the inverse itself. PyTorch has no inverse of a triangle.
    """
    matrix = gram.clone()
    matrix.diagonal().add_(penalty)
    factor, failed = lapack.dpotrf(matrix.numpy().T, overwrite_a=True)
    if failed:  # The Gram matrix was summed in float32, and its rounding exceeds the penalty.
        return _inverse_root(gram, 10 * penalty)
    return torch.from_numpy(lapack.dtrtri(factor, overwrite_c=True)[0])


def _outer(blocks: Tensor) -> Tensor:
    return blocks.square().sum(2, keepdim=True) if blocks.shape[1] == 1 else blocks @ blocks.mT


def _exact(values: Tensor) -> Tensor:
    """Move, and only then convert: Apple's GPUs give zeros if asked for both at once."""
    return values.cpu().double()


def _solve(matrices: Tensor, values: Tensor) -> Tensor:
    if matrices.shape[1] == 1:
        return values / matrices
    return torch.cholesky_solve(values, torch.linalg.cholesky_ex(matrices).L)


def _blocks(groups: np.ndarray) -> Iterator[Tensor]:
    """Yield (groups, size) positions, for each size that a group has."""
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(codes, kind="stable")
    for size in np.unique(counts):
        yield torch.from_numpy(order[counts[codes[order]] == size].reshape(-1, size))


class SparseRidge:
    """A ridge regression on the few features that correlate best with the targets.

    Each is scaled by its squared correlation. That choice reads the targets, so it is made afresh
    for each of the `folds`. The attributes are those of `Ridge`.
    """

    KEPT, PENALTY = 64, 3.0

    def __init__(self, features: Tensor, targets: Tensor, weights: Tensor, folds: np.ndarray):
        self.held_out = torch.zeros_like(targets)
        for fold in np.unique(folds) if np.ptp(folds) else ():
            held = torch.from_numpy(folds == fold)
            matrix, intercept = self._fit(features[~held], targets[~held], weights[~held])
            self.held_out[held] = F.linear(features[held], matrix, intercept)
        self.matrix, self.intercept = self._fit(features, targets, weights)

    def _fit(self, features: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        shares = weights / weights.sum()
        means, intercept = shares @ features, shares @ targets
        products = (shares[:, None] * (targets - intercept)).T @ features
        strength, kept = products.square().sum(0).topk(min(self.KEPT, len(means)))
        scales = F.normalize(strength, dim=0)
        rows = (features[:, kept] - means[kept]) * scales
        weighted = rows.T * (weights / weights.mean())
        gram = _exact(weighted @ rows) + self.PENALTY * torch.eye(len(kept))
        solution = torch.linalg.solve(gram, _exact(weighted @ (targets - intercept)))
        matrix = torch.zeros_like(products)
        matrix[:, kept] = solution.T.to(scales.dtype).to(scales.device) * scales
        return matrix, intercept - matrix @ means
