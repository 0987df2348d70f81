import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV

from gtnkron import (
    GTNRegressor,
    KronTimeSegmenter,
    KronTimeStepRegressor,
    UnusableInputWarning,
    from_table,
)
from tests.helpers import assert_close
from tests.test_stream import streamed


def recording(seed, length=300):
    """The target is 100 plus the mean of the last four steps of one channel, and some noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2, length))
    return x, 100 + np.convolve(x[0], np.ones(4) / 4)[:length] + 0.1 * rng.normal(size=length)


def small(**params):
    sizes = {"d_model": 16, "n_heads": 2, "d_ff": 16, "batch_size": 8, "context": 32}
    return KronTimeStepRegressor(**sizes | {"max_epochs": 1, "random_state": 0} | params)


def frame(x):
    return pd.DataFrame(x.T, pd.date_range("2024", periods=x.shape[1], freq="s"), ["a", "b"])


X, y = map(list, zip(*map(recording, range(10)), strict=True))
x_new, y_new = recording(99, 1000)


@pytest.fixture(scope="module")
def fitted():
    return small(max_epochs=8).fit(list(map(frame, X)), y)


@pytest.fixture(scope="module", params=[{}, {"lookahead": 5}, {"context": 290}], ids=str)
def variant(request):
    return small(**request.param).fit(X, y)


def test_it_learns_scores_itself_and_covers(fitted):
    (predicted,), (bounds,) = (
        fitted.predict([frame(x_new)]),
        fitted.predict_interval([frame(x_new)]),
    )
    assert predicted.index.equals(frame(x_new).index)
    assert fitted.score([x_new], [y_new]) == pytest.approx(r2_score(y_new, predicted))
    assert 0.85 < fitted.cv_score_ < r2_score(y_new, predicted) + 0.03
    assert 0.85 < np.mean((bounds["lower"] <= y_new) & (y_new <= bounds["upper"])) < 0.99


@given(st.integers(0, 399), st.sampled_from([np.nan, 0, 1e6]))
@pytest.mark.filterwarnings("ignore::gtnkron.UnusableInputWarning")
def test_no_number_depends_on_the_future(variant, now, later):
    x = np.where(np.arange(400) % 50 > 46, np.nan, x_new[:, :400])
    seen = np.arange(400) <= now + variant.lookahead
    whole, changed, cut = variant.predict([x, np.where(seen, x, later), np.c_[x[:, seen], [0, 0]]])
    assert_close(changed[: now + 1], whole[: now + 1])
    assert_close(cut[: now + 1], whole[: now + 1])


@pytest.mark.parametrize("size", [1, 25, 1000])
def test_a_stream_gives_what_predict_gives(variant, size, monkeypatch):
    (expected,), stream = variant.predict([x_new[:, :330]]), variant.stream()
    monkeypatch.setattr("gtnkron.stream.STRETCH_VALUES", 100)
    for _ in range(2 - (size == 1)):
        assert_close(streamed(stream, x_new[:, :330], size), expected)
    assert len(stream.update(x_new[:, :20])) == 20 - variant.lookahead


@pytest.mark.filterwarnings("ignore::gtnkron.UnusableInputWarning")
def test_a_stream_of_frames_crosses_holes_in_constant_memory(fitted):
    holed = pd.concat([frame(x_new)[:100], frame(x_new)[701:]])
    pd.testing.assert_series_equal(
        streamed(fitted.stream(), holed, 30), fitted.predict([holed])[0], atol=1e-5
    )
    stream, sizes = fitted.stream(), []
    for _ in range(3):
        stream.update(x_new)
        sizes.append(len(pickle.dumps(stream)))
    assert sizes[2] < 1.01 * sizes[0]


def test_only_lookahead_reads_later_steps():
    def score(lookahead):
        model = small(max_epochs=5, lookahead=lookahead).fit(X, [np.roll(x[0], -3) for x in X])
        return model.score([x_new], [np.roll(x_new[0], -3)])

    assert score(0) < 0.05 < 0.8 < score(3)


def test_several_targets_may_be_partly_unknown_and_keep_their_names(tmp_path):
    def targets(x, y):
        return pd.DataFrame({"mean": np.where(x[1] > 0, y, np.nan), "b": 5 * x[1]})

    model = small(max_epochs=6).fit(X, list(map(targets, X, y, strict=True)))
    assert model.score([x_new], [targets(x_new, y_new)[["b", "mean"]]]) > 0.8
    assert model.score([x_new], [targets(x_new, y_new).to_numpy()]) > 0.8
    assert list(model.predict([frame(x_new)])[0]) == ["mean", "b"]
    assert model.predict_interval([x_new])[0].shape == (1000, 2, 2)
    model.to_safetensors(tmp_path / "model")
    for copy in (model.from_safetensors(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_close(copy.predict_interval([x_new]), model.predict_interval([x_new]))
    assert copy.set_params(warm_start=True, max_epochs=1).fit(X, model.predict(X)).n_iter_ == 1


def test_every_form_fits_the_same_model():
    long = pd.concat(dict(enumerate(map(frame, X))), names=["unit", "time"])
    numbers, expected = pd.Series(np.concatenate(y), long.index), small().fit(X, y).predict([x_new])
    table = from_table(long.reset_index(), case="unit", time="time")
    for held in [(long, numbers[::-1]), (np.stack(X), np.stack(y)), (table, y)]:
        assert_close(small().fit(*held).predict([x_new]), expected)
    assert GridSearchCV(small(), {"max_epochs": [1, 5]}, cv=2).fit(X, y).best_index_ == 1


def test_other_units_get_no_number(fitted):
    with pytest.warns(UnusableInputWarning, match="far stronger"):
        (bounds,) = fitted.predict_interval([[[1e4], [1]] * x_new])
    assert np.isinf(bounds).mean() > 0.9


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([X[0][:, :10]], [y[0][:10]], "at least 32 numbers"),
        (X[:1], [y[0][1:]], "recording has 300 steps"),
        (X[:1], [y[0].astype(str)], "use KronTimeSegmenter"),
        (X, np.arange(10.0), "use KronTimeRegressor"),
        (X[:1], [np.full(300, np.inf)], "infinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_targets_name_the_cure(X, y, message):
    with pytest.raises(ValueError, match=message):
        small().fit(X, y)


@pytest.mark.parametrize("kind", [GTNRegressor, KronTimeSegmenter])
def test_the_other_estimators_point_here(kind):
    with pytest.raises(ValueError, match="KronTimeStepRegressor"):
        kind().fit([X[0], X[1][:, 1:]], [y[0], y[1][1:]])


def test_targets_are_matched_by_their_rows_and_their_ids(fitted):
    x, numbers = pd.DataFrame(x_new.T, columns=["a", "b"]), pd.Series(y_new)
    assert fitted.score([x], [numbers[:200]]) > 0.8
    with pytest.raises(ValueError, match="does not match"):
        fitted.score([x[5:]], [numbers[:-5]])
    rows = pd.concat([x.assign(unit=k, y=y_new) for k in "ba"]).reset_index()
    table = from_table(rows, case="unit", time="index")
    targets = table.pop("y")
    assert fitted.score(table, targets) > 0.8
    with pytest.raises(ValueError, match="in another order"):
        fitted.score(table, targets[::-1])
