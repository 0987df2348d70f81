"""Fixed descriptions of a series. Each gets its own ridge regression.

To add one, subclass `View` and list it in `VIEWS`.
"""

from .channels import Covariance, Whitened
from .encoder import Shape, Texture
from .plain import Level, Outline, Statistics, Summary, View
from .spectra import Bands, Common, Lines

VIEWS: dict[str, type[View]] = {
    view.__name__.lower(): view
    for view in (
        Texture,
        Shape,
        Outline,
        Level,
        Statistics,
        Bands,
        Lines,
        Covariance,
        Whitened,
        Summary,
        Common,
    )
}
# The features of `SeriesEncoder`, in their order.
ENCODER_VIEWS = ("texture", "shape", "outline", "level")

__all__ = ["ENCODER_VIEWS", "VIEWS", "View"]
