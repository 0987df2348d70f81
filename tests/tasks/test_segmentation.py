import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from gtnkron import KronTimeSegmenter
from tests.helpers import assert_close, nan_padded, run_onnx

RATES = {"rest": 0.2, "walk": 0.7, "run": 1.6}


def recording(seed, n_segments=12):
    rng = np.random.default_rng(seed)
    labels = rng.choice(list(RATES), n_segments).repeat(rng.integers(40, 90, n_segments))
    angle = pd.Series(labels).map(RATES).cumsum().to_numpy()
    signal = np.column_stack([np.sin(angle), np.cos(angle)]) + 0.1 * rng.normal(
        size=(len(angle), 2)
    )
    times = pd.date_range("2024-05-01", periods=len(labels), freq="20ms", name="time")
    return pd.DataFrame(signal, times, ["x", "y"]), pd.Series(labels, times)


def table(labels):
    starts = labels[labels != labels.shift()]
    stops = [*starts.index[1:], labels.index[-1] + pd.Timedelta("20ms")]
    return pd.DataFrame({"start": starts.index, "stop": stops, "label": starts.to_numpy()})


def small(**params):
    sizes = {"d_model": 16, "n_heads": 2, "d_ff": 16, "n_layers": 1, "batch_size": 2}
    return KronTimeSegmenter(
        **sizes | {"max_epochs": 2, "learning_rate": 0.01} | params, random_state=0
    )


X, y = map(list, zip(*map(recording, range(6)), strict=True))
X_test, y_test = recording(9, 60)


@pytest.fixture(scope="module")
def fitted():
    return small(max_epochs=25).fit(X, y)


def test_it_labels_a_longer_recording_on_its_own_index(fitted):
    (predicted,), (probabilities,) = fitted.predict([X_test]), fitted.predict_proba([X_test])
    assert len(X_test) > 3 * fitted.window_
    assert fitted.score([X_test], [y_test]) == (predicted == y_test).mean() > 0.9
    pd.testing.assert_series_equal(probabilities.idxmax(axis=1), predicted)
    assert_close(probabilities.sum(axis=1), 1)
    assert_close(fitted.predict_proba([X_test.to_numpy().T])[0], probabilities)


def test_the_table_of_segments_says_the_same_as_the_steps(fitted):
    segments = fitted.predict_segments([X[0], X_test]).query("case == 1")
    expected = table(fitted.predict([X_test])[0])
    assert segments[list(expected)].to_numpy().tolist() == expected.to_numpy().tolist()
    first = fitted.predict_proba([X_test])[0].loc[: segments["stop"].iloc[0]].iloc[:-1]
    assert segments["confidence"].iloc[0] == pytest.approx(first.max(axis=1).mean())
    assert fitted.score([X_test], [segments]) == 1


@pytest.mark.parametrize(
    "hold",
    [
        lambda: ([x.to_numpy().T for x in X], [labels.tolist() for labels in y]),
        lambda: (X, [table(labels) for labels in y]),
        lambda: (X, [table(labels).to_numpy().tolist() for labels in y]),
        lambda: ([x.iloc[::-1] for x in X], [labels.astype("category") for labels in y]),
        lambda: (pd.concat(dict(enumerate(X))), pd.concat(dict(enumerate(y))).iloc[::-1]),
    ],
    ids=["arrays", "tables", "triples", "by index", "multiindex"],
)
def test_every_form_fits_the_same_model(hold):
    expected = small().fit(X, y).predict_proba([X_test])[0]
    assert_close(small().fit(*hold()).predict_proba([X_test])[0], expected)


def test_rows_in_any_order_and_absent_rows_get_their_own_answers(fitted):
    holed = X_test.sample(frac=0.8, random_state=0)
    (expected,) = fitted.predict_proba([holed.reindex(X_test.loc[holed.index.min() :].index)])
    pd.testing.assert_frame_equal(fitted.predict_proba([holed])[0], expected.loc[holed.index])
    long = pd.concat({"b": X[0], "a": X[1]}).sample(frac=1, random_state=0)
    expected = pd.concat(dict(zip("ba", fitted.predict(X[:2]), strict=True)))
    pd.testing.assert_series_equal(fitted.predict(long), expected.loc[long.index])


def test_unlabelled_steps_count_for_nothing(fitted):
    partial = [labels.where(labels != "run") for labels in y]
    assert small().fit(X, partial).classes_.tolist() == ["rest", "walk"]
    (predicted,), known = fitted.predict([X[0]]), partial[0].notna()
    assert fitted.score(X[:1], partial[:1]) == (predicted == y[0])[known].mean()


def test_there_are_no_seams(fitted, monkeypatch):
    x = np.tile(X_test.to_numpy().T, 4)
    (whole,) = fitted.predict_proba([x])
    monkeypatch.setattr("gtnkron.model.windows.BATCH_FLOATS", 1)
    assert_close(fitted.predict_proba([x])[0], whole)
    jumps, hop = abs(np.diff(whole, axis=0)).max(1), fitted.window_ // 2
    assert np.median(jumps[hop - 1 :: hop]) < np.quantile(jumps, 0.8)
    assert fitted.predict([x[:, :1]])[0].shape == (1,)


