"""The ops as modules."""

from rcnn_ops.nn.anchors import AnchorGenerator
from rcnn_ops.nn.pooling import (
    MultiScaleRoIAlign,
    PSRoIAlign,
    PSRoIPool,
    RoIAlign,
    RoIPool,
    SpatialPyramidPool,
)

__all__ = [
    "AnchorGenerator",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIPool",
    "SpatialPyramidPool",
]
