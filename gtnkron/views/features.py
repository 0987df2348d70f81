"""Views as standardised features: what the ridges, `novelty` and `SeriesEncoder` read."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data import memory
from ..data.panel import Panel
from ..nn.backbone import BackboneConfig
from ..nn.layers import linear
from ..nn.patches import CLIP
from ..nn.series import zero_steps
from ..preprocessing.scaling import Scaler, map_cases
from ..preprocessing.screen import Screened
from ..views import VIEWS, View
from ..views.encoder import Texture
from .plain import Summary

# No view that blends its channels reads more streams than this.
N_AXES = 64


Table = Mapping[str, Tensor]
"""The features of some cases, by view."""


class Features(nn.Module):
    """One view of the channels, standardised."""

    blend: Tensor | None
    """(streams, channels), if there are more channels than the view reads."""
    imputed: Tensor
    """(streams, 1): whether a lost stream's features are their training means. They are not if
    training lost it too, since that may tell the target."""
    center: Tensor
    spread: Tensor

    def __init__(self, view: View, n_channels: int) -> None:
        super().__init__()
        self.view, self.width, blended = view, view.width, view.n_streams < n_channels
        self.register_buffer("blend", torch.zeros(view.n_streams, n_channels) if blended else None)
        self.register_buffer("imputed", torch.ones(view.n_streams, 1, dtype=torch.bool))
        self.register_buffer("center", torch.zeros(view.width))
        self.register_buffer("spread", torch.ones(view.width))

    def fit_view(self, sample: Sequence[Screened], axes: Tensor, lost: Tensor) -> None:
        """`axes` are the channels' principal axes. `lost` marks those that each case lacks."""
        if self.blend is not None:
            self.blend[: len(axes)] = axes[: len(self.blend)]
        else:
            self.imputed[:] = lost.sum(0) < 2
        self.view.fit([(self._streams(batch), batch.lengths) for batch in sample])

    def fit(self, raw: Tensor) -> Tensor:
        """Learn the means and deviations of the training cases, and return their features."""
        mean = torch.nanmean if raw.sum().isnan() else torch.mean
        self.center = mean(raw, 0).nan_to_num()
        self.spread = mean((raw - self.center).square_(), 0).nan_to_num().sqrt() + 1e-3
        return self.transform(raw)

    def forward(self, batch: Screened) -> Tensor:
        return self.transform(self.raw(batch))

    def raw(self, batch: Screened) -> Tensor:
        if isinstance(self.view, Static):  # A pretrained model's own columns are unknown.
            return self.center.expand(len(batch.x), -1) if batch.static is None else batch.static
        known = {Texture: [batch.texture], Summary: [batch.held]}.get(type(self.view), [])
        values = self.view(self._streams(batch), batch.lengths, *known)
        if batch.lost is not None and self.blend is None:
            lost = batch.lost & self.imputed
            values = values.masked_fill(
                lost if values.shape[1] > 1 else lost.any(1, keepdim=True), math.nan
            )
        if batch.static is not None and batch.empty is not None:
            values = values.masked_fill(batch.empty[:, None, None], math.nan)
        return values.flatten(1)

    def transform(self, raw: Tensor) -> Tensor:
        return (raw - self.center).div_(self.spread).clamp_(-CLIP, CLIP).nan_to_num_()

    def _streams(self, batch: Screened) -> Tensor:
        x = zero_steps(batch.x, batch.lengths)
        return x if self.blend is None else self.blend @ x


class Static(View):
    """The encoded static columns, which come with the batch."""

    def __init__(self, n_streams: int, width: int) -> None:
        super().__init__(n_streams, width=width)
        self.width = width


