import copy
import json
import pickle
import re
import subprocess
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from skorch.callbacks import Callback
from sktime.datasets import load_japanese_vowels, load_plaid

import gtnkron
from gtnkron import GTNClassifier, KronTimeClassifier
from gtnkron.saving.format import FORMAT_VERSION
from tests.helpers import assert_close, frames, ragged, run_onnx, small, waves
from tests.saved import make, variants

X, y = waves()
SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["$5_a", "ü\n"]),
        np.array(["a", "b"], object),
        np.array([True, False]),
        np.array([-1, 13], np.int8),
        np.array([1.0, 2.0], np.float32),
    ],
)
def test_a_file_brings_back_the_whole_model(cls, path, labels):
    params = {"n_estimators": 2, "max_epochs": np.int64(2), "class_weight": {labels[0]: 2.0}}
    clf = small(cls, **params).fit(frames(X), labels[y])
    clf.to_safetensors(path)
    loaded = cls.from_safetensors(path)
    np.testing.assert_array_equal(loaded.predict_proba(X), clf.predict_proba(X))
    np.testing.assert_array_equal(loaded.classes_, clf.classes_, strict=True)
    assert loaded.get_params() == clf.get_params()
    assert vars(loaded).keys() == vars(clf).keys()
    for name in ("history_", "resolved_params_", "channel_names_", "architecture_"):
        assert getattr(loaded, name) == getattr(clf, name)
    assert loaded.set_params(warm_start=True).fit(X, labels[y]).n_iter_ == 2


@pytest.mark.parametrize("labels", [np.array([b"a", "ü".encode()]), np.array([0, 9], "M8[D]")])
def test_a_file_keeps_bytes_and_dates_as_labels(path, labels):
    small(GTNClassifier, max_epochs=1).fit(X, labels[y]).to_safetensors(path)
    loaded = GTNClassifier.from_safetensors(path)
    np.testing.assert_array_equal(loaded.classes_, labels, strict=True)


def test_a_file_keeps_the_columns_of_a_table(path):
    table = pd.DataFrame(X[:, 0]).add_prefix("t")
    small(GTNClassifier, max_epochs=1).fit(table, y).to_safetensors(path)
    with pytest.raises(ValueError, match="feature names"):
        GTNClassifier.from_safetensors(path).predict(table.iloc[:, ::-1])


@pytest.mark.parametrize("file", ["v1-{}.safetensors", "v1-{}.pickle"])
def test_models_saved_in_format_1_open_predict_and_train_on(cls, file, path):
    file = SAVED / file.format(cls.__name__)
    clf = (
        pickle.loads(file.read_bytes()) if file.suffix == ".pickle" else cls.from_safetensors(file)
    )
    expected = json.loads((SAVED / "v1-expected.json").read_text())
    cases = [np.array(case) for case in expected["X"]]
    clf.to_safetensors(path)
    for model in (clf, cls.from_safetensors(path), copy.deepcopy(clf)):
        assert_close(model.predict_proba(cases), expected[cls.__name__], 1e-4)
        assert (model.channel_names_, model.n_iter_, model.pretrained) == (tuple("xyz"), 4, False)
        assert (
            model.nets_[0].history[:, "train_loss"] == [r["train_loss"] for r in clf.history_][:4]
        )
    labels = np.array(["slow", "fast"])[y]
    clf.set_params(warm_start=True, learning_rate=1e-12).fit(X, labels)
    assert_close(clf.predict_proba(cases), expected[cls.__name__], 1e-4)
    assert clf.set_params(learning_rate=0.02, max_epochs=15).fit(X, labels).score(X, labels) == 1


def check_answers(model, version, name):
    """Compare every method that the model has, and had in the release that saved it."""
    methods = {method for method in variants.METHODS if hasattr(model, method)}
    if version < 3:
        methods -= {"predict_set", "predict_interval"}
    if version < (3 if name in ("KronTimeSegmenter", "SeriesEncoder") else 2):
        methods -= {"novelty"}
    is_variant = name in variants.VARIANTS
    with np.load(SAVED / f"v{version}-{'variants' if is_variant else 'expected'}.npz") as expected:
        assert {key for key in expected if key.startswith(f"{name}.")} - {f"{name}.X"} == {
            f"{name}.{method}" for method in methods
        }
        cases = variants.data(name, 12, 1)[0] if is_variant else expected[f"{name}.X"]
        for method in methods:
            np.testing.assert_allclose(
                variants.answer(model, method, cases),
                expected[f"{name}.{method}"],
                1e-3,
                1e-6 if method == "predict_proba" else 1e-3,
                err_msg=method,
            )


