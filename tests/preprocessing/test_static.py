"""Static columns beside the series."""

import datetime
import pickle
import warnings
from decimal import Decimal

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gtnkron import (
    GTNClassifier,
    GTNRegressor,
    KronTimeSegmenter,
    SeriesEncoder,
    UnusableInputWarning,
    plot,
)
from gtnkron.inputs.schema import read_first, read_like
from gtnkron.preprocessing.static import StaticEncoder
from tests.helpers import NAMES, assert_close, frames, multiindex, nested, ragged, small, waves

CASES, LABELS = ragged(8)
SITES = [np.nan, "007", "Zürich", "NA"] * 2


def two_sites(n, seed=0):
    """A rhythm means one class at one site, and the other class at the other."""
    (series, rhythm), rng = waves(n, 1, 20, seed), np.random.default_rng(seed)
    site = rng.integers(2, size=n)
    columns = {"site": np.array(["Zürich", "007"])[site], "age": rng.normal(50, 9, n)}
    columns["id"] = [f"case {seed}-{i}" for i in range(n)]
    return pd.DataFrame({"ecg": list(series[:, 0])} | columns), rhythm ^ site


@pytest.fixture(scope="module")
def fitted():
    return small(GTNClassifier, missing_values=-1).fit(*two_sites(72))


def cells(values):
    return pd.Series(np.fromiter(values, object))


