"""The networks as plain PyTorch modules, usable without the estimators."""

from .attention import KroneckerAttention, kronecker_attention
from .gtn import GTN
from .krontime import KronTime
from .network import CaseHead, StepHead

__all__ = ["GTN", "CaseHead", "KronTime", "KroneckerAttention", "StepHead", "kronecker_attention"]
