"""`pretrained=` with a model of the user's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score

from gtnkron import GTNClassifier, GTNRegressor, KronTimeRegressor, KronTimeSegmenter
from tests.helpers import assert_close, frames, small, waves

X, y = waves(12, length=20)


@pytest.fixture(scope="module")
def source():
    return small(GTNClassifier, max_epochs=3).fit(frames(X), y)


def with_site(cases):
    return pd.DataFrame({"series": list(cases), "site": np.resize(["a", "b", "b"], len(cases))})


def view(model, cases):
    features = model._model.features["pretrained"]
    return model._rows(cases, features.raw)


def test_its_features_are_a_view_in_its_own_scaling_and_channel_order(source, tmp_path):
    source.to_safetensors(path := tmp_path / "source.safetensors")
    cases = [case[["z", "x", "y"]] for case in frames(0.5 * waves(30, length=30)[0] + 0.2)]
    reg = KronTimeRegressor(pretrained=path, max_epochs=0, random_state=0)
    reg.fit(cases, source.embed(cases).sum(1))
    assert_close(view(reg, cases), source.embed(cases), 1e-4)
    assert reg.resolved_params_["pretrained"] == path
    with pytest.raises(ValueError, match="another order than its pretrained"):
        reg.predict([case.to_numpy().T for case in cases])
    path.unlink()
    reg.to_safetensors(path)
    for model in (KronTimeRegressor.from_safetensors(path), pickle.loads(pickle.dumps(reg))):
        assert_close(model.predict(cases), reg.predict(cases), 0)
    path.unlink()
    reg.set_params(warm_start=True).fit(cases[:4], 2.0 * y[:4])


def test_its_weights_start_a_network_of_the_same_size_and_stay_as_they_were(source):
    before, frozen = source.predict_proba(X), FrozenEstimator(source)
    clf = clone(small(GTNClassifier, pretrained=frozen, max_epochs=1, learning_rate=1e-12))
    assert_close(clf.fit(X, np.arange(12) % 3).embed(X), source.embed(X), 1e-4)
    clf.set_params(d_model=8, learning_rate=0.1).fit(X, y)
    assert clf.architecture_["d_model"] == 8
    assert cross_val_score(clf.set_params(max_epochs=0), X, y, cv=2).mean() > 0.8
    assert_close(source.predict_proba(X), before, 0)


def test_the_scores_of_its_ridges_are_a_view_and_can_be_passed_on_again(tmp_path):
    first = GTNRegressor(max_epochs=0, random_state=0).fit(with_site(X), y.astype(float))
    cases = 0.5 * waves(30, length=30)[0] + 0.2
    targets = first.predict(with_site(cases).assign(site=None))
    second = GTNRegressor(max_epochs=0, pretrained=FrozenEstimator(first)).fit(cases, targets)
    scores = second._rows(cases, second._model.features["pretrained_ridges"].raw)
    assert np.corrcoef(scores[:, 0], targets)[0, 1] > 0.999
    third = small(GTNClassifier, max_epochs=1, pretrained=FrozenEstimator(second)).fit(X, y)
    third.to_safetensors(path := tmp_path / "third.safetensors")
    assert_close(GTNClassifier.from_safetensors(path).predict_proba(X), third.predict_proba(X), 0)


def test_a_segmenter_is_a_source():
    segmenter = KronTimeSegmenter(max_epochs=1).fit(list(X), [np.arange(20) // 10] * 12)
    clf = GTNClassifier(pretrained=FrozenEstimator(segmenter), max_epochs=0).fit(X, y)
    assert "pretrained" in clf.part_weights_


def test_wrong_sources_are_explained(source, tmp_path):
    (tmp_path / "text").write_text("no model")
    renamed = [case.rename(columns={"z": "w"}) for case in frames(X)]
    for pretrained, cases, message in [
        (FrozenEstimator(source), X[:, :2], r"\['x', 'y', 'z'\], but X has 2 channel"),
        (FrozenEstimator(source), renamed, r"'z'\], but X has the channels \['x', 'y', 'w'\]"),
        (source, X, "in FrozenEstimator"),
        (FrozenEstimator(GTNClassifier()), X, "has been fitted"),
        (tmp_path / "absent", X, "there is no file"),
        (tmp_path / "text", X, "Cannot load"),
    ]:
        with pytest.raises(ValueError, match=message):
            GTNClassifier(pretrained=pretrained).fit(cases, y)
