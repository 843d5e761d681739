"""Judging detections: by average precision, and by eye."""

from rcnn_ops.evaluation.drawing import contact_sheet, detect_files, draw_detections
from rcnn_ops.evaluation.metrics import ClassMetrics, Metrics, evaluate, score_detections

__all__ = [
    "ClassMetrics",
    "Metrics",
    "contact_sheet",
    "detect_files",
    "draw_detections",
    "evaluate",
    "score_detections",
]
