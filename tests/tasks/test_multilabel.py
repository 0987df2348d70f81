import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score
from sklearn.model_selection import cross_val_score
from sklearn.multioutput import MultiOutputClassifier

from gtnkron import GTNClassifier
from tests.helpers import assert_close, run_onnx, small


def tones(n, seed):
    """Each of three tones is there or not."""
    rng = np.random.default_rng(seed)
    present = rng.random((n, 3)) < [0.5, 0.3, 0.5]
    waves = np.sin(np.outer([0.3, 1, 2.2], np.arange(64)) + rng.uniform(0, 7, (n, 3, 1)))
    X = (present[..., None] * waves).sum(1, keepdims=True) + 0.1 * rng.normal(size=(n, 1, 64))
    return X, pd.DataFrame(present, columns=["slow", "$mid", "fast"])


X, Y = tones(100, 0)
X_test, Y_test = tones(60, 1)


@pytest.mark.parametrize(("pretrained", "epochs"), [(False, 25), (True, 0)])
def test_one_model_learns_every_label_and_keeps_their_names(cls, pretrained, epochs, tmp_path):
    clf = small(cls, pretrained=pretrained, max_epochs=epochs).fit(X, Y)
    clf.to_safetensors(tmp_path / "model")
    predicted = cls.from_safetensors(tmp_path / "model").predict(X_test)
    assert predicted.dtype == bool
    assert clf.classes_.tolist() == list(Y)
    assert (predicted == (clf.predict_proba(X_test) > 0.5)).all()
    assert clf.score(X_test, Y_test.iloc[:, ::-1]) == accuracy_score(Y_test, predicted) > 0.85


def test_scikit_learns_tools_take_it():
    clf, labels = GTNClassifier(max_epochs=0, random_state=0), Y.to_numpy(int)
    for scoring in ("f1_macro", "roc_auc"):
        assert cross_val_score(clf, X, labels, cv=2, scoring=scoring).min() > 0.9
    counts = np.column_stack([labels[:, 0], labels[:, 1] + 2 * labels[:, 2]])
    assert MultiOutputClassifier(clf).fit(X, counts).score(X, counts) == 1


def test_onnx_gives_a_probability_for_each_label(tmp_path):
    clf = small(GTNClassifier, max_epochs=1, towers="channel", early_stopping=True).fit(X, Y)
    clf.to_onnx(tmp_path / "model.onnx")
    assert_close(run_onnx(tmp_path / "model.onnx", X_test)[0], clf.predict_proba(X_test), 1e-4)


def test_a_missing_label_and_class_weights_are_refused(cls):
    with pytest.raises(ValueError, match=r"missing.*case 3"):
        small(cls).fit(X, Y.astype(float).drop(3).reindex(Y.index))
    with pytest.raises(ValueError, match="sample_weight instead"):
        small(cls, class_weight="balanced").fit(X, Y)
