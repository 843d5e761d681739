"""Each native op in plain torch, under its name and with its arguments.

These twins are the specification and the tests' oracle. They also run on devices without kernels,
and supply the rarer derivatives.
"""

from rcnn_ops.reference.boxes import (
    box_area,
    clip_boxes,
    convert_boxes,
    decode_boxes,
    encode_boxes,
    generate_anchors,
    large_boxes,
)
from rcnn_ops.reference.iou import box_iou, box_iou_loss, box_iou_rotated, match_boxes
from rcnn_ops.reference.nms import batched_nms, nms, nms_padded, nms_rotated, soft_nms
from rcnn_ops.reference.pooling import roi_max_pool, roi_resample, roi_resample_pyramid
from rcnn_ops.reference.proposals import generate_proposals, select_detections

__all__ = [
    "batched_nms",
    "box_area",
    "box_iou",
    "box_iou_loss",
    "box_iou_rotated",
    "clip_boxes",
    "convert_boxes",
    "decode_boxes",
    "encode_boxes",
    "generate_anchors",
    "generate_proposals",
    "large_boxes",
    "match_boxes",
    "nms",
    "nms_padded",
    "nms_rotated",
    "roi_max_pool",
    "roi_resample",
    "roi_resample_pyramid",
    "select_detections",
    "soft_nms",
]
