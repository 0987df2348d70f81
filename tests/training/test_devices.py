import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.base import clone

from gtnkron import GTNRegressor, KronTimeSegmenter, SeriesEncoder
from gtnkron.tasks import Segmentation
from gtnkron.training import graphs
from gtnkron.training.augmenting import Batch
from gtnkron.training.devices import CPU, inference
from gtnkron.training.net import Criterion
from tests.helpers import assert_close, ragged, small

X, y = ragged()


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


other_estimators = pytest.mark.parametrize(
    ("model", "labels"),
    [
        (small(GTNRegressor, max_epochs=1, pretrained=True), y[:8]),
        (
            KronTimeSegmenter(d_model=8, max_epochs=1, random_state=0),
            [np.arange(case.shape[1]) // 20 for case in X[:8]],
        ),
        (SeriesEncoder(), None),
    ],
    ids=["regressor", "segmenter", "encoder"],
)


@other_estimators
def test_a_notebook_shows_a_model_whose_device_is_absent(model, labels):
    model = clone(model).fit(X[:8], labels).set_params(device="cuda:99")
    assert "n_channels_" in model._repr_html_()
    with pytest.raises(ValueError, match="device='cuda:99'"):
        model.novelty(X[:1])


@other_estimators
def test_the_callers_default_device_changes_nothing(model, labels, tmp_path):
    def results():
        model.fit(X[:8], labels).to_safetensors(tmp_path / "model")
        copies = [pickle.loads(pickle.dumps(model)), model.from_safetensors(tmp_path / "model")]
        names = ("transform", "predict_proba", "predict", "novelty")
        owners = copies + getattr(model, "nets_", [])
        return [getattr(o, name)(X[:1]) for o in owners for name in names if hasattr(o, name)]

    with torch.device("meta"):  # Like "cuda", it takes every new tensor that names no device.
        inside = results()
    np.testing.assert_equal(inside, results())


@pytest.fixture
def _own_precision():
    state = torch.backends._get_fp32_precision_state()
    yield
    torch.backends._set_fp32_precision_state(state)


@pytest.mark.usefixtures("_own_precision")
@pytest.mark.parametrize("reduced", ["tf32", "bf16"])
def test_precision_still_follows_the_callers_switch_after_a_prediction(fitted, reduced):
    backends, expected = torch.backends, fitted.predict_proba(X)
    switches = backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv
    backends.fp32_precision = reduced
    assert_close(fitted.predict_proba(X), expected, 0)
    with inference(CPU):
        assert {switch.fp32_precision for switch in switches} == {"ieee"}
    assert backends.mkldnn.matmul.fp32_precision == reduced
    backends.fp32_precision = "ieee"
    assert {switch.fp32_precision for switch in switches} == {"ieee"}
    backends.fp32_precision = "tf32"
    assert {switch.fp32_precision for switch in switches} == {"tf32"}


@pytest.mark.usefixtures("_own_precision")
@pytest.mark.parametrize("switch", ["global", "backend"])
def test_the_callers_tf32_is_off_until_the_last_user_has_left(switch):
    matmul = torch.backends.cuda.matmul
    name, on = ("allow_tf32", True) if switch == "global" else ("fp32_precision", "tf32")
    first, second = inference(CPU), inference(CPU)
    setattr(matmul, name, on)
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with second:
            other.submit(first.__exit__, None, None, None).result()
            assert not matmul.allow_tf32
    assert getattr(matmul, name) == on


def test_padding_a_batch_for_a_graph_keeps_the_loss_of_its_steps():
    outputs = torch.randn(2, 3, 16, generator=torch.Generator().manual_seed(0))
    targets = torch.arange(18).reshape(2, 1, 9) % 3
    batch = graphs._padded(Batch(outputs[..., :9], None, targets, torch.ones(2, 1, 9)), 16)
    task = Segmentation(np.arange(3), stride=1, hop=8)
    loss = Criterion(task, torch.zeros(3, 1), 0.0, 0.0)(outputs, batch.targets, batch.weights)
    assert_close(loss, torch.nn.functional.cross_entropy(outputs[..., :9], targets[:, 0]))
