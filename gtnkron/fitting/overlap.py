"""Find the cases that are copies of each other, or overlapping windows of one recording."""

import zlib

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import coo_array, csr_array

from ..data.panel import Panel

# A stretch is a sign of overlap only if so many of its steps differ.
VARIETY = 6
# A stretch that occurs in more places than this, on average, is a pattern and no sign of overlap.
MAX_MATCHES = 256
# The most that float32 arithmetic changes a value, as a share of its size.
ROUNDING = 1e-6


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
    # Equal values are sought first, since only they show that smooth or coarse windows overlap.
    shared = _overlaps(panel, _Equal())
    if panel.lengths.max() <= _Rescaled.size or np.mean(np.diff(shared.indptr) > 0) > 0.5:
        return shared
    return shared.maximum(_overlaps(panel, _Rescaled(panel)))


class _Equal:
    """Matches stretches of `size` steps that have the same values."""

    size = 8

    def hashes(self, x: np.ndarray) -> np.ndarray:
        """Hash each stretch of (cases, channels, time)."""
        return _runs(_prints(x), (1, 2, 4))

    def describe(self, stretches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mark the stretches too varied to recur by chance, and return what `confirm` needs."""
        variety = 1 + np.count_nonzero(np.diff(np.sort(_prints(stretches))), 1)
        return variety >= VARIETY, np.empty((len(stretches), 0))

    def confirm(
        self, x: np.ndarray, rows: np.ndarray, steps: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """Return whether the stretches at these rows and steps are those that were described."""
        return np.ones(len(rows), bool)


class _Rescaled(_Equal):
    """Matches stretches that are the same but for each channel's gain and offset."""

    size = 16

    def __init__(self, panel: Panel) -> None:
        """Choose the three most irregular channels. The first is hashed, and all are compared."""
        some = next(panel.chunks())[:32]
        middles = _cut(panel.read(some), (panel.lengths[some] - self.size) // 2, self.size)
        self.channels = np.argsort(-_irregularity(middles).mean(0), kind="stable")[:3]

    def hashes(self, x: np.ndarray) -> np.ndarray:
        changes = np.diff(x[:, self.channels[0]])
        sizes = abs(changes)
        # The ratio of neighbouring changes has no gain or offset. Its bins are wide enough to hide
        # rounding, and the 0.37 keeps their borders off the simple fractions that integers give.
        with np.errstate(invalid="ignore"):
            bins = np.fmax(changes[:, 1:] / (sizes[:, 1:] + sizes[:, :-1]) * 64 + 65.37, 0)
        return _runs(bins.astype(np.uint32), (1, 2, 4, 6))

    def describe(self, stretches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Keep each channel's shape, followed by how far a match may differ from it."""
        shapes, errors = _shapes(stretches[:, self.channels])
        irregularity = _irregularity(stretches[:, self.channels[0]])
        allowed = errors + 0.1 * irregularity[:, None, None].clip(max=0.01)
        return irregularity > 0, np.concatenate([shapes, allowed], 2, dtype=np.float32)

    def confirm(
        self, x: np.ndarray, rows: np.ndarray, steps: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        stretches = sliding_window_view(x, self.size, 2)
        shapes, errors = _shapes(stretches[rows[:, None], self.channels, steps[:, None]])
        return (abs(shapes - wanted[..., :-1]) <= wanted[..., -1:] + errors).all((1, 2))


def _overlaps(panel: Panel, matcher: _Equal) -> csr_array:
    shape, size = (len(panel), len(panel)), matcher.size
    early, step, late = _find(panel, matcher, 0 * panel.lengths)
    shared = panel.lengths[early] - step
    if not len(shared):
        return csr_array(shape, dtype=int)
    starts = coo_array((shared * (step > 0), (early, late)), shape).tocsr()
    late, step, early = _find(panel, matcher, panel.lengths - size)
    # A pair overlaps only if the end of one and the start of the other agree on the steps shared.
    differences = starts - coo_array((step + size, (early, late)), shape)
    return starts - starts * (differences != 0)


def _find(panel: Panel, matcher: _Equal, firsts: np.ndarray) -> np.ndarray:
    """Return rows of (case, step, owner): where else each owner's stretch from `firsts` occurs."""
    size, parts, found = matcher.size, [], [np.empty((3, 0), int)]
    for indices in panel.chunks():
        cut = _cut(panel.read(indices), firsts[indices], size)
        is_telling, wanted = matcher.describe(cut)
        is_telling &= panel.lengths[indices] > size
        parts.append([own[is_telling] for own in (indices, matcher.hashes(cut)[:, 0], wanted)])
    owners, prints, wanted = map(np.concatenate, zip(*parts, strict=True))
    prints, first = np.unique(prints, return_index=True)
    owners, wanted = owners[first], wanted[first]
    # A table of the first bits rules most stretches out, far faster than a search would.
    unread = max(32 - 8 - len(prints).bit_length(), 8)
    likely = np.zeros(2 ** (32 - unread), bool)
    likely[prints >> unread] = True
    for indices in panel.chunks():
        if not len(prints) or panel.lengths[indices[0]] < size:
            break
        hashes = matcher.hashes(x := panel.read(indices))
        rows, steps = np.divmod(np.flatnonzero(likely.take(hashes >> unread)), hashes.shape[1])
        places = np.searchsorted(prints, hashes[rows, steps]).clip(max=len(prints) - 1)
        cases = indices[rows]
        same = (prints[places] == hashes[rows, steps]) & (steps + size <= panel.lengths[cases])
        same &= (cases != owners[places]) | (steps != firsts[cases])
        if same.sum() <= MAX_MATCHES * len(indices):
            same[same] = matcher.confirm(x, rows[same], steps[same], wanted[places[same]])
            found.append(np.stack([cases, steps, owners[places]])[:, same])
    cases, _, owners = matches = np.concatenate(found, 1)
    # A stretch that recurs within its own case belongs to a periodic signal.
    return matches[:, ~np.isin(owners, owners[cases == owners])]


def _cut(x: np.ndarray, firsts: np.ndarray, size: int) -> np.ndarray:
    steps = (firsts[:, None] + np.arange(size)).clip(0, x.shape[2] - 1)
    return x[np.arange(len(x))[:, None], :, steps].swapaxes(1, 2)


def _shapes(stretches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return stretches that start at 0 and reach 1 or -1, and their errors. A gap makes all 0."""
    start = stretches[..., :1]
    moved = stretches - start
    reach = abs(moved).max(-1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        shapes, errors = moved / reach, ROUNDING * (1 + abs(start) / reach)
    return np.where(reach > 0, shapes, 0), np.where(reach > 0, errors, 0)


def _irregularity(stretches: np.ndarray) -> np.ndarray:
    """Return how badly three changes predict the next, or 0 if a formula could give the stretch.

    They predict ramps, sines and decays to within rounding. Square waves have too few changes.
    """
    shapes, errors = _shapes(stretches)
    changes = np.diff(shapes).astype(float)
    lagged = sliding_window_view(changes, 4, -1)
    least = np.linalg.eigvalsh(lagged.swapaxes(-1, -2) @ lagged)[..., 0].clip(0) ** 0.5
    variety = 1 + np.count_nonzero(np.diff(np.sort(changes)) > 10 * errors, -1)
    return least * (least > 30 * errors[..., 0]) * (variety >= VARIETY)


def _prints(x: np.ndarray) -> np.ndarray:
    """Hash each step of (cases, channels, time)."""
    bits = x.astype(np.float32, copy=False).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**32, size=x.shape[1], dtype=np.uint32) | 1
    return np.einsum("c,nct->nt", factors, bits ^ bits >> 15)


def _runs(prints: np.ndarray, lags: tuple[int, ...]) -> np.ndarray:
    """Hash each run of `1 + sum(lags)` steps."""
    for lag, factor in zip(lags, (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F), strict=False):
        prints = prints[:, :-lag] * np.uint32(factor) + prints[:, lag:]
    return prints
