"""A pyramid's anchors as a module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rcnn_ops.ops import cell_anchors, generate_anchors

_SUBPIXELS = 2.0**32


class AnchorGenerator(nn.Module):
    """Holds each level's cell anchors. `sizes` has a tuple for each level.

    >>> anchors = AnchorGenerator(sizes=((32,), (64,)), aspect_ratios=(0.5, 1, 2))
    >>> anchors(grid_sizes=[(4, 4), (2, 2)], strides=[8, 16]).shape
    torch.Size([60, 4])
    """

    fixed_point: Tensor

    def __init__(
        self,
        sizes: Sequence[Sequence[float]],
        aspect_ratios: Sequence[float],
        convention: str = "torchvision",
    ) -> None:
        super().__init__()
        levels = [cell_anchors(level, aspect_ratios, convention) for level in sizes]
        self.anchors_per_cell = [len(level) for level in levels]
        # Kept as integers, which follow the module to a device but are not rounded by half().
        self.register_buffer(
            "fixed_point", (torch.cat(levels) * _SUBPIXELS).round().long(), persistent=False
        )

    @property
    def cell_anchors(self) -> list[Tensor]:
        """An `[A, 4]` in float32 for each level."""
        return list((self.fixed_point.float() / _SUBPIXELS).split(self.anchors_per_cell))

    def forward(
        self, grid_sizes: Sequence[Sequence[int]], strides: Sequence[int | Sequence[int]]
    ) -> Tensor:
        """The anchors of all levels, `[sum(H * W * A), 4]`."""
        levels = zip(self.cell_anchors, grid_sizes, strides, strict=True)
        return torch.cat([generate_anchors(*level) for level in levels])
