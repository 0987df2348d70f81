"""The pretrained encoder, its closed-form head, and their part in a model."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from gtnkron import GTNClassifier, KronTimeClassifier, SeriesEncoder
from tests.helpers import assert_close, frames, multiindex, ragged, small, waves

X, y = waves()


def alone(**params):
    return GTNClassifier(max_epochs=0, random_state=0, **params)


def test_no_epochs_give_a_whole_model_that_a_warm_start_adds_a_network_to(cls):
    clf = small(cls, max_epochs=0, pretrained="auto", warm_start=True).fit(*ragged())
    assert (clf.nets_, clf.history_, clf.n_iter_) == ([], [], 0)
    assert clf.score(*ragged(seed=1)) == 1
    with pytest.raises(ValueError, match="no trained network"):
        clf.attention_maps(X)
    assert len(clf.set_params(max_epochs=2).fit(*ragged()).nets_) == 1
    assert clf.score(*ragged(seed=1)) == 1
    with pytest.raises(ValueError, match="ridges=True"):
        cls(max_epochs=0, pretrained=False).fit(X, y)


@pytest.mark.parametrize(
    ("shape", "resolved"), [((20, 2, 50), True), ((8, 1, 5000), True), ((1100, 20, 10), "auto")]
)
def test_size_decides_only_whether_the_encoder_is_affordable(shape, resolved):
    clf = small(GTNClassifier, pretrained="auto", max_epochs=1, batch_size=500).fit(*waves(*shape))
    assert clf.resolved_params_["pretrained"] == resolved
    assert ("texture" in clf.part_weights_) == (resolved is True)
    assert {"network", "outline", "statistics", "similarity"} <= set(clf.part_weights_)


def test_groups_keep_a_subjects_signature_from_passing_for_skill():
    rng, subjects = np.random.default_rng(0), np.arange(80) // 4
    signatures = rng.normal(size=(120, 1, 40)).cumsum(2)
    cases = signatures[subjects] + 0.05 * rng.normal(size=(80, 1, 40))

    def confidence(groups):
        return alone().fit(cases, subjects % 2, groups=groups).predict_proba(signatures[20:]).max(1)

    assert confidence(subjects).mean() < 0.7 < confidence(None).mean()


def test_the_head_follows_sample_and_class_weights():
    noise = np.random.default_rng(0).normal(size=(400, 1, 20))
    labels = np.arange(200) % 2
    by_class = alone(class_weight={1: 4}).fit(noise[:200], labels).predict_proba(noise[200:])
    by_case = alone().fit(noise[:200], labels, 1 + 3 * labels).predict_proba(noise[200:])
    assert_close(by_class, by_case)
    assert by_class[:, 1].mean() == pytest.approx(0.8, abs=0.05)


def test_one_case_for_each_class_is_enough():
    assert alone().fit(X[:2], y[:2]).score(X, y) > 0.9


@pytest.mark.parametrize("pretrained", [False, True])
def test_validation_data_calibrates(pretrained):
    def muddled(seed):
        cases, labels = waves(200, seed=seed)
        return cases, np.where(np.arange(200) % 10 < 3, 1 - labels, labels)

    clf, (X_val, y_val), (X_test, y_test) = (
        small(GTNClassifier, pretrained=pretrained),
        muddled(1),
        muddled(2),
    )
    assert clf.fit(X, y).predict_proba(X_test).max(1).mean() > 0.78
    probabilities = clf.fit(X, y, X_val=X_val, y_val=y_val).predict_proba(X_test)
    assert log_loss(y_test, probabilities) < 0.65
    assert probabilities.max(1).mean() == pytest.approx(0.7, abs=0.06)


def test_very_many_channels_are_blended_and_very_many_cases_sampled(monkeypatch):
    monkeypatch.setattr("gtnkron.defaults.RIDGE_FLOATS", 10**6)
    cases, labels = waves(40, 40)
    clf = alone().fit(cases[:30], labels[:30])
    assert clf.score(cases[30:], labels[30:]) == 1
    assert clf.embed(cases[:1]).size == SeriesEncoder().fit_transform(cases[:2, :32])[0].size


def bursts(n, seed):
    """A slow burst and a fast one at random places. The label is their order."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % 2
    cases = 0.5 * rng.normal(size=(n, 2000))
    for case, label in zip(cases, labels, strict=True):
        starts = np.sort(rng.integers(0, 1800, 2)) + np.array([0, 100])
        for start, rate in zip(starts, (0.2, 1.0) if label else (1.0, 0.2), strict=True):
            case[start : start + 100] += 2 * np.sin(rate * np.arange(100)) * np.hanning(100)
    return cases, labels


