"""Small labelled datasets, drawn at random: all that the pretrained encoder ever sees.

A dataset is a sum of a few signals. Each signal is built from traits, such as a peak's place or a
rhythm's rate, that vary from case to case and may also differ between the classes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..nn.series import interpolate, standardize


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def scale(low: float, high: float) -> float:
    """Draw evenly on a log scale."""
    return low * (high / low) ** uniform(0, 1)


def happens(probability: float) -> bool:
    return uniform(0, 1) < probability


@dataclass(frozen=True)
class Design:
    """The classes of one dataset, and how clearly they differ. Signals are (cases, steps)."""

    labels: Tensor
    n_steps: int
    overlap: float
    """The spread within a class, as a share of the spread between classes."""

    @property
    def time(self) -> Tensor:
        return torch.linspace(0, 1, self.n_steps)

    def by_class(self, *shape: int) -> Tensor:
        return torch.randn(int(self.labels.max()) + 1, *shape)[self.labels]

    def by_case(self, *shape: int) -> Tensor:
        return torch.randn(len(self.labels), *shape)

    def trait(self, spread: float, size: int = 1, telling: float = 0.6) -> Tensor:
        """Return (cases, size) deviations, of which about the share `telling` follow the class."""
        follows = torch.rand(size) < telling
        return spread * (follows * self.by_class(size) + self.overlap * self.by_case(size))

    def filtered(self, white: Tensor, gains: Tensor) -> Tensor:
        return z_scores(torch.fft.irfft(torch.fft.rfft(white) * gains, self.n_steps))

    def colour(self, low: float = 1, high: float = 40) -> Tensor:
        """Return the gains of a filter that passes some number of cycles, from `low` to `high`."""
        cycles = torch.arange(self.n_steps // 2 + 1) / scale(low, high)
        return 1 / (1 + cycles ** uniform(1.2, 4))

    def drift(self, low: float = 1, high: float = 40) -> Tensor:
        return self.filtered(self.by_case(self.n_steps), self.colour(low, high))


def z_scores(x: Tensor) -> Tensor:
    return standardize(x[:, None], None)[0][:, 0]


def read(x: Tensor, time: Tensor) -> Tensor:
    """Read each case at its own times, from 0 to 1."""
    return interpolate(x[:, None], (time.clamp(0, 1) * (x.shape[1] - 1))[:, None])[:, 0]


def curve(d: Design) -> Tensor:
    """A shared smooth curve, which each class changes everywhere or in one stretch."""
    colour = d.colour(1.5, 30)
    change = d.filtered(d.by_class(d.n_steps), colour if happens(0.5) else d.colour(2, 50))
    if happens(0.5):
        centre = (uniform(0, 1) + happens(0.5) * d.by_class(1)) % 1
        change = 2 * change / (1 + ((d.time - centre) / scale(0.02, 0.2)) ** 4)
    own = d.filtered(d.by_case(d.n_steps), colour if happens(0.6) else d.colour())
    x = d.filtered(torch.randn(1, d.n_steps), colour) + scale(0.08, 2) * (change + d.overlap * own)
    if happens(0.4):
        return x
    level, sharpness = uniform(-1, 1), scale(1, 8)
    x = z_scores(x) - level
    bent = [(sharpness * x).tanh(), F.softplus(x, 2 * sharpness), x.abs(), x.clamp(max=3).exp()]
    return bent[int(uniform(0, len(bent)))]


def features(d: Design, profile: Callable[[Tensor], Tensor], width: float) -> Tensor:
    """A sum of copies of `profile`, whose places, widths and heights are traits."""
    count, spread = int(scale(2, 14)), scale(0.08, 0.8)
    widths = width * (0.6 * torch.randn(count) + d.trait(spread * uniform(0, 1), count)).exp()
    places = torch.rand(count) + d.trait(spread * scale(0.01, 0.15), count)
    heights = torch.randn(count) + d.trait(spread * scale(0.3, 1.5), count)
    heights = heights.abs() if happens(0.4) else heights
    return (heights[..., None] * profile((d.time - places[..., None]) / widths[..., None])).sum(1)


def peaks(d: Design) -> Tensor:
    """Like a spectrum or a heartbeat."""
    tails, skew = scale(0.7, 4), happens(0.4) * uniform(-0.9, 0.9)
    return features(
        d, lambda u: (1 + (u + skew * u.abs()) ** 2 / tails) ** -tails, scale(0.005, 0.08)
    )


def steps(d: Design) -> Tensor:
    """Levels that switch, and may then decay."""
    decay = happens(0.4) * scale(0.005, 0.3)
    return features(d, lambda u: u.sigmoid() / (1 + decay * u.clamp(min=0)), scale(0.0007, 0.02))


def shape(d: Design) -> Tensor:
    return z_scores((curve, curve, curve, peaks, peaks, steps)[int(uniform(0, 6))](d))


def bent_time(d: Design) -> Tensor:
    bend = scale(0.001, 0.05) * d.drift(1, 5) + scale(0.001, 0.06) * d.by_case(1)
    return d.time + bend + (d.time - 0.5) * scale(0.003, 0.15) * d.by_case(1)


def gesture(d: Design) -> Tensor:
    """One shape, at a pace that varies."""
    return read(shape(d), bent_time(d))


def rhythm(d: Design) -> Tensor:
    """A shape that repeats, from once (an outline, turned) to every few steps."""
    rate = 1 if happens(0.25) else scale(1.5, 30) * d.trait(scale(0.02, 0.3)).exp()
    phase = happens(0.85) * d.by_case(1)
    strength = (scale(0.02, 0.5) * d.drift(1, 8)).exp()
    return strength * read(shape(d), (rate * bent_time(d) + phase) % 1)


def events(d: Design) -> Tensor:
    """One or two kinds of brief shape, at random places."""
    x = torch.zeros(())
    for _ in range(1 + happens(0.3)):
        motif, width = shape(d), scale(0.03, 0.4) * d.trait(scale(0.02, 0.3)).exp()
        for _ in range(int(scale(1, 5))):
            u = (d.time - torch.rand_like(width) * (1 - width)) / width
            x = x + read(motif, u) * (8 * u * (1 - u)).clamp(0, 1)
    return x


def texture(d: Design) -> Tensor:
    """Noise, steady or in bursts or spikes, through resonances."""
    white = d.by_case(d.n_steps)
    if happens(0.4):
        white = (
            white * (uniform(0.3, 1.5) * d.trait(0.4).exp() * d.drift(2, 100)).clamp(max=5).exp()
        )
    octaves = torch.arange(1, d.n_steps // 2 + 2).log2()
    centres = 2 + 5 * torch.rand(4) + d.trait(scale(0.05, 0.6), 4)
    heights = torch.randn(4) + d.trait(scale(0.2, 1), 4)
    bumps = heights[..., None] / (1 + ((octaves - centres[..., None]) / scale(0.1, 1)) ** 2)
    x = d.filtered(white, d.colour(5, 300) * bumps.sum(1).exp())
    return (x - uniform(-1, 1.5) - d.trait(0.3)).relu() if happens(0.3) else x


def switching(d: Design) -> Tensor:
    """A machine that turns on and off, with a surge as it starts."""
    rate = scale(2, 25) * d.trait(scale(0.1, 0.6)).exp()
    phase = (rate * d.time + d.by_case(1) + scale(0.02, 0.6) * d.drift(2, 15)) % 1
    on = phase < (uniform(-2, 1) + d.trait(scale(0.1, 0.8))).sigmoid()
    surge = (uniform(-1, 2) + d.trait(0.4)) * (-phase / scale(0.02, 0.4)).exp()
    return on * (1 + surge + scale(0.01, 0.3) * texture(d))


SIGNALS = {gesture: 0.42, rhythm: 0.24, events: 0.12, texture: 0.13, switching: 0.09}


def dataset(n_cases: int, n_steps: int) -> tuple[Tensor, Tensor]:
    """Return (cases, 1, steps) series and their classes, drawn from torch's generator."""
    labels = torch.arange(n_cases) % int(scale(2, 13))
    design = Design(labels, n_steps, scale(0.12, 0.8))
    x = scale(0.001, 0.2) * design.drift(10, 1000)
    for i, kind in enumerate(torch.tensor([*SIGNALS.values()]).multinomial(3, True).tolist()):
        if i and happens(0.55):
            continue
        # Later signals may be stronger than the first, and have nothing to do with the class.
        unrelated = replace(design, labels=labels[torch.randperm(n_cases)])
        signal = z_scores([*SIGNALS][kind](unrelated if i and happens(0.5) else design))
        x = x + signal * (scale(0.06, 1.3) if i else 1) * design.trait(scale(0.02, 0.3)).exp()
    if happens(0.08):  # A coarse converter.
        x = (x * scale(2, 20)).round()
    if happens(0.35):  # A short series, stretched as the encoder would.
        few = F.adaptive_avg_pool1d(x, int(scale(16, n_steps / 1.5)))
        x = read(few, design.time.expand_as(x))
    return math.copysign(1, uniform(-1, 1)) * x[:, None], labels
