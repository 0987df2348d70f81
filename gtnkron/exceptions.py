"""The package's own category of warning."""

import warnings

import numpy as np


class UnusableInputWarning(UserWarning):
    """A case, or a channel of one, was set aside as a fault.

    To refuse such input, call ``warnings.simplefilter("error", UnusableInputWarning)``.
    """


def warn_unusable(usable: np.ndarray, faulty: np.ndarray, outcome: str) -> None:
    """Name the cases that have no usable channel, and those that had a channel set aside."""
    messages = {
        f"get {outcome}, since every channel is missing, stuck, or far stronger or weaker than "
        "in any training case. Check the units, the offsets and the sensors.": ~usable,
        "have a channel that is stuck at one value. It is treated as missing.": usable & faulty,
    }
    for message, marked in messages.items():
        if cases := np.flatnonzero(marked).tolist():
            warnings.warn(f"{name_cases(cases)} {message}", UnusableInputWarning, stacklevel=4)


def name_cases(cases: list[int]) -> str:
    more = f" and {len(cases) - 20:,} more" if len(cases) > 20 else ""
    return f"Cases {cases[:20]}{more}"
