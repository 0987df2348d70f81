"""Find how much augmentation the labels can bear.

A shift erases a label that lies in timing, and a gain one that lies in amplitude. So each change
is tried on a sample of the training data, and weakened until classes that some plain statistic
told apart before can still be told apart by one.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..nn.series import interpolate, resample, standardize, step_counts
from ..nn.spectral import Spectrum
from .augmenting import Change, Padded, augment

# Strengths to try, each with the harm that it may do: the rise in the error between a class and
# its most affected rival, averaged over the classes. Full strength is worth a little harm. Labels
# that cannot bear it do depend on what is changed, and get a stricter bound.
TRIALS = {1.0: 0.14, 0.5: 0.05, 0.25: 0.05, 0.1: 0.05}
# A difference counts from this many standard errors, which the best of many statistics needs.
SIGNIFICANT = 6


def harmless_strengths(
    changes: Sequence[Change], sample: Sequence[Padded], labels: Tensor
) -> list[tuple[Change, float]]:
    """Pair each change with the greatest strength at which it, after the others, is harmless."""
    members = F.one_hot(labels.cpu().unique(return_inverse=True)[1]).T.float()

    def separation(trial: list[tuple[Change, float]]) -> Tensor:
        rows = [_statistics(*augment(x, lengths, trial)) for x, lengths in sample]
        return _separation(torch.cat(rows).cpu(), members)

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


def _statistics(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Describe each channel by its level, extremes, outline, envelope, some steps and spectrum."""
    scores, level = standardize(x, lengths)
    counts = step_counts(x, lengths)
    spectra = Spectrum(128, 128, 48).to(x)(scores).unflatten(2, (x.shape[1], -1))
    parts = [
        level,
        scores.amax(2, keepdim=True),
        scores.amin(2, keepdim=True),
        resample(scores, lengths, 16),
        resample(scores.abs(), lengths, 16),
        interpolate(scores, (torch.linspace(0, 1, 16, device=x.device) * (counts - 1)).round()),
        spectra.logsumexp(1) - counts.log(),
    ]
    return torch.cat(parts, 2).flatten(1)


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
