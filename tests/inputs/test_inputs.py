import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sktime.datatypes import convert_to

from gtnkron import GTNClassifier
from gtnkron.inputs.arrays import as_panel
from tests.helpers import (
    NAMES,
    assert_close,
    frames,
    multiindex,
    nan_padded,
    nested,
    ragged,
    small,
    waves,
)

X, y = waves()
LENGTHS = st.lists(st.integers(1, 120), min_size=1, max_size=5)


def cases_of(lengths):
    rng = np.random.default_rng(lengths)
    return [rng.normal(size=(3, length)).astype(np.float32) for length in lengths]


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


@given(LENGTHS)
def test_every_container_gives_the_same_cases(lengths):
    cases, rows = cases_of(lengths), np.arange(len(lengths))
    for container in (tuple, iter, pd.Series, frames, multiindex, nested, nan_padded):
        panel = as_panel(container(cases))
        assert panel.lengths.tolist() == lengths
        assert_close(panel.read(rows), np.nan_to_num(nan_padded(cases)), 0)


@given(LENGTHS, st.randoms())
def test_order_padding_and_batch_mates_change_nothing(fitted, lengths, random):
    cases = cases_of(lengths)
    alone = np.concatenate([fitted.predict_proba([case]) for case in cases])
    assert alone.dtype == np.float32
    assert_close(alone.sum(1), 1)
    order = random.sample(range(len(cases)), len(cases))
    assert_close(fitted.predict_proba([cases[i] for i in order]), alone[order])
    assert_close(fitted.predict_proba(nan_padded(cases, 200)), alone)
    assert_close(fitted.predict_proba([*cases, *cases_of([3000])])[:-1], alone)


@pytest.mark.parametrize("container", [frames, multiindex, nested, nan_padded])
def test_every_container_fits_the_same_model(container):
    cases, labels = ragged()
    expected = small(GTNClassifier, max_epochs=2).fit(cases, labels).predict_proba(cases)
    assert_close(
        small(GTNClassifier, max_epochs=2).fit(container(cases), labels).predict_proba(cases),
        expected,
    )


@pytest.mark.parametrize("mtype", ["numpy3D", "df-list", "pd-multiindex", "nested_univ"])
def test_sktime_panels(fitted, mtype):
    assert_close(fitted.predict_proba(convert_to(X, mtype, "Panel")), fitted.predict_proba(X))


@pytest.mark.parametrize(
    "hold",
    [
        lambda a: a.astype(np.float64),
        lambda a: a.astype(np.int16),
        lambda a: a.astype(">f4"),
        read_only,
        np.asfortranarray,
        lambda a: a[..., ::-1].copy()[..., ::-1],
        lambda a: torch.tensor(a, requires_grad=True),
        np.ndarray.tolist,
    ],
)
def test_any_dtype_or_layout_gives_the_same_model_and_is_left_unchanged(hold):
    clean = (100 * X).round()
    held = hold(clean.copy())
    expected = small(GTNClassifier, max_epochs=2).fit(clean, y).predict_proba(clean)
    assert_close(
        small(GTNClassifier, max_epochs=2).fit(held, y).predict_proba(held), expected, 1e-4
    )
    np.testing.assert_array_equal(held.detach() if torch.is_tensor(held) else held, clean)


def test_a_table_is_one_channel_and_fixes_the_width_of_later_tables():
    clf = small(GTNClassifier).fit(X[:, 0], y)
    assert (clf.n_features_in_, clf.n_channels_) == (50, 1)
    assert_close(clf.predict_proba(X[:, :1]), clf.predict_proba(X[:, 0]))
    assert clf.score(X[:, :1, :40], y) > 0.8
    with pytest.raises(ValueError, match=r"40 features.*\[:, None, :\]"):
        clf.predict(X[:, 0, :40])


def test_lengths_unlike_those_at_fit_are_read_to_the_end(cls):
    clf = small(cls, max_epochs=2).fit(cases_of([7, 19, 29]), [0, 1, 0])
    short, long = cases_of([1, 40])
    other_end = np.concatenate([long[:, :35], 5 - long[:, 35:]], 1)
    probabilities = clf.predict_proba([short, long, other_end])
    assert np.isfinite(probabilities).all()
    assert abs(probabilities[1, 0] - probabilities[2, 0]) > 1e-4


@pytest.mark.parametrize("container", [frames, multiindex, nested])
def test_channels_are_matched_by_name(container):
    clf, held = small(GTNClassifier, max_epochs=2).fit(frames(X), y), container(X)

    def edited(edit):
        return [edit(frame) for frame in held] if isinstance(held, list) else edit(held)

    assert clf.channel_names_ == tuple(NAMES)
    assert_close(clf.predict_proba(edited(lambda f: f[["z", "x", "y"]])), clf.predict_proba(X))
    with pytest.raises(ValueError, match=r"Missing: \['z'\]. Unexpected: \['w'\]"):
        clf.predict(edited(lambda f: f.rename(columns={"z": "w"})))


