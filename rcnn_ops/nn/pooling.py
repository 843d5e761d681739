"""The pooling ops as modules."""

from collections.abc import Sequence

import torch
import torch.fx
from torch import Tensor, nn

from rcnn_ops.ops import (
    multiscale_roi_align,
    ps_roi_align,
    ps_roi_pool,
    roi_align,
    roi_pool,
    spp_pool,
)

# torch.fx records these calls whole.
for _name in (
    "roi_align",
    "roi_pool",
    "ps_roi_align",
    "ps_roi_pool",
    "spp_pool",
    "_pool_named_maps",
):
    torch.fx.wrap(_name)


class _Configured(nn.Module):
    def extra_repr(self) -> str:
        settings = {k: v for k, v in vars(self).items() if k[0] != "_" and k != "training"}
        return ", ".join(f"{name}={value}" for name, value in settings.items())


class RoIPool(_Configured):
    """See `roi_pool`."""

    def __init__(self, output_size: int | Sequence[int], spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = float(spatial_scale)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class PSRoIPool(_Configured):
    """See `ps_roi_pool`."""

    def __init__(self, output_size: int | Sequence[int], spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = float(spatial_scale)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)


class RoIAlign(_Configured):
    """See `roi_align`."""

    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = float(spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_align(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )


class PSRoIAlign(_Configured):
    """See `ps_roi_align`."""

    def __init__(
        self, output_size: int | Sequence[int], spatial_scale: float, sampling_ratio: int
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = float(spatial_scale)
        self.sampling_ratio = sampling_ratio

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)


class SpatialPyramidPool(_Configured):
    """See `spp_pool`."""

    def __init__(
        self,
        levels: Sequence[int] = (4, 2, 1),
        spatial_scale: float = 1.0,
        mode: str = "max",
        convention: str = "cover",
    ) -> None:
        super().__init__()
        self.levels = tuple(levels)
        self.spatial_scale = float(spatial_scale)
        self.mode = mode
        self.convention = convention

    def forward(self, input: Tensor, boxes: Tensor | list[Tensor] | None = None) -> Tensor:
        return spp_pool(input, boxes, self.levels, self.spatial_scale, self.mode, self.convention)


def _nearest_scale(map_side: int, image_side: int) -> float:
    """The power of two nearest to their ratio. Comparing leaves symbolic sizes symbolic."""
    if map_side < 1 or image_side < 1:
        raise ValueError(
            f"maps and images must not be empty, got heights {map_side} and {image_side}"
        )
    up, down = 1, 1
    while 2 * (map_side * down) * (map_side * down) < image_side * image_side:
        down *= 2
    while map_side * map_side > 2 * (image_side * up) * (image_side * up):
        up *= 2
    return up / down


def _pool_named_maps(
    maps: dict[str, Tensor],
    boxes: Tensor | list[Tensor],
    image_shapes: list[tuple[int, int]],
    names: list[str],
    output_size: list[int],
    sampling_ratio: int,
    canonical_scale: int,
    canonical_level: int,
) -> Tensor:
    features = []
    for name, feature in maps.items():
        if name in names:
            features.append(feature)
    if len(features) == 0:
        raise ValueError(f"none of the maps {list(maps.keys())} is among featmap_names, {names}")
    if len(image_shapes) == 0:
        raise ValueError("image_shapes must hold a (height, width) for each image, got none")
    height = max([shape[0] for shape in image_shapes])
    scales = [_nearest_scale(feature.shape[-2], height) for feature in features]
    return multiscale_roi_align(
        features,
        boxes,
        output_size,
        scales,
        sampling_ratio,
        False,
        canonical_scale,
        canonical_level,
    )


class MultiScaleRoIAlign(_Configured):
    """`multiscale_roi_align` on the named maps of a dict, with torchvision's interface.

    Each map's scale is the power of two nearest to its height over the tallest image's. It is found
    anew on every call.

    >>> pooler = MultiScaleRoIAlign(["p3", "p4"], output_size=7, sampling_ratio=2)
    >>> maps = {"p3": torch.rand(1, 5, 64, 64), "p4": torch.rand(1, 5, 32, 32)}
    >>> pooler(maps, [torch.tensor([[0.0, 0, 90, 90]])], [(512, 512)]).shape
    torch.Size([1, 5, 7, 7])
    """

    def __init__(
        self,
        featmap_names: list[str],
        output_size: int | Sequence[int],
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        self.featmap_names = list(featmap_names)
        self.output_size = (
            tuple(output_size) if isinstance(output_size, Sequence) else (output_size,) * 2
        )
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = canonical_scale
        self.canonical_level = canonical_level

    def forward(
        self,
        x: dict[str, Tensor],
        boxes: Tensor | list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> Tensor:
        return _pool_named_maps(
            x,
            boxes,
            image_shapes,
            self.featmap_names,
            list(self.output_size),
            self.sampling_ratio,
            self.canonical_scale,
            self.canonical_level,
        )
