"""Annotations that mypy and TorchScript have to read differently."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import torch

if TYPE_CHECKING:
    _T = TypeVar("_T")
    BroadcastingList2: TypeAlias = _T | Sequence[_T]
    MemoryFormat: TypeAlias = torch.memory_format
else:
    from torch.jit.annotations import BroadcastingList2

    MemoryFormat = int

__all__ = ["BroadcastingList2", "MemoryFormat"]
