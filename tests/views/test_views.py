"""The views, the kernel and the ridge, against independent calculations."""

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge as Reference
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from gtnkron import GTNClassifier, KronTimeClassifier
from gtnkron.linear import Ridge
from gtnkron.nn.series import zero_steps
from gtnkron.parts.ridges import Kernel
from gtnkron.preprocessing.scaling import bridge_gaps
from gtnkron.views import VIEWS
from gtnkron.views.features import Sketch
from tests.helpers import assert_close, run_onnx, small, waves


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("name", VIEWS)
@settings(max_examples=6)
@given(st.integers(1, 300))
def test_padding_changes_nothing(name, length):
    view, x, lengths = VIEWS[name].for_data(10, 2, 260), noise(1, 2, 300), torch.tensor([length])
    with torch.no_grad():
        view.fit([(noise(4, 2, 260), None)])
        padded, alone = view(zero_steps(x, lengths), lengths), view(x[..., :length], None)
    assert alone.numel() == view.width
    torch.testing.assert_close(padded, alone, atol=2e-2, rtol=1e-3, equal_nan=True)


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("padded", [False, True])
def test_a_view_follows_the_device_and_never_waits_for_it(name, padded):
    view = VIEWS[name].for_data(10, 3, 300).to("meta")
    lengths = torch.tensor([300, 31], device="meta") if padded else None
    assert view(torch.empty(2, 3, 300, device="meta"), lengths).numel() == 2 * view.width


def test_the_covariance_view_is_the_matrix_logarithm():
    view, x = VIEWS["covariance"](3, (0,)), noise(3, 3) @ noise(2, 3, 400, seed=1)
    x[1, 0] *= 3
    view.whitening = torch.eye(3)
    logs = [scipy.linalg.logm(np.cov(case, bias=True))[np.triu_indices(3)] for case in x.numpy()]
    first, second = view(x, None)[:, 0].numpy() * np.log(2)
    assert_close(first - second, logs[0] - logs[1], 0.1)


def test_a_gap_moves_the_bands_less_than_new_noise_does():
    (x, other), view = noise(2, 1, 1, 4096), VIEWS["bands"](1, 4096)
    gapped = bridge_gaps(x.index_fill(2, torch.arange(2000, 2400), torch.nan), None)
    assert view(gapped, None).dist(view(x, None)) < view(other, None).dist(view(x, None))


@pytest.mark.parametrize("n_landmarks", [24, 10])
def test_products_of_the_kernels_features_are_the_kernel(n_landmarks):
    table, kernel = {"a": noise(24, 30)}, Kernel(Sketch({"a": 30}, 30), n_landmarks)
    kernel.fit(table, torch.arange(n_landmarks))
    rows, expected = kernel(table), rbf_kernel(table["a"], gamma=Kernel.GAMMA / 30)
    assert (
        abs((rows @ rows.T).numpy() / n_landmarks - expected).max(1) < 0.01
    ).sum() == n_landmarks


@given(st.sampled_from([2, 6, 40]), st.sampled_from([None, 2, 5]), st.integers(0, 99))
def test_the_ridge_agrees_with_refitting_scikit_learns(width, n_groups, seed):
    rng = np.random.default_rng(seed)
    features, targets = rng.normal(size=(12, width)), rng.normal(size=(12, 2))
    groups, weights = np.arange(12) % (n_groups or 12), rng.random(12) + 0.1
    weights /= weights.mean()
    ridge = Ridge(*map(torch.tensor, (features, targets, weights)), groups)

    def held_out(penalty):
        options = {"cv": LeaveOneGroupOut(), "groups": groups, "params": {"sample_weight": weights}}
        return cross_val_predict(Reference(penalty * width), features, targets, **options)

    best, plain = held_out(ridge.penalty), held_out(1.0)
    assert_close(ridge.held_out, best, 0.02)
    assert weights @ ((best - targets) ** 2 - (plain - targets) ** 2).sum(1) < 0.01
    reference = Reference(ridge.penalty * width).fit(features, targets, weights)
    assert_close(ridge.matrix, reference.coef_, 1e-3)
    assert_close(ridge.intercept, reference.intercept_, 1e-3)


@pytest.mark.parametrize("shape", [(600, 700), (900, 600)], ids=["dual", "primal"])
def test_a_ridge_of_several_blocks_agrees_with_scikit_learns(shape):
    features = noise(*shape)
    targets = features[:, :2] + noise(shape[0], 2).flip(0)
    ridge = Ridge(features, targets, penalty=0.1)
    reference = RidgeCV([0.1 * shape[1]], store_cv_results=True, scoring="r2")
    reference.fit(features.double().numpy(), targets.double().numpy())
    assert_close(ridge.matrix, reference.coef_, 1e-4)
    assert_close(ridge.held_out, reference.cv_results_[..., 0], 1e-3)


def test_a_faint_narrow_line_is_found():
    def hums(seed):
        rng, labels = np.random.default_rng(seed), np.arange(100) % 2
        angles = (1.0 + 0.04 * labels[:, None]) * np.arange(600) + rng.uniform(0, 7, (100, 1))
        return 0.3 * np.sin(angles) + rng.normal(size=(100, 600)), labels

    clf = GTNClassifier(max_epochs=0, random_state=0).fit(*hums(0))
    assert clf.score(*hums(1)) > 0.95
    assert max(clf.part_weights_, key=clf.part_weights_.get) == "lines"


def test_onnx_and_company_change_nothing_in_the_plain_views(tmp_path, monkeypatch):
    views = ["bands", "lines", "covariance", "whitened"]
    monkeypatch.setattr("gtnkron.defaults.view_names", lambda *_: views)
    cases, labels = waves(24, 2, 300)
    clf = small(KronTimeClassifier, pretrained=True, max_epochs=0).fit(cases, labels)
    assert sum(weight > 0 for weight in clf.part_weights_.values()) >= 4
    others = [case[:, :n] for case, n in zip(waves(3, 2, 600, 1)[0], (600, 300, 70), strict=True)]
    others[1] = (cases[0] + cases[1]) / 2
    expected = np.concatenate([clf.predict_proba([case]) for case in others])
    assert_close(clf.predict_proba(others), expected)
    clf.to_onnx(tmp_path / "graph", max_length=600)
    assert_close(run_onnx(tmp_path / "graph", others)[0], expected, 1e-4)


def test_a_faint_tone_that_many_channels_share_is_found():
    def tones(seed):
        rng, y = np.random.default_rng(seed), np.arange(20) % 4
        pitches = 0.4 * (1 + y[:, None, None]) * rng.uniform(0.95, 1.05, (20, 1, 1))
        return rng.normal(size=(20, 64, 3000)) + 0.1 * np.sin(pitches * np.arange(3000)), y

    assert GTNClassifier(max_epochs=0, random_state=0).fit(*tones(0)).score(*tones(1)) == 1
