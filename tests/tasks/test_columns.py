"""What several labels and several targets share: case ids, and entries that are not known."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

from gtnkron import GTNClassifier, GTNRegressor
from gtnkron.inputs.arrays import as_panel
from gtnkron.tasks import MultiLabel, Regression
from tests.helpers import assert_close, frames, nested, small, waves

RNG = np.random.default_rng(0)
IDS = pd.Index(RNG.permutation(48) + 1)
Y = pd.DataFrame(RNG.integers(2, size=(48, 3)), IDS, ["c", "a", "b"])
X = Y.to_numpy()[..., None] + 0.1 * RNG.normal(size=(48, 3, 12))
LOST = (RNG.random(Y.shape) < 0.4) & ~np.eye(3, dtype=bool)[np.arange(48) % 3]

HOLDERS = {
    "array": lambda X, ids: X,
    "frames": lambda X, ids: frames(X),
    "nested": lambda X, ids: nested(X).set_axis(ids),
    "multiindex": lambda X, ids: pd.concat(frames(X), keys=ids),
    "series": lambda X, ids: pd.Series(list(X), ids),
    "xarray": lambda X, ids: xr.DataArray(X, {"case": ids}, ["case", "channel", "time"]),
}


@pytest.fixture(params=[GTNClassifier, GTNRegressor])
def quick(request):
    return small(request.param, towers="channel", n_layers=0, augment=False, max_epochs=15)


@pytest.mark.parametrize(
    ("holder", "own_ids"),
    [(name, False) for name in HOLDERS] + [("nested", True), ("multiindex", True)],
)
def test_predictions_line_up_with_y_after_a_split(quick, holder, own_ids):
    def hold(cases, y):
        return HOLDERS[holder](cases, pd.RangeIndex(len(y)) if own_ids else y.index)

    X_train, X_test, y_train, y_test = train_test_split(X, Y, random_state=0)
    quick.set_params(max_epochs=1).fit(hold(X_train, y_train), y_train)
    predicted = quick.predict(hold(X_test, y_test))
    assert isinstance(predicted, pd.DataFrame) == (
        not own_ids and holder not in ("array", "frames")
    )
    assert_close(y_test - predicted, y_test.to_numpy() - quick.predict(X_test))


@pytest.mark.parametrize(
    "y", [Y.mask(LOST), Y.astype("Int8").mask(LOST), np.ma.array(Y, mask=LOST)], ids=range(3)
)
def test_unknown_entries_are_not_learned(quick, y):
    quick.fit(X, y, X_val=X, y_val=y)
    assert np.abs(Y - quick.predict(X)).mean(axis=None) < 0.15
    assert np.isfinite(pd.DataFrame(quick.history_)).all(axis=None)


def test_scores_count_only_known_entries():
    weights, y, known = RNG.uniform(1, 3, 48), Y.mask(LOST), ~LOST
    reg = small(GTNRegressor, max_epochs=1).fit(X, y)
    columns = zip(Y.to_numpy().T, reg.predict(X).T, known.T, strict=True)
    r2 = [r2_score(truth[k], guess[k], sample_weight=weights[k]) for truth, guess, k in columns]
    assert_close(reg.score(X, y, weights, "raw_values"), r2)
    rows = known[:, 0] & known[:, 1]
    assert reg.score(X[rows], y[rows].assign(b=np.nan)) == pytest.approx(
        r2_score(Y[rows][["c", "a"]], reg.predict(X[rows])[:, :2])
    )
    clf = small(GTNClassifier, max_epochs=1).fit(X, y)
    rows = zip(Y.to_numpy(), clf.predict(X), known, strict=True)
    assert clf.score(X, y) == np.mean([(truth[k] == guess[k]).all() for truth, guess, k in rows])


@pytest.mark.parametrize("kind", [MultiLabel, Regression])
def test_an_unknown_entry_has_no_loss_gradient_or_share_of_the_prior(kind):
    panel, y, weights = as_panel(X), Y.mask(LOST), RNG.uniform(1, 3, 48)
    task = kind.from_targets(y, panel, *[None][: kind is Regression])
    data = task.label(panel, y, "y", weights, None, None)
    targets = np.ma.masked_invalid(data.targets)
    assert (targets.mask == LOST).all()
    assert_close(task.prior(data), np.ma.average(targets, 0, weights))
    outputs = torch.full(Y.shape, 0.3, requires_grad=True)
    loss = task.loss(outputs, task.ideal(torch.from_numpy(data.targets)))
    loss.sum().backward()
    entries = (0.3 - targets) ** 2 if kind is Regression else np.logaddexp(0, 0.3) - 0.3 * targets
    assert_close(loss.detach(), entries.sum(1) / 3)
    assert outputs.grad.isfinite().all()
    assert ((outputs.grad == 0).numpy() == LOST).all()


def test_two_labels_and_a_mask_over_time_get_a_warning():
    clf, (series, _) = small(GTNClassifier, max_epochs=1), waves(8)
    with pytest.warns(UserWarning, match="exactly two labels.*StackingClassifier"):
        clf.fit(X, Y[["a", "b"]])
    with pytest.warns(UserWarning, match="KronTimeSegmenter"):
        clf.fit(series, series[:, 0] > 0)
    with warnings.catch_warnings(action="error"):
        clf.fit(X, Y)


@pytest.mark.parametrize("hold", [list, pd.Series, lambda y: pd.Series(y).to_frame()])
@pytest.mark.parametrize("row", [list, set, tuple, np.array])
def test_lists_of_tags_name_the_binarizer(hold, row):
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        GTNClassifier().fit(X[:3], hold([row(["a"]), row(["a", "b"]), row([])]))
