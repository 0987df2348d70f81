"""Which closed-form head a model gets, and how it divides the work with the networks."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..data.panel import Panel
from ..model.features import EncoderFeatures, KernelFeatures, ProbeFeatures
from ..model.scaling import Scaler
from ..tasks import Task
from .defaults import FEW_CASES, Params


def check_trainable(params: Params, pretrained: bool) -> None:
    if params["max_epochs"] == 0 and not pretrained:
        raise ValueError(
            "max_epochs=0 would train nothing without the pretrained encoder. Raise max_epochs, "
            "or fit afresh with pretrained=True where the estimator has it."
        )


def probe_features(
    params: Params, task: Task, panel: Panel, scaler: Scaler
) -> ProbeFeatures | None:
    """Take the pretrained encoder where it is affordable, and else the far cheaper summary."""
    pretrained, length = params.get("pretrained", False), panel.lengths.mean()
    if not pretrained:
        return None
    if params["max_epochs"] == 0:
        return EncoderFeatures.adapted(panel, scaler)
    if pretrained == "auto":
        if panel.n_channels > 64:
            return None
        n_series = min(len(panel), FEW_CASES) * panel.n_channels
        # The encoder stretches short series, so they cost as much as those of 128 steps.
        if length >= 4096 or (n_series > 5000 and n_series * max(length, 128) > 2**21):
            # On few cases, the summary gives coarser numbers than a regressor's network alone.
            coarse = task.memorises and len(panel) <= FEW_CASES
            return None if coarse else KernelFeatures.adapted(panel, scaler)
    return EncoderFeatures.adapted(panel, scaler, FEW_CASES)


@dataclass(frozen=True)
class Division:
    """How a probe and the networks divide the work."""

    probe_share: float = 0.0
    """The probe's weight in the outputs, where the networks have the rest."""
    effort: float = 1.0
    """The share of its usual gradient steps that a network takes."""
    slack: float = 0.0
    """Added to the harm that an augmentation may do at full strength."""


def divide(task: Task, panel: Panel, embedding: str, pretrained: bool, loss: float) -> Division:
    """Give the networks less to do as the probe's held-out `loss` falls from chance, which is 1."""
    few, trust = len(panel) <= FEW_CASES, min(max((1 - loss) / 0.3, 0), 1)
    if pretrained and few:
        if task.memorises:
            return Division(0.6, min(0.35 + loss, 0.6))
        usual = 0.65 if panel.n_channels == 1 else 0.45  # Only a network sees channels together.
        return Division(usual * max(trust, 0.5), min(0.35 + loss, 1))
    if task.memorises:  # A weak probe hardly changes a class, but draws every number to the mean.
        return Division(0.3 * max(1 - 2 * loss, 0))
    if few and embedding == "spectral":
        # The summary is blind to timing, so the more it explains, the less a shift can hide.
        return Division(0.5 * trust, 1 - 0.68 * trust, min(max(0.12 - 0.4 * loss, -0.04), 0.06))
    return Division(0.45 * trust, 1 - 0.2 * trust) if pretrained else Division(0.3 * trust)


def needs_full_effort(pretrained: bool, strengths: Mapping[str, float]) -> bool:
    """Labels that cannot bear a shift lie in timing, which the summary leaves to the network."""
    return not pretrained and strengths.get("shift", 1) < 0.5