class FeatureSet(nn.ModuleDict):
    """The features of several views, by name."""

    @classmethod
    def for_data(cls, names: Container[str], panel: Panel, n_cases: int) -> Self:
        """Return these views, sized for so many of these cases but not yet fitted."""
        features, length = cls(), int(np.median(panel.lengths))
        for name in filter(names.__contains__, VIEWS):
            n_streams = min(panel.n_channels, VIEWS[name].max_streams)
            if (view := VIEWS[name].for_data(n_cases, n_streams, length)) is not None:
                features[name] = Features(view, panel.n_channels)
        return features

    @classmethod
    def from_settings(
        cls, settings: Mapping[str, Any], n_channels: int, kinds: Mapping[str, type[View]] = VIEWS
    ) -> Self:
        return cls({name: Features(kinds[name](**s), n_channels) for name, s in settings.items()})

    @property
    def by_name(self) -> dict[str, Any]:
        return dict(self.items())

    @property
    def settings(self) -> dict[str, Any]:
        return {name: part.view.settings for name, part in self.by_name.items()}

    @property
    def widths(self) -> dict[str, int]:
        return {name: part.width for name, part in self.by_name.items()}

    @property
    def views(self) -> list[View]:
        return [part.view for part in self.by_name.values()]

    @property
    def patch_texture(self) -> Texture | None:
        """The texture view, if it is pooled by patch."""
        view = self.by_name["texture"].view if "texture" in self else None
        return view if view and view.stride else None

    def pool_by_patch(self, design: BackboneConfig) -> None:
        """Before `fit`, pool the texture view by the patches of a network that can read it."""
        if "texture" in self and design.embedding == "texture" and design.pooling != "flatten":
            view = self.by_name["texture"].view
            if (view.n_streams, view.dilations) == (design.n_channels, design.dilations):
                view = Texture(view.n_streams, view.dilations, design.stride)
                self["texture"] = Features(view, design.n_channels)

    def only(self, names: Container[str]) -> Self:
        return type(self)({name: part for name, part in self.items() if name in names})

    def forward(self, batch: Screened, names: Container[str]) -> dict[str, Tensor]:
        return {name: part(batch) for name, part in self.items() if name in names}

    @torch.no_grad()
    def fit(self, panel: Panel, scaler: Scaler) -> dict[str, Tensor]:
        """Fit every view to these cases, and return their features."""
        if not self:
            return {}
        memory.check_views(self.views, panel, scaler.device)
        largest = max(view.activations(math.ceil(panel.lengths.mean())) for view in self.views)
        size = np.clip(memory.BATCH_FLOATS // largest, 4, 32)
        some = panel if panel.is_empty.all() else panel[~panel.is_empty]
        some = some[torch.randperm(len(some))[:size].numpy()]
        sample = [scaler.load(some, indices) for indices in some.chunks()]
        lost = torch.zeros(1, panel.n_channels, 1, dtype=torch.bool)
        if panel.has_gaps:
            lost = torch.cat([scaler.screen.load(panel, i).lost for i in panel.chunks()])  # type: ignore[misc]
            lost = lost[torch.from_numpy(~panel.is_empty[np.concatenate([*panel.chunks()])])]
        axes = _principal_axes(sample)
        for part in self.to(scaler.device).eval().by_name.values():
            part.fit_view(sample, axes, lost)
        raw = self._raw(panel, scaler)
        return {name: part.fit(raw[name]) for name, part in self.by_name.items()}

    @torch.no_grad()
    def describe(self, panel: Panel, scaler: Scaler) -> dict[str, Tensor]:
        """Return the cases' features."""
        raw = self._raw(panel, scaler) if self else {}
        return {name: part.transform(raw[name]) for name, part in self.by_name.items()}

    def _raw(self, panel: Panel, scaler: Scaler) -> dict[str, Tensor]:
        def raw(batch: Screened) -> Tensor:
            return torch.cat([part.raw(batch) for part in self.by_name.values()], 1)

        memory.check_views(self.views, panel, scaler.device)
        max_steps = memory.prediction_steps(self.views, panel, scaler.device)
        rows = map_cases(raw, panel, scaler, max_steps, screened=False).rows
        return dict(zip(self, rows.split([view.width for view in self.views], 1), strict=True))


def _principal_axes(sample: Sequence[Screened]) -> Tensor:
    """Return (axes, channels), strongest first. Up to `N_AXES` channels, they are exact."""
    steps = torch.cat([zero_steps(*batch[:2]).mT.flatten(0, 1) for batch in sample])
    steps = steps[:: 1 + len(steps) // 2**14].cpu()
    if steps.shape[1] <= N_AXES:
        return torch.linalg.eigh((steps.T @ steps).double())[1].T.flip(0).float()
    return torch.svd_lowrank(steps, min(len(steps), N_AXES))[2].T


class Sketch(nn.Module):
    """Shorten the features of several views, keeping their distances and weighing each alike.

    This is a count sketch: a view's features are added up, with random signs, into `size` sums.
    """

    signs: Tensor

    def __init__(self, widths: Mapping[str, int], size: int) -> None:
        super().__init__()
        self.widths, self.size = dict(widths), size
        self.width = sum(min(width, size) for width in widths.values())
        self.register_buffer("signs", torch.ones(sum(widths.values()), dtype=torch.int8))

    def randomize(self) -> Self:
        self.signs = 2 * torch.randint(2, self.signs.shape, dtype=torch.int8) - 1
        return self

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        sums, all_signs = [], self.signs.split(list(self.widths.values()))
        for (name, width), signs in zip(self.widths.items(), all_signs, strict=True):
            size = min(width, self.size)
            folded = F.pad(features[name] * signs, (0, -width % size)).unflatten(1, (-1, size))
            sums.append(folded.sum(1) * (self.width / width / len(self.widths)) ** 0.5)
        return torch.cat(sums, 1)


def mean_squares(rows: Tensor, others: Tensor) -> Tensor:
    """Return the mean square difference of each row from each of the others."""
    squares = rows.square().sum(1, keepdim=True) + others.square().sum(1)
    return (squares - 2 * linear(rows, others)).relu() / rows.shape[1]
