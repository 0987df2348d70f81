"""Choose a label for each step, without runs that are far shorter than any in training."""

import numpy as np

from ..inputs.recordings import runs
from ..tasks import Segmentation

# A run is brief if its class's shortest segment in training was this many times as long.
FAR_SHORTER = 3
# A brief run stays if its log odds over its neighbour sum to this times the limit of brief runs.
LOG_ODDS = 2


def smoothed_codes(
    probabilities: np.ndarray, task: Segmentation, before: int | None = None, ends: bool = True
) -> np.ndarray:
    """Return the most probable classes, after brief runs have joined their likelier neighbours.

    A brief run stays if it spans two tokens and its evidence is strong, since the durations in
    training may belong to a script. A run joins only a longer neighbour, so the gap between two
    brief events stays.

    In a stream, `before` is the class of the step before these, and `ends` is False while the last
    run may go on.
    """
    codes = probabilities.argmax(1)
    if not task.shortest or (codes == (codes[0] if before is None else before)).all():
        return codes
    limits = np.array(task.shortest) / FAR_SHORTER
    needed = LOG_ODDS * limits.clip(max=task.hop)
    while True:
        edges = runs(codes)
        labels, sizes = codes[edges[:-1]], np.diff(edges).astype(float)
        if before == labels[0]:
            sizes[0] = np.inf
        if not ends:
            sizes[-1] = np.inf
        brief, changed = np.flatnonzero(sizes < limits[labels]), -2
        # After this, run i is at i + 1, between its neighbours.
        labels = np.concatenate([[before or 0], labels, [0]])
        sizes = np.concatenate([[0 if before is None else np.inf], sizes, [0]])
        for i in brief.tolist():
            own, size, span = labels[i + 1], sizes[i + 1], slice(edges[i], edges[i + 1])
            longer = [labels[j] for j in (i, i + 2) if sizes[j] >= size]
            if not longer or i == changed + 1:  # The next pass measures the changed neighbour.
                continue
            logs = np.log(probabilities[span].clip(min=1e-6)).sum(0)
            best = longer[logs[longer].argmax()]
            if size < 2 * task.stride or logs[own] - logs[best] < needed[own]:
                codes[span], changed = best, i
        if changed < 0:
            return codes
