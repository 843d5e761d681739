"""RoI and SPP pooling.

`input` is `[N, C, H, W]`, in any layout. `boxes` is `[K, 5]` with the image's index first, a list
with one `[L, 4]` an image, or padded as `[N, L, 4]`; `spatial_scale` takes them to the map's
pixels. A non-finite box gives a row of NaN and no gradient.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops import _codes
from rcnn_ops.ops._pooling_ops import max_pool, resample, resample_pyramid
from rcnn_ops.ops._types import BroadcastingList2, MemoryFormat
from rcnn_ops.reference.arithmetic import real_type


def _as_rois(input: Tensor, boxes: Tensor | list[Tensor], numbers: int = 4) -> Tensor:
    if isinstance(boxes, Tensor):
        return boxes
    for entry in boxes:
        if entry.dim() != 2 or entry.shape[1] != numbers:
            raise ValueError(
                f"a list of boxes must hold shapes [L, {numbers}], got {list(entry.shape)}"
            )
    if len(boxes) == 1 and input.dim() == 4 and input.shape[0] == 1:
        return boxes[0].unsqueeze(0)
    # The index is stored with the boxes, so they first go to a type that can hold it.
    real = torch.float64 if input.dtype == torch.float64 else torch.float32
    rows = [torch.constant_pad_nd(entry.to(real), [1, 0], i) for i, entry in enumerate(boxes)]
    return torch.cat(rows) if len(rows) > 0 else input.new_zeros([0, numbers + 1])


def _as_grid(output_size: BroadcastingList2[int]) -> list[int]:
    if isinstance(output_size, int):
        return [output_size, output_size]
    if torch.jit.is_scripting():
        return output_size  # type: ignore[return-value]
    grid = list(output_size) if isinstance(output_size, Sequence) else [output_size, output_size]
    if len(grid) != 2:
        raise ValueError(f"output_size must be an int or (height, width), got {output_size}")
    return grid


def _is_channels_last(memory_format: MemoryFormat) -> bool:
    if memory_format != torch.contiguous_format and memory_format != torch.channels_last:
        raise ValueError(
            f"memory_format must be contiguous_format or channels_last, got {memory_format}"
        )
    return memory_format == torch.channels_last


def _sum_bins(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    rule: int,
    scale: float,
    sampling_ratio: int,
    memory_format: MemoryFormat,
) -> Tensor:
    rois = _as_rois(input, boxes, 5 if rule == _codes.ROTATED else 4)
    grid, last = _as_grid(output_size), _is_channels_last(memory_format)
    return resample(input, rois, grid, rule, scale, sampling_ratio, 0, 0.0, math.inf, last)


def _take_maxima(
    input: Tensor, rois: Tensor, grids: list[int], rule: int, scale: float, channels_last: bool
) -> Tensor:
    with_argmax = input.requires_grad and torch.is_grad_enabled()
    return max_pool(input, rois, grids, rule, scale, channels_last, with_argmax)[0]


def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """Averages bilinear samples in each bin of each RoI, giving `[K, C, *output_size]`.

    A bin has `sampling_ratio` samples along each side or, if that is not positive, one for each
    pixel. With `aligned`, pixel i covers [i, i + 1) as boxes do; without it the map is read half a
    pixel further on, and a RoI is at least one pixel wide. Differentiable in the boxes too.

    >>> image = torch.arange(16.0).view(1, 1, 4, 4)
    >>> roi_align(image, [torch.tensor([[1, 1, 3, 3]])], 2, aligned=True).flatten()
    tensor([ 5.,  6.,  9., 10.])
    """
    rule = _codes.ALIGN_CENTRED if aligned else _codes.ALIGN
    return _sum_bins(input, boxes, output_size, rule, spatial_scale, sampling_ratio, memory_format)


def multiscale_roi_align(
    features: list[Tensor],
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scales: list[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    canonical_scale: int = 224,
    canonical_level: int = 4,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """`roi_align` of each RoI on its own level of a pyramid, which runs from fine to coarse.

    A RoI of `canonical_scale` squared pixels goes to the map with a stride of 2 to the
    `canonical_level`, one of twice that side to twice that stride, and so on.

    >>> maps = [torch.zeros(1, 1, 64, 64), torch.ones(1, 1, 32, 32)]
    >>> boxes = [torch.tensor([[0, 0, 100, 100], [0, 0, 300, 300]])]
    >>> multiscale_roi_align(maps, boxes, 1, [1 / 8, 1 / 16], 2).flatten()
    tensor([0., 1.])
    """
    if len(features) == 0 or len(features) != len(spatial_scales):
        raise ValueError(
            "features and spatial_scales must have an entry for each of one or more levels, "
            f"got {len(features)} and {len(spatial_scales)}"
        )
    if canonical_scale <= 0:
        raise ValueError(f"canonical_scale must be positive, got {canonical_scale}")
    # The least area of each level. Of maps with one scale, the first serves.
    areas = [math.inf]
    for level in range(len(features) - 1, 0, -1):
        scale, finer = spatial_scales[level], spatial_scales[level - 1]
        if not 0 < scale <= finer:
            raise ValueError(f"spatial_scales must be positive and fall, got {spatial_scales}")
        side = canonical_scale / (scale * 2 ** (canonical_level + 1e-6))
        areas.insert(0, areas[0] if scale == finer else side * side)
    areas.insert(0, 0.0)
    return resample_pyramid(
        features,
        _as_rois(features[0], boxes),
        _as_grid(output_size),
        _codes.ALIGN_CENTRED if aligned else _codes.ALIGN,
        spatial_scales,
        sampling_ratio,
        0,
        areas,
        _is_channels_last(memory_format),
    )


def warp_regions(
    image: Tensor,
    boxes: Tensor | list[Tensor],
    size: int = 227,
    padding: int = 16,
    fill: float | Sequence[float] | Tensor | None = None,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """R-CNN's crops `[K, C, size, size]`: each box stretched to leave `padding` pixels of context.

    `image` is a batch, or `[C, H, W]` with boxes `[K, 4]`; integers become float32. A crop's pixel
    averages all that it covers. Outside the image lies `fill`, a number or one a channel. By
    default that is 0, the mean of a normalised image.

    >>> image = torch.arange(16.0).view(1, 4, 4)
    >>> warp_regions(image, torch.tensor([[1, 1, 2, 2]]), size=3, padding=1).flatten()
    tensor([ 0.,  1.,  2.,  4.,  5.,  6.,  8.,  9., 10.])
    """
    if not 0 <= 2 * padding < size:
        raise ValueError(f"padding must be from 0 to under half of size, {size}, got {padding}")
    if image.dim() not in (3, 4):
        raise ValueError(f"image must be [C, H, W] or [N, C, H, W], got {list(image.shape)}")
    image = image.unsqueeze(0) if image.dim() == 3 else image
    image = image if image.is_floating_point() or image.is_complex() else image.float()
    if isinstance(boxes, Tensor) and boxes.shape[1:] == (4,) and image.shape[0] == 1:
        boxes = boxes.unsqueeze(0)
    rois = _as_rois(image, boxes).to(real_type(image))
    if rois.dim() > 1 and rois.shape[-1] in (4, 5):  # the kernel names any other shape
        index, start, end = rois[..., :-4], rois[..., -4:-2], rois[..., -2:]
        context = (end - start) * (padding / (size - 2 * padding))
        rois = torch.cat([index, start - context, end + context], -1)
    if fill is None:
        return roi_align(image, rois, size, 1.0, -1, True, memory_format)
    colour = torch.as_tensor(fill, dtype=image.dtype, device=image.device).reshape(-1, 1, 1)
    if len(colour) not in (1, image.shape[1]):
        raise ValueError(f"fill must be one number or {image.shape[1]}, got {len(colour)}")
    return roi_align(image - colour, rois, size, 1.0, -1, True, memory_format) + colour


def precise_roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """The exact mean of the interpolated map over each bin, giving `[K, C, *output_size]`.

    This is what `roi_align(aligned=True)` tends to with ever more samples, and its gradient for the
    boxes is continuous within the map. An empty RoI gives 0.

    >>> precise_roi_pool(torch.arange(16.0).view(1, 1, 4, 4), [torch.tensor([[1, 1, 3, 3]])], 1)
    tensor([[[[7.5000]]]])
    """
    return _sum_bins(input, boxes, output_size, _codes.PRECISE, spatial_scale, 0, memory_format)


def roi_align_rotated(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """`roi_align(aligned=True)` for boxes of five numbers: cx, cy, w, h, degrees anticlockwise.

    >>> image = torch.arange(16.0).view(1, 1, 4, 4)
    >>> roi_align_rotated(image, [torch.tensor([[2, 2, 2, 2, 90]])], 2).flatten()
    tensor([ 9.,  5., 10.,  6.])
    """
    return _sum_bins(
        input, boxes, output_size, _codes.ROTATED, spatial_scale, sampling_ratio, memory_format
    )


def ps_roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """R-FCN's form of `roi_align(aligned=True)`: bin b of channel c reads channel c * bins + b.

    >>> scores = torch.arange(4.0).view(1, 4, 1, 1).expand(1, 4, 8, 8)
    >>> ps_roi_align(scores, [torch.tensor([[2, 2, 6, 6]])], 2).flatten()
    tensor([0., 1., 2., 3.])
    """
    rule = _codes.ALIGN_SENSITIVE
    return _sum_bins(input, boxes, output_size, rule, spatial_scale, sampling_ratio, memory_format)


def ps_roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """As `ps_roi_align`, but each bin is the mean of whole cells.

    >>> scores = torch.arange(4.0).view(1, 4, 1, 1).expand(1, 4, 8, 8)
    >>> ps_roi_pool(scores, [torch.tensor([[2, 2, 6, 6]])], 2).flatten()
    tensor([0., 1., 2., 3.])
    """
    return _sum_bins(
        input, boxes, output_size, _codes.ROUNDED_SENSITIVE, spatial_scale, 0, memory_format
    )


def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """Fast R-CNN's maximum over each bin of each RoI, giving `[K, C, *output_size]`.

    Coordinates are rounded to cells, and the last cell is included. An empty bin is 0. The first
    maximum takes the gradient.

    >>> roi_pool(torch.arange(16.0).view(1, 1, 4, 4), [torch.tensor([[0, 0, 3, 3]])], 2).flatten()
    tensor([ 5.,  7., 13., 15.])
    """
    rois, last = _as_rois(input, boxes), _is_channels_last(memory_format)
    return _take_maxima(input, rois, _as_grid(output_size), _codes.ROUNDED, spatial_scale, last)


def spp_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor] | None = None,
    levels: Sequence[int] = (4, 2, 1),
    spatial_scale: float = 1.0,
    mode: str = "max",
    convention: str = "cover",
) -> Tensor:
    """Pools each window into an n by n grid for each level, giving `[K, C * sum(n * n)]`.

    Without boxes, each whole map is a window, and the result is that of adaptive pooling for each
    level, flattened and joined. `mode` is `"max"` or `"avg"`. A window is every cell of the map
    that its box touches. With `convention="paper"` it runs from cell floor(x1) + 1 to ceil(x2) - 1,
    or is the cell at its centre if that leaves none.

    >>> spp_pool(torch.arange(7.0).view(1, 1, 1, 7), levels=(4,))[0, :4]
    tensor([1., 3., 5., 6.])
    """
    if mode not in ("max", "avg"):
        raise ValueError(f"mode must be max or avg, got {mode!r}")
    if convention not in ("cover", "paper"):
        raise ValueError(f"convention must be cover or paper, got {convention!r}")
    rule = _codes.COVER if convention == "cover" else _codes.PAPER
    if boxes is None:
        beyond = torch.arange(-1.5, 2, device=input.device).sign() * 2.0**25
        boxes, spatial_scale = beyond.expand(*input.shape[:1], 1, 4), 1.0
    rois, grids = _as_rois(input, boxes), [side for n in levels for side in (n, n)]
    if mode == "max":
        return _take_maxima(input, rois, grids, rule, spatial_scale, False).flatten(1)
    return resample(input, rois, grids, rule, spatial_scale, 0, 0, 0.0, math.inf, False).flatten(1)
