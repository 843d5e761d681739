"""Labelled images: reading them, generating them and preparing them for a network."""

from rcnn_ops.data.folders import create_output_folder
from rcnn_ops.data.images import batch_images, check_images, read_image, resize_image, upright_rgb
from rcnn_ops.data.progress import Track, untracked
from rcnn_ops.data.records import Detections, Sample, class_names
from rcnn_ops.data.shapes import generate_shapes
from rcnn_ops.data.voc import read_voc

__all__ = [
    "Detections",
    "Sample",
    "Track",
    "batch_images",
    "check_images",
    "class_names",
    "create_output_folder",
    "generate_shapes",
    "read_image",
    "read_voc",
    "resize_image",
    "untracked",
    "upright_rgb",
]
