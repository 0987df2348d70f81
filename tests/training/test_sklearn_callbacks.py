"""scikit-learn's callbacks see a fit, its networks and their epochs."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.callback import ScoringMonitor
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, Checkpoint

from gtnkron import GTNClassifier, KronTimeRegressor, KronTimeSegmenter, SeriesEncoder
from tests.helpers import assert_close, small, waves

X, y = waves(12)
EPOCH = ["epoch", "/epoch"]


class Log:
    max_propagation_depth = None

    def __init__(self, last_epoch=None):
        self.events, self.last_epoch = [], last_epoch

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        if not isinstance(estimator, GridSearchCV):
            self.events.append(context.task_name)

    def on_fit_task_end(self, estimator, context):
        if not isinstance(estimator, GridSearchCV):
            self.events.append(f"/{context.task_name}")
        return (context.task_name, context.task_id) == ("epoch", self.last_epoch)

    def __reduce__(self):
        raise TypeError("A callback need not pickle.")


def fit_events(n_networks, n_epochs):
    return ["fit", *["network", *EPOCH * n_epochs, "/network"] * n_networks, "/fit"]


@pytest.mark.filterwarnings("error:.*callbacks")
@pytest.mark.parametrize(
    ("model", "labels", "n_networks"),
    [
        (small(GTNClassifier, max_epochs=2, n_estimators=2), y, 2),
        (small(GTNClassifier, max_epochs=0, pretrained="auto"), y, 0),
        (small(KronTimeRegressor, max_epochs=2), y, 1),
        (KronTimeSegmenter(d_model=8, max_epochs=2), np.tile(np.arange(50) // 25, (12, 1)), 1),
        (SeriesEncoder(), None, 0),
    ],
    ids=["ensemble", "ridges", "regressor", "segmenter", "encoder"],
)
def test_a_search_passes_its_callback_on(model, labels, n_networks):
    log, folds = Log(), [(np.arange(8), np.arange(8, 12))]
    search = GridSearchCV(model, {}, cv=folds, scoring=lambda *_: 0, error_score="raise")
    search.set_callbacks(log).fit(X, labels)
    assert log.events == ["setup", *fit_events(n_networks, 2) * 2, "teardown"]


def test_a_callback_can_stop_each_network():
    log = Log(last_epoch=1)
    clf = small(GTNClassifier, n_estimators=2).set_callbacks(log).fit(X, y)
    assert clf.n_iter_ == 2
    assert log.events == ["setup", *fit_events(2, 2), "teardown"]


def test_every_task_ends_when_a_skorch_callback_stops_training():
    class Stop(Callback):
        def on_batch_end(self, net, **_):
            raise KeyboardInterrupt

    log = Log()
    small(GTNClassifier, callbacks=[Stop()]).set_callbacks(log).fit(X, y)
    assert log.events == ["setup", *fit_events(1, 1), "teardown"]


def test_a_clone_keeps_the_callback_and_nothing_saved_holds_it(tmp_path):
    log, checkpoint = Log(), Checkpoint(monitor=None, dirname=tmp_path, f_pickle="net")
    plain = small(GTNClassifier, max_epochs=2, callbacks=[checkpoint])
    clf = clone(clone(plain).set_callbacks(log)).fit(X, y)
    assert log.events == ["setup", *fit_events(1, 2), "teardown"]
    clf.to_safetensors(tmp_path / "model")
    assert_close(pickle.loads(pickle.dumps(clf)).predict_proba(X), plain.fit(X, y).predict_proba(X))


def test_a_monitor_scores_the_finished_model():
    monitor, weights = ScoringMonitor(scoring="r2"), np.linspace(0.1, 2, 12)
    model = small(KronTimeRegressor, max_epochs=2).set_callbacks(monitor).fit(X, y, weights)
    assert_close(monitor.get_logs().data[0]["r2"], model.score(X, y, weights))
