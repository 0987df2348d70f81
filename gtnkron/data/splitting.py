"""Hold out validation cases without taking any class out of training."""

import numpy as np
import pandas as pd


def hold_out(
    codes: np.ndarray, groups: np.ndarray | None, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask of about `fraction` of the cases.

    Whole groups are held out, or without groups a share of each class. scikit-learn's splitters
    refuse a class with one case, or let it leave the training side.
    """
    wanted = max(1, round(fraction * len(codes)))
    held = np.zeros(len(codes), bool)
    if groups is None:
        shuffled = pd.Series(codes).iloc[rng.permutation(len(codes))]
        rank, size = shuffled.groupby(shuffled).cumcount(), np.bincount(codes)[shuffled]
        share = ((rank + 0.5) / size)[rank < size - 1]
        held[share.nsmallest(wanted).index] = True
    else:
        left = np.bincount(codes)
        members = list(pd.Series(groups).groupby(groups).indices.values())
        for group in rng.permutation(len(members)):
            taken = np.bincount(codes[members[group]], minlength=len(left))
            if (left > taken)[taken > 0].all():
                held[members[group]], left = True, left - taken
                wanted -= taken.sum()
            if wanted <= 0:
                break
    if not held.any():
        unit = "case" if groups is None else "group"
        raise ValueError(
            f"No {unit} can be held out for validation without taking a whole class out of "
            "training. Pass X_val and y_val, or set early_stopping=False and checkpoint='last'."
        )
    return held
