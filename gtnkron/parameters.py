"""The values that each parameter may take."""

import math
import os
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.frozen import FrozenEstimator

from .training.augmenting import AUGMENTATIONS
from .training.callbacks import SCHEDULES
from .training.net import PRECISIONS
from .training.optimizers import OPTIMIZERS


class Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]

    def __or__(self, other: Rule) -> Rule:
        return Rule(f"{self.wanted} or {other.wanted}", lambda v: self.holds(v) or other.holds(v))


def one_of(*options: str | None) -> Rule:
    wanted = " or ".join(map(repr, options))
    return Rule(wanted, lambda v: isinstance(v, str | None) and v in options)


def number(wanted: str, holds: Callable[[Any], bool], kind: type = Real) -> Rule:
    return Rule(wanted, lambda v: isinstance(v, kind) and not isinstance(v, bool) and holds(v))


def instance(wanted: str, *kinds: type) -> Rule:
    return Rule(wanted, lambda v: isinstance(v, kinds))


def is_source(pretrained: Any) -> bool:
    """Whether the parameter names a model of the user's."""
    return isinstance(pretrained, str | os.PathLike | FrozenEstimator) and pretrained != "auto"


AUTO, NONE = one_of("auto"), one_of(None)
FLAG = instance("True or False", bool, np.bool_)
COUNT = number("a positive integer", lambda v: v >= 1, Integral)
WHOLE = number("an integer of 0 or more", lambda v: v >= 0, Integral)
AMOUNT = number("a number of 0 or more", lambda v: 0 <= v < math.inf)
SHARE = number("a number in [0, 1)", lambda v: 0 <= v < 1)
SIZES = Rule(
    "a tuple of positive integers",
    lambda v: isinstance(v, tuple | list) and len(v) > 0 and all(map(COUNT.holds, v)),
)
WEIGHTS = Rule(
    "a dict from classes to weights of 0 or more",
    lambda v: isinstance(v, Mapping) and all(map(AMOUNT.holds, v.values())),
)
MISSING = number("a number", lambda v: True) | Rule("pd.NA", lambda v: v is pd.NA)
ALL_MISSING = Rule(
    "a list of those",
    lambda v: isinstance(v, tuple | list | np.ndarray) and all(map(MISSING.holds, v)),
)

RULES = {
    "d_model": COUNT,
    "n_heads": COUNT,
    "n_layers": WHOLE,
    "d_ff": COUNT,
    "dropout": SHARE,
    "embedding": one_of("auto", "texture", "conv", "spectral", "linear", "causal"),
    "norm": one_of("pre", "post", "batch"),
    "pooling": one_of("meanmax", "mean", "flatten"),
    "towers": one_of("both", "step", "channel"),
    "merge": one_of("gate", "concat"),
    "mask": one_of(None, "step", "channel", "both"),
    "d_head": NONE | COUNT,
    "tower_loss": AMOUNT,
    "patch_size": AUTO | COUNT,
    "stride": AUTO | COUNT,
    "context": AUTO | number("an integer of 2 or more", lambda v: v >= 2, Integral),
    "lookahead": WHOLE,
    "channel_mixing": FLAG,
    "channel_levels": NONE | SIZES,
    "levels": AUTO | number("a count from 1 to 20", lambda v: 1 <= v <= 20, Integral) | SIZES,
    "attention": one_of("batched", "shared"),
    "optimizer": one_of(*OPTIMIZERS),
    "learning_rate": number("a positive number", lambda v: 0 < v < math.inf),
    "lr_schedule": one_of(*SCHEDULES),
    "weight_decay": AMOUNT,
    "label_smoothing": SHARE,
    "batch_size": AUTO | COUNT,
    "max_epochs": AUTO | WHOLE,
    "ridges": AUTO | FLAG,
    "pretrained": AUTO | FLAG | Rule("a path, or a fitted model in FrozenEstimator", is_source),
    "augment": FLAG | one_of(*AUGMENTATIONS),
    "scale": FLAG | one_of("case"),
    "missing_values": NONE | MISSING | ALL_MISSING,
    "class_weight": one_of(None, "balanced") | WEIGHTS,
    "n_estimators": COUNT,
    "warm_start": FLAG,
    "early_stopping": FLAG,
    "validation_fraction": AUTO | SHARE,
    "n_iter_no_change": COUNT,
    "checkpoint": one_of("auto", "last", "train_loss", "valid_loss"),
    "device": instance("a name such as 'cpu' or 'cuda'", str, torch.device),
    "precision": one_of(*PRECISIONS),
    "callbacks": NONE | instance("a list of skorch callbacks", list, tuple),
    "random_state": NONE | WHOLE | instance("a numpy RandomState", np.random.RandomState),
    "verbose": FLAG | WHOLE,
}


def check_params(params: Mapping[str, Any]) -> None:
    for name, rule in RULES.items():
        if name in params and not rule.holds(params[name]):
            raise ValueError(f"{name} must be {rule.wanted}; got {params[name]!r}.")
