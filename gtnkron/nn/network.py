"""A backbone and a head together."""

from collections.abc import Iterable

from torch import Tensor, nn

from .backbone import Backbone
from .heads import Head
from .series import Padded


class Network(nn.Module):
    """Maps series of shape (batch, channels, time), and optionally their lengths, to outputs."""

    def __init__(self, backbone: Backbone, head: type[Head], n_outputs: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head(backbone, n_outputs)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the head's outputs: (batch, classes) logits, for a classifier."""
        return self.outputs(x, lengths)[0]

    def outputs(self, x: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
        """Return the head's outputs, followed by any others that training puts a loss on."""
        return self.head.outputs(self.backbone, x, lengths)

    def features(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the backbone's (batch, width) vector for each case."""
        return self.backbone.features(x, lengths)

    def adapt(self, batches: Iterable[Padded]) -> None:
        """Before training, fit a spectral or texture embedding to batches of ``(x, lengths)``."""
        self.backbone.adapt(batches)
