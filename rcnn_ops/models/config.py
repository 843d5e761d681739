"""Everything that decides what a detector computes, as plain values that a run folder stores."""

from dataclasses import dataclass
from typing import Any

from rcnn_ops.ops.search import MODES

MAX_SIZE = 8192

MODELS = ("faster-rcnn", "fast-rcnn", "spp-net", "rcnn")

_PYRAMID = {"strides": (8, 16, 32), "channels": 128, "pool_size": 7, "head_width": 256}
_TIMM_MAP = {"strides": (16,), "channels": 256, "pool_size": 7, "head_width": 1024}
SINGLE_MAPS = {
    "alexnet": {"strides": (16,), "channels": 256, "pool_size": 6, "head_width": 4096},
    "zf": {"strides": (16,), "channels": 256, "pool_size": 6, "head_width": 4096},
    "vgg16": {"strides": (16,), "channels": 512, "pool_size": 7, "head_width": 4096},
    "resnet50-c4": {"strides": (16,), "channels": 512, "pool_size": 7, "head_width": 2048},
}
_SMALLEST_CROP = 48


@dataclass(frozen=True)
class DetectorConfig:
    """The shape of a detector. Lengths are in pixels of the resized image.

    A field whose default is 0 or empty follows `model`, `backbone` and `size`.

    Example:
        >>> DetectorConfig(classes=("cat", "dog"), size=480).max_size
        800
    """

    classes: tuple[str, ...]
    """The objects' names. `classes[i]` has label `i + 1`; label 0 is the background."""
    backbone: str = ""
    """`alexnet`, `zf`, `vgg16`, `resnet50-c4`, `<timm model>` or `<timm model>-fpn`."""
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
    train_proposals: int = 0
    test_pre_nms_top_n: int = 1000
    test_proposals: int = 0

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

    model: str = "faster-rcnn"
    """Or `fast-rcnn`, `spp-net` or `rcnn`, which take their proposals from selective search."""
    search_mode: str = "fast"
    head_background_iou: float = 0.0
    """A proposal that overlaps no object by this much is not used as background."""
    svd_ranks: tuple[int, ...] = ()
    """If given, fc6 and fc7 are each two layers with so many units between them."""
    crop_size: int = 0
    """The side of R-CNN's crops, and that which SPP-net picks each window's scale for."""
    spp_levels: tuple[int, ...] = (6, 3, 2, 1)
    spp_scales: tuple[float, ...] = (1.0,)
    """The sizes that SPP-net sees an image at, as fractions of `size`."""

    def __post_init__(self) -> None:
        if not self.classes:
            raise ValueError("a detector needs at least one class, but there are no objects")
        if self.model not in MODELS:
            raise ValueError(f"model must be one of {', '.join(MODELS)}, got {self.model!r}")
        if self.searches:
            self._derive(backbone="resnet18", train_proposals=2000, test_proposals=2000)
        self._derive(backbone="resnet18-fpn", train_proposals=1000, test_proposals=300)
        if self.has_svms and self.backbone.endswith(("-fpn", "-c4")):
            raise ValueError(
                f"the backbone of {self.model} must be alexnet, zf or a timm classifier, "
                f"like {self.backbone.rpartition('-')[0]!r}, got {self.backbone!r}"
            )
        if min(self.train_proposals, self.test_proposals) < 1:
            raise ValueError("the number of proposals must be positive")
        if self.search_mode not in MODES:
            raise ValueError(
                f"search_mode must be one of {', '.join(MODES)}, got {self.search_mode!r}"
            )
        if not self.spp_scales or not all(0 < scale <= 1 for scale in self.spp_scales):
            raise ValueError(f"spp_scales must be above 0 and at most 1, got {self.spp_scales}")
        if self.pooling not in ("align", "max"):
            raise ValueError(f"pooling must be align or max, got {self.pooling!r}")
        self._derive(**SINGLE_MAPS.get(self.backbone, _PYRAMID if self.has_pyramid else _TIMM_MAP))
        if not self.has_pyramid and self.strides != (16,):
            raise ValueError(f"{self.backbone} has one map, at stride 16, got {self.strides}")
        if not 32 <= self.size <= MAX_SIZE:
            raise ValueError(f"size must be at least 32 and at most {MAX_SIZE}, got {self.size}")
        self._derive(max_size=self.size * 5 // 3, anchor_sizes=self._spread_anchor_sizes())
        published = 227 if self.backbone == "alexnet" else 224
        self._derive(crop_size=max(min(published * self.size // 600, published), _SMALLEST_CROP))
        if not _SMALLEST_CROP <= self.crop_size <= 1024:
            raise ValueError(
                f"crop_size must be from {_SMALLEST_CROP} to 1024, got {self.crop_size}"
            )

    @property
    def searches(self) -> bool:
        """Whether the proposals come from selective search, and not from an RPN."""
        return self.model != "faster-rcnn"

    @property
    def has_svms(self) -> bool:
        return self.model in ("rcnn", "spp-net")

    @property
    def bins(self) -> int:
        """How many values of each channel a RoI is pooled to."""
        return sum(n * n for n in self.spp_levels) if self.model == "spp-net" else self.pool_size**2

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