@pytest.mark.filterwarnings("ignore:Too few cases")  # The paper's recipe holds no case out.
@pytest.mark.parametrize(
    ("name", "kind", "version"),
    [(name, name, version) for name in make.NAMES for version in range(2, FORMAT_VERSION + 1)]
    + [
        (name, kind, v)
        for name, (kind, first) in variants.VARIANTS.items()
        for v in range(first, FORMAT_VERSION + 1)
    ],
)
def test_saved_models_answer_as_they_did_and_can_be_saved_again(name, kind, version, path):
    cls = getattr(gtnkron, kind)
    for model in (
        cls.from_safetensors(SAVED / f"v{version}-{name}.safetensors"),
        pickle.loads((SAVED / f"v{version}-{name}.pickle").read_bytes()),
    ):
        check_answers(model, version, name)
    model.to_safetensors(path)
    check_answers(cls.from_safetensors(path), version, name)


def test_the_saved_variants_use_the_parts_that_they_stand_for():
    static = gtnkron.GTNRegressor.from_safetensors(SAVED / "v3-static.safetensors")
    assert static._model.networks.config.static_inputs == (0, 1)
    assert min(static.part_weights_[part] for part in ("network", "static")) > 0.01
    transferred = GTNClassifier.from_safetensors(SAVED / "v3-transferred.safetensors")
    assert transferred.part_weights_["pretrained"] > 0.01
    texture = GTNClassifier.from_safetensors(SAVED / "v4-texture.safetensors")
    assert texture._model.one_pass
    assert min(texture.part_weights_[part] for part in ("network", "texture")) > 0.01


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", make.NAMES)
def test_that_check_fails_if_any_part_of_a_saved_model_changes(name, version):
    model = getattr(gtnkron, name).from_safetensors(SAVED / f"v{version}-{name}.safetensors")
    module = model._model
    pattern = r"networks.members.0.head.*weight|ridges.*(weight|landmarks)"
    pattern += r"|novelty.(means|neighbours)" * hasattr(model, "novelty")
    pattern += r"|features.(texture|shape|outline).center" * (name == "SeriesEncoder")
    parts = [t for key, t in module.state_dict().items() if re.fullmatch(pattern, key)]
    parts = [t for t in parts if t.numel() and t.abs().max() > 1e-4]  # The others add nothing.
    assert parts
    for tensor in parts:
        original = tensor.clone()
        tensor.copy_(original.flip(-1).roll(1, 0) + 0.3 * original.abs().max())
        with pytest.raises(AssertionError):
            check_answers(model, version, name)
        tensor.copy_(original)


@pytest.mark.parametrize("name", ["GTNClassifier", "KronTimeClassifier", "GTNRegressor"])
def test_models_saved_in_format_2_train_on(name):
    model = getattr(gtnkron, name).from_safetensors(SAVED / f"v2-{name}.safetensors")
    cases, labels = make.training_data(name)
    assert not hasattr(model, "cv_score_")
    assert (
        model.set_params(warm_start=True, max_epochs=20).fit(cases, labels).score(cases, labels)
        > 0.8
    )


def rewrite(path, arrays=(), **changes):
    with safetensors.safe_open(path, "np") as file:
        record = json.loads(file.metadata()["gtnkron"])
    record |= {k: record[k] | v if isinstance(v, dict) and v else v for k, v in changes.items()}
    weights = safetensors.numpy.load(path.read_bytes())
    weights |= {name: np.full_like(weights[name], value) for name, value in dict(arrays).items()}
    path.write_bytes(safetensors.numpy.save(weights, {"gtnkron": json.dumps(record)}))


