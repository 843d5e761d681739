"""From labelled images to a run folder."""

from rcnn_ops.training.demo import DemoResult, run_demo
from rcnn_ops.training.loop import EpochReport, TrainingConfig, train

__all__ = ["DemoResult", "EpochReport", "TrainingConfig", "run_demo", "train"]
