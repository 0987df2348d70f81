"""Full and Kronecker-decomposed attention."""

import math
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from .layers import Linear, full_precision

# CUDA's fused kernels put batch and heads on grid axes that hold at most this many blocks.
MAX_GRID = 65_535
# They need a head size that is a multiple of this. PyTorch would build the whole matrix instead.
HEAD_MULTIPLE = 8
# They work on tiles of 64 tokens or more. On rows this short, plain products take half the time.
SHORT_ROW = 32
# From this many tokens, training recomputes Kronecker attention in the backward pass. Otherwise
# each level's output is kept, and a step takes more memory than with fused full attention.
CHECKPOINT_TOKENS = 2000


def kronecker_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    levels: Sequence[int],
    *,
    mask: Tensor | None = None,
    shared: bool = False,
) -> Tensor:
    """Attend along each level of a grid of tokens in turn, from fine to coarse.

    Parameters
    ----------
    q, k, v : Tensor of shape (batch, heads, tokens, dim)
        Queries, keys and values.
    levels : sequence of int
        The grid's sizes, coarse to fine. The first grows or shrinks to hold the tokens, so any
        token count works. A single level is full attention.
    mask : bool Tensor of shape (batch, tokens), optional
        True for real tokens. The others may hold any finite values.
    shared : bool, default=False
        False gives each row of the grid its own attention matrix. True gives each level one
        matrix, so that the result is ``(A1 ⊗ … ⊗ Am) v``.

    Returns
    -------
    Tensor of shape (batch, heads, tokens, dim)

    Examples
    --------
    >>> q = k = v = torch.randn(2, 4, 1000, 16)
    >>> kronecker_attention(q, k, v, levels=(10, 10, 10)).shape
    torch.Size([2, 4, 1000, 16])
    """
    if len(levels) == 1:
        return _fused(q, k, v, _allowed(mask))
    grid = _Grid(levels, q, mask)
    attend = _attend_shared if shared else _attend_batched
    return attend(grid.pad(q), grid.pad(k), grid.pad(v), grid)[:, :, : grid.n_tokens]


