"""Fixed descriptions of a series. Each gets a ridge regression, and is one part of a model."""

from .base import View
from .channels import Covariance, Whitened
from .encoder import Shape, Texture
from .plain import Level, Outline, Statistics
from .spectra import Bands, Lines

VIEWS: dict[str, type[View]] = {
    view.__name__.lower(): view
    for view in (Texture, Shape, Outline, Level, Statistics, Bands, Lines, Covariance, Whitened)
}
# The features of `SeriesEncoder`, in their order.
ENCODER_VIEWS = ("texture", "shape", "outline", "level")

__all__ = ["ENCODER_VIEWS", "VIEWS", "View"]
