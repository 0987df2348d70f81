"""From a case's tokens to one vector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import max_pool, zero_tokens


class Pooling(nn.Module):
    """Summarise real tokens by their "mean", their "meanmax", or "flatten" up to `n_tokens`."""

    def __init__(self, kind: str, n_tokens: int, d_model: int, normalize: bool) -> None:
        super().__init__()
        self.kind = kind
        self.width = d_model * {"mean": 1, "meanmax": 2, "flatten": n_tokens}[kind]
        self.norm = nn.LayerNorm(self.width) if normalize else nn.Identity()

    def forward(self, tokens: Tensor, real: Tensor | None = None) -> Tensor:
        return self.norm(self._pool(zero_tokens(tokens, real), real))

    def _pool(self, tokens: Tensor, real: Tensor | None) -> Tensor:
        if self.kind == "flatten":
            flat = tokens.flatten(1)
            return F.pad(flat, (0, self.width - flat.shape[1]))
        mean = tokens.mean(1) if real is None else tokens.sum(1) / real.sum(1, keepdim=True)
        if self.kind == "mean":
            return mean
        if real is not None:
            tokens = torch.where(real[..., None], tokens, -torch.inf)
        return torch.cat([mean, max_pool(tokens, tokens.shape[1])[:, 0]], 1)
