"""Choose a label for each step, without runs that are too brief to be believed."""

from collections.abc import Sequence

import numpy as np

from ..inputs.recordings import runs

# A run is in doubt if its class's shortest segment in training was this many times as long.
FAR_SHORTER = 3
# It stays all the same if its mean probability is this high.
SURE = 0.9


def steady_codes(
    probabilities: np.ndarray, shortest: Sequence[int], before: int | None = None, ends: bool = True
) -> np.ndarray:
    """Return the most probable classes, after each doubtful run has joined a longer neighbour.

    Only a longer neighbour takes a run, so two brief events never swallow the gap between them.
    In a stream, `before` is the class of the step before these, and the last run may go on, which
    `ends=False` says.
    """
    codes = probabilities.argmax(1)
    if not len(shortest) or (codes == (codes[0] if before is None else before)).all():
        return codes
    least = np.asarray(shortest) / FAR_SHORTER
    while True:
        edges = runs(codes)
        labels, sizes = codes[edges[:-1]], np.diff(edges).astype(float)
        own = np.take_along_axis(probabilities, codes[:, None], 1)[:, 0]
        sure = np.add.reduceat(own, edges[:-1], dtype=float) >= SURE * sizes
        if before == labels[0]:
            sizes[0] = np.inf
        if not ends:
            sizes[-1] = np.inf
        doubtful = (sizes < least[labels]) & ~sure
        # The neighbours of run i are at i and i + 2.
        labels = np.concatenate([[before or 0], labels, [0]])
        sizes = np.concatenate([[0 if before is None else np.inf], sizes, [0]])
        changed = -2
        for i in np.flatnonzero(doubtful):
            longer = [labels[j] for j in (i, i + 2) if sizes[j] >= sizes[i + 1]]
            if longer and i > changed + 1:  # A run whose neighbour changed is measured again.
                span = slice(edges[i], edges[i + 1])
                codes[span], changed = longer[probabilities[span, longer].sum(0).argmax()], i
        if changed < 0:
            return codes
