import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skorch.callbacks import Checkpoint, LoadInitState

from gtnkron import GTNClassifier, GTNRegressor, KronTimeClassifier, KronTimeSegmenter
from gtnkron.data import memory
from gtnkron.nn import texture
from gtnkron.nn.patches import Patches
from gtnkron.training.augmenting import Batch
from gtnkron.training.batches import PatchCache
from tests.helpers import assert_close, ragged, run_onnx, small, waves

X, y = ragged()
LENGTHS = st.lists(st.integers(1, 40), min_size=2, max_size=6)


def textured(cls, **params):
    return small(cls, **{"embedding": "texture", "pretrained": "auto"} | params)


def numbered(lengths, first=0):
    """Rows of patches of 4 steps, in which case i's row j holds 100 i + j."""
    cases = first + torch.arange(len(lengths))
    rows = 100.0 * cases[:, None] + torch.arange(1 + (max(lengths) + 3) // 4)
    return Batch(rows[:, None, :, None], torch.tensor(lengths), cases, torch.ones(len(cases)))


@pytest.fixture
def read(monkeypatch):
    """A list that gains the number of cases each time that a texture is computed."""
    counts, of_patches = [], texture.of_patches
    monkeypatch.setattr(texture, "of_cases", None)
    monkeypatch.setattr(
        texture, "of_patches", lambda x, *rest: counts.append(len(x)) or of_patches(x, *rest)
    )
    return counts


@given(LENGTHS, LENGTHS, st.randoms())
def test_the_cache_gives_back_the_rows_that_it_was_given(some, others, random):
    numbers, lengths = np.arange(len(some) + len(others)), some + others
    early, late = np.split(numbers, [len(some)])
    cache = PatchCache([(late, numbered(others, len(some))), (early, numbered(some))], 4)
    chosen = np.array(random.choices(numbers, k=4))
    batch = cache.take(chosen, torch.from_numpy(chosen))
    counts = [(lengths[i] + 3) // 4 for i in chosen]
    assert batch.targets.tolist() == chosen.tolist()
    assert (batch.lengths is None) == (len(set(counts)) == 1)
    for rows, case, count in zip(batch.x[:, 0, :, 0], chosen, counts, strict=True):
        assert rows[: 1 + count].tolist() == [100 * case + j for j in range(1 + count)]


def test_a_patch_holds_the_share_of_its_responses_past_each_threshold():
    torch.manual_seed(0)
    x, patches = torch.randn(4, 1, 48), Patches(1, 16, (2,))
    patches.adapt([(x, None)])
    found = texture.of_patches(x, None, patches.filters, (2,), patches.ramps, 16)[0, 0, 1]
    taps = patches.filters[5].numpy() - patches.filters[5].numpy().mean()
    reach = len(taps) // 2 * 2
    series = np.pad(x[0, 0].numpy(), reach, mode="edge")
    responses = [series[t : t + 2 * reach + 1 : 2] @ taps for t in range(16, 32)]
    ramps = patches.ramps[0, :, :, 0, 0, 5].numpy()
    expected = [np.interp(responses, ramp, [0, 1]).mean() for ramp in ramps]
    assert_close(found.view(-1, texture.FILTERS)[:4, 5], expected, 1e-3)


def test_whole_patches_add_up_to_the_texture_of_the_series():
    torch.manual_seed(0)
    x, patches = torch.randn(4, 2, 96), Patches(2, 16, (1, 8))
    patches.adapt([(x, None)])
    settings = patches.filters, (1, 8), patches.ramps
    joined = texture.join_patches(texture.of_patches(x, None, *settings, 16), None, 96, 16)
    assert_close(joined, texture.of_cases(x, None, *settings), 1e-3)


def test_more_epochs_read_the_series_no_more_often(cls, read):
    def n_read(max_epochs):
        read.clear()
        textured(cls, max_epochs=max_epochs).fit(X, y)
        return sum(read)

    assert n_read(8) == n_read(20)


def test_past_its_limit_there_is_no_cache_and_the_network_learns_as_well(cls, read, monkeypatch):
    monkeypatch.setattr(memory, "MAX_KEPT_BYTES", 100_000)
    clf = textured(cls, ridges=False, max_epochs=20).fit(X, y)
    assert sum(read) >= 20 * len(X)
    assert clf.score(*ragged(seed=1)) > 0.9


@pytest.mark.parametrize("n_estimators", [1, 2])
def test_one_pass_serves_the_ridges_and_the_networks(cls, read, n_estimators):
    clf = textured(cls, n_estimators=n_estimators).fit(X, y)
    read.clear()
    shared = clf.predict_proba(X)
    assert sum(read) == len(X)
    clf._model.one_pass = False
    assert_close(clf.predict_proba(X), shared)
    assert sum(read) == (2 + n_estimators) * len(X)


def test_a_network_from_a_checkpoint_keeps_its_own_thresholds(tmp_path):
    checkpoint = Checkpoint(monitor=None, dirname=str(tmp_path))
    textured(GTNClassifier, callbacks=[checkpoint]).fit(*waves(seed=2))
    clf = textured(GTNClassifier, callbacks=[LoadInitState(checkpoint)]).fit(*waves())
    assert not clf._model.one_pass
    assert clf.score(*waves(seed=1)) > 0.9


def test_a_model_survives_a_file_and_onnx(tmp_path):
    cls = GTNClassifier
    clf = textured(cls, max_epochs=6).fit(X, y)
    cases = [*X[:3], X[3][:, :3], np.where(np.arange(3)[:, None] == 1, np.nan, X[4])]
    clf.to_safetensors(tmp_path / "model")
    clf.to_onnx(tmp_path / "model.onnx")
    expected = clf.predict_proba(cases)
    assert_close(cls.from_safetensors(tmp_path / "model").predict_proba(cases), expected, 0)
    assert_close(run_onnx(tmp_path / "model.onnx", cases)[0], expected, 1e-4)


def test_a_batch_of_one_case_still_learns(cls):
    clf = textured(cls, ridges=False, batch_size=1, max_epochs=6, learning_rate=0.003)
    assert clf.fit(X, y).score(*ragged(seed=1)) > 0.9


def test_the_regressor_and_the_segmenter_learn_from_patches():
    assert textured(GTNRegressor, ridges=False).fit(X, y).score(*ragged(seed=1)) > 0.8
    labels = list(np.random.default_rng(0).integers(2, size=(6, 12)).repeat(80, 1))
    recordings = [np.sin(np.where(own, 1.0, 0.3).cumsum()) for own in labels]
    segmenter = KronTimeSegmenter(embedding="texture", max_epochs=20, random_state=0)
    assert segmenter.fit(recordings[:5], labels[:5]).score(recordings[5:], labels[5:]) > 0.9


def test_a_memmap_gives_the_model_that_an_array_does(tmp_path):
    cases, labels = waves()
    np.save(tmp_path / "X.npy", cases)
    on_disk, clf = np.load(tmp_path / "X.npy", mmap_mode="r"), textured(GTNClassifier, ridges=False)
    expected = clf.fit(cases, labels).predict_proba(cases)
    assert_close(clf.fit(on_disk, labels).predict_proba(cases), expected)


def test_patches_cannot_overlap():
    with pytest.raises(ValueError, match="must be equal; got 8 and 4"):
        KronTimeClassifier(embedding="texture", patch_size=8, stride=4).fit(X, y)
