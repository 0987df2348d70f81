import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from gtnkron.data.labelled import Labelled
from gtnkron.inputs.arrays import as_panel
from gtnkron.split import with_groups
from gtnkron.tasks import Regression


def grouped(X, y, groups=None):
    return with_groups(
        Labelled(as_panel(X), y, np.ones(len(y)), y, 0 * y if groups is None else groups)
    )


@pytest.mark.parametrize(("hop", "expected"), [(40, 1), (10, 4), (1, 39)])
@pytest.mark.parametrize("n_recordings", [1, 8])
def test_no_scored_window_shares_a_stretch_with_another_unit(hop, expected, n_recordings):
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(n_recordings, 2, 1600))
    windows = sliding_window_view(signals, 40, 2)[:, :, ::hop].swapaxes(1, 2).reshape(-1, 2, 40)
    starts = (1e4 * np.arange(n_recordings)[:, None] + np.arange(0, 1561, hop)).ravel()
    order = rng.permutation(len(starts))
    found, starts = grouped(windows[order], order % 2), starts[order]
    assert found.repetition == pytest.approx(expected, rel=0.05)
    assert found.is_scorable.mean() > 0.7
    for case in np.flatnonzero(found.is_scorable)[::20]:
        assert (found.groups[abs(starts - starts[case]) <= 32] == found.groups[case]).all()


@pytest.mark.parametrize("kind", ["counts", "shared background"])
def test_cases_that_merely_look_alike_stay_apart(kind):
    rng = np.random.default_rng(0)
    X = rng.poisson(4, (300, 40)) + 0.0
    if kind == "shared background":
        X[:, :15], X[:, 25:] = rng.normal(size=15), rng.normal(size=15)
    assert len(set(grouped(X, np.arange(300) % 2).groups)) > 290


@given(st.lists(st.integers(0, 3), min_size=2, max_size=30), st.integers(1, 30), st.booleans())
def test_units_are_held_out_whole_and_no_class_leaves(labels, n_units, as_groups):
    rng, y = np.random.default_rng(n_units), np.array(labels)
    units, X = rng.integers(n_units, size=len(y)), rng.normal(size=(30, 12))
    as_groups &= len(set(units)) > 1
    found = grouped(X[: len(y)], y, units) if as_groups else grouped(X[units], y)
    held = found.hold_out(0.3, rng)
    assert not set(units[held]) & set(units[~held])
    assert set(y[~held]) == set(y) == set(y[found.sample(4, rng)])
    assert all(len(set(found.folds[units == unit])) == 1 for unit in units)


def test_what_is_held_out_is_stratified():
    y, rng = np.repeat([0, 1], [80, 20]), np.random.default_rng(0)
    assert np.bincount(y[grouped(rng.normal(size=(100, 9)), y).hold_out(0.2, rng)]).tolist() == [
        16,
        4,
    ]


SHAPES = {
    "sines": lambda t: np.sin(0.3 * t),
    "ramps": lambda t: t,
    "squares": lambda t: np.sign(np.sin(0.3 * t)),
    "triangles": lambda t: abs(0.14 * t % 1 - 0.5),
    "peaks": lambda t: np.exp(-(((t - 110) / 10) ** 2)),
    "periodic": lambda t: np.random.default_rng(0).normal(size=25)[t % 25],
    "integers": lambda t: np.random.default_rng(0).integers(-3, 4, t.shape).cumsum(1),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_plain_shapes_at_other_gains_stay_apart(shape):
    rng = np.random.default_rng(0)
    X = shape(np.arange(128) + rng.integers(99, size=(300, 1))) * rng.uniform(0.5, 2, (300, 1))
    found = grouped((X + rng.normal(size=(300, 1))).astype("f4"), np.arange(300) % 2)
    assert (len(set(found.groups)), found.repetition) == (300, 1)


def test_one_shared_channel_is_no_overlap():
    rng = np.random.default_rng(0)
    weather = sliding_window_view(rng.normal(size=1040), 50)[::10]
    X = np.stack([weather, rng.normal(size=weather.shape).cumsum(1)], 1)
    assert grouped(X, np.arange(100) % 2).repetition == 1


@pytest.mark.parametrize("groups", [np.arange(120) // 20, None], ids=["groups", "recordings"])
def test_a_regression_holds_out_whole_units_that_each_have_one_target(groups):
    rng, y = np.random.default_rng(0), np.arange(120) // 20
    X = sliding_window_view(rng.normal(size=(6, 230)), 40, 1)[:, ::10].reshape(120, 40)
    panel = as_panel(X)
    data = Regression.from_targets(y, panel, None).label(panel, y, "y", None, None, groups)
    found = with_groups(data)
    assert found.is_scorable.all()
    assert len(set(found.groups)) == len(set(zip(found.groups, y, strict=True))) == 6
    assert np.bincount(y[found.hold_out(0.5, rng)], minlength=6).tolist().count(20) == 3