def test_a_multiindex_keeps_cases_in_order_of_first_appearance(fitted):
    parts = {}
    for name, start, frame in zip(["s9", "s10", "a"], [5, 0, 70], frames(X[:3]), strict=True):
        parts[name] = frame.set_index(pd.to_datetime(start + np.arange(50), unit="s")).iloc[::-1]
    assert_close(fitted.predict_proba(pd.concat(parts)), fitted.predict_proba(X[:3]))


def test_pandas_and_numpy_markers_of_missing_values_are_nan(fitted):
    holed = np.where(X > 1, np.nan, X)
    expected = fitted.predict_proba(holed)
    assert_close(fitted.predict_proba(np.ma.masked_greater(X, 1)), expected)
    assert_close(fitted.predict_proba([f.astype("Float32") for f in frames(holed)]), expected)


def test_a_bare_nan_in_a_nested_frame_is_a_missing_channel(fitted):
    cells = nested(X)
    cells.iat[0, 0] = np.nan
    assert_close(fitted.predict_proba(cells), fitted.predict_proba(with_value((0, 0), np.nan)))


def test_validation_tables_are_checked_against_this_fit():
    first, second = (pd.DataFrame(X[:, 0]).add_prefix(prefix) for prefix in "ab")
    clf = small(GTNClassifier, max_epochs=1).fit(first, y).fit(second, y, X_val=second, y_val=y)
    assert clf.feature_names_in_[0] == "b0"
    with pytest.raises(ValueError, match="feature names"):
        clf.fit(first, y, X_val=first.iloc[:, ::-1], y_val=y)


def with_value(index, value):
    changed = X.copy()
    changed[index] = value
    return changed


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (with_value((5, 1, 7), np.inf), "Case 5 has inf in channel 1 at step 7"),
        (frames(with_value((5, 1, 7), -np.inf)), "Case 5 has inf in channel 'y'"),
        (with_value(4, np.nan), "Case 4 is all NaN"),
        ([X[0], X[1, :, :0]], "Case 1 is empty"),
        ([X[0], X[1, :2]], r"Case 1 has shape \(2, 50\)"),
        ([X[0].T, X[1, :, :30].T], r"\(30, 3\) and case 0 has \(50, 3\).*case\.T"),
        ([f.assign(note=["?", *f.index[1:]]) for f in frames(X)], "among the numbers of 'note'"),
        ([f.assign(at=pd.Timestamp(0)) for f in frames(X)], "column 'at'"),
        (multiindex(X).iloc[[0, 0, 1]], "two rows for"),
        (multiindex(X).rename(str, level=1), "time level of X holds text"),
        (multiindex(X).unstack(), "X.stack"),
        (X[None], "Reshape your data"),
        ([], "no cases"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(bad, message):
    with pytest.raises(ValueError, match=message):
        small(GTNClassifier).fit(bad, y)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (X.transpose(0, 2, 1), r"\(24, 50, 3\).*\(24, 3, 50\).*transpose"),
        (X[0], r"\(3, 50\).*\(24, 3, 50\).*X\[None\]"),
        (frames(X)[0], r"pass \[X\]"),
    ],
    ids=["transposed", "one array", "one frame"],
)
def test_a_wrong_shape_at_prediction_gives_both_shapes_and_the_cure(fitted, bad, message):
    with pytest.raises(ValueError, match=message):
        fitted.predict(bad)


def test_masks_count_inside_lists_of_channels(fitted):
    masked = np.ma.masked_array(X, np.random.default_rng(0).random(X.shape) < 0.1)
    expected = fitted.predict_proba(masked.filled(np.nan))
    assert_close(fitted.predict_proba([list(case) for case in masked]), expected)


def test_time_first_arrays_get_a_warning():
    with pytest.warns(UserWarning, match="50 channels of 3 step"):
        small(GTNClassifier, max_epochs=1).fit(X.transpose(0, 2, 1), y)


def test_one_frame_is_not_read_as_many_cases():
    cases = [case[["x"]] for case in frames(X)]
    with pytest.raises(ValueError, match=r"pass \[X\]"):
        small(GTNClassifier, max_epochs=1).fit(cases, y).predict(cases[0])


def test_other_libraries_frames_are_not_read_as_arrays(fitted):
    class Table(np.ndarray):
        columns = NAMES

    with pytest.raises(TypeError, match="to_pandas"):
        fitted.predict([case.T.view(Table) for case in X])


def test_labels_must_follow_the_ids_of_a_nested_frame(fitted):
    ids = [f"r{i}" for i in range(len(X))]
    with pytest.raises(ValueError, match="another order"):
        fitted.score(nested(X).set_axis(ids), pd.Series(y, ids).sort_index())
