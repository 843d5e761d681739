"""From labelled images to a run folder."""

from rcnn_ops.training.classifier import train_classifier
from rcnn_ops.training.config import MULTI_SCALE, SPP_SCALES, TrainingConfig
from rcnn_ops.training.demo import DemoResult, run_demo
from rcnn_ops.training.history import EpochReport
from rcnn_ops.training.presets import configure, settings_of
from rcnn_ops.training.run import is_run, train
from rcnn_ops.training.team import is_leader

__all__ = [
    "MULTI_SCALE",
    "SPP_SCALES",
    "DemoResult",
    "EpochReport",
    "TrainingConfig",
    "configure",
    "is_leader",
    "is_run",
    "run_demo",
    "settings_of",
    "train",
    "train_classifier",
]