def three_phases(n, seed):
    """In one class, one phase is a tenth weaker. All three share a random gain."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % 2
    angles = 0.2 * np.arange(200) + rng.uniform(0, 7, (n, 1, 1)) + np.arange(3)[:, None] * 2.094
    cases = np.sin(angles) * rng.uniform(0.5, 2, (n, 1, 1))
    cases[:, 1] *= 1 - 0.1 * labels[:, None]
    return cases + 0.05 * rng.normal(size=cases.shape), labels


def spectra(n, seed):
    """A slight bump on a large shared shape."""
    rng, labels, bands = np.random.default_rng(seed), np.arange(n) % 2, np.linspace(0, 1, 200)
    bump = 0.01 * labels[:, None] * np.exp(-(((bands - 0.4) / 0.05) ** 2))
    drift = 0.02 * rng.normal(size=(n, 1)) * bands + 0.002 * rng.normal(size=(n, 200))
    return np.sin(9 * bands) ** 4 + bump + drift, labels


@pytest.mark.parametrize(("make", "n"), [(three_phases, 100), (spectra, 60)])
def test_the_defaults_keep_subtle_labels(cls, make, n):
    assert cls(max_epochs=10, random_state=0).fit(*make(n, 0)).score(*make(200, 1)) >= 0.95


def test_the_defaults_keep_the_order_of_events():
    assert KronTimeClassifier(random_state=0).fit(*bursts(200, 0)).score(*bursts(200, 1)) >= 0.9


@pytest.mark.parametrize("pretrained", [False, True])
def test_a_rare_class_keeps_its_rate(cls, pretrained):
    def rare(seed):
        labels = (np.arange(1000) % 100 == 0).astype(int)
        noise = np.random.default_rng(seed).normal(size=(1000, 30))
        return noise + 2 * labels[:, None] * np.sin(np.arange(30)), labels

    clf = small(cls, pretrained=pretrained, batch_size=64, max_epochs=20).fit(*rare(0))
    probabilities = clf.predict_proba(rare(1)[0])[:, 1]
    assert 0.01 / 1.5 < probabilities.mean() < 0.015
    assert np.median(probabilities) < 0.005


def test_the_transformer_takes_every_form_and_survives_a_file(tmp_path):
    cases, _ = ragged()
    encoder = SeriesEncoder().fit(frames(cases))
    features = encoder.transform(cases)
    assert_close(features.mean(0), 0, 1e-3)
    assert_close(encoder.transform(multiindex(cases)[["z", "x", "y"]]), features, 0)
    assert_close(encoder.transform(cases[:1]), features[:1], 2e-3)
    encoder.to_safetensors(tmp_path / "encoder")
    table = SeriesEncoder.from_safetensors(tmp_path / "encoder").set_output(transform="pandas")
    names = encoder.get_feature_names_out()
    pd.testing.assert_frame_equal(table.transform(cases), pd.DataFrame(features, columns=names))
    level = pd.DataFrame(features, columns=names)["level_2_0"]
    assert np.corrcoef(level, [case[2].mean() for case in cases])[0, 1] > 0.99


def test_the_package_imports_no_peer():
    code = "import gtnkron, sys; gtnkron.GTNClassifier(max_epochs=0).fit([[1., 2], [2, 1]], [0, 1])"
    code += "; assert not {'aeon', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_class_may_be_silent():
    labels, cases = np.arange(50) % 5 < 2, np.zeros((50, 2, 40))
    cases[labels, 0, np.arange(20) + 5] = 1
    assert alone().fit(cases[:40], labels[:40]).score(cases[40:], labels[40:]) == 1


def test_duplicates_do_not_pass_for_skill():
    noise, labels = np.random.default_rng(0).normal(size=(260, 1, 40)), np.arange(60) % 2
    clf = alone().fit(np.tile(noise[:60], (2, 1, 1)), np.tile(labels, 2))
    assert clf.predict_proba(noise[60:]).max(1).mean() < 0.7


def test_one_new_case_does_not_undo_what_many_taught():
    clf = alone(warm_start=True).fit(*waves(60))
    assert clf.fit(X[:1], 1 - y[:1]).score(X, y) == 1


def test_a_case_too_long_for_the_encoder_is_refused(monkeypatch):
    clf = alone().fit(X, y)
    monkeypatch.setattr("gtnkron.data.memory.free_memory", lambda _: 10**8)
    with pytest.raises(MemoryError, match="pretrained=False"):
        clf.predict(waves(1, length=100_000)[0])
