import copy
import random
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, EpochScoring, GradientNormClipping
from torch.nn.utils import parameters_to_vector

from gtnkron.nn import GTN
from gtnkron.training.optimizers import OPTIMIZERS, Muon
from tests.helpers import assert_close, ragged, small, waves

X, y = waves()
PLAIN = {"augment": False, "dropout": 0.0, "label_smoothing": 0.0, "pretrained": False}
PLAIN["validation_fraction"] = 0


class Interrupt(Callback):
    """A real Ctrl-C, which happens to arrive while a callback runs."""

    def on_epoch_end(self, net, **_):
        signal.raise_signal(signal.SIGINT)


class Count(Callback):
    def __init__(self, seen):
        self.seen = seen

    def on_epoch_begin(self, net, **_):
        self.seen.epochs += 1


def global_state():
    state = np.random.get_state()  # noqa: NPY002
    return state[1].tolist(), state[2], torch.get_rng_state().tolist(), random.getstate()


@pytest.mark.parametrize("seed", [lambda: 0, lambda: np.random.RandomState(0), lambda: None])
def test_seeds_repeat_and_leave_global_state_alone(cls, seed):
    before = global_state()
    first, second = (
        small(cls, max_epochs=2, early_stopping=True, random_state=seed())
        .fit(X, y)
        .predict_proba(X)
        for _ in range(2)
    )
    assert np.array_equal(first, second) == (seed() is not None)
    assert global_state() == before


def test_an_ensemble_averages_networks_that_differ(cls):
    clf = small(cls, n_estimators=3, scale=False, **PLAIN).fit(X, y)
    logits = torch.stack([net.module_(torch.tensor(X)).detach() for net in clf.nets_])
    assert logits.std(0).mean() > 0.01
    assert_close(clf.predict_proba(X), logits.mean(0).softmax(1))
    assert {row["member"] for row in clf.history_} == {0, 1, 2}


@pytest.mark.parametrize(
    ("class_weight", "rare_weight"), [("balanced", 19), ({"afib": 19}, 19), (None, 1)]
)
@pytest.mark.parametrize("sample_weight", [None, np.linspace(1, 1, 40)])
def test_the_weighted_loss_matches_a_hand_calculation(
    cls, class_weight, rare_weight, sample_weight
):
    X, labels = waves(40)[0], np.array(["afib"] * 2 + ["normal"] * 38)
    if sample_weight is not None and class_weight != "balanced":
        sample_weight = np.linspace(0, 3, 40)
    frozen = small(cls, **PLAIN, max_epochs=1, learning_rate=1e-12, class_weight=class_weight)
    probabilities = frozen.fit(X, labels, sample_weight).predict_proba(X)
    weights = np.where(labels == "afib", rare_weight, 1) * (
        1 if sample_weight is None else sample_weight
    )
    expected = log_loss(labels, probabilities, sample_weight=weights)
    assert frozen.history_[0]["train_loss"] == pytest.approx(expected, rel=1e-4)


def test_cases_of_weight_zero_are_as_if_absent(cls, fitted):
    junk = np.concatenate([X, 1e3 * X[:6]]), np.concatenate([y, 1 - y[:6]])
    clf = small(cls, pretrained=True).fit(*junk, sample_weight=np.arange(30) < 24)
    assert_close(clf.predict_proba(X), fitted.predict_proba(X))


def test_an_unknown_class_weight_is_an_error(cls):
    with pytest.raises(ValueError, match=r"keys \['afib'\]"):
        small(cls, class_weight={"afib": 19}).fit(X, y)


def test_early_stopping_restores_the_best_weights(cls):
    clf = small(cls, **PLAIN, early_stopping=True, n_iter_no_change=2, max_epochs=50)
    clf.fit(X, y, X_val=X, y_val=1 - y)
    losses = [row["valid_loss"] for row in clf.history_]
    assert clf.n_iter_ == np.argmin(losses) + 3 < 50
    assert log_loss(1 - y, clf.nets_[0].predict_proba(X)) == pytest.approx(min(losses), rel=1e-4)


def test_the_checkpoint_can_follow_the_training_loss(cls):
    snapshots = []

    class Sabotage(Callback):
        def on_epoch_begin(self, net, **_):
            if len(net.history) == 6:
                snapshots.append(net.module_.head.weight.clone())
                net.module_.head.weight.data *= -1

    clf = small(cls, **PLAIN, max_epochs=6, checkpoint="train_loss", callbacks=[Sabotage()])
    assert clf.fit(X, y).nets_[0].module_.head.weight.equal(snapshots[0])


def test_validation_keeps_subjects_whole_and_rare_classes_in_training(cls):
    seen = {}

    class Spy(Callback):
        def on_epoch_begin(self, net, dataset_train, dataset_valid, **_):
            seen.update(train=dataset_train.X.rows, valid=dataset_valid.X.rows)

    subjects, labels = np.array(list("abcdef")).repeat(4), np.array([2, *y[1:]])
    clf = small(cls, early_stopping=True, validation_fraction=0.5, max_epochs=1, callbacks=[Spy()])
    clf.fit(X, labels, groups=subjects)
    assert len(seen["valid"]) == 12
    assert not set(subjects[seen["train"]]) & set(subjects[seen["valid"]])
    assert 0 in seen["train"]


