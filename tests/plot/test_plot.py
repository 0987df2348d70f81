import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from gtnkron import GTNClassifier, GTNRegressor, KronTimeClassifier, KronTimeSegmenter, plot
from tests.helpers import assert_close, small, waves

NAMES, LABELS = ["$5_a", "_b", "$x^$"], np.array(["$5_a$", "_rest"])
X, codes = waves()
y = LABELS[codes]
CASES = [pd.DataFrame(x.T, pd.Index(np.arange(50) / 10 + 100, name="$t$"), NAMES) for x in X]
PANEL = pd.concat(dict(enumerate(CASES)))


@pytest.fixture(scope="module")
def gtn():
    return small(GTNClassifier).fit(CASES, y, X_val=CASES, y_val=y)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def drawn_text(ax):
    svg = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        np.ravel(ax)[0].figure.savefig(svg, format="svg")
    return svg.getvalue()


@pytest.mark.parametrize(
    ("draw", "texts"),
    [
        (lambda clf: plot.channel_attention(clf, CASES[0]), NAMES),
        (lambda clf: plot.channel_pairs(clf, CASES[0]), NAMES),
        (lambda clf: plot.step_attention(clf, CASES[0]), ["$t$"]),
        (lambda clf: plot.step_clusters(clf, CASES[:3]), NAMES),
        (lambda clf: plot.attribution(clf, CASES[0]), [*NAMES, "Evidence for $5_a$"]),
        (lambda clf: plot.gate_weights(clf, CASES, y), LABELS),
        (lambda clf: plot.feature_map(clf, CASES, y), ["class (t-SNE)"]),
        (lambda clf: plot.novelty(clf, {"$a_$": CASES}), ["$a_$"]),
        (plot.training_curves, ["training", "validation"]),
    ],
)
def test_text_is_drawn_as_typed(gtn, draw, texts):
    svg = drawn_text(draw(gtn))
    assert all(f"{text}</text>" in svg for text in texts)


def test_channel_attention_shows_the_maps_on_the_given_axes(gtn):
    given = plt.subplots(1, 2)[1]
    assert list(plot.channel_attention(gtn, CASES[0][NAMES[::-1]], ax=given)) == list(given)
    assert_close(given[0].images[0].get_array(), gtn.attention_maps(X[:1])[0].channel[-1].mean(0))


def test_dtw_forgives_a_delay(gtn):
    bumps = np.exp(-((np.arange(50) - np.array([[15], [30], [15]])) ** 2) / 9) * [[1], [1], [-1]]
    distances = plot.channel_attention(gtn, bumps)[1].images[0].get_array()
    assert distances[0, 1] < 0.01 < 1 < distances[0, 2]


def test_the_time_axis_is_the_users(gtn):
    assert plot.attribution(gtn, CASES[0]).get_xlim() == pytest.approx((99.95, 104.95))
    dated = CASES[0].set_axis(pd.date_range("2020-03-01", periods=50, freq="min", tz="Asia/Tokyo"))
    assert "00:30" in drawn_text(plot.step_attention(gtn, dated))


def test_a_long_case_is_drawn_with_few_points_and_keeps_its_spikes():
    clf = small(KronTimeClassifier, max_epochs=1, levels=3).fit(*waves(4, 1, 100_000))
    case = waves(1, 1, 100_000)[0][0]
    case[0, 54_321] = 4
    ax = plot.level_attention(clf, case)
    time, height = ax[0].lines[0].get_data()
    assert len(ax) == 4
    assert len(time) <= 2000
    assert abs(time[height.argmin()] - 54_321) < 100


def test_a_plot_for_the_other_model_says_so(gtn):
    with pytest.raises(ValueError, match="use step_attention"):
        plot.level_attention(gtn, CASES[0])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda clf: plot.attribution(make_pipeline(clf), CASES[0]), "not a Pipeline"),
        (lambda clf: plot.step_attention(clf, CASES[0], layer=1), "the model has 1"),
        (lambda clf: plot.gate_weights(KronTimeClassifier(), CASES, y), "Only a GTN"),
        (
            lambda clf: plot.feature_map(clf, PANEL, pd.Series(y).iloc[[1, 0, *range(2, 24)]]),
            "order",
        ),
    ],
)
def test_misuse_is_explained(gtn, draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(gtn)


def test_step_clusters_takes_a_panel(gtn):
    _, series = plot.step_clusters(gtn, PANEL.loc[:1])
    assert len(series.lines) == 3


def test_a_frame_with_absent_rows_in_any_order_is_drawn_on_its_time_axis(gtn):
    case = CASES[0].drop(CASES[0].index[10:20]).iloc[::-1]
    assert plot.attribution(gtn, case).get_xlim() == pytest.approx((99.95, 104.95))


def test_a_regressor_is_explained():
    ax = plot.attribution(small(GTNRegressor, max_epochs=1).fit(CASES, codes), CASES[0])
    assert ax.get_title() == "Evidence for a higher value"


def test_segments_are_drawn_where_they_lie():
    labels = [LABELS[np.arange(50) // 25]] * len(CASES)
    segmenter = KronTimeSegmenter(max_epochs=1, d_model=8, random_state=0).fit(CASES, labels)
    table = pd.DataFrame({"start": [101.0], "stop": [102.0], "label": LABELS[:1]})
    ax = plot.segments(segmenter, CASES[0].iloc[::-1], table)
    (band,) = ax[1].collections[0].get_paths()
    assert band.get_extents().intervalx == pytest.approx((100.95, 101.95))
    assert ax[1].get_yticklabels()[-1].get_text() == "novelty"
    assert all(f"{label}</text>" in drawn_text(ax) for label in LABELS)


def test_reliability_and_the_weights_show_the_models_own_numbers(fitted):
    cases, labels = waves(50, seed=1)
    labels[:10] = 1 - labels[:10]
    sure, right = plot.reliability(fitted, cases, labels).lines[1].get_data()
    assert np.mean(sure) == pytest.approx(fitted.predict_proba(cases).max(1).mean())
    assert np.mean(right) == pytest.approx(fitted.score(cases, labels))
    (right,) = plot.reliability(fitted, None, waves()[1]).lines[1].get_ydata()
    assert right == pytest.approx(fitted.cv_score_)
    bars = plot.part_weights(fitted).patches
    assert [bar.get_width() for bar in bars] == sorted(fitted.part_weights_.values())
