"""Every model of the accuracy experiments, by the name that the tables show."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gtnkron import GTNClassifier, KronTimeClassifier

from . import peers

Models = dict[str, Callable[..., Any]]

PEERS: Models = {
    "MiniRocket": peers.minirocket,
    "MultiRocket-Hydra": peers.multirocket_hydra,
    "InceptionTime": peers.inception_time,
    "1-NN": peers.nearest_neighbour,
}

# Table 2 of the GTN paper. Its concatenation keeps the masks of the full model.
GTN_VARIANTS: Models = {
    "step": partial(GTNClassifier, towers="step"),
    "step, mask": partial(GTNClassifier, towers="step", mask="step"),
    "channel": partial(GTNClassifier, towers="channel"),
    "channel, mask": partial(GTNClassifier, towers="channel", mask="channel"),
    "concatenation": partial(GTNClassifier, merge="concat", mask="both"),
    "gate": partial(GTNClassifier, mask="both"),
}

# Figure 3 of the KronTime paper: 5,120 steps make 1,024 tokens.
DECOMPOSITIONS: Models = {
    "×".join(map(str, levels)): partial(
        KronTimeClassifier,
        levels=levels,
        attention="batched",
        embedding="linear",
        patch_size=10,
        stride=5,
        augment=False,
        max_epochs=15,
        checkpoint="valid_loss",
        validation_fraction=0.2,
    )
    for levels in [(1024,), (32, 32), (16, 16, 4), (16, 4, 4, 4), (16, 64), (64, 16)]
}

# The paper's GTN at a quarter of its depth, to find out why it falls short of Table 1.
DIAGNOSES: Models = {
    "paper, 2 layers": partial(GTNClassifier.from_paper, n_layers=2),
    "paper, 2 layers, scaled": partial(GTNClassifier.from_paper, n_layers=2, scale=True),
}

REMOVALS: dict[str, dict[str, Any]] = {
    "linear embedding": {"embedding": "linear"},
    "no attention layers": {"n_layers": 0},
    "no augmentation": {"augment": False},
    "AdamW": {"optimizer": "adamw"},
    "no label smoothing": {"label_smoothing": 0.0},
    "mean pooling": {"pooling": "mean"},
}
GTN_ABLATIONS: Models = {
    f"GTN, {name}": partial(GTNClassifier, **changes)
    for name, changes in (REMOVALS | {"no tower loss": {"tower_loss": 0.0}}).items()
}
KRONTIME_ABLATIONS: Models = {
    f"KronTime, {name}": partial(KronTimeClassifier, **changes)
    for name, changes in REMOVALS.items()
}

MODELS: Models = {
    "GTN": GTNClassifier,
    "GTN ×5": partial(GTNClassifier, n_estimators=5),
    "GTN paper": GTNClassifier.from_paper,
    "KronTime": KronTimeClassifier,
    "KronTime batched": partial(KronTimeClassifier, attention="batched"),
    "KronTime full": partial(KronTimeClassifier, levels=1),
    "KronTime paper": partial(KronTimeClassifier.from_paper, max_epochs=15),
    "KronTime paper full": partial(KronTimeClassifier.from_paper, max_epochs=15, levels=1),
    "KronTime paper flattened": partial(KronTimeClassifier.from_paper, pooling="flatten"),
    **GTN_VARIANTS,
    **DIAGNOSES,
    **DECOMPOSITIONS,
    **GTN_ABLATIONS,
    **KRONTIME_ABLATIONS,
    **PEERS,
}
