import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gtnkron.preprocessing.scaling import bridge_gaps
from tests.helpers import assert_close, small, waves

X, y = waves()
X_test, y_test = waves(seed=1)


@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e9)])
def test_units_and_offsets_change_nothing(cls, fitted, gain, offset):
    clf = small(cls, pretrained=True).fit(X.astype(float) * gain + offset, y)
    actual = clf.predict_proba(X_test.astype(float) * gain + offset)
    assert_close(actual, fitted.predict_proba(X_test), 5e-3)


@pytest.mark.parametrize(
    ("where", "value"),
    [(np.s_[:, 0], 0.1), (np.s_[:, 0], np.nan), (np.s_[3, 1, 9], 1e30), (np.s_[3, 1], np.nan)],
    ids=["constant channel", "empty channel", "spike", "channel missing once"],
)
def test_a_flaw_does_not_harm_the_other_cases(cls, where, value):
    flawed = X.copy()
    flawed[where] = value
    clf = small(cls, pretrained=True).fit(flawed, y)
    assert np.isfinite(clf.predict_proba(flawed)).all()
    assert clf.score(X_test, y_test) == 1


def test_scattered_nan_is_missing_data(cls):
    missing = np.random.default_rng(0).random(X.shape) < 0.2
    clf = small(cls, max_epochs=25).fit(np.where(missing, np.nan, X), y)
    assert clf.score(np.where(missing, np.nan, X_test), y_test) > 0.9


@given(st.lists(st.none() | st.integers(-9, 9), min_size=1, max_size=12))
def test_gaps_are_bridged_as_numpy_interpolates(values):
    series = np.array(values, np.float32)
    steps, seen = np.arange(len(series)), ~np.isnan(series)
    expected = np.interp(steps, steps[seen], series[seen]) if seen.any() else 0 * steps
    padded = torch.tensor([[[*series, 99.0, 99.0]]], dtype=torch.float32)
    assert_close(bridge_gaps(padded, torch.tensor([len(series)]))[0, 0, :-2], expected)


def test_scaling_never_sees_validation_data(cls):
    def fit(X_val):
        return small(cls, max_epochs=2).fit(X, y, X_val=X_val, y_val=y_test).embed(X)

    np.testing.assert_array_equal(fit(X_test), fit(2 * X_test + 1))
    with pytest.raises(ValueError, match="No case in the validation data is usable"):
        fit(1000 * X_test + 50)


def test_a_warm_start_names_a_channel_that_it_ignores(cls):
    clf = small(cls, max_epochs=1, warm_start=True).fit(X * [[1], [np.nan], [1]], y)
    with pytest.warns(UserWarning, match=r"\[1\] were constant or missing"):
        clf.fit(1000 * X, y)
    with warnings.catch_warnings(action="error"):
        clf.predict(1000 * X_test)
