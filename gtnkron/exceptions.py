"""The package's own category of warning."""

import warnings
from collections.abc import Sequence

import numpy as np


class UnusableInputWarning(UserWarning):
    """A case, or a channel or a static entry of one, was set aside.

    To refuse such input, call ``warnings.simplefilter("error", UnusableInputWarning)``.
    """


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into the package."""
    package = __file__.removesuffix("exceptions.py")
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(package,))


def warn_unusable(
    usable: np.ndarray, faulty: np.ndarray, names: Sequence[str] | None, outcome: str
) -> None:
    """Name the cases that have no usable channel, and the (cases, channels) that are `faulty`."""
    faulty = faulty & usable[:, None]
    messages = {
        f"get {outcome}, since every channel is missing, stuck, or far stronger or weaker than "
        "in any training case. Check the units, the offsets and the sensors.": ~usable,
        "have a channel that is stuck at one value. It is treated as missing."
        + name_faulty(faulty, names): faulty.any(1),
    }
    for message, marked in messages.items():
        if cases := np.flatnonzero(marked).tolist():
            warn(f"{name_cases(cases)} {message}", UnusableInputWarning)


def name_faulty(faulty: np.ndarray, names: Sequence[str] | None) -> str:
    """Return a sentence that names the columns of `faulty` in which anything is marked."""
    channels = [names[i] if names else i for i in np.flatnonzero(faulty.any(0)).tolist()]
    return f" Check the channels {channels}." if channels else ""


def name_cases(cases: list[int]) -> str:
    more = f" and {len(cases) - 20:,} more" if len(cases) > 20 else ""
    return f"Cases {cases[:20]}{more}"
