"""Real fits inside scikit-learn's, sktime's and Dask's tools."""

import joblib
import numpy as np
import pytest
import sklearn
from distributed import Client, LocalCluster
from scipy.signal import butter, sosfiltfilt
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TunedThresholdClassifierCV,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sktime.benchmarking.classification import ClassificationBenchmark
from sktime.classification.model_evaluation import evaluate
from sktime.classification.model_selection import TSCGridSearchCV
from sktime.transformations.exponent import ExponentTransformer

from gtnkron import GTNClassifier, KronTimeClassifier
from tests.helpers import assert_close, nested, ragged, small, waves

CV = KFold(2)


@pytest.fixture
def data(cls):
    return waves(48) if cls is GTNClassifier else ragged(48)


def band_pass(cases):
    return [sosfiltfilt(butter(1, [0.05, 0.6], "band", output="sos"), case) for case in cases]


def test_pipeline(cls, data):
    pipeline = make_pipeline(FunctionTransformer(band_pass), small(cls)).fit(*data)
    assert pipeline.score(*waves(seed=1)) > 0.8


def test_parallel_grid_search_equals_a_serial_one_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def scores(n_jobs):
        grid = {"n_layers": [0, 1]}
        search = GridSearchCV(
            small(GTNClassifier), grid, cv=CV, scoring="neg_log_loss", n_jobs=n_jobs
        )
        return search.fit(*ragged(48)).cv_results_["mean_test_score"]

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        parallel = scores(2)
    assert_close(parallel, scores(1), 1e-6)
    assert (parallel > np.log(0.5)).all()
    assert not list(tmp_path.iterdir())


def test_cross_val_predict(cls, data):
    assert accuracy_score(data[1], cross_val_predict(small(cls), *data, cv=CV)) > 0.8


def test_calibration(cls, data):
    assert CalibratedClassifierCV(small(cls), cv=CV).fit(*data).score(*waves(seed=1)) > 0.8


def test_tuned_threshold_on_rare_labels(cls):
    X, y = waves(380)
    kept = (y == 0) | (np.arange(380) < 20)
    clf = small(cls, max_epochs=4, batch_size=32, class_weight="balanced")
    tuned = TunedThresholdClassifierCV(clf, cv=2).fit(X[kept], y[kept])
    assert balanced_accuracy_score(y[~kept | (y == 0)], tuned.predict(X[~kept | (y == 0)])) > 0.8


def test_weights_groups_and_validation_data_are_routed(cls):
    (X, y), (X_val, y_val) = waves(), waves(10, seed=1)
    weights, groups = np.linspace(0.1, 2, 24), np.arange(24) // 4
    with sklearn.config_context(enable_metadata_routing=True):
        clf = small(cls, early_stopping=True).set_score_request(sample_weight=False)
        clf.set_fit_request(sample_weight=True, groups=True, X_val=True, y_val=True)
        search = GridSearchCV(make_pipeline(clf), {}, cv=GroupKFold(2), scoring=lambda *_: 0)
        search.fit(X, y, sample_weight=weights, groups=groups)
        steps = [("flip", FunctionTransformer(np.negative)), ("clf", sklearn.clone(clf))]
        pipeline = Pipeline(steps, transform_input=["X_val"]).fit(X, y, X_val=X_val, y_val=y_val)
    direct = small(cls, early_stopping=True).fit(X, y, weights, groups=groups)
    assert_close(search.predict_proba(X), direct.predict_proba(X))
    direct.fit(-X, y, X_val=-X_val, y_val=y_val)
    assert pipeline[-1].history_[-1]["valid_loss"] == direct.history_[-1]["valid_loss"]


def test_sktime_evaluate(cls, data):
    X, y = nested(data[0]), data[1]
    results = evaluate(small(cls), cv=CV, X=X, y=y, scoring=accuracy_score, error_score="raise")
    assert (results["test_accuracy_score"] > 0.8).all()


def test_sktime_benchmark(cls, data):
    benchmark = ClassificationBenchmark()
    benchmark.add_estimator(small(cls))
    benchmark.add_task(lambda: (nested(data[0]), data[1]), CV, [accuracy_score])
    assert benchmark.run()["accuracy_score_mean"].item() > 0.8


def test_sktime_grid_search(cls, data):
    search = TSCGridSearchCV(small(cls), {"n_layers": [0, 1]}, cv=CV).fit(nested(data[0]), data[1])
    assert search.best_score_ > 0.8


def test_sktime_pipeline_keeps_the_channels(cls, data):
    pipeline = (ExponentTransformer(power=1) * small(cls)).fit(nested(data[0]), data[1])
    assert pipeline.classifier_.n_channels_ == 3
    assert pipeline.score(nested(data[0]), data[1]) > 0.8


def test_a_dask_cluster_gives_the_serial_scores():
    def scores(n_jobs):
        return [
            cross_val_score(small(cls), *waves(), cv=CV, scoring="neg_log_loss", n_jobs=n_jobs)
            for cls in (GTNClassifier, KronTimeClassifier)
        ]

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config("dask"):
            parallel = scores(-1)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    assert_close(parallel, scores(1), 1e-6)
