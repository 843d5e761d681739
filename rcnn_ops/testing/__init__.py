"""Checks for differentiable box and RoI ops, ours or your own."""

from rcnn_ops.ops._registry import use_reference
from rcnn_ops.testing.derivatives import MODES, Outcome, assert_derivatives, check_derivatives
from rcnn_ops.testing.inputs import distinct_features, smooth_rois, untied_boxes

__all__ = [
    "MODES",
    "Outcome",
    "assert_derivatives",
    "check_derivatives",
    "distinct_features",
    "smooth_rois",
    "untied_boxes",
    "use_reference",
]
