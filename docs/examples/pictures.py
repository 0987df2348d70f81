"""Draw the pictures of the manual's page on inspection, into the current folder."""

import numpy as np
from sktime.datasets import load_acsf1, load_basic_motions, load_japanese_vowels

from gtnkron import GTNClassifier, KronTimeClassifier, plot


def save(ax, name):
    np.ravel(ax)[0].figure.savefig(f"{name}.png", dpi=80)


def load(loader, split):
    return loader(split=split, return_type="df-list")


X, y = load(load_japanese_vowels, "test")
gtn = GTNClassifier(max_epochs=15, early_stopping=True, pretrained=False, random_state=0)
gtn.fit(*load(load_japanese_vowels, "train"))
save(plot.channel_attention(gtn, X[0]), "channel-attention")
save(plot.step_attention(gtn, X[0]), "step-attention")
save(plot.channel_pairs(gtn, X[0]), "channel-pairs")
save(plot.gate_weights(gtn, X, y), "gate-weights")
save(plot.step_clusters(gtn, X[::8]), "step-clusters")
save(plot.feature_map(gtn, X, y), "feature-map")
save(plot.training_curves(gtn), "training-curves")


def motions(split):
    names = [f"{sensor} {axis}" for sensor in ("accelerometer", "gyroscope") for axis in "xyz"]
    cases, labels = load(load_basic_motions, split)
    cases = [case.set_axis(names, axis=1).set_axis(case.index / 10) for case in cases]
    return [case.rename_axis("seconds") for case in cases], labels


gtn = GTNClassifier(max_epochs=40, pretrained=False, random_state=0).fit(*motions("train"))
save(plot.attribution(gtn, motions("test")[0][-1]), "attribution")

kron = KronTimeClassifier(max_epochs=20, pretrained=False, random_state=0).fit(
    *load(load_acsf1, "train")
)
save(plot.level_attention(kron, load(load_acsf1, "test")[0][25]), "level-attention")