def test_warm_start_goes_on_from_the_same_weights_and_scaling(fitted):
    clf = copy.deepcopy(fitted).set_params(warm_start=True, learning_rate=1e-12)
    clf.fit(5 * waves(length=80, seed=1)[0], y)
    assert_close(clf.predict_proba(X), fitted.predict_proba(X))
    clf = copy.deepcopy(fitted).set_params(warm_start=True, learning_rate=0.02)
    assert clf.fit(X, 1 - y).score(X, 1 - y) > 0.9


def test_warm_start_refuses_other_channels_and_classes(fitted):
    clf = copy.deepcopy(fitted).set_params(warm_start=True)
    with pytest.raises(ValueError, match="2 channel"):
        clf.fit(X[:, :2], y)
    with pytest.raises(ValueError, match=r"labels \[2\]"):
        clf.fit(X, y + 1)


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"callbacks": [Interrupt()]}, KeyboardInterrupt, None),
        ({"callbacks": [Interrupt()], "early_stopping": True}, KeyboardInterrupt, None),
        ({"learning_rate": 1e12}, ValueError, "learning_rate"),
        ({"learning_rate": 10.0, "weight_decay": 0.0}, ValueError, "learning_rate"),
    ],
)
def test_a_failed_fit_changes_nothing(cls, fitted, warm_start, params, error, message):
    fresh, used = small(cls), copy.deepcopy(fitted)
    for clf in (fresh, used):
        with pytest.raises(error, match=message):
            clf.set_params(warm_start=warm_start, **params).fit(2 * X, y)
    assert not fresh.is_fitted
    assert not hasattr(fresh, "classes_")
    np.testing.assert_array_equal(used.predict_proba(X), fitted.predict_proba(X))


def test_skorch_callbacks_work_on_copies(cls, tmp_path):
    stop = EarlyStopping(patience=2, threshold=0.999)
    scoring = EpochScoring("accuracy", name="accuracy", lower_is_better=False)
    saving = Checkpoint(dirname=str(tmp_path), f_pickle="net.pkl", load_best=True)
    seen = SimpleNamespace(epochs=0)  # load_best cuts the history at the best epoch.
    clf = small(cls, callbacks=[Count(seen), scoring, saving, GradientNormClipping(1.0), stop])
    clf.fit(X, y, X_val=X, y_val=y)
    assert (seen.epochs, stop.misses_) == (3, 0)
    assert clf.n_iter_ <= 3
    assert clf.history_[-1]["accuracy"] == pytest.approx(clf.history_[-1]["valid_acc"])
    assert torch.load(tmp_path / "params.pt").keys() == clf.nets_[0].module_.state_dict().keys()


def test_a_callback_may_hold_a_live_writer(cls, tmp_path):
    class Log(Callback):
        def __init__(self, file):
            self.file, self.epochs = file, []

        def on_epoch_end(self, net, **_):
            self.epochs.append(len(net.history))
            print(self.epochs, file=self.file)

    with (tmp_path / "log").open("w") as file:
        small(cls, max_epochs=2, n_estimators=2, callbacks=[("log", Log(file))]).fit(X, y)
    assert (tmp_path / "log").read_text() == 2 * "[1]\n[1, 2]\n"


def test_fit_is_silent_unless_verbose(cls, capfd):
    small(cls, max_epochs=2).fit(X, y)
    assert capfd.readouterr() == ("", "")
    small(cls, max_epochs=2, verbose=1).fit(X, y)
    bar = capfd.readouterr().err
    assert "train_loss=" in bar
    assert "<00:00" in bar


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_with_padding(cls, precision):
    assert small(cls, precision=precision).fit(*ragged()).score(*ragged(seed=1)) > 0.8


def test_fit_works_where_gradients_are_off(cls, fitted):
    with torch.inference_mode():
        assert_close(
            small(cls, pretrained=True).fit(X, y).predict_proba(X), fitted.predict_proba(X)
        )


@pytest.mark.parametrize("shape", [(16, 64), (64, 16), (16, 3, 20)])
def test_muon_steps_along_the_orthogonalised_gradient(shape):
    torch.manual_seed(0)
    weight, gradient = torch.zeros(shape, requires_grad=True), torch.randn(shape)
    weight.grad = gradient.clone()
    Muon([{"params": [weight], "hidden": True}], lr=1.0, weight_decay=0.0).step()
    u, _, vh = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    assert torch.cosine_similarity(-weight.flatten(), (u @ vh).flatten(), dim=0) > 0.97


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_weight_decay_is_decoupled(name):
    network = GTN(2, 2, 10)
    before = parameters_to_vector(network.parameters())
    for param in network.parameters():
        param.grad = torch.zeros_like(param)
    OPTIMIZERS[name]([{"params": list(network.parameters())}], lr=0.1, weight_decay=0.5).step()
    torch.testing.assert_close(parameters_to_vector(network.parameters()), 0.95 * before)


def test_torchs_default_dtype_does_not_matter(cls):
    torch.set_default_dtype(torch.float64)
    try:
        clf = copy.deepcopy(small(cls, pretrained=True).fit(*ragged()))
        assert clf.score(*ragged()) == 1
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_class_weight_may_name_a_class_that_a_fold_lacks(cls):
    assert small(cls, class_weight={0: 1, 1: 2, 2: 9}).fit(X, y).score(X, y) == 1


def test_warm_starts_see_new_batches(cls):
    orders = []

    class Note(Callback):
        def on_batch_begin(self, net, batch, **_):
            orders.append(tuple(batch[1].tolist()))

    clf = small(cls, max_epochs=1, batch_size=24, warm_start=True, callbacks=[Note()])
    for _ in range(3):
        clf.fit(X, y)
    assert len(set(orders)) == 3
