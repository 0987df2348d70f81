import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import DataConversionWarning

from gtnkron import GTNClassifier
from tests.helpers import multiindex, small, waves

X, y = waves()
TEXT = np.array(["01A", "007"])[y]


@pytest.mark.parametrize(
    "labels",
    [
        TEXT,
        TEXT.tolist(),
        TEXT.astype("T"),
        pd.Series(TEXT, dtype="string"),
        pd.Series(TEXT, dtype="category"),
        pd.Series(y, dtype="Int64", index=y),
        y.astype(object),
        y == 1,
        2 * y - 1,
        12 * y + 1,
        np.array([b"a", b"\xff"])[y],
        np.array([0, 9], "M8[D]")[y],
    ],
)
def test_the_same_labels_come_back(labels):
    clf = small(GTNClassifier).fit(X, labels)
    assert list(clf.predict(X)) == list(labels)
    assert list(clf.classes_[clf.predict_proba(X).argmax(1)]) == list(labels)
    assert clf.score(X, labels) == 1


def test_a_one_column_frame_holds_labels():
    with pytest.warns(DataConversionWarning):
        clf = small(GTNClassifier).fit(X, pd.DataFrame({"label": TEXT}))
    assert clf.predict(X).tolist() == TEXT.tolist()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([*TEXT[:-1].tolist(), None], "missing label.*case 23"),
        ([*TEXT[:-1].tolist(), np.nan], "missing label.*case 23"),
        (pd.Series([pd.NA, *y[1:]], dtype="Int64"), "missing label.*case 0"),
        (np.linspace(0, 1, 24), "continuous"),
        (y[:-1], "24 cases but y has 23"),
        (np.eye(2)[y] * 2, "zeros and ones.*MultiOutputClassifier"),
        (pd.cut(y, 2), "Interval objects.*astype"),
        ([datetime.date(2020, 1, 1 + day) for day in y], "date objects.*astype"),
        (pd.Series(pd.to_datetime(y, unit="D", utc=True)), "Timestamp objects.*astype"),
        (pd.period_range("2020", periods=2, freq="Y")[y], "Period objects.*astype"),
        ([1, "a"] * 12, "mixes types"),
    ],
)
def test_bad_labels_say_what_is_wrong(labels, message):
    with pytest.raises(ValueError, match=message):
        small(GTNClassifier).fit(X, labels)


def test_labels_indexed_by_case_in_another_order_are_refused():
    panel = multiindex(X).rename(lambda case: f"s{case}", level=0)
    labels = pd.Series(y, panel.index.unique(0))
    clf = small(GTNClassifier, max_epochs=1).fit(panel, labels)
    for method in (clf.fit, clf.score):
        with pytest.raises(ValueError, match=r"y\.loc\[X\.index\.unique\(0\)\]"):
            method(panel, labels.sort_index())


def test_a_single_class_fits_with_a_warning():
    with pytest.warns(UserWarning, match="single label"):
        clf = small(GTNClassifier, max_epochs=1).fit(X, ["rest"] * 24)
    assert clf.predict_proba(X[:2]).tolist() == [[1], [1]]


def test_no_possible_split_is_an_error():
    with pytest.raises(ValueError, match="No case or group can be held out"):
        small(GTNClassifier, early_stopping=True).fit(X, y, groups=y)