class _Grid:
    """Tokens, padded and laid out on a grid. Takes (batch, heads, tokens, dim) tensors."""

    def __init__(self, levels: Sequence[int], q: Tensor, mask: Tensor | None) -> None:
        if not levels or min(levels) < 1:
            raise ValueError(f"levels must be one or more positive sizes; got {levels!r}.")
        _, self.heads, self.n_tokens, _ = q.shape
        block = math.prod(levels[1:])
        self.sizes = (-(-self.n_tokens // block), *levels[1:])
        self.padding = -self.n_tokens % block
        if self.padding and mask is None:
            mask = torch.ones_like(q[:, 0, :, 0], dtype=torch.bool)
        self.real = None if mask is None else self.pad(mask[:, None, :, None])

    def pad(self, x: Tensor) -> Tensor:
        return F.pad(x, (0, 0, 0, self.padding)) if self.padding else x

    def split(self, level: int) -> tuple[int, int, int]:
        """Return the sizes (all coarser levels, this level, all finer levels)."""
        return math.prod(self.sizes[:level]), self.sizes[level], math.prod(self.sizes[level + 1 :])

    def rows(self, x: Tensor, level: int) -> Tensor:
        """View contiguous x as (batch * heads * coarser, finer, size, dim), without a copy."""
        _, size, finer = self.split(level)
        return x.reshape(-1, size, finer, x.shape[-1]).transpose(1, 2)

    def real_rows(self, level: int) -> Tensor | None:
        """Return the mask, laid out like `rows`."""
        if self.real is None:
            return None
        return self.rows(self.real.expand(-1, self.heads, -1, -1), level)

    def blocks(self, x: Tensor, level: int) -> Tensor:
        """View contiguous x as (batch, heads, coarser, size, finer * dim), without a copy."""
        coarser, size, finer = self.split(level)
        return x.reshape(*x.shape[:2], coarser, size, finer * x.shape[-1])

    def zero_padding(self, x: Tensor) -> Tensor:
        return (x if self.real is None else x * self.real).contiguous()


def _keys(real: Tensor | None) -> Tensor | None:
    """A row of nothing but padding attends to itself, because an empty softmax is NaN."""
    if real is None:
        return None
    return (real.mT | ~real.any(-2, keepdim=True)).contiguous()  # As CUDA's kernels need it.


def _attend_batched(q: Tensor, k: Tensor, v: Tensor, grid: _Grid) -> Tensor:
    q, k = q.contiguous(), k.contiguous()
    for level in reversed(range(len(grid.sizes))):
        keys = _keys(grid.real_rows(level))
        q_rows, k_rows, v_rows = (grid.rows(x, level) for x in (q, k, v))
        if q.is_cuda and grid.sizes[level] <= SHORT_ROW:
            out = _weights(q_rows, k_rows, keys) @ v_rows
        else:
            out = _fused(q_rows, k_rows, v_rows, keys)
        v = out.transpose(1, 2).reshape(v.shape)
    return v


def _attend_shared(q: Tensor, k: Tensor, v: Tensor, grid: _Grid) -> Tensor:
    # With padding, an extra column of ones measures the weight that lands on real tokens.
    v = grid.zero_padding(v if grid.real is None else F.pad(v, (0, 1), value=1))
    for level, matrix in enumerate(_shared_matrices(q, k, grid)):
        v = (matrix[:, :, None].to(v.dtype) @ grid.blocks(v, level)).reshape(v.shape)
    if grid.real is None:
        return v
    return v[..., :-1] / v[..., -1:].clamp(min=torch.finfo(v.dtype).tiny ** 0.5)


def _shared_matrices(q: Tensor, k: Tensor, grid: _Grid) -> list[Tensor]:
    """Return one (batch, heads, size, size) matrix a level.

    Scores are averaged over the pairs of real tokens in the other levels. Their sum, as the paper
    writes it, would saturate the softmax.
    """
    wide = torch.promote_types(q.dtype, torch.float32)
    q, k = grid.zero_padding(q.to(wide)), grid.zero_padding(k.to(wide))
    matrices = []
    for level, size in enumerate(grid.sizes):
        with full_precision(q):  # Sums over thousands of tokens overflow float16.
            scores = (grid.blocks(q, level) @ grid.blocks(k, level).mT).sum(2)
            if grid.real is None:
                scores = scores / (grid.n_tokens // size)
            else:
                real = grid.blocks(grid.real.to(wide), level)
                scores = scores / (real @ real.mT).sum(2).clamp(min=1)
                scores = scores.masked_fill(real.sum((2, 4))[:, :, None] == 0, -1e30)
        matrices.append((scores / math.sqrt(q.shape[-1])).softmax(-1))
    return matrices


def _allowed(mask: Tensor | None) -> Tensor | None:
    return None if mask is None else mask[:, None, None, :]


def _fused(q: Tensor, k: Tensor, v: Tensor, keys: Tensor | None, causal: bool = False) -> Tensor:
    """Call the fused kernel, within its limits on batch, heads and head size."""
    for axis in (0, 1):
        if q.shape[axis] > MAX_GRID:
            pieces = [x.split(MAX_GRID, axis) for x in (q, k, v)]
            masks = [None] * len(pieces[0]) if keys is None else keys.split(MAX_GRID, axis)
            parts = zip(*pieces, masks, strict=True)
            return torch.cat([_fused(a, b, c, mask, causal) for a, b, c, mask in parts], axis)
    attend = partial(F.scaled_dot_product_attention, attn_mask=keys, is_causal=causal)
    size = q.shape[-1]
    if q.is_cuda and (extra := -size % HEAD_MULTIPLE):
        return attend(*(F.pad(x, (0, extra)) for x in (q, k, v)), scale=size**-0.5)[..., :size]
    return attend(q, k, v)


def _weights(q: Tensor, k: Tensor, keys: Tensor | None) -> Tensor:
    """Return the matrix that `_fused` applies without building it."""
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return (scores if keys is None else scores.masked_fill(~keys, -math.inf)).softmax(-1)


def _enabled_kernels() -> list[SDPBackend]:
    enabled = {
        SDPBackend.FLASH_ATTENTION: torch.backends.cuda.flash_sdp_enabled(),
        SDPBackend.EFFICIENT_ATTENTION: torch.backends.cuda.mem_efficient_sdp_enabled(),
        SDPBackend.CUDNN_ATTENTION: torch.backends.cuda.cudnn_sdp_enabled(),
        SDPBackend.MATH: torch.backends.cuda.math_sdp_enabled(),
    }
    return [kernel for kernel in enabled if enabled[kernel]]


class Attention(nn.Module):
    """Multi-head self-attention on (batch, tokens, d_model).

    With ``causal=True`` a token sees only itself and earlier ones, and so never the padding.
    """

    def __init__(
        self, d_model: int, n_heads: int, *, d_head: int | None = None, causal: bool = False
    ) -> None:
        super().__init__()
        if d_head is None and d_model % n_heads:
            raise ValueError(f"d_model={d_model} must be a multiple of n_heads={n_heads}.")
        width = d_model if d_head is None else n_heads * d_head
        self.n_heads, self.causal = n_heads, causal
        self.qkv = Linear(d_model, 3 * width)
        self.out = Linear(width, d_model)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = self.project(x)
        return self.out(self.attend(q, k, v, mask).transpose(1, 2).flatten(2))

    def project(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return queries, keys and values, each (batch, heads, tokens, dim)."""
        qkv = self.qkv(x).unflatten(-1, (3, self.n_heads, -1))
        return tuple(part.transpose(1, 2) for part in qkv.unbind(2))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        return _fused(q, k, v, None if self.causal else _allowed(mask), self.causal)

    def maps(self, x: Tensor) -> list[Tensor]:
        """Return the weights for unpadded tokens: one (batch, heads, tokens, tokens) tensor."""
        q, k, _ = self.project(x)
        earlier = x.new_ones(x.shape[1], x.shape[1], dtype=torch.bool).tril()
        return [_weights(q, k, earlier if self.causal else None)]


class KroneckerAttention(Attention):
    """Multi-head self-attention on (batch, tokens, d_model) through `kronecker_attention`.

    Parameters
    ----------
    d_model, n_heads : int
        The tokens' width, and the number of heads that share it.
    levels : sequence of int
        The grid's sizes, coarse to fine.
    shared : bool, default=False
        Whether each level has one attention matrix, or one for each of its rows.
    d_head : int, optional
        The width of a head. By default, ``d_model / n_heads``.
    """

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        levels: Sequence[int],
        *,
        shared: bool = False,
        d_head: int | None = None,
    ) -> None:
        super().__init__(d_model, n_heads, d_head=d_head)
        self.levels, self.shared = tuple(levels), shared

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        # One level has no intermediate outputs, and the compiler chooses what to recompute itself.
        may_recompute = self.training and len(self.levels) > 1 and not torch.compiler.is_compiling()
        if not may_recompute or x.shape[1] < CHECKPOINT_TOKENS:
            return super().forward(x, mask)
        # The backward pass may run outside the caller's choice of kernels, and needs the same ones.
        forward = sdpa_kernel(_enabled_kernels())(super().forward)
        # Attention draws no random numbers, and saving the generator would break a CUDA graph.
        return checkpoint(forward, x, mask, use_reentrant=False, preserve_rng_state=False)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        return kronecker_attention(q, k, v, self.levels, mask=mask, shared=self.shared)

    def maps(self, x: Tensor) -> list[Tensor]:
        """Return the weights for unpadded tokens: one tensor a level, coarse to fine.

        Each is (batch, heads, coarser, finer, size, size): a matrix for each position in the
        other levels. In the shared form ``coarser`` and ``finer`` are 1.
        """
        q, k, _ = self.project(x)
        grid = _Grid(self.levels, q, None)
        q, k = grid.pad(q), grid.pad(k)
        if self.shared:
            return [matrix[:, :, None, None] for matrix in _shared_matrices(q, k, grid)]
        maps = []
        for level in range(len(grid.sizes)):
            coarser, size, finer = grid.split(level)
            real = grid.real_rows(level)
            weights = _weights(grid.rows(q, level), grid.rows(k, level), _keys(real))
            weights = weights if real is None else weights * real
            maps.append(weights.reshape(*q.shape[:2], coarser, finer, size, size))
        return maps


class ChannelAttention(KroneckerAttention):
    """Kronecker attention over very many channels, whose map is one matrix as for few channels."""

    def maps(self, x: Tensor) -> list[Tensor]:
        q, k, _ = self.project(x)
        identity = torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
        return [self.attend(q, k, identity.expand(*q.shape[:2], -1, -1), None)]
