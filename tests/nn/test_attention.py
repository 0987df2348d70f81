import itertools
import math
from functools import reduce

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from gtnkron.nn import attention, kronecker_attention

LEVELS = st.lists(st.integers(1, 4), min_size=2, max_size=3)
FORMS = pytest.mark.parametrize("shared", [False, True])


def random_qkv(tokens, batch=1, heads=1):
    generator = torch.Generator().manual_seed(tokens)
    qkv = torch.randn(3, batch, heads, tokens, 4, dtype=torch.float64, generator=generator)
    return qkv.requires_grad_()


def assert_same_with_gradients(actual, expected, qkv):
    assert_close(actual, expected)
    direction = torch.arange(actual.numel()).sin().view(actual.shape).double()
    assert_close(*(torch.autograd.grad(out, qkv, direction) for out in (actual, expected)))


def each_head(function, qkv):
    return torch.stack(
        [torch.stack([function(*head) for head in case.unbind(1)]) for case in qkv.unbind(1)]
    )


def level_matrices(q, k, levels):
    """Equation 3.4, with scores averaged over the other levels."""
    for i, size in enumerate(levels):
        qi, ki = (x.view(*levels, 4).movedim(i, 0).reshape(size, -1) for x in (q, k))
        yield (qi @ ki.T / 2 / (len(q) / size)).softmax(1)


@given(LEVELS)
def test_shared_form_is_a_kronecker_product(levels):
    qkv = random_qkv(math.prod(levels), batch=2, heads=2)
    dense = each_head(lambda q, k, v: reduce(torch.kron, level_matrices(q, k, levels)) @ v, qkv)
    assert_same_with_gradients(kronecker_attention(*qkv, levels, shared=True), dense, qkv)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_shared_form_does_not_depend_on_the_order_of_levels(order):
    levels, qkv = (2, 3, 4), random_qkv(24)
    q, k, v = qkv[:, 0, 0]
    matrices, v = list(level_matrices(q, k, levels)), v.view(*levels, 4)
    for i in order:
        v = torch.tensordot(matrices[i], v, ([1], [i])).movedim(0, i)
    actual = kronecker_attention(*qkv, levels, shared=True)
    assert_same_with_gradients(actual, v.reshape(1, 1, 24, 4), qkv)


@given(LEVELS, st.integers(1, 30))
def test_batched_form_is_algorithm_1(levels, tokens):
    def loop(q, k, v):
        finer = 1
        for size in [*reversed(levels[1:]), tokens]:
            rows = []
            for i in range(tokens):
                first = i - (i // finer % size) * finer
                row = [j for j in range(first, first + size * finer, finer) if j < tokens]
                rows.append((k[row] @ q[i] / 2).softmax(0) @ v[row])
            v, finer = torch.stack(rows), finer * size
        return v

    qkv = random_qkv(tokens, batch=2, heads=2)
    assert_same_with_gradients(kronecker_attention(*qkv, levels), each_head(loop, qkv), qkv)


@FORMS
@pytest.mark.parametrize("levels", [(12,), (12, 1), (1, 12)])
def test_one_level_is_full_attention(shared, levels):
    q, k, v = qkv = random_qkv(12, batch=2, heads=3)
    actual = kronecker_attention(q, k, v, levels, shared=shared)
    assert_same_with_gradients(actual, (q @ k.mT / 2).softmax(-1) @ v, qkv)


@FORMS
@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(1, 20), st.integers(1, 40))
def test_padding_changes_nothing(shared, levels, tokens, padding):
    qkv = random_qkv(tokens + padding, heads=2)
    mask = torch.arange(tokens + padding)[None] < tokens
    padded = kronecker_attention(*qkv, levels, mask=mask, shared=shared)
    alone = kronecker_attention(*qkv[..., :tokens, :], levels, shared=shared)
    assert padded.isfinite().all()
    assert_same_with_gradients(padded[:, :, :tokens], alone, qkv)


@FORMS
def test_weights_on_real_tokens_sum_to_one(shared):
    q, k, v = random_qkv(11)
    ones = torch.ones_like(v)
    assert_close(kronecker_attention(q, k, ones, (3, 4), shared=shared), ones)


@FORMS
def test_no_tensor_grows_with_the_square_of_the_tokens(shared):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda t: t):
        kronecker_attention(*random_qkv(4000), (16, 16, 16), shared=shared)
    assert max(sizes) <= 16 * 4096


@FORMS
@pytest.mark.parametrize("kernel", [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
def test_thousands_of_tokens_are_recomputed_with_the_same_gradients(shared, kernel):
    layer = attention.KroneckerAttention(8, 2, (8, 16, 16), shared=shared)
    x, mask = torch.randn(2, 2040, 8), torch.arange(2040) < torch.tensor([[2040], [900]])

    def step(training):
        sizes, inputs = [], [x.requires_grad_(), *layer.train(training).parameters()]
        hooks = (lambda t: sizes.append(t.numel()) or t, lambda t: t)
        with sdpa_kernel(kernel), torch.autograd.graph.saved_tensors_hooks(*hooks):
            loss = layer(x, mask).square().sum()
        first = torch.autograd.grad(loss, inputs, retain_graph=True)
        return sum(sizes), first, torch.autograd.grad(loss, inputs)

    (saved, *gradients), (saved_plainly, *expected) = step(True), step(False)
    assert saved < saved_plainly / 3
    assert_close(gradients, expected, rtol=0, atol=0)


def test_batches_and_heads_past_the_kernels_limit_are_split(monkeypatch):
    qkv, mask = random_qkv(40, batch=2, heads=2), torch.arange(40) < torch.tensor([[40], [17]])
    whole = kronecker_attention(*qkv, (3, 4, 4), mask=mask)
    kernel, seen = torch.nn.functional.scaled_dot_product_attention, []

    def spy(q, *args, **kwargs):
        seen.extend(q.shape[:2])
        return kernel(q, *args, **kwargs)

    monkeypatch.setattr(attention, "MAX_GRID", 5)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    assert_close(kronecker_attention(*qkv, (3, 4, 4), mask=mask), whole)
    assert max(seen) == 5
