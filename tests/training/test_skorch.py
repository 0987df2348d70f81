"""skorch's nets and callbacks do what skorch documents."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import skorch
import torch
from skorch import callbacks
from torch.optim.lr_scheduler import StepLR

from gtnkron import GTNClassifier, GTNRegressor
from gtnkron.training.optimizers import OPTIMIZERS
from tests.helpers import assert_close, ragged, small, waves

X, y = waves()
PLAIN = {"validation_fraction": 0, "augment": False, "dropout": 0.0, "label_smoothing": 0.0}


def quick(*given, **params):
    return small(GTNClassifier, callbacks=list(given), **{"max_epochs": 4} | params)


def rates(clf):
    return [row["learning_rate"] for row in clf.history_]


def test_the_nets_predict_score_and_hold_their_history(cls):
    cases, labels = ragged()
    clf = small(cls, n_estimators=2, label_smoothing=0.0, validation_fraction=0)
    clf.fit(cases, np.array(["a", "b"])[labels])
    logs = [np.log(net.predict_proba(cases)) for net in clf.nets_]
    assert_close(torch.tensor(np.mean(logs, 0)).softmax(1), clf.predict_proba(cases))
    net = clf.nets_[1]
    assert isinstance(net, skorch.NeuralNetClassifier)
    assert net.score(cases, labels) == 1
    assert net.history[:, "train_loss"] == [r["train_loss"] for r in clf.history_ if r["member"]]
    assert net.partial_fit(cases, 1 - labels).history[-1, "epoch"] == 24
    assert net.score(cases, 1 - labels) > 0.9


def test_the_schedules_warm_up_and_decay():
    done, clf = (np.arange(20) + 0.5) / 20, quick(max_epochs=20, batch_size=24)
    assert_close(rates(clf.fit(X, y)), np.interp(done, [0, 0.1, 0.5, 1], [0, 0.01, 0.01, 0]), 1e-9)
    expected = 0.01 * np.minimum(done / 0.1, 1) * np.cos(np.pi * done / 2) ** 2
    assert_close(rates(clf.set_params(lr_schedule="cosine").fit(X, y)), expected, 1e-9)


def test_the_plateau_schedule_halves_the_rate_after_ten_epochs_without_gain():
    clf = quick(**PLAIN, lr_schedule="plateau", learning_rate=1e-12, max_epochs=2)
    assert rates(clf.fit(X, y)) == [1e-12] * 2
    clf.set_params(learning_rate=2e-7, max_epochs=25)
    assert rates(clf.fit(0 * X, y)) == [2e-7] * 12 + [1e-7] * 11 + [5e-8] * 2


@pytest.mark.parametrize("weight", [0.0, 0.7])
def test_tower_loss_adds_the_loss_of_each_tower_alone(weight):
    seen = SimpleNamespace()

    class Compare(callbacks.Callback):
        def on_grad_computed(self, net, batch, **_):
            head, backbone = net.module_.head, net.module_.backbone
            series, halves = backbone.series(batch[0].x, None), head.weight.chunk(2, 1)
            alone = [
                tower(series) @ half.T + head.bias
                for tower, half in zip(backbone.towers.values(), halves, strict=True)
            ]
            whole, *parts = (
                torch.nn.functional.cross_entropy(logits, batch[1])
                for logits in (net.module_(batch[0].x), *alone)
            )
            (seen.expected,) = torch.autograd.grad(whole + weight * sum(parts), head.weight)
            seen.actual = head.weight.grad.clone()

    quick(Compare(), **PLAIN, tower_loss=weight, max_epochs=1).fit(X, y)
    assert_close(seen.actual, seen.expected)


def test_a_scheduler_takes_the_place_of_the_schedule():
    clf = quick(callbacks.LRScheduler(StepLR, step_size=1, gamma=0.5)).fit(X, y)
    assert_close(rates(clf), [0.01, 0.005, 0.0025, 0.00125], 1e-12)


def test_a_rate_that_a_callback_sets_is_kept():
    class Set(callbacks.Callback):
        def on_epoch_end(self, net, **_):
            if len(net.history) == 2:
                net.set_params(lr=0.123e-3)

    assert rates(quick(Set()).fit(X, y))[2:] == [0.123e-3] * 2


@pytest.mark.parametrize("kind", [callbacks.Checkpoint, callbacks.TrainEndCheckpoint])
def test_load_init_state_trains_on_under_a_whole_schedule(kind, tmp_path):
    checkpoint = kind(dirname=str(tmp_path), **{"monitor": None} if "End" not in str(kind) else {})
    clf = quick(checkpoint, callbacks.LoadInitState(checkpoint))
    first = rates(clf.fit(X, y))
    assert rates(clf.fit(X, y)) == 2 * first
    assert clf.history_[4]["train_loss"] < 0.9 * clf.history_[0]["train_loss"]
    with pytest.raises(ValueError, match="n_estimators=1"):
        clf.set_params(n_estimators=2).fit(X, y)


@pytest.mark.parametrize("hook", ["on_epoch_end", "on_batch_end", "on_epoch_begin"])
def test_a_callback_may_stop_the_fit(hook):
    def stop(self, net, **_):
        if len(net.history) == 3:
            raise KeyboardInterrupt

    clf = quick(type("Stop", (callbacks.Callback,), {hook: stop})(), max_epochs=9)
    assert clf.set_params(checkpoint="train_loss").fit(X, y).n_iter_ == 3
    assert np.isfinite(clf.predict_proba(X)).all()


def test_scores_checkpoints_and_the_progress_bar_see_the_whole_epoch(tmp_path):
    class Bar(callbacks.ProgressBar):
        def on_epoch_end(self, net, **kwargs):
            net.history.record("left", self.pbar_.total - self.pbar_.n)
            super().on_epoch_end(net, **kwargs)

    clf = quick(
        callbacks.EpochScoring("neg_log_loss", name="fresh", use_caching=False),
        callbacks.BatchScoring("accuracy", name="batchwise", use_caching=False),
        callbacks.Checkpoint(monitor="valid_acc_best", dirname=str(tmp_path)),
        Bar(),
        **PLAIN,
        batch_size=5,
    )
    cases, labels = ragged(seed=1)
    for row in clf.fit(X, y, X_val=cases, y_val=labels).history_:
        assert -row["fresh"] == pytest.approx(row["valid_loss"], rel=1e-4)
        assert row["batchwise"] == pytest.approx(row["valid_acc"])
        assert row["left"] == 0
    assert (tmp_path / "params.pt").exists()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_frozen_weights_stay_as_they_are_for_that_fit(optimizer):
    def weights():
        return {name: p.clone() for name, p in clf.nets_[0].module_.named_parameters()}

    clf = quick(optimizer=optimizer, warm_start=True, max_epochs=1).fit(X, y)
    before = weights()
    clf.set_params(callbacks=[callbacks.Freezer("backbone.*")]).fit(X, y)
    moved = [name for name, p in weights().items() if not p.equal(before[name])]
    assert moved == ["head.weight", "head.bias"]
    clf.set_params(callbacks=None).fit(X, y)
    assert not any(p.equal(before[name]) for name, p in weights().items() if p.ndim > 1)


def optimised(name):
    torch.manual_seed(0)
    params = [torch.randn(shape, requires_grad=True) for shape in [(16, 32), (16,)]]
    return params, OPTIMIZERS[name]([{"params": params}], lr=0.1, weight_decay=0.5)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_that_overflowed_is_skipped_whole(name):
    def run(factors):
        (params, optimizer), scaler = optimised(name), torch.amp.GradScaler("cpu", 2.0)
        for factor in factors:
            optimizer.zero_grad()
            scaler.scale(params[0].sin().sum() + factor * params[1].sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        return params

    torch.testing.assert_close(run([1, math.inf, 1]), run([1, 1]))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_closure_is_called_and_its_loss_returned(name):
    (params, optimizer), (twins, twin_optimizer) = optimised(name), optimised(name)

    def closure(params=params):
        loss = sum(p.sin().sum() for p in params)
        loss.backward()
        return loss

    assert optimizer.step(closure) == closure(twins)
    gradient = twins[0].grad.clone()
    twin_optimizer.step()
    torch.testing.assert_close(params, twins)
    assert twins[0].grad.equal(gradient)


def test_the_callers_autocast_changes_nothing(cls, fitted):
    with torch.autocast("cpu"):
        clf = small(cls, pretrained=True).fit(X, y)
        results = clf.predict_proba(X), clf.embed_steps(X)[0].values, clf.novelty(X)
    expected = fitted.predict_proba(X), fitted.embed_steps(X)[0].values, fitted.novelty(X)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted, 0)


@pytest.mark.parametrize("caching", [True, False])
def test_a_regressors_net_and_its_scores_are_in_the_targets_units(caching):
    scorings = [
        kind("neg_mean_absolute_error", name=kind.__name__, use_caching=caching)
        for kind in (callbacks.EpochScoring, callbacks.BatchScoring)
    ]
    target, reg = 5000 + 300.0 * y, small(GTNRegressor, max_epochs=2, callbacks=scorings)
    (net,) = reg.fit(X, target, X_val=X, y_val=target).nets_
    outputs = net.forward(X)[:, 0].numpy()
    assert_close(net.predict(X)[:, 0], 5150 + 150 * outputs, 1e-2)
    error = np.abs(5150 + 150 * outputs - target).mean()
    for name in ("EpochScoring", "BatchScoring"):
        assert reg.history_[-1][name] == pytest.approx(-error, rel=1e-3)
    assert net.partial_fit(X, target, epochs=10).score(X, target) > 0.8


def test_scoring_each_batch_leaves_dropout_on():
    modes = []

    class Watch(callbacks.Callback):
        def on_grad_computed(self, net, **_):
            modes.extend(module.training for module in net.module_.modules())

    scoring = callbacks.BatchScoring("accuracy", on_train=True, use_caching=False)
    quick(scoring, Watch(), max_epochs=2, batch_size=6).fit(X, y)
    assert set(modes) == {True}
