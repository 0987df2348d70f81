import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from gtnkron.nn import GTN, KronTime
from gtnkron.nn.encoder import BatchNorm
from gtnkron.nn.layers import Conv, Linear, convolve_as_product
from gtnkron.nn.series import resample
from gtnkron.nn.spectral import Spectrum

TEXTURE = {"embedding": "texture", "stride": 8, "dilations": (1, 4, 16)}
VARIANTS = pytest.mark.parametrize(
    ("kind", "options"),
    [
        (GTN, {}),
        (GTN, {"stride": 3, "towers": "step", "pooling": "mean"}),
        (GTN, {"embedding": "spectral", "patch_size": 16, "stride": 8}),
        (GTN, {"embedding": "linear", "pooling": "flatten", "norm": "post", "mask": "both"}),
        (GTN, TEXTURE),
        (GTN, TEXTURE | {"pooling": "flatten", "stride": 5, "dilations": (1, 2)}),
        (KronTime, TEXTURE | {"channel_mixing": False, "pooling": "mean"}),
        (KronTime, {"patch_size": 16, "stride": 8}),
        (KronTime, {"patch_size": 9, "stride": 5, "attention": "batched", "levels": 3}),
        (KronTime, {"embedding": "conv", "patch_size": 5, "stride": 4, "channel_mixing": False}),
        (KronTime, {"embedding": "linear", "patch_size": 8, "stride": 4, "norm": "batch"}),
    ],
    ids=str,
)


def build(kind, **options):
    """A small network with every weight random, as some start at zero."""
    torch.manual_seed(0)
    network = kind(3, 4, 60, d_model=8, n_heads=2, d_ff=8, n_layers=2, **options)
    if network.backbone.patches:
        network.adapt([(torch.randn(8, 3, 60), None)])
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return network.double().eval()


@VARIANTS
@given(st.lists(st.integers(1, 90), min_size=2, max_size=3))
def test_a_case_does_not_depend_on_padding_or_batch_mates(kind, options, lengths):
    network = build(kind, **options)
    x = torch.randn(len(lengths), 3, max(lengths) + 3, dtype=torch.float64)
    for case, length in zip(x, lengths, strict=True):
        case[:, length:] = torch.nan
    alone = [network(case[None, :, :length]) for case, length in zip(x, lengths, strict=True)]
    assert_close(network(x, torch.tensor(lengths)), torch.cat(alone))


@VARIANTS
@pytest.mark.parametrize("padded", [False, True])
def test_every_tensor_follows_the_device(kind, options, padded):
    """The meta device holds no values, so this also shows that no step waits for the host."""
    network = build(kind, **options).float().to("meta").train()
    lengths = torch.tensor([70, 31], device="meta") if padded else None
    sum(network.outputs(torch.empty(2, 3, 70, device="meta"), lengths)).sum().backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


def test_gate_follows_equation_1():
    network, x = build(GTN), torch.randn(5, 3, 60, dtype=torch.float64)
    C, S = (
        network.backbone.towers[name](network.backbone.series(x, None))
        for name in ("channel", "step")
    )
    h = torch.cat([C, S], 1) @ network.backbone.gate.weight.T + network.backbone.gate.bias
    g = h.exp() / h.exp().sum(1, keepdim=True)
    assert_close(network.gate_weights(x), g)
    assert_close(network.features(x), torch.cat([C * g[:, :1], S * g[:, 1:]], 1))


def test_the_papers_block_is_pytorchs_transformer_layer():
    block = build(GTN, norm="post", mask="step").backbone.towers["step"].encoder.blocks[0]
    reference = torch.nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True).double()
    reference.self_attn.in_proj_weight = block.attention.qkv.weight
    reference.self_attn.in_proj_bias = block.attention.qkv.bias
    reference.self_attn.out_proj = block.attention.out
    reference.linear1, _, reference.linear2 = block.feed_forward
    reference.norm1, reference.norm2 = block.norm1, block.norm2
    x, later = torch.randn(2, 9, 8, dtype=torch.float64), torch.ones(9, 9).triu(1).bool()
    assert_close(block(x, None), reference(x, later))


def test_concatenation_has_no_gate():
    network, x = build(GTN, merge="concat"), torch.randn(5, 3, 60, dtype=torch.float64)
    towers = [
        network.backbone.towers[name](network.backbone.series(x, None))
        for name in ("channel", "step")
    ]
    assert_close(network.features(x), torch.cat(towers, 1))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("mask", [None, "step", "channel", "both"])
@pytest.mark.parametrize(("name", "axis"), [("channel", 1), ("step", 2)])
def test_a_masked_position_cannot_see_later_ones(training, mask, name, axis):
    network = build(GTN, embedding="linear", norm="post", mask=mask).train(training)
    tower, x = network.backbone.towers[name], torch.randn(1, 3, 60, dtype=torch.float64)
    changed = x.index_fill(axis, torch.tensor(2), 5.0)
    before, after = (
        tower.encoder(tower.embedding(network.backbone.series(s, None))) for s in (x, changed)
    )
    assert torch.allclose(before[:, :2], after[:, :2]) == (mask in (name, "both"))


def test_a_longer_case_is_resampled_and_not_cropped():
    network, x = build(GTN, embedding="linear"), torch.randn(2, 3, 60, dtype=torch.float64)
    assert_close(network(x.repeat_interleave(2, dim=2)), network(x))


def test_resample_averages_equal_parts():
    x = torch.tensor([[[1.0, 3, 5, 7, 0, 0]], [[1, 2, 3, 4, 5, 6]]])
    assert_close(resample(x, torch.tensor([4, 6]), 2), torch.tensor([[[2.0, 6]], [[2, 5]]]))


def test_spectrum_agrees_with_scipy():
    x, spectrum = torch.randn(1, 1, 64), Spectrum(16, 16, 48)
    window = spectrum.window.numpy()
    expected = scipy.signal.stft(x[0, 0], window=window, nperseg=16, noverlap=0, boundary=None)[2]
    expected = np.abs(expected.T * window.sum()) ** 2
    np.testing.assert_allclose(spectrum(x)[0].exp(), expected, atol=1e-5)


def test_batch_norm_leaves_padding_out():
    ours, reference, x = BatchNorm(4), torch.nn.BatchNorm1d(4), torch.randn(2, 6, 4)
    mask = torch.arange(6) < torch.tensor([[6], [2]])
    assert_close(ours(x, mask)[mask], reference(x[mask]))
    assert_close(ours.running_var, reference.running_var)


def test_linear_gives_the_same_result_on_large_input():
    layer, x = Linear(64, 5), torch.randn(20, 30, 64)
    assert_close(layer(x), x @ layer.weight.T + layer.bias)
    # Any other layout would send attention down its path of quadratic memory.
    assert layer(torch.randn(1, 64, 600).mT).is_contiguous()


@given(st.sampled_from([1, 3, 33]), st.integers(1, 5), st.integers(1, 4), st.integers(1, 40))
def test_both_ways_to_convolve_are_conv1d(size, stride, dilation, n_tokens):
    conv, x = Conv(3, 4, size, stride, dilation), torch.randn(2, n_tokens, 3)
    padding = dilation * (size // 2)
    expected = torch.conv1d(x.mT, conv.weight.mT, conv.bias, stride, padding, dilation).mT
    assert_close(conv(x), expected)
    assert_close(
        convolve_as_product(x, conv.weight, conv.bias, stride, dilation, padding), expected
    )
