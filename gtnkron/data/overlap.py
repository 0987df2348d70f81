"""Measure how far cases are overlapping windows of the same recordings."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .panel import Panel

# Stretches of this many steps are compared, and about this many of them are kept to count.
STRETCH, KEPT = 8, 10**6


def repetition(panel: Panel) -> float:
    """Return how often a stretch of data occurs on average: 1 if no two cases share one."""
    if panel.lengths.min() < STRETCH:
        return 1.0
    rng, prints = np.random.default_rng(0), []
    channels, steps = (rng.integers(2**63, size=n, dtype="u8") for n in (panel.n_channels, STRETCH))
    for indices in panel.chunks():
        bits = panel.read(indices).astype(np.float32).view("u4").astype("u8")
        stretches = sliding_window_view(channels @ bits, STRETCH, 1)
        inside = np.arange(stretches.shape[1]) + STRETCH <= panel.lengths[indices, None]
        # Flat stretches, and those of a few levels, repeat by chance.
        varied = (stretches[..., 1:] != stretches[..., :-1]).all(2)
        own = (stretches @ steps)[inside & varied]
        prints.append(own[(own >> 32) % (1 + int(panel.lengths.sum()) // KEPT) == 0])
    kept = np.concatenate(prints)
    return len(kept) / len(np.unique(kept)) if len(kept) > len(panel) else 1.0
