import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import r2_score

from gtnkron import GTNRegressor, KronTimeRegressor
from gtnkron.inputs.arrays import as_panel
from tests.helpers import assert_close, flattened, run_onnx, small


@pytest.fixture(params=[GTNRegressor, KronTimeRegressor])
def cls(request):
    return request.param


def pulses(n, seed, length=60):
    """A pulse in noise. The targets are its height and its time."""
    rng = np.random.default_rng(seed)
    height, time = rng.uniform(1, 3, (n, 1)), rng.uniform(0.3, 0.7, (n, 1))
    X = height * np.exp(-((10 * (np.linspace(0, 1, length) - time)) ** 2))
    X = (X + 0.05 * rng.normal(size=X.shape))[:, None]
    return X, pd.DataFrame({"height": height[:, 0], "time": time[:, 0]})


X, Y = pulses(100, 0)
X_test, Y_test = pulses(50, 1)


@pytest.mark.parametrize("target", ["height", "time"])
@pytest.mark.parametrize("length", [60, 1100])
def test_augmentation_erases_neither_amplitude_nor_timing(cls, target, length):
    (X, Y), (X_test, Y_test) = pulses(100, 0, length), pulses(50, 1, length)
    model = small(cls, embedding="auto", max_epochs=15).fit(X, Y[target])
    assert model.score(X_test, Y_test[target]) > 0.9


def test_the_targets_units_do_not_matter(cls):
    plain, moved = (
        small(cls, pretrained=True, max_epochs=2).fit(X, y).predict(X_test)
        for y in (Y.to_numpy(), Y.to_numpy() * [1e-6, 1e3] + [0, 1e9])
    )
    assert_close((moved - [0, 1e9]) / [1e-6, 1e3], plain, 1e-3)


def test_predictions_take_the_form_of_y_and_columns_are_matched_by_name(cls, tmp_path):
    model = cls(max_epochs=0, random_state=0)
    assert model.fit(X, Y["time"]).predict(X_test).shape == (50,)
    assert model.fit(X, Y[["time"]].to_numpy()).predict(X_test).shape == (50, 1)
    assert_close(model.fit(X, np.full(100, 7)).predict(X_test), 7)
    predicted = model.fit(X, Y).predict(X_test)
    assert model.score(X_test, Y_test[["time", "height"]]) == pytest.approx(
        r2_score(Y_test, predicted)
    )
    assert r2_score(Y_test, predicted) > 0.9
    model.to_safetensors(tmp_path / "model")
    for copy in (cls.from_safetensors(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(X_test), predicted)


def test_attributions_add_up_in_the_targets_units():
    # Flat cases are data if training had them at several levels.
    model = small(GTNRegressor).fit([*X[2:], 0 * X[0] - 1, 0 * X[0] + 1], Y * 100)
    case, base = model.predict([X_test[0, :, :59], flattened(model, X_test[0, :, :59])])[:, 1]
    assert model.attribute(X_test[:1, :, :59], "time").sum() == pytest.approx(case - base, abs=1e-3)


def test_onnx_gives_the_predictions(tmp_path):
    model = small(GTNRegressor, max_epochs=1, towers="channel").fit(X, Y + 1e9)
    model.to_onnx(tmp_path / "model.onnx")
    predictions, metadata = run_onnx(tmp_path / "model.onnx", X_test)
    assert_close(predictions, model.predict(X_test), 1e-4)
    assert metadata["targets"] == ["height", "time"]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y[1:], "100 cases but y has 99"),
        (Y.drop(7).reindex(Y.index), r"missing target \(NaN\) for case 7"),
        (np.ma.masked_equal(Y["time"], Y.iloc[7, 1]), r"missing target \(NaN\) for case 7"),
        (Y.assign(time=np.nan), r"only missing values in columns \['time'\]"),
        (Y["time"].replace(Y.iloc[7, 1], np.inf), "infinite for case 7"),
        (Y["time"].astype(str), "string values.*classifier"),
        (np.ones((100, 2, 2)), r"\(cases, columns\)"),
    ],
    ids=range(7),
)
def test_bad_targets_say_what_is_wrong(cls, y, message):
    with pytest.raises(ValueError, match=message):
        small(cls).fit(X, y)


def test_a_polars_table_of_mixed_types_keeps_its_names():
    table = pl.DataFrame({"tall": Y["height"].to_numpy() > 2, "time": Y["time"].to_numpy()})
    model = GTNRegressor(max_epochs=0, random_state=0).fit(X, table)
    assert model.score(X, table.select("time", "tall")) == model.score(X, table) > 0.8


@pytest.mark.parametrize("y", [Y["time"], Y["time"] + 1e9, Y.astype("f4")], ids=range(3))
def test_every_output_is_float64(y):
    model = small(GTNRegressor, max_epochs=1).fit(X, y)
    outputs = model.predict(X), model.predict_interval(X), model.cv_predictions_
    assert {values.dtype.name for values in outputs} == {"float64"}


def test_every_case_is_scored_where_each_group_has_one_target():
    groups = np.arange(96) // 16
    cases = groups[:, None] + np.random.default_rng(0).normal(size=(96, 20))
    model = GTNRegressor(max_epochs=0, random_state=0).fit(cases, groups, groups=groups)
    assert model.cv_score_ == pytest.approx(r2_score(groups, model.cv_predictions_), abs=1e-4)


@pytest.mark.parametrize("noise", [1, 0])
def test_large_targets_of_a_rare_category_are_learned(noise):
    def customers(seed):
        rng, vip = np.random.default_rng(seed), np.arange(200) % 25 == 0
        table = {"use": list(rng.normal(size=(200, 20))), "tier": np.where(vip, "vip", "plain")}
        return pd.DataFrame(table), 100 * vip + rng.normal(size=200) * np.where(vip, noise, 1)

    assert GTNRegressor(max_epochs=0, random_state=0).fit(*customers(0)).score(*customers(1)) > 0.9


@pytest.mark.parametrize(("strays", "code"), [([7], -999), ([7, 20, 31], -999), ([7], 1e20)])
def test_a_stray_target_gets_an_error_that_names_the_case(strays, code):
    y, model = Y.copy(), GTNRegressor(max_epochs=0, random_state=0)
    y.loc[strays, "height"] = code
    with pytest.raises(ValueError, match=rf"Cases \{strays}.*sample_weight"):
        model.fit(X, y)
    assert model.fit(X, y, y["height"] != code).score(X_test, Y_test) > 0.9


def test_a_lone_surge_that_the_series_shows_is_learned():
    gains = np.where(np.arange(100) == 7, 50, 1)
    cases, y = X * gains[:, None, None], Y["height"] * gains
    model = GTNRegressor(max_epochs=0, random_state=0).fit(cases, y)
    assert model.predict(X_test[:5] * 50).min() > 10


@pytest.mark.parametrize("sigma", [1, 2, 3])
def test_heavy_tails_are_not_refused_even_where_the_series_tell_nothing(sigma):
    panel = as_panel(X)
    for y in np.random.default_rng(0).lognormal(0, sigma, (100, 100)):
        GTNRegressor()._check_targets(panel, y, None)