def test_a_stretch_without_data_claims_nothing(fitted):
    x = X_test.to_numpy().T.copy()
    x[:, 1000:1400] = np.nan
    with pytest.warns(UserWarning, match=r"Recordings \[0\] have stretches"):
        (probabilities,) = fitted.predict_proba([x])
    frequencies = pd.concat(y).value_counts(normalize=True).sort_index()
    assert_close(probabilities[1020:1380], np.tile(frequencies, (360, 1)), 0.02)
    with pytest.raises(ValueError, match="No case in X is usable"):
        fitted.predict([1000 * X_test])


def test_class_weights_shift_the_probabilities():
    noise = [np.random.default_rng(seed).normal(size=(1, 400)) for seed in range(4)]
    labels = [np.arange(400) % 100 < 50] * 4
    (probabilities,) = small(class_weight={True: 9}).fit(noise, labels).predict_proba(noise[:1])
    assert probabilities[:, 1].mean() > 0.75


def test_pipelines_searches_and_early_stopping_work_over_recordings():
    double = FunctionTransformer(lambda recordings: [2 * x for x in recordings])
    pipeline = make_pipeline(double, small(early_stopping=True))
    search = GridSearchCV(pipeline, {"krontimesegmenter__max_epochs": [1, 20]}, cv=GroupKFold(2))
    search.fit(X, y, groups=[0, 0, 1, 1, 2, 2])
    assert search.best_index_ == 1
    assert search.best_estimator_[-1].history_[-1]["valid_acc"] > 0.8


def test_files_and_onnx_give_the_same_probabilities(fitted, tmp_path):
    cases = [X_test.to_numpy().T[:, :length] for length in (2000, 1111, 30)]
    expected = fitted.predict_proba(cases)
    fitted.to_safetensors(tmp_path / "model")
    for copy in (fitted.from_safetensors(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert_close(copy.predict_proba(cases)[1], expected[1], 0)
    fitted.to_onnx(tmp_path / "model.onnx", max_length=2000)
    for actual, wanted in zip(run_onnx(tmp_path / "model.onnx", cases)[0], expected, strict=True):
        assert_close(actual[: len(wanted)], wanted, 1e-4)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (X[0], y[0], r"pass \[X\]"),
        (X, ["walk"] * 6, "one item for each recording"),
        (X, y[1:], "6 recordings but y has 5"),
        (X[:1], [y[0].to_numpy()[1:]], "Give each step a label"),
        (X[:1], [y[0].shift(freq="1D")], "does not match"),
        (X[:1], [[None] * len(y[0])], "no labelled step"),
        (X[:1], [np.linspace(0, 1, len(y[0]))], "continuous"),
        (X[:1], [[(0, 50, "walk")]], "not in the recording's times"),
        ([np.ones((1, 90))], [[(0, 50, "walk"), (40, 90, "run")]], "overlaps"),
        ([np.ones((1, 90))], [[(100, 150, "walk")]], "outside its recording"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_labels_say_what_is_wrong(X, y, message):
    with pytest.raises(ValueError, match=message):
        small().fit(X, y)


def test_a_long_rest_is_no_fault():
    rng, moving = np.random.default_rng(0), np.arange(3000) // 300 % 2 == 1
    cases = [moving * np.sin(np.arange(3000)) + 0.002 * rng.normal(size=3000) for _ in range(3)]
    segmenter = small(max_epochs=60, stride=16).fit(cases, [moving] * 3)
    assert segmenter.predict([0.002 * rng.normal(size=9000)])[0].mean() < 0.05


def test_labels_are_never_matched_on_a_few_shared_index_values(fitted):
    (expected,), x = fitted.predict([X_test]), X_test.reset_index(drop=True)
    numbered = expected.reset_index(drop=True)
    on_ticks = x.set_axis(pd.Index(20 * x.index, name="ms"))
    assert fitted.score([on_ticks], [numbered.set_axis(numbered.index + 1000)]) == 1
    assert fitted.score([x], [numbered.sample(frac=0.5, random_state=0)]) == 1
    with pytest.raises(ValueError, match="does not match"):
        fitted.score([X_test], [expected.shift(freq="1s")])
    with pytest.raises(ValueError, match="whole steps"):
        fitted.score([x], [[(0, 3.5, "walk")]])


def test_segments_keep_a_zone_and_periods(fitted):
    zoned = X_test.tz_localize("America/New_York")
    held = pl.DataFrame({"at": list(zoned.index), **{c: zoned[c].to_numpy() for c in zoned}})
    assert fitted.predict_segments([held])["start"][0] == zoned.index[0]
    periods = X_test.set_axis(pd.period_range("2020", periods=len(X_test), freq="min"))
    assert fitted.predict_segments([periods])["stop"].iloc[-1] == periods.index[-1] + 1


def test_a_recording_gets_the_same_alone_and_in_company():
    X, y = zip(*(recording(seed, 30) for seed in range(2)), strict=True)
    segmenter, values = small(stride=2).fit(X, y), X[0].to_numpy().T
    cases = [values[:, :n] for n in (700, 1, 1500, 300, 513, 900)]
    for together, case in zip(segmenter.predict_proba(cases), cases, strict=True):
        assert_close(together, segmenter.predict_proba([case])[0])
    pd.testing.assert_frame_equal(
        segmenter.predict_segments(nan_padded(cases)), segmenter.predict_segments(cases), atol=1e-5
    )
