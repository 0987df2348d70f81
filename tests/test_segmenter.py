import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from gtnkron import KronTimeSegmenter, UnusableInputWarning
from gtnkron.data.panel import Panel
from gtnkron.nn import KronTime
from gtnkron.nn.network import StepHead
from gtnkron.tasks import Segmentation
from gtnkron.training.augmenting import Batch, augment, splice
from gtnkron.windows import smoothed_codes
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
    sizes = {"d_model": 16, "n_heads": 2, "d_ff": 16, "batch_size": 8}
    return KronTimeSegmenter(
        **sizes | {"max_epochs": 1, "learning_rate": 0.01} | params, random_state=0
    )


X, y = map(list, zip(*map(recording, range(6)), strict=True))
X_test, y_test = recording(9, 60)


@cache
def trained(max_epochs=12):
    return small(max_epochs=max_epochs, missing_values=-999).fit(X, y)


@pytest.fixture
def fitted():
    return trained()


def test_it_labels_a_longer_recording_on_its_own_index(fitted):
    (predicted,), (probabilities,) = fitted.predict([X_test]), fitted.predict_proba([X_test])
    assert len(X_test) > 3 * fitted.window_
    assert fitted.score([X_test], [y_test]) == (predicted == y_test).mean() > 0.9
    assert (probabilities.idxmax(axis=1) == predicted).mean() > 0.98
    assert_close(probabilities.sum(axis=1), 1)
    assert_close(fitted.predict_proba([X_test.to_numpy().T])[0], probabilities)


def test_the_table_of_segments_says_the_same_as_the_steps(fitted):
    segments = fitted.predict_segments([X[0], X_test]).query("case == 1")
    expected = table(fitted.predict([X_test])[0])
    assert segments[list(expected)].to_numpy().tolist() == expected.to_numpy().tolist()
    first = fitted.predict_proba([X_test])[0].loc[: segments["stop"].iloc[0]].iloc[:-1]
    assert segments["confidence"].iloc[0] == pytest.approx(first[segments["label"].iloc[0]].mean())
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
    expected = trained(max_epochs=1).predict_proba([X_test])[0]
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
    monkeypatch.setattr("gtnkron.windows.BATCH_FLOATS", 1)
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
    assert_close(probabilities[1020:1380], np.tile(frequencies, (360, 1)), 0.03)
    with pytest.warns(UnusableInputWarning, match="every channel"):
        assert fitted.predict_segments([1000 * X_test]).empty
    x = X_test.to_numpy().T.copy()
    x[0, 1000:1400] = 0.3
    with pytest.warns(UnusableInputWarning, match="a channel is stuck"):
        fitted.predict([x])
    with pytest.warns(UnusableInputWarning, match="a channel is stuck"):
        fitted.stream().update(x)


def test_class_weights_shift_the_probabilities():
    noise = [np.random.default_rng(seed).normal(size=(1, 400)) for seed in range(4)]
    labels = [np.arange(400) % 100 < 50] * 4
    (probabilities,) = small(class_weight={True: 9}).fit(noise, labels).predict_proba(noise[:1])
    assert probabilities[:, 1].mean() > 0.75


