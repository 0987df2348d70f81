"""From checked data to a trained ensemble."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from ..data.augmenting import AUGMENTATIONS
from ..data.batching import Batches
from ..data.harmless import harmless_strengths
from ..data.labelled import Labelled
from ..data.panel import Panel
from ..data.scaling import Scaler
from ..model import Model
from ..nn.network import Network
from ..training.devices import ordinary_torch, seeded
from ..training.run import train
from . import auto, memory


@ordinary_torch()
def train_model(
    build: Callable[[], Network],
    start: Model | None,
    params: dict[str, Any],
    data: Labelled,
    valid: Labelled | None,
    device: torch.device,
    seeds: np.random.Generator,
) -> tuple[Model, list[dict[str, Any]], dict[str, Any]]:
    """Train new networks, or copies of those in `start`.

    Returns the model, its history and the resolved parameters.
    """
    with torch.device("meta"):
        skeleton = build()
    params = params | auto.resolve_training(params, data.panel, skeleton)
    for part in filter(None, (data, valid)):
        memory.check_size(skeleton, part.panel, device, params["batch_size"])
    scaler = _scaler(start, params["scale"], data.panel).place(device)

    def serve(part: Labelled, shuffle: bool) -> Batches:
        max_steps = memory.training_steps(skeleton, part.panel, params["batch_size"])
        keep = memory.can_keep(part.panel, device)
        return Batches(part, scaler, params["batch_size"], max_steps, keep, shuffle)

    training, validation = serve(data, True), serve(valid, False) if valid else None
    if params["augment"]:
        with seeded(seeds, device):
            changes = AUGMENTATIONS[params["augment"]]
            training.changes = harmless_strengths(changes, *training.sample())
    params["augment_strengths"] = {change.__name__: amount for change, amount in training.changes}

    networks, history = [], []
    for member in range(params["n_estimators"]):
        with seeded(seeds, device):
            network = (deepcopy(start.networks[member]) if start else build()).to(device)
            if not start:
                network.adapt(training.sample()[0])
            title = f"{type(network).__name__} {member + 1}/{params['n_estimators']}"
            epochs = train(network, training, validation, params, title)
        networks.append(network)
        history += [{"member": member, **row} for row in epochs]
    temperature = auto.temperature(params, skeleton.head.out_features)
    return Model(scaler, networks, temperature), history, params


def _scaler(start: Model | None, scale: bool | str, panel: Panel) -> Scaler:
    if start:
        return deepcopy(start.scaler).extend(panel)
    scaler = Scaler(panel.n_channels, per_case=scale == "case")
    return scaler.fit(panel) if scale else scaler
