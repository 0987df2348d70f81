"""Pictures of what a fitted estimator has learned. Needs the extra ``plot``.

Each function draws on `ax`, or on a new figure, and returns the axes. A `case` is one series: a
(channels, time) array, or a DataFrame with a row a step, whose index becomes the time axis. It
may also be one row of a frame with series in its cells, and static columns beside them.
"""

from .attention import channel_attention, channel_pairs, level_attention, step_attention
from .embeddings import feature_map, step_clusters
from .signals import alarms, attribution, segments
from .summaries import gate_weights, novelty, part_weights, reliability, training_curves

__all__ = [
    "alarms",
    "attribution",
    "channel_attention",
    "channel_pairs",
    "feature_map",
    "gate_weights",
    "level_attention",
    "novelty",
    "part_weights",
    "reliability",
    "segments",
    "step_attention",
    "step_clusters",
    "training_curves",
]