def test_pipelines_searches_and_early_stopping_work_over_recordings():
    double = FunctionTransformer(lambda recordings: [2 * x for x in recordings])
    pipeline = make_pipeline(double, small(early_stopping=True))
    search = GridSearchCV(pipeline, {"krontimesegmenter__max_epochs": [1, 8]}, cv=GroupKFold(2))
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
        ([pd.DataFrame(np.ones((50, 1)))], [pd.Series(list("ababa"))], "Give each step a label"),
        ([np.ones((1, 50))], [pd.Series(list("ababa"))], "Give each step a label"),
        ([np.ones((1, 50))], [pd.DataFrame({"ilocs": [10, 30]})], "change points"),
        ([np.ones((90, 2))], [np.arange(90) // 45], "transpose"),
        ([np.ones((90, 2))], [[(0, 50, "walk"), (50, 90, "run")]], "transpose"),
        ([np.ones((1, 200))], [np.arange(200).clip(max=125)], "not classes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_labels_say_what_is_wrong(X, y, message):
    with pytest.raises(ValueError, match=message):
        small().fit(X, y)


def test_a_recording_is_read_once_for_all_of_its_windows(monkeypatch):
    reads, case = [], Panel.case
    monkeypatch.setattr(Panel, "case", lambda panel, i: reads.append(i) or case(panel, i))
    panel = Panel(np.zeros((2, 1, 1000)), np.arange(2), np.array([1000, 995]))
    task = Segmentation(np.arange(2), stride=1, hop=8)
    data = task.label(panel, [np.arange(1000) // 500] * 2, "y", None, {}, None)
    assert sorted(reads) == [0, 1]
    assert data.panel.lengths.tolist() == [16] * 247 + [11]
    assert (data.weights.sum((1, 2)) == data.panel.lengths).all()


def test_a_long_rest_is_no_fault():
    rng, moving = np.random.default_rng(0), np.arange(3000) // 300 % 2 == 1
    cases = [moving * np.sin(np.arange(3000)) + 0.002 * rng.normal(size=3000) for _ in range(3)]
    segmenter = small(max_epochs=12, stride=16).fit(cases, [moving] * 3)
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


def test_doubtful_labels_warn():
    with pytest.warns(UserWarning, match="pass segments"):
        small().fit(X[:1], [y[0].iloc[::30]])
    with pytest.warns(UserWarning, match="not classes"):
        small().fit([X[0].to_numpy().T[:, :300]], [np.arange(300) // 10])


def test_periods_index_recordings_and_tables():
    x = X[0].set_axis(pd.period_range("2020", periods=len(X[0]), freq="min"))
    segmenter = small().fit([x], [y[0].set_axis(x.index)])
    assert segmenter.score([x], [segmenter.predict_segments([x])]) == 1


@pytest.mark.filterwarnings("ignore:Recordings")
def test_a_segment_ends_at_a_hole(fitted):
    x = pd.concat([X_test, X_test.shift(freq="6min")])
    ends = X_test.index[-1] + pd.Timedelta("20ms"), X_test.index[0] + pd.Timedelta("6min")
    for held in (x, x.asfreq("20ms")):
        segments = fitted.predict_segments([held])
        (at,) = np.flatnonzero(segments["start"][1:].values != segments["stop"][:-1].values)
        found = segments["stop"][at], segments["start"][at + 1]
        assert all(abs(a - b) < pd.Timedelta("0.5s") for a, b in zip(found, ends, strict=True))


def test_a_probability_depends_only_on_its_context():
    segmenter, x = small(context=64).fit(X, y), X_test.to_numpy().T
    changed = np.hstack([x[:, :500], x[:, :499:-1]])
    before, after = segmenter.predict_proba([x, changed])
    assert segmenter.window_ == segmenter.resolved_params_["context"] == 64
    assert_close(before[: 500 - 64], after[: 500 - 64])
    with pytest.raises(ValueError, match="twice stride"):
        small(context=16, stride=16).fit(X, y)


def test_only_a_long_context_keeps_the_order_in_training(fitted):
    assert "splice" in fitted.augment_strengths_
    assert "splice" not in small(context=512).fit(X, y).augment_strengths_


def test_splicing_makes_new_orders_and_keeps_each_step_with_its_label():
    torch.manual_seed(0)
    targets = ((torch.arange(40) + torch.arange(90)[:, None, None]) // 30) % 3
    lengths = torch.randint(20, 41, (90,))
    x = torch.where(torch.arange(40) < lengths[:, None, None], targets, -1).float()
    batch = augment(Batch(x, lengths, targets, torch.ones_like(x)), [(splice, 1.0)])
    real = batch.weights > 0
    assert (batch.x == batch.targets)[real].all()
    assert (batch.targets.diff() % 3 == 2)[real[..., 1:]].any()


def test_a_brief_rare_event_is_found_at_any_strength():
    def falling(seed, size=4):
        rng, labels = np.random.default_rng(seed), np.arange(1200) // 400 % 2
        x = np.sin(np.where(labels, 1.0, 0.3).cumsum()) + 0.1 * rng.normal(size=1200)
        fall = rng.integers(50, 1100) + np.arange(6)
        x[fall], labels[fall] = x[fall] + size, 2
        return x, labels

    segmenter = small(max_epochs=10).fit(*zip(*map(falling, range(8)), strict=True))
    for size in (4, 40):
        cases, labels = zip(*(falling(seed, size) for seed in range(10, 15)), strict=True)
        assert (np.array(segmenter.predict(cases))[np.array(labels) == 2] == 2).mean() > 0.9


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(0, 50, 0.8), (1, 5, 0.6), (0, 50, 0.8)], [0, 0, 0]),
        ([(1, 5, 0.6), (0, 50, 0.8)], [0, 0]),
        ([(0, 50, 0.8), (1, 20, 0.98), (0, 50, 0.8)], [0, 1, 0]),
        ([(0, 50, 0.8), (2, 3, 0.6), (0, 9, 0.6), (2, 3, 0.6), (0, 50, 0.8)], [0, 2, 0, 2, 0]),
    ],
    ids=["flicker", "at an end", "brief but sure", "two events"],
)
def test_only_doubtful_runs_join_a_neighbour(runs, expected):
    codes, sizes, confidences = zip(*runs, strict=True)
    top = np.array(confidences)[:, None]
    probabilities = np.where(np.eye(3)[list(codes)], top, (1 - top) / 2).repeat(sizes, 0)
    task = Segmentation(np.arange(3), stride=2, hop=64, shortest=(90, 90, 3))
    assert (smoothed_codes(probabilities, task) == np.repeat(expected, sizes)).all()


@pytest.mark.parametrize("stride", [1, 3, 4])
def test_the_head_draws_lines_between_tokens(stride):
    network = KronTime(1, 2, 24, head=StepHead, embedding="conv", patch_size=5, stride=stride)
    x = torch.randn(2, 1, 23)
    coarse = network.head(network.backbone.tokens(x)).mT
    lines = torch.nn.functional.interpolate(coarse, scale_factor=float(stride), mode="linear")
    torch.testing.assert_close(network(x), lines[..., :23])


def test_novelty_shows_where_an_unknown_activity_or_a_fault_lies(fitted):
    x = X_test.copy()
    x.iloc[500:700], x.iloc[1500:1700] = np.sin(2.9 * np.arange(200))[:, None], 0.3
    x.iloc[2500, 0] = 50
    flagged = fitted.novelty([x[::-1]])[0].sort_index() > fitted.novelty_threshold_
    assert flagged.index.equals(x.index)
    assert flagged.iloc[np.r_[530:670, 1530:1670, 2500]].all()
    assert flagged.iloc[np.r_[:450, 750:1450, 1750:2450]].mean() < 0.15
    short, _ = fitted.novelty(nan_padded([x.to_numpy().T[:, :n] for n in (1, 9)]))
    assert np.isnan(short).tolist() == [False] + [True] * 8


def test_the_fit_scores_itself_on_recordings_that_it_held_out(fitted):
    assert fitted.cv_score_ == pytest.approx(fitted.score([X_test], [y_test]), abs=0.06)
    rng = np.random.default_rng(0)
    shuffled = [
        rng.integers(2, size=len(labels) // 50 + 1).repeat(50)[: len(labels)] for labels in y
    ]
    segmenter = small(max_epochs=8).fit(X, shuffled)
    assert segmenter.cv_score_ < 0.75
    assert segmenter.predict_proba([X_test])[0].max(axis=1).mean() < 0.65
