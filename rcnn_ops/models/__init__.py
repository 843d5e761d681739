"""Detectors, composed of timm's backbones and this package's ops."""

from rcnn_ops.models.box_head import PaddedDetections, PaddedProposals
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.detector import Detector, pick_device
from rcnn_ops.models.export import export_onnx, export_program
from rcnn_ops.models.faster_rcnn import FasterRCNN
from rcnn_ops.models.published import TorchvisionDetector, load_detector
from rcnn_ops.models.run_folder import load_run, save_run
from rcnn_ops.models.sampling import IGNORED, Target
from rcnn_ops.models.transfer import transfer_weights

__all__ = [
    "IGNORED",
    "Detector",
    "DetectorConfig",
    "FasterRCNN",
    "PaddedDetections",
    "PaddedProposals",
    "Target",
    "TorchvisionDetector",
    "export_onnx",
    "export_program",
    "load_detector",
    "load_run",
    "pick_device",
    "save_run",
    "transfer_weights",
]
