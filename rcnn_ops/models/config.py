"""Everything that decides what a detector computes, as plain values that a run folder stores."""

from dataclasses import dataclass
from typing import Any

MAX_SIZE = 8192

_PYRAMID = {"strides": (8, 16, 32), "channels": 128, "pool_size": 7, "head_width": 256}
_SINGLE_MAP = {
    "zf": {"strides": (16,), "channels": 256, "pool_size": 6, "head_width": 4096},
    "vgg16": {"strides": (16,), "channels": 512, "pool_size": 7, "head_width": 4096},
    "resnet50-c4": {"strides": (16,), "channels": 512, "pool_size": 7, "head_width": 2048},
}


@dataclass(frozen=True)
class DetectorConfig:
    """The shape of a Faster R-CNN. Lengths are in pixels of the resized image.

    A field whose default is 0 or empty follows `backbone` and `size`.

    Example:
        >>> DetectorConfig(classes=("cat", "dog"), size=480).max_size
        800
    """

    classes: tuple[str, ...]
    """The objects' names. `classes[i]` has label `i + 1`; label 0 is the background."""
    backbone: str = "resnet18-fpn"
    """`zf`, `vgg16`, `resnet50-c4` or `<timm model>-fpn`."""
    size: int = 600
    """Images are resized to this short side..."""
    max_size: int = 0
    """...unless their long side would exceed this, by default 5/3 of `size`."""

    strides: tuple[int, ...] = ()
    channels: int = 0
    """The width of the pyramid and of the RPN."""
    anchor_sizes: tuple[tuple[float, ...], ...] = ()
    """One tuple a stride."""
    aspect_ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    anchor_convention: str = "torchvision"

    balance_objects: bool = True
    """Whether foreground examples are drawn evenly over the objects."""
    rpn_ignores_border: bool = False
    """Whether anchors that cross the image's border stay out of the loss."""
    rpn_background_iou: float = 0.3
    rpn_foreground_iou: float = 0.7
    rpn_samples: int = 256
    rpn_foreground_fraction: float = 0.5
    rpn_box_weight: float = 4.0
    """Above 1 because the loss is a mean over all sampled anchors, and few are foreground."""
    rpn_smooth_l1_beta: float = 1 / 9
    rpn_nms_iou: float = 0.7
    rpn_min_size: float = 1.0
    train_pre_nms_top_n: int = 1000
    train_proposals: int = 1000
    test_pre_nms_top_n: int = 1000
    test_proposals: int = 300

    pooling: str = "align"
    """`align` for RoIAlign, or `max` for RoI pooling, which reads the finest map only."""
    pool_size: int = 0
    pool_sampling_ratio: int = 2
    head_width: int = 0
    head_foreground_iou: float = 0.5
    head_samples: int = 192
    head_foreground_fraction: float = 0.33
    head_smooth_l1_beta: float = 1 / 9
    box_weights: tuple[float, float, float, float] = (10.0, 10.0, 5.0, 5.0)

    score_threshold: float = 0.01
    nms_iou: float = 0.5
    max_detections: int = 100

    def __post_init__(self) -> None:
        if not self.classes:
            raise ValueError("a detector needs at least one class, but there are no objects")
        if not (self.has_pyramid or self.backbone in _SINGLE_MAP):
            raise ValueError(
                f"backbone must be {', '.join(_SINGLE_MAP)} or '<timm model>-fpn', "
                f"like 'resnet50-fpn', got {self.backbone!r}"
            )
        if self.pooling not in ("align", "max"):
            raise ValueError(f"pooling must be align or max, got {self.pooling!r}")
        self._derive(**_SINGLE_MAP.get(self.backbone, _PYRAMID))
        if not self.has_pyramid and self.strides != (16,):
            raise ValueError(f"{self.backbone} has one map, at stride 16, got {self.strides}")
        if not 32 <= self.size <= MAX_SIZE:
            raise ValueError(f"size must be at least 32 and at most {MAX_SIZE}, got {self.size}")
        self._derive(max_size=self.size * 5 // 3, anchor_sizes=self._spread_anchor_sizes())

    @property
    def has_pyramid(self) -> bool:
        return self.backbone.endswith("-fpn")

    def _derive(self, **values: Any) -> None:
        """Derived values are stored, so a saved run does not depend on how they are derived."""
        for name, value in values.items():
            object.__setattr__(self, name, getattr(self, name) or value)

    def _spread_anchor_sizes(self) -> tuple[tuple[float, ...], ...]:
        """A geometric series from two cells of the finest level to the image's short side."""
        per_level = 3 if len(self.strides) > 1 else 6
        smallest, count = 2 * self.strides[0], per_level * len(self.strides)
        growth = (self.size / smallest) ** (1 / (count - 1))
        sizes = [round(smallest * growth**step, 1) for step in range(count)]
        return tuple(tuple(sizes[i : i + per_level]) for i in range(0, count, per_level))
