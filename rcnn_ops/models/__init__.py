"""Detectors, composed of timm's backbones and this package's ops."""

from rcnn_ops.models.box_head import PaddedDetections
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.detector import Detector, pick_device
from rcnn_ops.models.export import export_onnx, export_program
from rcnn_ops.models.faster_rcnn import FasterRCNN
from rcnn_ops.models.run_folder import load_run, save_run
from rcnn_ops.models.sampling import IGNORED, Target

__all__ = [
    "IGNORED",
    "Detector",
    "DetectorConfig",
    "FasterRCNN",
    "PaddedDetections",
    "Target",
    "export_onnx",
    "export_program",
    "load_run",
    "pick_device",
    "save_run",
]
