"""The networks as plain PyTorch modules, usable without the estimators."""

from .attention import KroneckerAttention, kronecker_attention
from .gtn import GTN
from .krontime import KronTime

__all__ = ["GTN", "KronTime", "KroneckerAttention", "kronecker_attention"]
