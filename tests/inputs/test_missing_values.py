"""A value named in `missing_values` gives exactly what NaN in its place gives."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gtnkron
from gtnkron import GTNClassifier, GTNRegressor, KronTimeSegmenter, SeriesEncoder
from gtnkron.inputs.arrays import as_panel
from tests.helpers import assert_close, frames, multiindex, nested, run_onnx, small, waves


def holes(X, seed=0):
    """Scattered places, a whole channel of case 1, and the end of case 2."""
    lost = np.random.default_rng(seed).random(X.shape) < 0.05
    lost[1, 0], lost[2, :, -9:] = True, True
    return lost


X, y = waves(8, length=30)
MARKED, BLANK = np.where(holes(X), -999.9, X), np.where(holes(X), np.nan, X)


@pytest.mark.parametrize("hold", [np.asarray, list, frames, multiindex, nested])
@given(
    st.sampled_from(
        [("f4", -999.9), ("f4", 1e20), ("f8", -999.9), ("i2", -32768), ("u1", 255), ("f4", np.inf)]
    ),
    st.integers(0, 99),
)
def test_a_panel_reads_them_as_nan(hold, kind, seed):
    (dtype, value), lost = kind, holes(X, seed)
    clean = (100 + 30 * X).astype(dtype)
    marked = np.where(lost, np.array(value).astype(dtype), clean)
    marked.flags.writeable = False
    panel = as_panel(hold(marked), missing_values=[value, -1, pd.NA])
    expected = as_panel(np.where(lost, np.float32("nan"), clean))
    assert (panel.has_gaps, panel.dtype) == (True, expected.dtype)
    np.testing.assert_array_equal(panel.lengths, expected.lengths)
    np.testing.assert_array_equal(panel.read(panel.rows), expected.read(panel.rows))
    np.testing.assert_array_equal(panel.case(1), expected.case(1))


def test_a_float32_column_matches_beside_float64_and_values_out_of_range_match_nothing():
    mixed = [frame.astype({"x": float}) for frame in frames(MARKED)]
    np.testing.assert_array_equal(as_panel(mixed, missing_values=-999.9).case(3), BLANK[3])
    assert not as_panel(np.zeros((2, 5), "f4"), missing_values=1e-60).has_gaps
    assert not as_panel(np.full((2, 5), 25, "u1"), missing_values=[-999, 25.5]).has_gaps
    with pytest.raises(ValueError, match=r"has inf.*missing_values"):
        as_panel(np.full((2, 5), np.inf, "f4"), missing_values=1e60)


def test_a_stored_array_stays_on_disk(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        panel = as_panel(file.create_dataset("X", data=MARKED), missing_values=-999.9)
        assert panel.is_on_disk
        np.testing.assert_array_equal(panel.read(np.array([3, 1])), BLANK[[3, 1]])
    assert not as_panel(MARKED, missing_values=-999.9).is_on_disk


@pytest.mark.parametrize("kind", [GTNClassifier, GTNRegressor, KronTimeSegmenter, SeriesEncoder])
def test_estimators_fit_predict_and_save_with_them(kind, tmp_path):
    def make(**params):
        quick = {"max_epochs": 1, "d_model": 8, "pretrained": False, "random_state": 0}
        return kind(**{name: quick[name] for name in quick if hasattr(kind, name)} | params)

    method = next(name for name in ("transform", "predict_proba", "predict") if hasattr(kind, name))
    labels = y[:, None].repeat(30, 1) if kind is KronTimeSegmenter else y
    expected = getattr(make().fit(BLANK, labels), method)(BLANK)
    model = make(missing_values=[-999.9, np.inf, pd.NA]).fit(MARKED, labels)
    model.to_safetensors(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), kind.from_safetensors(tmp_path / "model")):
        np.testing.assert_array_equal(getattr(copy, method)(MARKED), expected)


def test_a_warm_start_takes_new_ones_and_onnx_and_attribute_honour_them(tmp_path):
    clf = small(GTNClassifier, max_epochs=1, towers="channel", n_layers=0).fit(X, y)
    clf.set_params(warm_start=True, missing_values=[-999.9, 7]).fit(MARKED, y)
    clf.to_onnx(tmp_path / "model.onnx")
    assert_close(run_onnx(tmp_path / "model.onnx", MARKED)[0], clf.predict_proba(BLANK), 1e-4)
    assert_close(clf.attribute(frames(MARKED[:1]))[0].T, clf.attribute(BLANK[:1])[0])


@pytest.mark.parametrize("value", ["-999", [[1]], {1: 2}, True])
def test_anything_else_is_refused(value):
    with pytest.raises(ValueError, match="missing_values must be"):
        GTNClassifier(missing_values=value).fit(X, y)


@pytest.mark.parametrize("name", ["v1-GTNClassifier", "v2-KronTimeSegmenter"])
def test_models_from_earlier_releases_have_none(name):
    path = Path(__file__).parents[1] / "saved" / name
    opened = getattr(gtnkron, name[3:]).from_safetensors(path.with_suffix(".safetensors"))
    for model in (opened, pickle.loads(path.with_suffix(".pickle").read_bytes())):
        assert model.get_params()["missing_values"] is None
