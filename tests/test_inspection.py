import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from gtnkron import GTNClassifier, KronTimeClassifier
from tests.helpers import (
    assert_close,
    flattened,
    frames,
    multiindex,
    nan_padded,
    nested,
    ragged,
    small,
    waves,
)

X, y = ragged()


def values_and_output(clf, owner, case):
    """Catch the last attention layer's values, and what the fused path made of them."""
    layer, caught = owner.encoder.blocks[-1].attention, {}
    hooks = [
        layer.qkv.register_forward_hook(lambda _, args, out: caught.update(v=out.chunk(3, -1)[2])),
        layer.out.register_forward_pre_hook(lambda _, args: caught.update(out=args[0])),
    ]
    clf.predict([case])
    for hook in hooks:
        hook.remove()
    return (caught[key].unflatten(-1, (2, -1)).transpose(1, 2).numpy() for key in ("v", "out"))


@pytest.mark.parametrize("mask", [None, "both"])
@pytest.mark.parametrize("tower", ["channel", "step"])
def test_gtn_maps_give_the_fused_output(tower, mask):
    clf = small(GTNClassifier, n_layers=2, mask=mask).fit(X, y)
    values, output = values_and_output(clf, clf.nets_[0].module_.backbone.towers[tower], X[1])
    assert_close(getattr(clf.attention_maps(X[:3])[1], tower)[-1] @ values[0], output[0])


@pytest.mark.parametrize("attention", ["batched", "shared"])
@pytest.mark.parametrize("length", [48, 45])
def test_krontime_maps_give_the_fused_output(attention, length):
    options = {"stride": 2, "levels": (4, 2, 3), "channel_mixing": False, "max_epochs": 3}
    clf = small(KronTimeClassifier, attention=attention, **options).fit(X, y)
    case = waves(1, length=length)[0][0]
    values, output = values_and_output(clf, clf.nets_[0].module_.backbone, case)
    (maps,) = clf.attention_maps([case])

    def apply(v):
        v, finer = np.pad(v, [(0, 0), (0, 0), (0, 24 - v.shape[2]), (0, 0)]), 1
        for level in reversed(maps.levels):
            size = level.shape[-1]
            rows = v.reshape(3, 2, -1, size, finer, v.shape[-1]).swapaxes(3, 4)
            v, finer = (level[-1] @ rows).swapaxes(3, 4).reshape(v.shape), finer * size
        return v[:, :, : len(maps.spans)]

    assert_close(apply(values) / apply(np.ones_like(values)), output)
    assert maps.received().shape == (3, len(maps.spans))


@pytest.mark.parametrize("embedding", ["texture", "conv", "spectral", "linear"])
def test_tokens_cover_each_case_exactly(cls, embedding):
    clf = small(cls, embedding=embedding, max_epochs=1).fit(X, y)
    cases = [X[0][:, :1], X[1], np.tile(X[2], 4)]
    steps, maps = clf.embed_steps(nan_padded(cases)), clf.attention_maps(nan_padded(cases))
    for case, (values, spans), attention in zip(
        cases, [vars(s).values() for s in steps], maps, strict=True
    ):
        assert len(values) == len(spans) == len(attention.spans)
        assert np.concatenate([np.arange(*span) for span in spans]).tolist() == [
            *range(case.shape[1])
        ]


def test_embed_gives_what_each_members_head_reads(cls):
    clf = small(cls, n_estimators=2, label_smoothing=0.0, validation_fraction=0).fit(X, y)
    parts = torch.tensor(clf.embed(X)).chunk(2, 1)
    logits = sum(net.module_.head(part) for net, part in zip(clf.nets_, parts, strict=True))
    assert_close((logits / 2).softmax(1).detach(), clf.predict_proba(X))


def test_gate_weights_are_channel_then_step():
    clf = small(GTNClassifier).fit(X, y)
    clf.nets_[0].module_.backbone.gate.bias.data = torch.tensor([50.0, -50.0])
    assert_close(clf.gate_weights(X), [[1, 0]] * 24)
    channel, step = np.split(clf.embed(X), 2, axis=1)
    assert abs(step).max() < 1e-6 < abs(channel).max()
    with pytest.raises(ValueError, match="no gate"):
        small(GTNClassifier, merge="concat", max_epochs=1).fit(X, y).gate_weights(X)


