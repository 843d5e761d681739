"""Judging detections and proposals: by their scores, and by eye."""

from rcnn_ops.evaluation.drawing import contact_sheet, detect_files, draw_detections
from rcnn_ops.evaluation.metrics import (
    ClassMetrics,
    Metrics,
    detect_all,
    evaluate,
    score_detections,
)
from rcnn_ops.evaluation.plots import plot_precision_recall, plot_proposal_recall
from rcnn_ops.evaluation.recall import Recall, evaluate_proposals, proposal_recall
from rcnn_ops.evaluation.voc_ap import Curve, voc_ap50

__all__ = [
    "ClassMetrics",
    "Curve",
    "Metrics",
    "Recall",
    "contact_sheet",
    "detect_all",
    "detect_files",
    "draw_detections",
    "evaluate",
    "evaluate_proposals",
    "plot_precision_recall",
    "plot_proposal_recall",
    "proposal_recall",
    "score_detections",
    "voc_ap50",
]
