import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback

from gtnkron import (
    GTNClassifier,
    GTNRegressor,
    KronTimeSegmenter,
    KronTimeStepRegressor,
    SeriesEncoder,
    from_table,
)
from gtnkron.nn import kronecker_attention
from gtnkron.training.net import Net
from tests.helpers import assert_close, ragged, small, waves
from tests.inputs.test_readings import stays

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

X, y = ragged()


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("keep", [False, True])
def test_it_learns_and_agrees_with_the_cpu(cls, precision, keep, monkeypatch):
    monkeypatch.setattr("gtnkron.data.memory.can_keep", lambda *_: keep)
    state = torch.cuda.get_rng_state()
    clf = small(cls, device="cuda", precision=precision).fit(X, y)
    assert torch.cuda.get_rng_state().equal(state)
    assert clf.nets_[0].module_.head.weight.is_cuda
    assert clf.score(*ragged(seed=1)) > 0.8
    assert_close(clf.predict_proba(X), clf.set_params(device="cpu").predict_proba(X))


def test_a_seed_repeats_a_fit(cls):
    X, y = waves(length=2000)
    first, second = (small(cls, device="cuda").fit(X, y).predict_proba(X) for _ in range(2))
    assert_close(first, second, 0)


def test_an_interrupted_recording_leaves_the_gpu_usable(cls):
    def loss(net, *args, **kwargs):
        if torch.cuda.is_current_stream_capturing():
            raise KeyboardInterrupt
        return get_loss(net, *args, **kwargs)

    clf, get_loss = small(cls, device="cuda"), Net.get_loss
    with patch.object(Net, "get_loss", loss), pytest.raises(KeyboardInterrupt):
        clf.fit(X, y)
    assert clf.fit(X, y).score(X, y) > 0.8


def test_steps_do_not_wait_for_the_host(cls):
    class ForbidWaiting(Callback):
        def on_batch_begin(self, net, **_):
            torch.cuda.set_sync_debug_mode("error" if len(net.history) > 1 else "default")

        def on_batch_end(self, net, **_):
            torch.cuda.set_sync_debug_mode("default")

    try:
        assert small(cls, device="cuda", callbacks=[ForbidWaiting()]).fit(X, y).n_iter_ == 12
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_attention_with_more_rows_than_the_kernels_take():
    qkv = torch.randn(3, 40, 2, 36_000, 8)
    mask = torch.arange(36_000) < torch.arange(1, 41)[:, None] * 900
    expected = kronecker_attention(*qkv, (900, 40), mask=mask)
    actual = kronecker_attention(*qkv.cuda(), (900, 40), mask=mask.cuda()).cpu()
    assert_close(actual.transpose(1, 2)[mask], expected.transpose(1, 2)[mask], 1e-3)


def test_a_cuda_pickle_predicts_in_a_process_without_a_gpu(cls):
    X, y = waves()
    data = pickle.dumps((small(cls, device="cuda").fit(X, y), X, y))
    code = "import pickle, sys; c, X, y = pickle.load(sys.stdin.buffer); assert c.score(X, y) > 0.8"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", code], input=data, env=env, check=True)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("levels", [(70,), (2, 40), (5, 5, 3)], ids=str)
@pytest.mark.parametrize("size", [3, 16])
def test_attention_and_its_gradients_agree_with_the_cpu(size, levels, dtype, shared):
    qkv = torch.randn(3, 4, 2, 70, size, generator=torch.Generator().manual_seed(0)).to(dtype)
    mask = torch.arange(70) < torch.tensor([[70], [41], [4], [1]])

    def outcome(qkv, mask):
        out = kronecker_attention(*qkv.requires_grad_(), levels, mask=mask, shared=shared)
        out = out * mask[:, None, :, None]
        (gradients,) = torch.autograd.grad(out.sin().sum(), qkv)
        return torch.cat([out.detach()[None], gradients]).double().cpu()

    expected, actual = outcome(qkv.double(), mask), outcome(qkv.cuda(), mask.cuda())
    assert (actual - expected).norm() < 20 * torch.finfo(dtype).eps * expected.norm()


