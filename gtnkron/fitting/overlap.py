"""Find the cases that are copies of each other, or overlapping windows of one recording."""

import zlib

import numpy as np
from scipy.sparse import coo_array, csr_array

from ..data.panel import Panel

# Two windows overlap if they share this many steps at least, of which so many differ.
STRETCH, VARIETY = 8, 6
# A stretch that occurs in more places than this, on average, is a pattern and no sign of overlap.
MAX_MATCHES = 256


def fingerprints(panel: Panel) -> np.ndarray:
    """Return a checksum of each case, shared by identical ones."""
    prints = np.empty(len(panel), np.uint64)
    for indices in panel.chunks():
        for i, case in zip(indices, panel.read(indices), strict=True):
            values = case[:, : panel.lengths[i]].tobytes()
            prints[i] = zlib.crc32(values) << 32 | zlib.crc32(values[len(values) // 2 :])
    return prints.view(np.int64)


def overlaps(panel: Panel) -> csr_array:
    """Return (cases, cases): the steps by which each case ends in the start of another."""
    shape = (len(panel), len(panel))
    ends = np.zeros((2, len(panel)), np.uint32)
    for indices in panel.chunks():
        x, lengths = _prints(panel.read(indices)), panel.lengths[indices]
        for own, first in zip(ends, (0 * lengths, lengths - STRETCH), strict=True):
            steps = (first[:, None] + np.arange(STRETCH)).clip(0, x.shape[1] - 1)
            stretch = np.take_along_axis(x, steps, 1)
            variety = 1 + np.count_nonzero(np.diff(np.sort(stretch)), 1)
            own[indices] = _stretches(stretch)[:, 0] * (variety >= VARIETY) * (lengths > STRETCH)
    early, step, late = _find(ends[0], panel)
    shared = (panel.lengths[early] - step) * (step > 0)
    if not shared.any():
        return csr_array(shape, dtype=int)
    starts = coo_array((shared, (early, late)), shape).tocsr()
    late, step, early = _find(ends[1], panel)
    # A pair overlaps only if the end of one and the start of the other agree on the steps shared.
    differences = starts - coo_array((step + STRETCH, (early, late)), shape)
    return starts - starts * (differences != 0)


def _find(wanted: np.ndarray, panel: Panel) -> np.ndarray:
    """Return rows of (case, step, owner): where each owner's stretch occurs. Zero is no stretch."""
    prints, owners = np.unique(wanted, return_index=True)
    # A table of the first bits rules most stretches out, far faster than a search would.
    unread = max(32 - 8 - len(prints).bit_length(), 8)
    likely, found = np.zeros(2 ** (32 - unread), bool), [np.empty((3, 0), int)]
    likely[prints[prints > 0] >> unread] = True
    for indices in panel.chunks():
        stretches = _stretches(_prints(panel.read(indices)))
        rows, steps = np.nonzero(likely[stretches >> unread])
        places = np.searchsorted(prints, stretches[rows, steps]).clip(max=len(prints) - 1)
        same = prints[places] == stretches[rows, steps]
        same &= steps + STRETCH <= panel.lengths[indices[rows]]
        if same.sum() <= MAX_MATCHES * len(indices):
            found.append(np.stack([indices[rows], steps, owners[places]])[:, same])
    return np.concatenate(found, 1)


def _prints(x: np.ndarray) -> np.ndarray:
    """Hash each step of (cases, channels, time)."""
    bits = x.astype(np.float32, copy=False).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**32, size=x.shape[1], dtype=np.uint32) | 1
    return np.einsum("c,nct->nt", factors, bits ^ bits >> 15)


def _stretches(prints: np.ndarray) -> np.ndarray:
    """Hash each run of `STRETCH` steps."""
    for lag, factor in ((1, 0x9E3779B1), (2, 0x85EBCA6B), (4, 0xC2B2AE35)):
        prints = prints[:, :-lag] * np.uint32(factor) + prints[:, lag:]
    return prints
