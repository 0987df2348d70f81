"""Find how much augmentation the labels can bear.

A shift erases a label that lies in timing, and a gain one that lies in amplitude. So each change
is tried on a sample of the training data, and weakened until classes that some plain statistic
told apart before can still be told apart by one. A label may lie in a contrast, such as one
channel's level against another's, so the scores of ridge regressions count as statistics too.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..linear import Ridge
from ..nn.series import interpolate, resample, standardize, step_counts
from ..nn.spectral import Spectrum
from .augmenting import Batch, Change, augment

# Strengths to try, each with the harm that it may do: the rise in the error between a class and
# its most affected rival, averaged over the classes. Full strength is worth a little harm. Labels
# that cannot bear it do depend on what is changed, and get a stricter bound.
TRIALS = {1.0: 0.14, 0.5: 0.05, 0.25: 0.05, 0.1: 0.05}
# A difference counts from this many standard errors, which the best of many statistics needs.
SIGNIFICANT = 6


def harmless_strengths(
    changes: Sequence[Change], sample: Sequence[Batch]
) -> list[tuple[Change, float]]:
    """Pair each change with the greatest strength at which it, after the others, is harmless.

    The sample's targets are classes.
    """
    labels = torch.cat([batch.targets for batch in sample]).cpu()
    members = F.one_hot(labels.unique(return_inverse=True)[1]).T.float()

    def separation(trial: list[tuple[Change, float]]) -> Tensor:
        changed = [augment(batch, trial) for batch in sample]
        rows = [_statistics(batch.x, batch.lengths) for batch in changed]
        levels, shapes, times = (torch.cat(kind).cpu() for kind in zip(*rows, strict=True))
        contrasts = [_contrasts(kind, members) for kind in (levels, times)]
        return _separation(torch.cat([levels, shapes, *contrasts], 1), members)

    before, counts = separation([]), members.sum(1)
    significant = SIGNIFICANT * (1 / counts + 1 / counts[:, None]).sqrt()
    clear, well_sampled = before > significant, torch.minimum(counts, counts[:, None]) >= 5

    def harm(trial: list[tuple[Change, float]]) -> float:
        if not clear.any():
            return 0.0
        after = separation(trial)
        # Among many classes, one pair that is erased outright would be lost in the average.
        if (clear & well_sampled & (after < significant) & (after < before / 4)).any():
            return 1.0
        rise = torch.special.ndtr(before / 2) - torch.special.ndtr(after / 2)
        return float((clear * rise).amax(1).mean())

    chosen: list[tuple[Change, float]] = []
    so_far = 0.0
    for change in changes:
        for strength, bound in TRIALS.items():
            if (total := harm([*chosen, (change, strength)])) <= so_far + bound:
                chosen, so_far = [*chosen, (change, strength)], total
                break
        else:
            chosen.append((change, 0.0))
    return chosen


def _statistics(x: Tensor, lengths: Tensor | None) -> list[Tensor]:
    """Describe the channels by their levels, by their shapes, and by when each band is strong."""
    scores, level = standardize(x, lengths)
    counts = step_counts(x, lengths)
    spectra = Spectrum(128, 128, 48).to(x)(scores).unflatten(2, (x.shape[1], -1))
    shapes = [
        scores.amax(2, keepdim=True),
        scores.amin(2, keepdim=True),
        resample(scores, lengths, 16),
        resample(scores.abs(), lengths, 16),
        interpolate(scores, (torch.linspace(0, 1, 16, device=x.device) * (counts - 1)).round()),
        spectra.logsumexp(1) - counts.log(),
    ]
    peaks = (4 * spectra.unflatten(3, (-1, 3)).logsumexp(4)).softmax(1)
    time = (torch.arange(peaks.shape[1], device=x.device)[:, None] + 0.5) * 128 / counts
    moments = (peaks * time[..., None]).sum(1)
    return [level.flatten(1), torch.cat(shapes, 2).flatten(1), moments.flatten(1)]


def _contrasts(statistics: Tensor, members: Tensor) -> Tensor:
    """Return each case's score for each class, from a ridge regression on the other cases."""
    spread, center = torch.std_mean(statistics, 0, correction=0)
    return Ridge((statistics - center) / (spread + 1e-3), members.T).held_out.float()


def _separation(statistics: Tensor, members: Tensor) -> Tensor:
    """Return (classes, classes): the widest gap between two means, in standard deviations."""
    counts = members.sum(1, keepdim=True)
    means = members @ statistics / counts
    squares = members @ (statistics - members.T @ means).square()
    pooled = squares.sum(0) / (counts - 1).sum().clamp(min=1)
    variances = (squares + 4 * pooled) / (counts + 3) + 1e-4  # Small classes lean on the others.
    gaps = [
        ((means - mean).abs() / ((variances + variance) / 2).sqrt()).amax(1)
        for mean, variance in zip(means, variances, strict=True)
    ]
    return torch.stack(gaps)
