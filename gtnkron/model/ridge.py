"""Ridge regression in closed form, with the scores that it gives to cases that it has not seen."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Relative to the mean square of a standardised case, which is about 1.
PENALTIES = tuple(10 ** (half / 2) for half in range(-10, 5))


class Ridge:
    """A weighted regression of (cases, outputs) targets on standardised (cases, width) features.

    Each case, or each of the `groups`, is left out in turn. The penalty with the least squared
    error on them is kept.

    Attributes
    ----------
    held_out : Tensor of shape (cases, outputs)
        Each case's prediction by the regression on the others.
    """

    def __init__(
        self,
        features: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
        groups: Tensor | None = None,
        penalties: tuple[float, ...] = PENALTIES,
    ) -> None:
        weights = features.new_ones(len(features)) if weights is None else weights / weights.mean()
        self.root = weights.sqrt()[:, None]
        self.feature_means = weights @ features / len(features)
        self.target_means = weights @ targets / len(features)
        self.scale = features.shape[1] ** -0.5
        self.features = (features - self.feature_means) * (self.scale * self.root)
        self.variances, self.basis = _principal_axes(self.features, self.root)
        centred = ((targets - self.target_means) * self.root).to(self.basis)
        self.projections = self.basis.T @ centred

        errors = self._held_out_errors(centred, self.variances.new_tensor(penalties), groups)
        best = int(errors.square().sum((1, 2)).nan_to_num(torch.inf).argmin())
        self.penalty = penalties[best]
        self.held_out = targets - (errors[best].to(targets) / self.root).nan_to_num(0, 0, 0)

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """Return the (outputs, width) matrix and the intercepts."""
        dual = self.basis @ (self.projections / (self.variances + self.penalty)[:, None])
        matrix = self.scale * dual.T.to(self.features) @ self.features
        return matrix, self.target_means - matrix @ self.feature_means

    def _held_out_errors(self, centred: Tensor, penalties: Tensor, groups: Tensor | None) -> Tensor:
        """Return (penalties, cases, outputs), from the identity error = (I - H)⁻¹ residual."""
        kept = self.variances / (self.variances + penalties[:, None])
        residuals = centred - self.basis @ (kept[..., None] * self.projections)
        mean = self.root.to(centred) / len(centred) ** 0.5  # The intercept's part of H.
        errors = residuals / (1 - mean**2 - (kept @ self.basis.square().T)[..., None])
        for group in () if groups is None else (groups.bincount() > 1).nonzero():
            own = (groups == group).to(centred.device)
            basis = self.basis[own]
            rest = torch.eye(len(basis)).to(basis) - mean[own] @ mean[own].T
            for shares, residual, error in zip(kept, residuals, errors, strict=True):
                error[own] = torch.linalg.solve(rest - basis * shares @ basis.T, residual[own])
        return errors


def _principal_axes(matrix: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
    """Return the squared singular values and left singular vectors, by the smaller Gram matrix.

    Centring has emptied the direction `root`, and what rounding left there is taken out.
    """
    tall = len(matrix) > matrix.shape[1]
    gram = matrix.T @ matrix if tall else matrix @ matrix.T
    gram = (gram.cpu() if gram.is_mps else gram).double()  # Apple's GPUs have no float64.
    if not tall:
        empty = F.normalize(root.to(gram.device).double(), dim=0)
        for _ in range(2):
            gram = (gram - empty @ (empty.T @ gram)).T
    variances, vectors = torch.linalg.eigh(gram)
    kept = variances > 1e-7 * variances[-1]
    variances, vectors = variances[kept], vectors[:, kept]
    if tall:
        vectors = matrix.to(vectors.device).double() @ vectors / variances.sqrt()
    return variances, vectors
