"""Every model of the accuracy experiments, by the name that the tables show."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gtnkron import GTNClassifier, KronTimeClassifier

from . import field, peers
from .ablations import REMOVED, random_weights, without

Models = dict[str, Callable[..., Any]]

gtn_network = partial(GTNClassifier, pretrained=False)
krontime_network = partial(KronTimeClassifier, pretrained=False)

PEERS: Models = {
    "MiniRocket": peers.minirocket,
    "MultiRocket-Hydra": peers.multirocket_hydra,
    "field's method": field.method,
    "1-NN": peers.nearest_neighbour,
}

# Table 2 of the GTN paper. Its concatenation keeps the masks of the full model.
GTN_VARIANTS: Models = {
    "step": partial(gtn_network, towers="step"),
    "step, mask": partial(gtn_network, towers="step", mask="step"),
    "channel": partial(gtn_network, towers="channel"),
    "channel, mask": partial(gtn_network, towers="channel", mask="channel"),
    "concatenation": partial(gtn_network, merge="concat", mask="both"),
    "gate": partial(gtn_network, mask="both"),
}

# Figure 3 of the KronTime paper: 5,120 steps make 1,024 tokens.
DECOMPOSITIONS: Models = {
    "×".join(map(str, levels)): partial(
        krontime_network,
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

REMOVALS: dict[str, dict[str, Any]] = {
    "linear embedding": {"embedding": "linear"},
    "no attention layers": {"n_layers": 0},
    "no augmentation": {"augment": False},
    "AdamW": {"optimizer": "adamw"},
    "no label smoothing": {"label_smoothing": 0.0},
    "mean pooling": {"pooling": "mean"},
}
GTN_ABLATIONS: Models = {
    f"GTN, {name}": partial(gtn_network, **changes)
    for name, changes in (REMOVALS | {"no tower loss": {"tower_loss": 0.0}}).items()
}
KRONTIME_ABLATIONS: Models = {
    f"KronTime, {name}": partial(krontime_network, **changes) for name, changes in REMOVALS.items()
}

ENCODER_ABLATIONS: Models = {
    **{f"no training, no {view}": partial(without, view) for view in REMOVED},
    "no training, random weights": random_weights,
}

MODELS: Models = {
    "GTN": GTNClassifier,
    "GTN network": gtn_network,
    "GTN, no ridges": partial(GTNClassifier, ridges=False),
    "KronTime, no ridges": partial(KronTimeClassifier, ridges=False),
    "no training": partial(GTNClassifier, max_epochs=0),
    "GTN paper": GTNClassifier.from_paper,
    "KronTime": KronTimeClassifier,
    "KronTime network": krontime_network,
    "KronTime batched": partial(krontime_network, attention="batched"),
    "KronTime full": partial(krontime_network, levels=1),
    "KronTime paper": partial(KronTimeClassifier.from_paper, max_epochs=15),
    "KronTime paper full": partial(KronTimeClassifier.from_paper, max_epochs=15, levels=1),
    "KronTime paper flattened": partial(KronTimeClassifier.from_paper, pooling="flatten"),
    **GTN_VARIANTS,
    **ENCODER_ABLATIONS,
    **DECOMPOSITIONS,
    **GTN_ABLATIONS,
    **KRONTIME_ABLATIONS,
    **PEERS,
}
