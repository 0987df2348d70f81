import math

import pytest
from sklearn.base import clone

from gtnkron import GTNClassifier, KronTimeClassifier
from gtnkron.nn.krontime import level_sizes
from tests.helpers import ragged, small, waves


def test_from_paper_is_ordinary_parameters_and_learns(cls):
    paper = cls.from_paper(d_model=32, d_ff=32, n_layers=1, max_epochs=15, learning_rate=0.01)
    assert clone(paper).get_params() == paper.get_params()
    clf = clone(paper).set_params(random_state=0).fit(*ragged(48))
    assert clf.score(*ragged(48)) > 0.8
    assert clf.augment_strengths_ == {}
    assert not clf.resolved_params_["pretrained"]


@pytest.mark.parametrize(
    "variant",
    [
        {"towers": "step"},
        {"towers": "step", "mask": "step"},
        {"towers": "channel"},
        {"towers": "channel", "mask": "channel"},
        {"merge": "concat", "mask": "both"},
        {"mask": "both"},
    ],
    ids=str,
)
def test_the_variants_of_gtn_table_2_learn(variant):
    assert small(GTNClassifier, **variant).fit(*waves(48)).score(*waves(seed=1)) > 0.8


@pytest.mark.parametrize("attention", ["batched", "shared"])
@pytest.mark.parametrize(("levels", "mixing"), [(1, True), (3, False), ((2, 5), True)])
def test_krontime_decompositions_learn(attention, levels, mixing):
    clf = small(KronTimeClassifier, attention=attention, levels=levels, channel_mixing=mixing)
    assert clf.fit(*ragged()).score(*ragged(seed=1)) > 0.8


@pytest.mark.parametrize(
    ("levels", "tokens", "sizes"),
    [(1, 1000, (1000,)), (2, 1024, (32, 32)), ((16, 64), 1030, (17, 64)), ("auto", 1, (1, 1))],
)
def test_level_sizes(levels, tokens, sizes):
    assert level_sizes(levels, tokens) == sizes


@pytest.mark.parametrize("tokens", [64, 1000, 10**4, 10**6])
def test_automatic_levels_stay_small(tokens):
    sizes = level_sizes("auto", tokens)
    assert max(sizes) <= 46
    assert tokens <= math.prod(sizes) <= 1.25 * tokens
