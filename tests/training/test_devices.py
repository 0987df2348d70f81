import os
import pickle
import subprocess
import sys

import pytest
import torch
from skorch.callbacks import Callback

from gtnkron.nn import kronecker_attention
from tests.helpers import assert_close, ragged, small, waves

X, y = ragged()
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_a_missing_gpu_is_reported_before_the_data_is_read(cls):
    with pytest.raises(ValueError, match="device='cuda:99'"):
        cls(device="cuda:99").fit(None, None)


def test_auto_finds_a_device(cls):
    assert small(cls, device="auto").fit(X, y).score(X, y) > 0.8


def test_a_pickle_from_a_missing_gpu_opens_on_the_cpu_with_one_warning(cls):
    clf = small(cls, n_estimators=2, max_epochs=1).fit(X, y)
    expected, data = clf.predict_proba(X), pickle.dumps(clf.set_params(device="cuda:99"))
    with pytest.warns(UserWarning, match="device='cpu'") as caught:
        assert_close(pickle.loads(data).predict_proba(X), expected)
    assert len(caught) == 1


@cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("keep", [False, True])
def test_cuda_learns_and_agrees_with_the_cpu(cls, precision, keep, monkeypatch):
    monkeypatch.setattr("gtnkron.classifiers.memory.can_keep", lambda *_: keep)
    state = torch.cuda.get_rng_state()
    clf = small(cls, device="cuda", precision=precision).fit(X, y)
    assert torch.cuda.get_rng_state().equal(state)
    assert clf.nets_[0].module_.head.weight.is_cuda
    assert clf.score(*ragged(seed=1)) > 0.8
    assert_close(clf.predict_proba(X), clf.set_params(device="cpu").predict_proba(X), 5e-3)


@cuda
def test_cuda_steps_do_not_wait_for_the_host(cls):
    class ForbidWaiting(Callback):
        def on_batch_begin(self, net, **_):
            torch.cuda.set_sync_debug_mode("error" if len(net.history) > 1 else "default")

        def on_batch_end(self, net, **_):
            torch.cuda.set_sync_debug_mode("default")

    try:
        assert small(cls, device="cuda", callbacks=[ForbidWaiting()]).fit(X, y).n_iter_ == 12
    finally:
        torch.cuda.set_sync_debug_mode("default")


@cuda
def test_cuda_attention_with_more_rows_than_the_kernels_take():
    qkv, mask = (
        torch.randn(3, 40, 2, 8000, 8),
        torch.arange(8000) < torch.arange(1, 41)[:, None] * 200,
    )
    expected = kronecker_attention(*qkv, (500, 4, 4), mask=mask)
    actual = kronecker_attention(*qkv.cuda(), (500, 4, 4), mask=mask.cuda()).cpu()
    assert_close(actual.transpose(1, 2)[mask], expected.transpose(1, 2)[mask], 1e-3)


@cuda
def test_a_cuda_pickle_predicts_in_a_process_without_a_gpu(cls):
    X, y = waves()
    data = pickle.dumps((small(cls, device="cuda").fit(X, y), X, y))
    code = "import pickle, sys; c, X, y = pickle.load(sys.stdin.buffer); assert c.score(X, y) > 0.8"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", code], input=data, env=env, check=True)
