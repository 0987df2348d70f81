import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gtnkron import GTNClassifier, KronTimeClassifier
from gtnkron.training.augmenting import CHANGES, Batch, augment, shift


def only_differing_in(kind, n, length, seed):
    rng = np.random.default_rng(seed)
    y, time = np.arange(n) % 2, np.arange(length)
    label, period = y[:, None, None], 12 if length < 500 else 50
    angle = 2 * np.pi * time / period
    phase, noise = rng.uniform(0, 7, (n, 1, 1)), 0.3 * rng.normal(size=(n, 2, length))

    def bump(low, high):
        centres = rng.uniform(low, high, (n, 1, 1))
        return 2 * np.exp(-((40 * (time / length - centres)) ** 2))

    makers = {
        "amplitude": lambda: (np.sin(angle + phase) + noise) * (1 + 0.4 * label),
        "offset": lambda: np.sin(angle + phase) + noise + 0.5 * label,
        "sign": lambda: noise + (2 * label - 1) * bump(0.1, 0.9),
        "frequency": lambda: np.sin(angle * (1 + 0.2 * label) + phase) + noise,
        "timing": lambda: noise + bump(0.25 + 0.4 * label, 0.35 + 0.4 * label),
        "phase": lambda: np.sin(angle + phase + [[0], [1]] * (2 * label - 1)) + noise,
    }
    return makers[kind](), y


@pytest.mark.parametrize(("cls", "length"), [(GTNClassifier, 60), (KronTimeClassifier, 2000)])
@pytest.mark.parametrize("kind", ["amplitude", "offset", "sign", "frequency", "timing", "phase"])
def test_the_defaults_erase_no_label(cls, kind, length):
    """Only the number of epochs is lower than by default."""
    clf = cls(max_epochs=50, random_state=0).fit(*only_differing_in(kind, 60, length, seed=0))
    X, y = only_differing_in(kind, 100, length, seed=1)
    assert min(clf.score(X, y), clf.nets_[0].score(X, y)) >= 0.9


def test_only_the_harmful_change_is_weakened(cls):
    clf = cls(max_epochs=1, pretrained=False, random_state=0).fit(
        *only_differing_in("amplitude", 60, 2000, seed=0)
    )
    strengths = clf.augment_strengths_
    assert strengths["relevel"] < strengths["shift"] == 1


def test_one_pair_among_many_classes_keeps_its_timing(cls):
    y, time = np.arange(200) % 10, np.arange(1024)
    X = 0.3 * np.random.default_rng(0).normal(size=(200, 1024))
    bumps = 2 * np.exp(-(((time - 450 - 120 * y[:, None]) / 15) ** 2))
    X += np.where(y[:, None] < 2, bumps, np.sin(0.2 * y[:, None] * time))
    assert (
        cls(max_epochs=1, pretrained=False, random_state=0).fit(X, y).augment_strengths_["shift"]
        < 0.25
    )


@given(st.lists(st.integers(1, 900), min_size=2, max_size=4), st.integers(0, 99))
def test_a_shift_is_circular_within_each_case(lengths, seed):
    torch.manual_seed(seed)
    x = torch.arange(float(max(lengths))).expand(len(lengths), 1, -1)
    shifted, kept, *_ = shift(Batch(x, torch.tensor(lengths), x[:, 0, 0], x[:, 0, 0]), 1.0)
    for case, length, size in zip(shifted[:, 0], lengths, kept, strict=True):
        assert 1 <= size <= length
        assert case[:size].equal((case[0] + torch.arange(size)) % length)


@pytest.mark.parametrize("name", CHANGES)
def test_augmentation_stays_on_the_device(name):
    x, lengths = torch.empty(4, 3, 600, device="meta"), torch.tensor([600] * 4, device="meta")
    batch = augment(
        Batch(x, lengths, x[:, :1].long(), x[:, :1], x[:, 0, :2]), [(CHANGES[name], 1.0)]
    )
    assert all(part.is_meta for part in batch)


@pytest.mark.parametrize("name", ["warp", "shift"])
@given(st.lists(st.integers(2, 600), min_size=2, max_size=4), st.integers(0, 99))
def test_labels_of_steps_move_with_the_signal(name, lengths, seed):
    torch.manual_seed(seed)
    clock = torch.arange(max(lengths)).expand(len(lengths), 1, -1)
    batch = Batch(clock.float(), torch.tensor(lengths), clock, 1.0 + clock)
    x, kept, targets, weights, _ = augment(batch, [(CHANGES[name], 1.0)])
    real = torch.arange(x.shape[2]) < kept[:, None, None]
    assert (x - targets)[real].abs().max() <= 0.501
    assert weights.equal((1.0 + targets) * real)
