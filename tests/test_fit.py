import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator

from gtnkron import GTNClassifier, KronTimeClassifier
from gtnkron.defaults import krontime_config
from gtnkron.inputs.arrays import as_panel
from tests.helpers import assert_close, ragged, small

X, y = ragged()


@pytest.mark.parametrize(
    ("params", "views"),
    [
        ({"ridges": False}, []),
        ({"pretrained": False}, []),
        ({"pretrained": False, "ridges": True}, ["outline"]),
        ({}, ["outline", "texture"]),
    ],
    ids=str,
)
def test_ridges_and_pretrained_choose_the_parts(params, views):
    clf = GTNClassifier(max_epochs=2, random_state=0, **params).fit(X, y)
    assert clf.part_weights_.keys() & {"outline", "texture"} == set(views)
    again = GTNClassifier(**clf.resolved_params_).fit(X, y)
    assert_close(again.predict_proba(X), clf.predict_proba(X), 0)


@pytest.mark.parametrize("ridges", [False, True])
def test_a_warm_start_cannot_add_or_drop_the_ridges(ridges):
    clf = small(GTNClassifier, ridges=ridges, max_epochs=1, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="warm_start=False"):
        clf.set_params(ridges=not ridges).fit(X, y)


def test_a_source_of_which_nothing_could_be_used_is_refused():
    source = FrozenEstimator(GTNClassifier(max_epochs=0).fit(X, y))
    with pytest.raises(ValueError, match="ridges=True"):
        GTNClassifier(pretrained=source, ridges=False).fit(X, y)


def test_a_network_alone_that_starts_from_a_source_is_scored_only_on_validation_data():
    source = FrozenEstimator(small(GTNClassifier, max_epochs=2).fit(X, y))
    clf, (X_val, y_val) = small(GTNClassifier, pretrained=source, ridges=False), ragged(seed=1)
    assert not hasattr(clf.fit(X, y), "cv_score_")
    assert clf.fit(X, y, X_val=X_val, y_val=y_val).cv_score_ == clf.score(X_val, y_val)


@pytest.mark.parametrize(
    ("shape", "params", "embedding"),
    [
        ((30, 1, 3000), {}, "texture"),
        ((30, 2, 100), {}, "conv"),
        ((2001, 1, 20), {}, "conv"),
        ((30, 1, 40_000), {}, "spectral"),
        ((30, 1, 100), {"pretrained": False}, "conv"),
        ((30, 1, 100), {"patch_size": 8}, "conv"),
    ],
    ids=str,
)
def test_the_texture_is_the_default_only_where_it_suits(shape, params, embedding):
    params = KronTimeClassifier(**params).get_params()
    assert krontime_config(params, as_panel(np.zeros(shape))).embedding == embedding


def test_early_stopping_takes_no_cases_where_nothing_trains():
    clf = GTNClassifier(max_epochs=0, early_stopping=True).fit(X, y)
    assert not np.isnan(clf.cv_predictions_).any()
