"""`SeriesEncoder` inside scikit-learn's and sktime's pipelines."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import RidgeClassifier
from sklearn.utils import estimator_checks
from sktime.classification.compose import ClassifierPipeline
from sktime.transformations.exponent import ExponentTransformer

from gtnkron import GTNClassifier, SeriesEncoder
from gtnkron.inputs.schema import read_first
from tests.helpers import assert_close, frames, nested, ragged, small, waves

X, y = waves(8, length=20)


def test_pandas_output_has_a_row_for_each_case_id():
    ids, encoder = list("hgfedcba"), SeriesEncoder().set_output(transform="pandas")
    table = encoder.fit_transform(pd.concat(frames(X), keys=ids))
    assert list(table.index) == ids
    assert list(table) == list(encoder.get_feature_names_out())
    assert_close(table, encoder.set_output(transform="default").transform(X))


def test_input_features_are_checked_as_in_scikit_learn():
    estimator_checks.check_transformer_get_feature_names_out("encoder", SeriesEncoder())
    estimator_checks.check_transformer_get_feature_names_out_pandas("encoder", SeriesEncoder())
    columns = make_column_transformer((SeriesEncoder(), "recording"))
    table = columns.fit_transform(pd.DataFrame({"recording": list(X)}))
    assert len(columns.get_feature_names_out()) == table.shape[1]


@pytest.mark.parametrize("cases", [X, nested(ragged(8)[0])], ids=["array", "ragged"])
def test_sktime_pipelines_keep_cases_whole(cases):
    table, clf = SeriesEncoder().fit_transform(cases), small(GTNClassifier, max_epochs=1)
    pipeline = (SeriesEncoder() * clf).fit(cases, y)
    assert_close(pipeline.predict_proba(cases), clf.fit(table, y).predict_proba(table), 1e-4)
    pipeline = (ExponentTransformer(1, offset=0) * SeriesEncoder() * RidgeClassifier()).fit(
        cases, y
    )
    assert_close(pipeline.classifier_.coef_, RidgeClassifier().fit(table, y).coef_, 1e-4)
    np.testing.assert_array_equal(pipeline.predict(cases), y)


def test_sktime_refuses_it_where_it_would_take_steps_for_cases():
    with pytest.raises(TypeError, match="must be transformers"):
        ClassifierPipeline(GTNClassifier(), [SeriesEncoder()])


def test_one_recording_as_a_flat_table_gets_a_warning():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 8))).add_prefix("s")
    timed = table.set_axis(pd.date_range("2024", periods=90, freq="s"))
    for recording in (timed, table.set_axis(list("abcdefgh"), axis=1)):
        with pytest.warns(UserWarning, match=r"90 cases of 8 step.*pass \[X\]"):
            SeriesEncoder().fit(recording)
    with pytest.warns(UserWarning, match=r"pass \[X\]"):
        small(GTNClassifier, max_epochs=1).fit(timed, np.arange(90) % 2)
    with warnings.catch_warnings(action="error"):
        for cases in ([timed], table, table.rename_axis("patient"), timed.T):
            read_first(cases)