FORMS = {
    "nested": lambda: nested(CASES).assign(site=SITES),
    "2D": lambda: pd.DataFrame({"site": SITES, "imu": cells(CASES)}),
    "frames": lambda: pd.DataFrame({"imu": cells(frames(CASES)), "site": SITES}),
    "mixed": lambda: pd.DataFrame(
        {"a": cells(c[0] for c in CASES), "site": SITES, "b": cells(c[1:] for c in CASES)}
    ),
    "list": lambda: [f.assign(site=site) for f, site in zip(frames(CASES), SITES, strict=True)],
    "multiindex": lambda: multiindex(CASES).assign(
        site=lambda X: pd.Categorical(pd.Series(SITES)[X.index.codes[0]])
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cases_and_gets_its_attributions(form):
    schema, panel = read_first(X := FORMS[form](), static=True)
    assert schema.static == ("site",)
    assert panel.static["site"].isna().tolist() == [True, False, False, False] * 2
    assert StaticEncoder.from_data(panel).columns[0].categories == ("007", "NA", "Zürich")
    for i, case in enumerate(CASES):
        assert_close(read_like(schema, X, "it").case(i), case)
    one = X.loc[[1]] if isinstance(X, pd.DataFrame) else X[1:2]
    shares = small(GTNClassifier, max_epochs=1, n_layers=0).fit(X, LABELS).attribute(one)
    shares, one = (shares[0], one[0]) if form == "list" else (shares, one)
    assert shares.columns.equals(one.columns)
    assert [np.shape(cell) for cell in shares.iloc[0]] == [np.shape(cell) for cell in one.iloc[0]]


def test_what_can_be_a_channel_is_one():
    for X in (
        nested(CASES).assign(w=np.nan),
        multiindex(CASES).assign(w=3.0),
        multiindex(CASES).assign(w=lambda X: pd.Categorical(X["x"] > 0).rename_categories([2, 3])),
    ):
        schema = read_first(X, static=True)[0]
        assert (schema.channel_names, schema.static) == ((*NAMES, "w"), ())


@pytest.mark.parametrize("form", ["list", "multiindex"])
def test_a_category_of_numbers_with_one_value_in_each_case_is_static(form):
    X = [f.assign(w=pd.Categorical([i % 2 + 7] * len(f))) for i, f in enumerate(frames(CASES))]
    X = X if form == "list" else pd.concat(dict(enumerate(X))).astype({"w": "category"})
    column = StaticEncoder.from_data(read_first(X, static=True)[1]).columns[0]
    assert (column.name, column.categories) == ("w", ("7", "8"))
    # A model that has it as a channel, as those of earlier releases do, goes on reading it so.
    assert read_like(read_first(X)[0], X, "it").channel_names == (*NAMES, "w")


def test_the_network_learns_an_interaction_and_ignores_the_other_columns(fitted):
    X, y = two_sites(40, seed=1)
    assert fitted.score(X[X.columns[::-1]], y) > 0.9
    assert fitted.static_names_ == ("site", "age", "id")
    assert fitted._model.networks.config.static_inputs == (0,)
    shares = fitted.attribute(X[:1]).iloc[0]
    assert abs(shares["site"]) > 0.1
    assert_close([shares["age"], shares["id"]], [0, 0], 1e-6)  # Rounding depends on the batch.


def test_a_new_category_is_as_a_missing_one(fitted):
    X = two_sites(6)[0]
    with pytest.warns(UnusableInputWarning, match=r"'site'.*\['Oslo'\]") as caught:
        new, missing = (fitted.predict_proba(X.assign(site=s, age=pd.NA)) for s in ("Oslo", None))
    assert [warning.filename for warning in caught] == [__file__]
    assert_close(new, missing)


def static_panel(**columns):
    X = pd.DataFrame(columns)
    return read_first(X.assign(x=[[0]] * len(X)), static=True)[1]


def test_a_category_that_was_not_learned_gets_a_warning_unless_it_is_an_id():
    ward, visit = ["a", "b"] * 19 + ["b", "rare"], [f"v{max(i, 1)}" for i in range(40)]
    encoder = StaticEncoder.from_data(static_panel(ward=ward, visit=visit))
    with pytest.warns(UnusableInputWarning, match=r"Cases \[1, 2\] .*: \['rare', 'c'\]") as caught:
        encoder.warn_off_scale(static_panel(ward=["a", "rare", "c", None], visit=list("wxyz")))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("known", "given"), [([False, True], [1, 0.0]), ([0, 1], [True, False])], ids=["bool", "int"]
)
def test_true_and_false_match_one_and_zero(known, given):
    encoder = StaticEncoder.from_data(static_panel(smoker=pd.Categorical(known * 3)))
    assert encoder.codes(static_panel(smoker=given))[:, 0].tolist() == [1, 0]
    as_in_format_3 = StaticEncoder([("smoker", tuple(map(str, known)), (), False, ())])
    assert as_in_format_3.codes(static_panel(smoker=given))[:, 0].tolist() == [1, 0]


AGES = np.random.default_rng(0).integers(200, 900, 60) / 10


def test_decimals_are_numbers():
    ages = [Decimal(str(age)) for age in AGES]
    for held in (ages, [*ages[:-1], AGES[-1]]):
        panel = static_panel(age=held)
        assert_close(StaticEncoder.from_data(panel).codes(panel)[:, 0], AGES, 0)


@pytest.mark.parametrize(
    ("ages", "entry"),
    [
        ([*AGES, "?"], "'?'"),
        ([*AGES.astype(int).astype(str), "?"], "'?'"),
        ([*AGES.astype(str).tolist()], f"'{AGES[0]}'"),
        ([datetime.date(1900 + i, 1, 2) for i in range(60)], "1900-01-02"),
        ([f"{1900 + i}-01-02" for i in range(60)], "1900-01-02"),
        (pd.period_range("1900", periods=60, freq="Y"), "1900"),
        (pd.to_timedelta(range(7, 67), unit="D"), "7 days"),
    ],
)
def test_what_is_nearly_a_number_is_an_error_that_names_the_entry(ages, entry):
    with pytest.raises(ValueError, match="column 'age'") as error:
        StaticEncoder.from_data(static_panel(age=ages))
    assert entry in str(error.value)


def test_codes_stay_categories():
    postcodes = [f"{i:04}" for i in range(30)] * 2
    panel = static_panel(rooms=["1", "2", "3", "4+"] * 15, post=postcodes)
    with pytest.warns(UserWarning, match="'post' seems to hold numbers") as caught:
        assert [c.width for c in StaticEncoder.from_data(panel).columns] == [4, 30]
    assert len(caught) == 1


@pytest.mark.parametrize("blank", [np.nan, np.full(20, np.nan), np.zeros(0)], ids=range(3))
def test_a_case_without_readings_is_predicted_from_its_static_values(blank):
    X = two_sites(60)[0]
    y = 10 * (X["site"] == "007") + [x.std() for x in X["ecg"]]
    X["ecg"] = cells([blank] * 3 + [*X["ecg"][3:]])
    with warnings.catch_warnings(action="error"):
        model = GTNRegressor(max_epochs=0, random_state=0).fit(X, y)
        new = X[:4].assign(site=["007", "Zürich"] * 2)
        assert_close(model.predict(new), [10.7, 0.7] * 2, 1)
        assert_close(model.predict(new[:1]), model.predict(new)[:1], 1e-4)
        assert np.isfinite(model.predict_interval(new)).all()
    with pytest.warns(UnusableInputWarning, match="average of the training targets"):
        assert_close(model.predict(new[:1].assign(site=None, age=np.nan)), y.mean(), 1e-3)
    with pytest.raises(ValueError, match=r"Case 0 is (all NaN|empty)"):
        GTNRegressor().fit(X[["ecg"]], y)


def test_a_lone_nan_stands_for_a_cell_of_several_channels():
    schema = read_first(FORMS["2D"](), static=True)[0]
    panel = read_like(schema, pd.DataFrame({"site": ["007"], "imu": [np.nan]}), "it")
    assert (panel.n_channels, panel.is_empty.tolist()) == (3, [True])


def test_the_network_predicts_from_static_values_alone_also_in_onnx(tmp_path):
    X = two_sites(60)[0]
    y = X["site"] == "007"
    X["ecg"] = cells([np.nan, *X["ecg"][1:]])
    clf = small(GTNClassifier, towers="channel").fit(X, y)
    series = np.full((3, 1, 20), np.nan, np.float32)
    new = X[:3].assign(ecg=list(series[:, 0]), site=["007", "Zürich", None], age=np.nan)
    with pytest.warns(UnusableInputWarning, match=r"Cases \[2\]"):
        expected = clf.predict_proba(new)
    assert expected[0, 1] > 0.8 > 0.2 > expected[1, 1]
    assert clf.attribute(new[:1].assign(ecg=np.nan))["site"][0] > 0.5
    clf.to_onnx(tmp_path / "model.onnx")
    static = np.column_stack([[0, 1, np.nan], np.full((3, 2), np.nan)])
    inputs = {"series": series, "lengths": np.array([20, 1, 20]), "static": static}
    values, usable = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    assert_close(values, expected, 1e-4)
    assert usable.tolist() == [True, True, False]


def test_wrong_columns_are_named(fitted):
    X, y = two_sites(6)
    for wrong, message in [
        (X.drop(columns="age"), r"lacks the static columns \['age'\]"),
        (np.stack(X["ecg"]), "fitted with the static columns"),
        (X.assign(ecg=cells([*X["ecg"][:5], 2.0])), "Case 5 has one value in 'ecg'"),
        (X.assign(age=cells([1, None, "old", 2, 3, 4])), "'age' held numbers.*'old'"),
        (X.assign(age=np.inf), "'age' holds inf"),
        (X.assign(sex="f"), r"static columns \['sex'\], which GTNClassifier was not fitted with"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.predict(wrong)
    with pytest.raises(ValueError, match="'day' holds times"):
        GTNClassifier().fit(X.assign(day=pd.Timestamp(0)), y)
    with pytest.raises(ValueError, match=r"'ecg' has 20 step.*'imu.0' has 25.*Resample"):
        GTNClassifier().fit(X.assign(imu=cells(np.ones((6, 2, 25)))), y)


@pytest.mark.parametrize("form", FORMS)
def test_static_columns_are_named_where_none_are_taken(form):
    with pytest.raises(ValueError, match=r"\['site'\] of X .* only the classifiers"):
        SeriesEncoder().fit(FORMS[form]())
    with pytest.raises(ValueError, match="only the classifiers"):
        KronTimeSegmenter().fit(FORMS[form](), [np.zeros(case.shape[1]) for case in CASES])
    with pytest.raises(ValueError, match=r"static columns \['site'\], which it was not fitted"):
        read_like(read_first(CASES)[0], FORMS[form](), "it")


def test_a_number_far_off_scale_is_missing_with_a_warning_and_a_high_novelty():
    X = two_sites(40)[0]
    model = GTNRegressor(max_epochs=0, warm_start=True).fit(X, X["age"])
    cases = X.iloc[[0] * 5].assign(age=[-999, 50_000, np.nan, 110, X["age"].max()])
    with pytest.warns(UnusableInputWarning, match=r"Cases \[0, 1\] .* -999 .* column 'age'"):
        ages = model.predict(cases)
    assert_close(ages, ages[[2, 2, 2, 4, 4]], 1e-3)
    assert (model.novelty(cases) > 100 * model.novelty_threshold_).tolist() == [1, 1, 0, 1, 0]
    with pytest.warns(UnusableInputWarning, match="column 'age'"):
        model.fit(X.assign(age=1000 * X["age"]), X["age"])


@pytest.mark.parametrize("n", [10, 300])
def test_heavy_tails_and_rare_events_are_not_off_scale(n):
    def panel(size, seed):
        rng = np.random.default_rng(seed)
        columns = {
            "skewed": rng.lognormal(0, 2, size),
            "cauchy": rng.standard_cauchy(size),
            "fever": rng.normal(37, 0.02, size) + 3 * (np.arange(size) >= 300),
            "counts": rng.negative_binomial(0.1, 0.3, size).astype(float),
        }
        return read_first(pd.DataFrame({"x": [[0]] * size} | columns), static=True)[1]

    new = panel(1000, 99)
    rates = [(StaticEncoder.from_data(panel(n, i)).excess(new) > 0).mean(0) for i in range(10)]
    assert (np.mean(rates, 0) < 0.15 / n).all()


def test_the_plot_draws_each_columns_share_under_its_own_text(fitted):
    X = two_sites(2)[0].assign(id="$a_$")
    shares = fitted.attribute(X[1:]).iloc[0]
    _, bars = plot.attribution(fitted, X.iloc[1])
    labels = [label.get_text() for label in bars.get_yticklabels()]
    assert (labels[1], labels[3]) == (f"site = {X['site'][1]}", r"id = \$a_\$")
    widths = [bar.get_width() for bar in bars.patches]
    assert_close(widths, [shares["ecg"].sum(), shares["site"], 0, 0])
    with pytest.raises(ValueError, match="one case; got 2"):
        plot.attribution(fitted, X)


def test_integers_that_number_the_cases_are_ignored_and_other_integers_are_not():
    income = np.random.default_rng(0).integers(10**5, size=40)
    X = two_sites(40)[0].assign(row=range(40), income=income, rare=np.arange(40) == 3)
    with pytest.warns(UserWarning, match="'row' numbers the cases"):
        encoder = StaticEncoder.from_data(read_first(X, static=True)[1])
    assert [c.name for c in encoder.columns if c.width] == ["site", "age", "income", "rare"]


def test_a_regressor_stacks_them_in_a_search():
    X = two_sites(30)[0]
    scale = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    model = make_pipeline(scale.set_output(transform="pandas"), GTNRegressor(max_epochs=0))
    search = GridSearchCV(model, {"gtnregressor__random_state": [0]}, cv=2).fit(X, X["age"])
    assert search.best_score_ > 0.7
    assert search.best_estimator_[-1].part_weights_["static"] > 0.8


def test_several_labels_and_a_warm_start_take_them():
    X, y = two_sites(24)
    labels = np.column_stack([y, X["site"] == "007", 1 - y]).astype(int)
    clf = small(GTNClassifier, max_epochs=6, warm_start=True).fit(X, labels).fit(X, labels)
    assert (clf.predict(X)[:, 1] == labels[:, 1]).all()


@pytest.mark.filterwarnings("ignore::gtnkron.UnusableInputWarning")
def test_files_and_onnx_hold_them(tmp_path):
    X, y = two_sites(72)
    X["age"] += 30 * y
    fitted = small(GTNClassifier, missing_values=-1, max_epochs=3).fit(X, y)
    assert fitted._model.networks.config.static_inputs == (0, 1)
    X = two_sites(5, seed=1)[0].assign(site=["007", "Zürich", "Oslo", None, "007"])
    X["age"] = [40, 150, -1, -999, 6e4]
    fitted.to_safetensors(tmp_path / "model")
    expected = fitted.predict_proba(X)
    for model in (
        pickle.loads(pickle.dumps(fitted)),
        GTNClassifier.from_safetensors(tmp_path / "model"),
    ):
        assert_close(model.predict_proba(X), expected, 0)
    assert b"case 0-" not in (tmp_path / "model").read_bytes()
    fitted.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert '"007"' in session.get_modelmeta().custom_metadata_map["static_categories"]
    static = np.column_stack([[0, 1, -1, np.nan, 0], X["age"], np.full(5, np.nan)])
    inputs = {"series": np.stack(X["ecg"])[:, None], "lengths": np.full(5, 20), "static": static}
    assert_close(session.run(None, inputs)[0], expected, 1e-4)


def test_out_of_fold_predictions_read_them():
    X = two_sites(30)[0]
    y = X["site"] == "007"
    assert (GTNClassifier(max_epochs=0, random_state=0).fit_predict(X, y, cv=2) == y).all()
