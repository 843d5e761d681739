"""Everything that decides what a detector computes, as plain values that a run folder stores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectorConfig:
    """The shape of a Faster R-CNN. Lengths are in pixels of the resized image.

    Example:
        >>> DetectorConfig(classes=("cat", "dog"), size=480).max_size
        800
    """

    classes: tuple[str, ...]
    """The objects' names. `classes[i]` has label `i + 1`; label 0 is the background."""
    backbone: str = "resnet18-fpn"
    size: int = 600
    """Images are resized to this short side..."""
    max_size: int = 0
    """...unless their long side would exceed this. 0 stands for 5/3 of `size`."""

    strides: tuple[int, ...] = (8, 16, 32)
    channels: int = 128
    anchor_sizes: tuple[tuple[float, ...], ...] = ()
    """One tuple a stride. Empty stands for sizes that follow `size`."""
    aspect_ratios: tuple[float, ...] = (0.5, 1.0, 2.0)

    rpn_background_iou: float = 0.3
    rpn_foreground_iou: float = 0.7
    rpn_samples: int = 256
    rpn_foreground_fraction: float = 0.5
    rpn_box_weight: float = 4.0
    """Above 1 because the loss is a mean over all sampled anchors, and few are foreground."""
    rpn_pre_nms_top_n: int = 1000
    rpn_nms_iou: float = 0.7
    rpn_min_size: float = 1.0
    train_proposals: int = 1000
    test_proposals: int = 300

    pool_size: int = 7
    pool_sampling_ratio: int = 2
    head_width: int = 256
    head_foreground_iou: float = 0.5
    head_samples: int = 192
    head_foreground_fraction: float = 0.33
    box_weights: tuple[float, float, float, float] = (10.0, 10.0, 5.0, 5.0)

    score_threshold: float = 0.01
    nms_iou: float = 0.5
    max_detections: int = 100

    def __post_init__(self) -> None:
        if not self.classes:
            raise ValueError("a detector needs at least one class, but there are no objects")
        if self.size < max(self.strides):
            raise ValueError(f"size must be at least {max(self.strides)}, got {self.size}")
        # Derived values are stored, so that a saved run does not depend on how they are derived.
        object.__setattr__(self, "max_size", self.max_size or self.size * 5 // 3)
        object.__setattr__(self, "anchor_sizes", self.anchor_sizes or self._spread_anchor_sizes())

    def _spread_anchor_sizes(self, per_level: int = 3) -> tuple[tuple[float, ...], ...]:
        """A geometric series from two cells of the finest level to the image's short side."""
        smallest, count = 2 * self.strides[0], per_level * len(self.strides)
        growth = (self.size / smallest) ** (1 / (count - 1))
        sizes = [round(smallest * growth**step, 1) for step in range(count)]
        return tuple(tuple(sizes[i : i + per_level]) for i in range(0, count, per_level))
