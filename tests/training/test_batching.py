import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gtnkron.data.labelled import Labelled
from gtnkron.inputs.arrays import as_panel
from gtnkron.preprocessing.scaling import Scaler
from gtnkron.training.batches import Batches
from tests.helpers import assert_close, small, waves


@pytest.mark.parametrize("keep", [False, True])
@given(st.lists(st.integers(1, 400), min_size=1, max_size=30), st.integers(1, 8))
def test_a_pass_serves_each_case_once_within_the_limits(keep, lengths, batch_size):
    cases = [np.arange(2.0 * n).reshape(2, n) + i for i, n in enumerate(lengths)]
    panel, codes = as_panel(cases), np.arange(len(cases))
    data, scaler = (
        Labelled(panel, codes, np.ones(len(cases)), codes, codes),
        Scaler.from_data(panel, False),
    )
    served = []
    for inputs, labels in Batches(data, scaler, batch_size, 800, keep, shuffle=True):
        assert len(labels) <= batch_size
        assert inputs.x[:, 0].numel() <= 800
        sizes = [inputs.x.shape[2]] * len(labels) if inputs.lengths is None else inputs.lengths
        for x, size, label in zip(inputs.x, sizes, labels.tolist(), strict=True):
            assert x[:, :size].equal(torch.tensor(cases[label]).float())
            served.append(label)
    assert sorted(served) == list(range(len(cases)))


@pytest.mark.parametrize("norm", ["pre", "batch"])
@pytest.mark.parametrize(("n", "batch_size"), [(40, 128), (33, 32)])
def test_awkward_batches_of_sorted_labels_train_properly(cls, n, batch_size, norm):
    X, y = waves(n)
    order = y.argsort()
    clf = small(cls, batch_size=batch_size, max_epochs=25, norm=norm).fit(X[order], y[order])
    assert clf.score(*waves(seed=1)) == 1


@pytest.mark.parametrize("hold", [lambda memmap: memmap, list])
def test_a_memmap_gives_the_same_model_and_is_never_copied_whole(cls, tmp_path, hold, monkeypatch):
    monkeypatch.setattr("gtnkron.data.panel.CHUNK_VALUES", 2**15)
    monkeypatch.setattr("gtnkron.data.memory.BATCH_FLOATS", 2**24)
    X, y = waves(120, channels=2, length=8000)
    np.save(tmp_path / "X.npy", X)
    on_disk = hold(np.load(tmp_path / "X.npy", mmap_mode="r"))
    clf = small(cls, max_epochs=1, batch_size=6, early_stopping=True)
    expected = clf.fit(X, y).predict_proba(X)
    monkeypatch.setattr("gtnkron.training.batches.Store", None)  # It copies into torch's memory.
    tracemalloc.start()
    actual = clf.fit(on_disk, y).predict_proba(on_disk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert_close(actual, expected)
