"""Labelled images: reading them, generating them and preparing them for a network."""

from rcnn_ops.data.coco import read_detections
from rcnn_ops.data.folders import create_output_folder, write_atomically
from rcnn_ops.data.formats import read_dataset
from rcnn_ops.data.images import (
    ImageLike,
    as_image,
    batch_images,
    check_images,
    read_image,
    resize_image,
)
from rcnn_ops.data.progress import Track, untracked
from rcnn_ops.data.records import (
    Dataset,
    Detections,
    LabelledObject,
    Proposals,
    Sample,
    class_names,
)
from rcnn_ops.data.shapes import generate_shapes

__all__ = [
    "Dataset",
    "Detections",
    "ImageLike",
    "LabelledObject",
    "Proposals",
    "Sample",
    "Track",
    "as_image",
    "batch_images",
    "check_images",
    "class_names",
    "create_output_folder",
    "generate_shapes",
    "read_dataset",
    "read_detections",
    "read_image",
    "resize_image",
    "untracked",
    "write_atomically",
]
