"""The public ops, one file a family."""

from rcnn_ops.ops.anchors import cell_anchors, generate_anchors
from rcnn_ops.ops.boxes import clip_boxes_to_image, decode_boxes, encode_boxes, remove_small_boxes
from rcnn_ops.ops.formats import box_area, box_convert, masks_to_boxes
from rcnn_ops.ops.iou import (
    box_iou,
    complete_box_iou,
    complete_box_iou_loss,
    distance_box_iou,
    distance_box_iou_loss,
    generalized_box_iou,
    generalized_box_iou_loss,
    match_boxes,
)
from rcnn_ops.ops.pooling import (
    multiscale_roi_align,
    precise_roi_pool,
    ps_roi_align,
    ps_roi_pool,
    roi_align,
    roi_align_rotated,
    roi_pool,
    spp_pool,
    warp_regions,
)
from rcnn_ops.ops.proposals import generate_proposals, select_detections
from rcnn_ops.ops.search import selective_search
from rcnn_ops.ops.suppression import batched_nms, nms, nms_padded, nms_rotated, soft_nms

__all__ = [
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "cell_anchors",
    "clip_boxes_to_image",
    "complete_box_iou",
    "complete_box_iou_loss",
    "decode_boxes",
    "distance_box_iou",
    "distance_box_iou_loss",
    "encode_boxes",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "generate_anchors",
    "generate_proposals",
    "masks_to_boxes",
    "match_boxes",
    "multiscale_roi_align",
    "nms",
    "nms_padded",
    "nms_rotated",
    "precise_roi_pool",
    "ps_roi_align",
    "ps_roi_pool",
    "remove_small_boxes",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "select_detections",
    "selective_search",
    "soft_nms",
    "spp_pool",
    "warp_regions",
]