THREE = {"dtype": "<U1", "values": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("version", "changes"),
    [
        (1, {"model": {"n_members": 4000}}),
        (1, {"model": {"temperature": 0}}),
        (1, {"classes": THREE}),
        (1, {"architecture": {"n_layers": 10**6}}),
        (1, {"arrays": {"members.0.head.weight": np.nan}}),
        (3, {"histories": [[]] * 4000}),
        (3, {"blend": {"networks": 0, "ridges": 0}}),
        (3, {"blend": {"networks": float("nan")}}),
        (3, {"task": {"classes": THREE}}),
        (3, {"backbone": {"patch_size": 10**9}}),
        (3, {"arrays": {"ridges.bias": np.inf}}),
        (3, {"arrays": {"scaler.spread": 0}}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_impossible_file_gets_a_short_refusal(cls, fitted, path, version, changes):
    if version == 1:
        path.write_bytes((SAVED / f"v1-{cls.__name__}.safetensors").read_bytes())
    else:
        fitted.to_safetensors(path)
    rewrite(path, **changes)
    with pytest.raises(ValueError, match="damaged") as caught:
        cls.from_safetensors(path)
    assert len(str(caught.value)) < 500


def test_what_would_not_load_is_not_saved(cls, fitted, path):
    fitted.to_safetensors(path)
    with pytest.raises(ValueError, match="augment must be"):
        copy.deepcopy(fitted).set_params(augment=None).to_safetensors(path)
    broken = copy.deepcopy(fitted)
    broken.nets_[0].module_.head.bias.data[0] = np.nan
    with pytest.raises(ValueError, match=r"Cannot save.*NaN"):
        broken.to_safetensors(path)
    assert_close(cls.from_safetensors(path).predict_proba(X), fitted.predict_proba(X), 0)


def test_a_saved_model_does_not_read_the_shipped_weights(cls, fitted, path, monkeypatch):
    fitted.to_safetensors(path)
    monkeypatch.setattr("gtnkron.nn.pretrained.WEIGHTS", None)
    loaded = cls.from_safetensors(path)
    assert_close(loaded.predict_proba(X), fitted.predict_proba(X), 0)
    assert_close(loaded.novelty(X), fitted.novelty(X), 0)
    assert loaded.novelty_threshold_ == fitted.novelty_threshold_
    assert loaded.set_params(warm_start=True).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "not a safetensors file"),
        (lambda path: safetensors.numpy.save_file({"w": X}, path), "gtnkron did not write it"),
        (lambda path: rewrite(path, format_version=FORMAT_VERSION + 1), "newer.*Upgrade"),
        (lambda path: rewrite(path, estimator="Other"), "holds a Other"),
        (lambda path: rewrite(path, backbone={}), "damaged"),
    ],
)
def test_a_bad_file_gets_a_clear_error(cls, fitted, path, spoil, message):
    fitted.to_safetensors(path)
    spoil(path)
    with pytest.raises(ValueError, match=message):
        cls.from_safetensors(path)


def test_a_failed_write_leaves_the_old_file(fitted, path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left")

    path.write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fitted.to_safetensors(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_joblib_opens_in_a_new_process(tmp_path):
    clf = small(KronTimeClassifier, pretrained=True, max_epochs=1).fit(X, y)
    joblib.dump((clf, X, clf.predict_proba(X)), tmp_path / "model")
    code = "import joblib; c, X, p = joblib.load('model')"
    code += "; assert abs(c.predict_proba(X) - p).max() < 1e-5"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_pickle_holds_only_the_model(cls):
    class Local(Callback):
        """Cannot be pickled."""

    clf = small(cls, max_epochs=1, batch_size=200, pretrained=False, callbacks=[Local()]).fit(
        *waves(1000)
    )
    weights = sum(t.nbytes for t in clf.nets_[0].module_.state_dict().values())
    assert len(pickle.dumps(clf)) < weights + 40_000
    assert len(clf.callbacks) == len(copy.deepcopy(small(cls, callbacks=[Local()])).callbacks) == 1


@pytest.mark.parametrize(
    ("kind", "load"), [(GTNClassifier, load_japanese_vowels), (KronTimeClassifier, load_plaid)]
)
def test_onnx_agrees_on_real_data(kind, load, tmp_path):
    X, y = load(split="train", return_type="df-list")
    cases = [frame.to_numpy(np.float32, copy=True).T for frame in X]
    embedding = "spectral" if kind is KronTimeClassifier else "auto"
    pretrained = kind is GTNClassifier
    clf = kind(max_epochs=3, embedding=embedding, pretrained=pretrained, random_state=0)
    clf.fit(cases, y)
    clf.to_onnx(tmp_path / "model.onnx")
    cases[0][:, 2:5] = cases[7][:, 4:] = np.nan
    cases[14][0, 3], cases[21][-1], cases[28] = -1e9, 0.25, 1e9 * cases[28]
    cases[35] = np.pad(cases[35][:, :8], [(0, 0), (0, 9)])
    for batch in (cases[:1], cases[::7]):
        probabilities, metadata = run_onnx(tmp_path / "model.onnx", batch)
        with warnings.catch_warnings(action="ignore"):
            assert_close(probabilities, clf.predict_proba(batch), 1e-4)
    assert metadata["classes"] == clf.classes_.tolist()


def test_onnx_of_an_ensemble_with_a_large_offset_and_longer_cases(tmp_path):
    cases, labels = ragged()
    cases = [case.astype(float) + 1e9 for case in cases]
    clf = small(KronTimeClassifier, embedding="linear", attention="batched", n_estimators=2)
    clf.fit([case[:, :30] for case in cases], labels).to_onnx(tmp_path / "m.onnx", max_length=64)
    assert_close(run_onnx(tmp_path / "m.onnx", cases, float)[0], clf.predict_proba(cases), 1e-4)


def test_a_pickle_keeps_attributes_that_others_add(fitted):
    twin = copy.deepcopy(fitted)
    twin.cutoff_ = 0.3
    assert pickle.loads(pickle.dumps(twin)).cutoff_ == 0.3
