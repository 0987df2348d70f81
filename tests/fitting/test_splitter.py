import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from gtnkron.data.labelled import Labelled
from gtnkron.fitting.splitter import Splitter
from gtnkron.inputs.arrays import as_panel


def splitter(X, y, groups=None):
    return Splitter.from_data(Labelled(as_panel(X), y, np.ones(len(y)), y, groups))


@pytest.mark.parametrize(("hop", "expected"), [(40, 1), (10, 4), (1, 39)])
@pytest.mark.parametrize("n_recordings", [1, 8])
def test_no_scored_window_shares_a_stretch_with_another_unit(hop, expected, n_recordings):
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(n_recordings, 2, 1600))
    windows = sliding_window_view(signals, 40, 2)[:, :, ::hop].swapaxes(1, 2).reshape(-1, 2, 40)
    starts = (1e4 * np.arange(n_recordings)[:, None] + np.arange(0, 1561, hop)).ravel()
    order = rng.permutation(len(starts))
    found, starts = splitter(windows[order], order % 2), starts[order]
    assert found.repetition == pytest.approx(expected, rel=0.05)
    assert found.scorable.mean() > 0.7
    for case in np.flatnonzero(found.scorable)[::20]:
        assert (found.units[abs(starts - starts[case]) <= 32] == found.units[case]).all()


@pytest.mark.parametrize("kind", ["counts", "shared background"])
def test_cases_that_merely_look_alike_stay_apart(kind):
    rng = np.random.default_rng(0)
    X = rng.poisson(4, (300, 40)) + 0.0
    if kind == "shared background":
        X[:, :15], X[:, 25:] = rng.normal(size=15), rng.normal(size=15)
    assert len(set(splitter(X, np.arange(300) % 2).units)) > 290


@given(st.lists(st.integers(0, 3), min_size=2, max_size=30), st.integers(1, 30), st.booleans())
def test_units_are_held_out_whole_and_no_class_leaves(labels, n_units, as_groups):
    rng, y = np.random.default_rng(n_units), np.array(labels)
    units, X = rng.integers(n_units, size=len(y)), rng.normal(size=(30, 12))
    as_groups &= len(set(units)) > 1
    found = splitter(X[: len(y)], y, units) if as_groups else splitter(X[units], y)
    held = found.hold_out(0.3, rng)
    assert not set(units[held]) & set(units[~held])
    assert set(y[~held]) == set(y) == set(y[found.sample(4, rng)])
    assert all(len(set(found.folds[units == unit])) == 1 for unit in units)


def test_what_is_held_out_is_stratified():
    y, rng = np.repeat([0, 1], [80, 20]), np.random.default_rng(0)
    assert np.bincount(y[splitter(rng.normal(size=(100, 9)), y).hold_out(0.2, rng)]).tolist() == [
        16,
        4,
    ]
