import numpy as np
import pytest

from gtnkron import GTNClassifier, GTNRegressor, SeriesEncoder
from tests.helpers import small, waves

X_test, _ = waves(seed=1)


def flagged(model, cases):
    return np.mean(model.novelty(cases) > model.novelty_threshold_)


@pytest.mark.parametrize(
    "model",
    [
        small(GTNClassifier, max_epochs=1),
        GTNClassifier(max_epochs=0, random_state=0),
        SeriesEncoder(),
    ],
    ids=["network", "ridges", "encoder"],
)
def test_it_flags_gains_noise_and_new_kinds_and_few_clean_cases(model):
    model.fit(*waves(200))
    clean = waves(300, seed=1)[0]
    noise = np.random.default_rng(0).uniform(-1.2, 1.2, clean[:50].shape)
    other_rate = waves(50, length=100, seed=2)[0][..., ::2]
    assert 0.01 < flagged(model, clean) < 0.1
    assert (
        min(flagged(model, odd) for odd in (9.81 * clean[:50], noise, other_rate, 0 * noise)) > 0.95
    )


def test_the_threshold_holds_for_new_subjects():
    rng = np.random.default_rng(0)
    cases = rng.normal(size=(80, 1, 40)).cumsum(2).repeat(4, 0) + 0.05 * rng.normal(
        size=(320, 1, 40)
    )
    known, new, subjects = cases[:200], cases[200:], np.arange(200) // 4
    assert flagged(SeriesEncoder().fit(known, groups=subjects), new) < 0.25
    assert flagged(SeriesEncoder().fit(known), new) > 0.75


@pytest.mark.parametrize("pretrained", [False, True])
def test_after_a_warm_start_both_old_and_new_data_are_ordinary(pretrained):
    clf = small(GTNClassifier, max_epochs=1, warm_start=True, pretrained=pretrained).fit(
        *waves(100)
    )
    assert flagged(clf, 2 * X_test) == 1
    clf.fit(2 * waves(100, seed=2)[0], waves(100)[1])
    assert flagged(clf, [*X_test, *2 * X_test]) < 0.15


def test_it_holds_when_each_class_is_one_group_or_is_at_rest():
    cases, labels = waves(90)[0], np.arange(90) % 2
    cases[60:], labels[60:] = 0, 2
    clf = small(GTNClassifier, max_epochs=1).fit(cases, labels, groups=labels)
    assert flagged(clf, [*3 * X_test, *1000 * X_test]) == 1


def test_a_constant_channel_that_moves_is_flagged():
    cases = waves(60)[0] * np.array([[1], [0], [1]]) + 518.67
    encoder = SeriesEncoder().fit(cases)
    assert flagged(encoder, cases.astype(np.float32)) < 0.1
    cases[:, 1, 30:] += 1
    assert flagged(encoder, cases) == 1


@pytest.mark.parametrize("cls", [GTNClassifier, GTNRegressor])
def test_zero_padding_is_not_novel_but_a_dead_sensor_is(cls):
    cases, labels = waves(80)
    model, new = cls(max_epochs=0, random_state=0).fit(cases + 3, labels), X_test[:9] + 3
    for pad in [(0, 200), (7, 20)]:
        padded = np.pad(new, ((0, 0), (0, 0), pad))
        np.testing.assert_allclose(model.novelty(padded), model.novelty(new), 1e-3)
    for factor in (0, [[1], [0], [1]], [[1], [np.nan], [1]]):
        assert flagged(model, padded * factor) == 1
