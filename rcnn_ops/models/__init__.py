"""Detectors, composed of timm's backbones and this package's ops."""

from rcnn_ops.models.base import RegionModel
from rcnn_ops.models.box_head import PaddedDetections, PaddedProposals
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.detector import Detector, pick_device
from rcnn_ops.models.export import export_onnx, export_program
from rcnn_ops.models.family import create_model
from rcnn_ops.models.fast_rcnn import FastRCNN
from rcnn_ops.models.faster_rcnn import FasterRCNN
from rcnn_ops.models.published import TorchvisionDetector, load_detector
from rcnn_ops.models.rcnn import RCNN
from rcnn_ops.models.run_folder import load_run, save_run
from rcnn_ops.models.sampling import IGNORED, Target
from rcnn_ops.models.search import ProposalSearch
from rcnn_ops.models.spp_net import SPPClassifier, SPPNet
from rcnn_ops.models.svd import truncate_svd
from rcnn_ops.models.transfer import transfer_weights

__all__ = [
    "IGNORED",
    "RCNN",
    "Detector",
    "DetectorConfig",
    "FastRCNN",
    "FasterRCNN",
    "PaddedDetections",
    "PaddedProposals",
    "ProposalSearch",
    "RegionModel",
    "SPPClassifier",
    "SPPNet",
    "Target",
    "TorchvisionDetector",
    "create_model",
    "export_onnx",
    "export_program",
    "load_detector",
    "load_run",
    "pick_device",
    "save_run",
    "transfer_weights",
    "truncate_svd",
]
