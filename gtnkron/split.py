"""Find the cases that must be held out together: copies, and windows that overlap."""

import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from .data.labelled import N_FOLDS, Labelled
from .data.panel import Panel

# Two cases overlap if they share a stretch of STRETCH steps, of which at least VARIETY differ.
STRETCH, VARIETY = 8, 6
# A stretch that occurs in more places than this, on average, is a pattern and no sign of overlap.
MAX_MATCHES = 256


def with_groups(data: Labelled) -> Labelled:
    """Measure how much the cases repeat each other and, unless they have groups, group them so."""
    twins = pd.factorize(_checksums(data.panel))[0]
    distinct = data[np.unique(twins, return_index=True)[1]]
    shared, lengths = _overlaps(distinct.panel), distinct.panel.lengths
    n_new_steps = max(lengths.max(), (lengths - shared.max(1).toarray().ravel()).sum())
    data = replace(data, repetition=float(lengths.sum() / n_new_steps) * len(data) / len(distinct))
    if np.ptp(data.groups):
        return data
    groups, is_separate = _cut_recordings(shared + shared.T, distinct.classes)
    return replace(data, groups=groups[twins], is_separate=is_separate[twins])


def _cut_recordings(links: csr_array, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups of linked windows, and which windows have no link to another group.

    A recording that holds most of a class cannot be held out whole, so it is cut along time.
    """
    n_groups, groups = connected_components(links, directed=False)
    table = pd.DataFrame({"group": groups, "class": classes}).value_counts().reset_index()
    is_large = table["count"] > np.maximum(np.bincount(classes)[table["class"]] / 2, 1)
    for i, group in enumerate(table["group"][is_large].unique()):
        own = np.flatnonzero(groups == group)
        in_time = own[reverse_cuthill_mckee(links[own][:, own], symmetric_mode=True)]
        groups[in_time] = n_groups + N_FOLDS * i + N_FOLDS * np.arange(len(own)) // len(own)
    first, second = links.nonzero()
    return groups, np.bincount(first[groups[first] != groups[second]], minlength=len(groups)) == 0


def _checksums(panel: Panel) -> np.ndarray:
    """Return a checksum of each case, shared by identical ones."""
    prints = np.empty(len(panel), np.uint64)
    for indices in panel.chunks():
        for i, case in zip(indices, panel.read(indices), strict=True):
            values = case[:, : panel.lengths[i]].tobytes()
            prints[i] = zlib.crc32(values) << 32 | zlib.crc32(values[len(values) // 2 :])
    return prints.view(np.int64)


def _overlaps(panel: Panel) -> csr_array:
    """Return (cases, cases): the steps by which each case ends in the start of another."""
    shape = len(panel), len(panel)
    early, step, late = _find(panel, 0 * panel.lengths)
    if not len(step):
        return csr_array(shape, dtype=int)
    starts = coo_array(((panel.lengths[early] - step) * (step > 0), (early, late)), shape).tocsr()
    late, step, early = _find(panel, panel.lengths - STRETCH)
    # A pair overlaps only if the end of one and the start of the other agree on the steps shared.
    differences = starts - coo_array((step + STRETCH, (early, late)), shape)
    return starts - starts * (differences != 0)


def _find(panel: Panel, firsts: np.ndarray) -> np.ndarray:
    """Return rows of (case, step, owner): where else each owner's stretch from `firsts` occurs."""
    wanted, owners = _telling_stretches(panel, firsts)
    found = [np.empty((3, 0), int)]
    for indices in panel.chunks():
        if not len(wanted) or panel.lengths[indices[0]] < STRETCH:
            break
        hashes = _hash_stretches(_hash_steps(panel.read(indices)))
        places = wanted.get_indexer(hashes.ravel()).reshape(hashes.shape)
        rows, steps = np.nonzero(places >= 0)
        cases, own = indices[rows], owners[places[rows, steps]]
        counted = steps + STRETCH <= panel.lengths[cases]
        counted &= (cases != own) | (steps != firsts[cases])
        if counted.sum() <= MAX_MATCHES * len(indices):
            found.append(np.stack([cases, steps, own])[:, counted])
    cases, _, owners = matches = np.concatenate(found, 1)
    # A stretch that recurs within its own case belongs to a periodic signal.
    return matches[:, ~np.isin(owners, owners[cases == owners])]


def _telling_stretches(panel: Panel, firsts: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    """Return the hashes and the cases of the stretches that are too varied to recur by chance."""
    steps = np.empty((len(panel), STRETCH), np.uint32)
    for indices in panel.chunks():
        x = panel.read(indices)
        places = (firsts[indices, None, None] + np.arange(STRETCH)).clip(0, x.shape[2] - 1)
        steps[indices] = _hash_steps(np.take_along_axis(x, places, 2))
    variety = 1 + np.count_nonzero(np.diff(np.sort(steps)), 1)
    (owners,) = np.nonzero((variety >= VARIETY) & (panel.lengths > STRETCH))
    hashes, first = np.unique(_hash_stretches(steps[owners])[:, 0], return_index=True)
    return pd.Index(hashes), owners[first]


def _hash_steps(x: np.ndarray) -> np.ndarray:
    """Hash each step of (cases, channels, time)."""
    bits = x.astype(np.float32, copy=False).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**32, size=x.shape[1], dtype=np.uint32) | 1
    return np.einsum("c,nct->nt", factors, bits ^ bits >> 15)


def _hash_stretches(hashes: np.ndarray) -> np.ndarray:
    """From the hashes of steps, return those of each run of eight, by doubling the run."""
    for lag, factor in ((1, 0x9E3779B1), (2, 0x85EBCA6B), (4, 0xC2B2AE35)):
        hashes = hashes[:, :-lag] * np.uint32(factor) + hashes[:, lag:]
    return hashes
