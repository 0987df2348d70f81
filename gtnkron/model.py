"""A fitted classifier as one PyTorch module, from raw series to probabilities."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .data.scaling import Scaler
from .nn.network import Network


class Model(nn.Module):
    """The scaler, the ensemble's networks, and the temperature that calibrates them."""

    def __init__(self, scaler: Scaler, networks: Iterable[Network], temperature: float) -> None:
        super().__init__()
        self.scaler, self.temperature = scaler, temperature
        self.members = nn.ModuleList(networks)
        self.networks: list[Network] = list(self.members)  # type: ignore[arg-type]

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return probabilities for raw series, whose trailing NaN is padding too."""
        counts = torch.arange(1, x.shape[2] + 1, device=x.device)
        seen = ~x.isnan().all(1) & (counts <= lengths[:, None])
        lengths = (counts * seen).amax(1).clamp(min=1)
        return self.logits(self.scaler(x, lengths), lengths).softmax(1)

    def logits(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        """Return the members' mean logits, calibrated, for scaled series."""
        first, *others = (network(x, lengths) for network in self.networks)
        return sum(others, first) / (len(self.networks) * self.temperature)

    def place(self, device: torch.device) -> Self:
        self.scaler.place(device)
        self.members.to(device)
        return self

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return plain settings and weights, tied to no device, for `from_arrays`."""
        settings = {
            "n_members": len(self.networks),
            "per_case": self.scaler.per_case,
            "temperature": self.temperature,
        }
        return settings, {name: t.cpu().numpy() for name, t in self.state_dict().items()}

    @classmethod
    def from_arrays(
        cls,
        build: Callable[[], Network],
        settings: Mapping[str, Any],
        weights: Mapping[str, np.ndarray],
    ) -> Self:
        # No memory or random numbers go on weights that are about to be replaced.
        with torch.device("meta"):
            networks = [build() for _ in range(settings["n_members"])]
            scaler = Scaler(networks[0].n_channels, settings["per_case"])
        model = cls(scaler, networks, settings["temperature"])
        model.load_state_dict({name: torch.tensor(a) for name, a in weights.items()}, assign=True)
        return model.eval()
