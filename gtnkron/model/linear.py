"""Ridge regression in closed form, with its predictions for cases that it has not seen."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# The penalty is chosen on a sample of at most this many cases.
SEARCH_CASES = 512
# The intercept is a feature this large, so that the penalty hardly shrinks it.
INTERCEPT = 100.0


class Ridge:
    """A weighted regression of (cases, outputs) targets on standardised (cases, width) features.

    Each case, or each set of cases with one code in `units`, is left out in turn. Unless it is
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
        units: np.ndarray | None = None,
        penalty: float | None = None,
    ) -> None:
        n_cases, width = features.shape
        root = (features.new_ones(n_cases) if weights is None else weights / weights.mean()).sqrt()
        units = np.arange(n_cases) if units is None else units
        means = root.square() @ features / n_cases
        rows = (features - means) * (root[:, None] / width**0.5)
        roots, weighted = _exact(root[:, None]), _exact(targets * root[:, None])
        system = _System(rows, roots, weighted, units)
        if penalty is None and n_cases > SEARCH_CASES:
            some = np.random.default_rng(0).permutation(n_cases)[:SEARCH_CASES]
            penalty = _System(rows[some], roots[some], weighted[some], units[some]).search()
        self.penalty = system.search() if penalty is None else penalty
        errors, solution = system.solve(self.penalty)
        self.held_out = targets - errors.to(targets.dtype).to(targets.device) / root[:, None]
        matrix, intercept = system.coefficients(solution)
        self.matrix = matrix / width**0.5
        self.intercept = intercept - self.matrix @ means


class _System:
    """The normal equations, in the cases or in the features, whichever are fewer.

    H is the hat matrix. A unit's held-out errors are its block of I - H, inverted, times its
    residuals.
    """

    def __init__(self, rows: Tensor, root: Tensor, targets: Tensor, units: np.ndarray) -> None:
        self.rows, self.constant, self.targets = rows, INTERCEPT * root, targets
        self.blocks, self.is_dual = list(_blocks(units)), len(rows) <= 1.5 * rows.shape[1]
        if self.is_dual:
            self.gram = _exact(rows @ rows.T) + self.constant @ self.constant.T
        else:
            self.design = torch.cat([_exact(rows), self.constant], 1)
            self.gram = self.design.T @ self.design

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
        factor, failed = torch.linalg.cholesky_ex(self.gram + penalty * torch.eye(len(self.gram)))
        if failed:  # The Gram matrix was summed in float32, and its rounding exceeds the penalty.
            return self.solve(10 * penalty)
        errors = torch.empty_like(self.targets)
        if self.is_dual:  # I - H is the inverse times the penalty, which cancels.
            inverse = torch.cholesky_inverse(factor)
            solution = inverse @ self.targets
            for own in self.blocks:
                errors[own] = _solve(inverse[own[..., None], own[:, None]], solution[own])
            return errors, solution
        solution = torch.cholesky_solve(self.design.T @ self.targets, factor)
        residuals = self.targets - self.design @ solution
        roots = torch.linalg.solve_triangular(factor, self.design.T, upper=False).T  # H = R Rᵀ.
        for own in self.blocks:
            r, residual = roots[own], residuals[own]
            if own.shape[1] <= len(factor):
                errors[own] = _solve(torch.eye(own.shape[1]) - r @ r.mT, residual)
            else:  # Woodbury's identity keeps a large unit's system as small as the features.
                errors[own] = residual + r @ _solve(
                    torch.eye(len(factor)) - r.mT @ r, r.mT @ residual
                )
        return errors, solution

    def coefficients(self, solution: Tensor) -> tuple[Tensor, Tensor]:
        def placed(values: Tensor) -> Tensor:
            return values.to(self.rows.dtype).to(self.rows.device)

        if self.is_dual:
            return placed(solution.T) @ self.rows, placed(INTERCEPT * self.constant.T @ solution)[0]
        return placed(solution[:-1].T), placed(INTERCEPT * solution[-1])


def _exact(values: Tensor) -> Tensor:
    """Move, and only then convert: Apple's GPUs give zeros if asked for both at once."""
    return values.cpu().double()


def _solve(matrices: Tensor, values: Tensor) -> Tensor:
    if matrices.shape[1] == 1:
        return values / matrices
    return torch.cholesky_solve(values, torch.linalg.cholesky_ex(matrices).L)


def _blocks(units: np.ndarray) -> Iterator[Tensor]:
    """Yield (units, size) positions, for each size that a unit has."""
    _, codes, counts = np.unique(units, return_inverse=True, return_counts=True)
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