def test_an_odd_head_size_builds_no_matrix_of_tokens():
    qkv = torch.randn(3, 1, 1, 20_000, 5, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kronecker_attention(*qkv, (20_000,))
    assert torch.cuda.max_memory_allocated() - before < 20_000**2 / 10


def losses(clf):
    return [row["train_loss"] for row in clf.history_]


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "adagrad"])
@pytest.mark.parametrize("data", [waves, ragged])
def test_replayed_steps_train_as_plain_ones_do(cls, data, optimizer):
    # Padding would move dropout's random numbers.
    dropout, weights = 0.1 if data is waves else 0.0, np.linspace(0.2, 2, 24)
    clf = small(cls, device="cuda", optimizer=optimizer, dropout=dropout, batch_size=5)
    clf.set_params(max_epochs=4, learning_rate=0.003)
    graph = torch.cuda.CUDAGraph
    with patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        replayed = losses(clf.fit(*data(), weights))
        assert replay.call_count >= 16
        replay.reset_mock()
        plain = losses(clf.set_params(callbacks=[Callback()]).fit(*data(), weights))
        assert replay.call_count == 0
    assert_close(replayed, plain, 5e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_papers_recipes_learn(cls, precision):
    sizes = {"d_model": 16, "n_heads": 2, "n_layers": 2, "d_ff": 16, "max_epochs": 30}
    clf = cls.from_paper(**sizes, learning_rate=0.01, precision=precision, random_state=0)
    clf.set_params(device="cuda").fit(X, y)
    assert losses(clf)[-1] < losses(clf)[0] / 2


def test_fits_give_their_memory_back(cls):
    def held():
        small(cls, device="cuda", max_epochs=3).fit(X, y)
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    first = held()
    assert [held() for _ in range(4)][-1] <= first


def test_fits_in_threads_share_a_gpu(cls):
    with ThreadPoolExecutor(3) as pool:
        scores = pool.map(lambda _: small(cls, device="cuda").fit(X, y).score(X, y), range(6))
        assert min(scores) > 0.8


def test_a_model_moves_between_devices_and_files(cls, tmp_path):
    clf = small(cls, warm_start=True, n_estimators=2).fit(X, y)
    expected = clf.set_params(device="cuda").fit(X, y).predict_proba(X)
    clf.to_safetensors(tmp_path / "model")
    for device in ("cpu", "cuda"):
        opened = cls.from_safetensors(tmp_path / "model", device)
        assert opened.nets_[0].module_.head.weight.device.type == device
        assert_close(opened.predict_proba(X), expected)
    assert clf.set_params(device="cpu").fit(X, y).score(X, y) > 0.8


def test_inspection_agrees_with_the_cpu(cls):
    def views(clf):
        maps = clf.attention_maps(X[:1])[0]
        weights = maps.step if hasattr(maps, "step") else maps.levels[-1]
        return clf.embed(X), clf.embed_steps(X[:1])[0].values, weights, clf.attribute(X[:1])[0]

    clf = small(cls, device="cuda").fit(X, y)
    for actual, expected in zip(views(clf), views(clf.set_params(device="cpu")), strict=True):
        assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize("groups", [None, np.arange(24) // 4])
def test_the_pretrained_encoder_and_novelty_agree_with_the_cpu(cls, groups):
    clf = small(cls, device="cuda", pretrained=True).fit(X, y, groups=groups, X_val=X, y_val=y)
    faulty = [np.where(np.arange(3)[:, None] == 1, 0.3, case) for case in X]
    on_gpu = clf.predict_proba(X + faulty), clf.novelty(X)
    clf.set_params(device="cpu")
    assert clf.score(*ragged(seed=1)) > 0.8
    assert_close(on_gpu[0], clf.predict_proba(X + faulty), 1e-4)
    assert_close(on_gpu[1], clf.novelty(X), 1e-3)


def test_the_summary_of_long_series_agrees_with_the_cpu(cls):
    cases, labels = waves(24, 2, 4200)
    clf = small(cls, device="cuda", pretrained="auto", max_epochs=4).fit(cases, labels)
    others = [cases[0], cases[1, :, :900]]
    on_gpu = clf.predict_proba(others)
    assert_close(on_gpu, clf.set_params(device="cpu").predict_proba(others), 1e-4)
    assert clf.part_weights_["bands"] > 0


def test_the_other_estimators_agree_with_the_cpu():
    steps = [np.arange(case.shape[1]) // 10 % 2 for case in X]
    regressor = small(GTNRegressor, device="cuda", pretrained=True).fit(X, y)
    segmenter = KronTimeSegmenter(max_epochs=5, device="cuda").fit(X, steps)
    encoder = SeriesEncoder(device="cuda").fit(X)
    for method in (regressor.predict, segmenter.predict_proba, encoder.transform):
        on_gpu = method(X[:1])[0]
        method.__self__.set_params(device="cpu")
        assert_close(on_gpu, method(X[:1])[0], 1e-2)


def test_the_segmenters_replayed_steps_have_the_loss_of_plain_ones():
    steps = [np.arange(case.shape[1]) // 10 % 2 for case in X]
    segmenter = KronTimeSegmenter(max_epochs=4, batch_size=2, device="cuda", random_state=0)
    replayed = losses(segmenter.fit(X, steps))
    assert_close(replayed, losses(segmenter.set_params(callbacks=[Callback()]).fit(X, steps)), 5e-3)


def test_the_callers_default_device_and_tf32_change_nothing():
    expected = SeriesEncoder(device="cuda").fit_transform(X)
    torch.set_float32_matmul_precision("high")
    try:
        with torch.device("cuda"):
            assert_close(SeriesEncoder(device="cuda").fit_transform(X), expected)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("keep", [False, True])
def test_the_texture_embedding_learns_and_agrees_with_the_cpu(cls, precision, keep, monkeypatch):
    monkeypatch.setattr("gtnkron.data.memory.can_keep", lambda *_: keep)
    clf = small(cls, embedding="texture", pretrained=True, device="cuda", precision=precision)
    others, labels = ragged(seed=1)
    assert np.mean(clf.fit(X, y).nets_[0].predict(others) == labels) > 0.8
    assert_close(clf.predict_proba(X), clf.set_params(device="cpu").predict_proba(X), 1e-4)


@pytest.mark.parametrize("data", [waves, ragged])
def test_replayed_steps_on_patches_train_as_plain_ones_do(cls, data):
    clf = small(cls, embedding="texture", device="cuda", dropout=0.0, learning_rate=0.003)
    graph = torch.cuda.CUDAGraph
    with patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        replayed = losses(clf.fit(*data()))
    assert replay.call_count >= 16
    assert_close(replayed, losses(clf.set_params(callbacks=[Callback()]).fit(*data())), 5e-3)


def test_own_times_and_a_number_at_each_step_agree_with_the_cpu():
    table = from_table(stays(), case="stay", time="minute", channel="variable", value="value")
    labels = table.pop("ill")
    clf = small(GTNClassifier, device="cuda", pretrained=True).fit(table, labels)
    assert_close(clf.predict_proba(table), clf.set_params(device="cpu").predict_proba(table), 1e-4)
    model = KronTimeStepRegressor(device="cuda").fit(X, [case[0] for case in X])
    assert model.score(X, [case[0] for case in X]) > 0.8
    on_gpu = model.predict_interval(X[:1])
    assert_close(on_gpu, model.set_params(device="cpu").predict_interval(X[:1]), 1e-3)
