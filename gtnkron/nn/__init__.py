"""The networks as plain PyTorch modules, usable without the estimators."""

from .attention import KroneckerAttention, kronecker_attention
from .gtn import GTN
from .heads import CaseHead, StepHead
from .krontime import KronTime

__all__ = ["GTN", "CaseHead", "KronTime", "KroneckerAttention", "StepHead", "kronecker_attention"]
