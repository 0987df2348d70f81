"""Fit both classifiers on data that comes with sktime, and print their accuracy."""

from sktime.datasets import load_acsf1, load_japanese_vowels

from gtnkron import GTNClassifier, KronTimeClassifier

jobs = [
    (GTNClassifier, load_japanese_vowels, "9 speakers, from 12 channels of 7 to 29 steps"),
    (KronTimeClassifier, load_acsf1, "10 appliances, from 1,460 steps of power use"),
]
for classifier, load, task in jobs:
    clf = classifier(random_state=0, verbose=1).fit(*load(split="train"))
    print(f"{classifier.__name__}, {task}: {clf.score(*load(split='test')):.1%}")