def test_attribution_finds_a_planted_pattern(cls):
    length = 96 if cls is GTNClassifier else 1920
    rng, labels = np.random.default_rng(0), np.arange(64) % 2
    cases, width = 0.5 * rng.normal(size=(64, 3, length)), length // 8
    starts = rng.integers(0, length - width, 64)
    for i in np.flatnonzero(labels):
        cases[i, 1, starts[i] : starts[i] + width] += 3 * np.sin(np.arange(width))
    clf = cls(max_epochs=30, pretrained=False, random_state=0).fit(cases[8:], labels[8:])
    for start, shares in zip(starts[1:6:2], clf.attribute(cases[1:6:2], target=1), strict=True):
        channel, step = np.argwhere(shares == shares.max()).mean(0)
        assert channel == 1
        assert start <= step < start + width


def test_attributions_add_up_to_the_log_odds_over_a_flat_case(cls):
    case = waves(1, 1, length=49)[0]
    cases, labels = waves(channels=1, length=49)
    # Flat cases are data if training had them at several levels.
    fitted = small(cls, pretrained=True).fit(
        [*cases, 0 * case[0] - 1, 0 * case[0] + 1], [*labels, 0, 0]
    )
    log_odds = np.diff(np.log(fitted.predict_proba([case[0], flattened(fitted, case[0])])))[:, 0]
    assert fitted.attribute(case, target=1).sum() == pytest.approx(
        log_odds[0] - log_odds[1], abs=1e-3
    )


@pytest.mark.parametrize("scale", [True, False])
def test_attribution_finds_a_label_that_lies_in_an_offset(scale):
    labels, cases = np.arange(61) % 2, np.random.default_rng(0).normal(50, size=(61, 2, 40))
    cases[:, 1] += 5 * labels[:, None]
    clf = GTNClassifier(max_epochs=0, scale=scale, random_state=0).fit(cases, labels)
    shares = clf.attribute(cases[:2], target=1).sum(2)
    assert shares[0, 1] < -3
    assert shares[1, 1] > 3
    assert abs(shares[1, 0] - shares[0, 0]) < 1.5


def test_attribution_is_laid_out_like_the_input():
    clf, cases = small(GTNClassifier, max_epochs=2).fit(frames(X), y), X[:2]
    expected = clf.attribute(cases)
    assert [a.shape for a in expected] == [case.shape for case in cases]
    assert_close(clf.attribute(nan_padded(cases)), np.nan_to_num(nan_padded(expected)))
    reordered = [frame[["z", "x", "y"]] for frame in frames(cases)]
    pd.testing.assert_frame_equal(clf.attribute(reordered)[1], frames(expected)[1][["z", "x", "y"]])
    backwards = multiindex(cases).iloc[::-1]
    pd.testing.assert_frame_equal(clf.attribute(backwards), multiindex(expected).iloc[::-1])
    assert_close(clf.attribute(nested(cases)).loc[1, "y"], expected[1][1])


def test_attribution_keeps_each_nested_cells_own_index():
    X, y = waves(length=5)
    clf = small(GTNClassifier, max_epochs=1).fit(frames(X), y)
    cells = {name: pd.Series(X[0, i], np.arange(5) + i / 3) for i, name in enumerate("xyz")}
    shares = clf.attribute(pd.DataFrame([cells])[["z", "x", "y"]])
    for name, expected in zip("xyz", clf.attribute(iter(X[:1]))[0], strict=True):
        assert shares.loc[0, name].index.equals(cells[name].index)
        assert_close(shares.loc[0, name], expected)


def test_maps_are_a_cases_own_while_other_threads_predict(cls):
    clf, done = small(cls, max_epochs=2).fit(X, y), threading.Event()

    def weights():
        (maps,) = clf.attention_maps(X[:1])
        return maps.step if cls is GTNClassifier else maps.levels[-1]

    def predict():
        while not done.is_set():
            clf.predict(X[1:2])

    expected = weights()
    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(predict) for _ in range(2)]
        try:
            assert all(np.array_equal(weights(), expected) for _ in range(60))
        finally:
            done.set()
    assert not any(other.exception() for other in others)


def test_very_many_channels_still_have_one_map():
    cases, labels = waves(4, 300, 10)
    clf = small(GTNClassifier, max_epochs=1).fit(frames_of(cases), labels)
    (maps,) = clf.attention_maps(cases[:1])
    assert clf.architecture_["channel_levels"]
    assert maps.channel.shape == (1, 2, 300, 300)
    assert_close(maps.channel.sum(3), 1)


def frames_of(cases):
    return [pd.DataFrame(case.T) for case in cases]
