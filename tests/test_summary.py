"""The closed-form head of long series: a summary of the spectra, compared with training cases."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel

from gtnkron import KronTimeClassifier, KronTimeRegressor
from gtnkron.inputs.arrays import as_panel
from gtnkron.model.features import Features, KernelFeatures
from gtnkron.model.scaling import Scaler, bridge_gaps
from gtnkron.nn.summary import Summary, SummaryConfig
from tests.helpers import assert_close, run_onnx, small, waves

X, y = waves(24, 2, 4200)
OTHERS = [
    case[:, :n] for case, n in zip(waves(4, 2, 6000, 1)[0], (6000, 4200, 700, 90), strict=True)
]


@pytest.fixture(scope="module")
def clf():
    return small(KronTimeClassifier, pretrained="auto", max_epochs=4).fit(X, y)


@given(st.integers(1, 300), st.integers(1, 400))
def test_padding_changes_nothing(length, usual):
    x = torch.randn(1, 2, 300, generator=torch.Generator().manual_seed(length))
    summary = Summary(SummaryConfig(2, usual))
    padded, alone = summary(x, torch.tensor([length])), summary(x[..., :length], None)
    assert alone.shape == (1, summary.widths["summary"])
    torch.testing.assert_close(padded, alone, atol=1e-2, rtol=0, equal_nan=True)


@pytest.mark.parametrize("padded", [False, True])
def test_it_follows_the_device_and_never_waits_for_it(padded):
    summary = Summary(SummaryConfig(3, 5000)).to("meta")
    lengths = torch.tensor([5000, 31], device="meta") if padded else None
    assert summary(torch.empty(2, 3, 5000, device="meta"), lengths).is_meta


@pytest.mark.parametrize("n_landmarks", [24, 10])
def test_products_of_the_features_are_the_kernel(n_landmarks, monkeypatch):
    monkeypatch.setattr("gtnkron.model.features.MAX_LANDMARKS", n_landmarks)
    scaler = Scaler.learn(panel := as_panel(X), y, scale=False)
    features = KernelFeatures.adapted(panel, scaler)
    rows = features.learn(panel, scaler)
    summaries = Features.forward(features, torch.tensor(X), None)
    kernel = rbf_kernel(summaries, gamma=features.GAMMA / summaries.shape[1])
    exact = abs((rows @ rows.T).numpy() / n_landmarks - kernel).max(1) < 0.01
    assert exact.sum() == n_landmarks


def test_the_head_carries_a_network_that_has_learned_nothing():
    idle = small(KronTimeClassifier, pretrained="auto", max_epochs=1, learning_rate=1e-9).fit(X, y)
    assert idle.score(*waves(40, 2, 4200, 1)) == 1
    assert not idle.resolved_params_["pretrained"]


def test_a_case_gets_the_same_alone_and_in_company(clf):
    alone = np.concatenate([clf.predict_proba([case]) for case in OTHERS])
    assert_close(clf.predict_proba(OTHERS), alone)


def test_a_gap_moves_the_summary_less_than_new_noise_does():
    x, other = torch.randn(2, 1, 1, 4096, generator=torch.Generator().manual_seed(0))
    gapped = bridge_gaps(x.index_fill(2, torch.arange(2000, 2400), torch.nan), None)
    summary = Summary(SummaryConfig(1, 4096))
    assert summary(gapped, None).dist(summary(x, None)) < summary(other, None).dist(
        summary(x, None)
    )


@pytest.mark.parametrize(("n_cases", "copies"), [(10, 4), (20, 3)])
def test_duplicates_do_not_pass_for_skill(n_cases, copies):
    noise = np.random.default_rng(1).normal(size=(n_cases, 4500)).repeat(copies, 0)
    clf = small(KronTimeClassifier, pretrained="auto", max_epochs=1)
    assert (
        clf.fit(noise, np.arange(n_cases).repeat(copies) % 2).resolved_params_["probe_share"] < 0.2
    )


def test_a_lost_channel_costs_little(clf):
    cases, labels = waves(20, 2, 4200, 1)
    cases[:, 0] = np.nan
    assert clf.score(cases, labels) == 1


def test_files_onnx_and_warm_starts_keep_the_head(clf, tmp_path):
    expected = clf.predict_proba(OTHERS)
    clf.to_safetensors(tmp_path / "model")
    opened = KronTimeClassifier.from_safetensors(tmp_path / "model")
    assert_close(opened.predict_proba(OTHERS), expected, 0)
    clf.to_onnx(tmp_path / "graph", max_length=6000)
    assert_close(run_onnx(tmp_path / "graph", OTHERS)[0], expected, 1e-4)
    warm = pickle.loads(pickle.dumps(clf)).set_params(warm_start=True).fit(*waves(6, 2, 5000, 2))
    assert warm.resolved_params_["probe_share"] == clf.resolved_params_["probe_share"] > 0
    assert warm.score(X, y) == 1


def test_the_network_keeps_its_steps_where_the_label_lies_in_timing():
    rng, late, hums = np.random.default_rng(0), np.arange(32) % 2, np.arange(32) // 2 % 2
    cases = 0.3 * (rng.normal(size=(32, 4096)) + hums[:, None] * np.sin(np.arange(4096)))
    for case, start in zip(cases, 1000 + 2048 * late, strict=True):
        case[start : start + 200] += 3 * np.hanning(200)

    def epochs(labels):
        settings = {"pretrained": "auto", "max_epochs": "auto", "batch_size": 4, "n_layers": 0}
        return small(KronTimeClassifier, **settings).fit(cases, labels).n_iter_

    assert epochs(late + 2 * hums) > 2 * epochs(hums)


@pytest.mark.parametrize("shape", [(8, 4097), (2100, 9)])
def test_a_head_that_knows_nothing_draws_no_number_to_the_mean(shape):
    noise = np.random.default_rng(0).normal(size=shape)
    model = small(KronTimeRegressor, pretrained="auto", max_epochs=1, batch_size=500)
    assert model.fit(noise[:, 1:], noise[:, 0]).resolved_params_["probe_share"] == 0
