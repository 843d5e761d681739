"""Convolutions at a few cells of a feature pyramid.

Only a few hundred anchors reach an RPN's loss. Running its head on just their cells gives the same
gradients as the dense backward pass, at almost none of the cost.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def _neighbours(features: Sequence[Tensor], cells: Tensor) -> Tensor:
    """The numbers `[S, 9]` of the cells around each, and -1 beyond the edge of its map."""
    shapes = cells.new_tensor([level.shape[-2:] for level in features])
    ends = shapes.prod(1).cumsum(0)
    within_image = cells % ends[-1]
    level = torch.bucketize(within_image, ends, right=True)
    height, width = shapes[level].split(1, -1)
    within_map = (within_image - ends[level])[:, None] + height * width
    steps = torch.arange(9, device=cells.device)
    dy, dx = steps // 3 - 1, steps % 3 - 1
    y, x = within_map // width + dy, within_map % width + dx
    inside = (cells[:, None] >= 0) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return torch.where(inside, cells[:, None] + dy * width + dx, -1)


def _read(features: Sequence[Tensor], cells: Tensor) -> Tensor:
    per_image = sum(level.shape[2] * level.shape[3] for level in features)
    images, places = cells // per_image, cells % per_image
    values, first = features[0].new_zeros(len(cells), features[0].shape[1]), 0
    for level in features:
        size = level.shape[2] * level.shape[3]
        (own,) = ((cells >= 0) & (places >= first) & (places < first + size)).nonzero(as_tuple=True)
        # Unlike that of indexing, index_select's backward pass sums in a fixed order on the CPU.
        rows = level.permute(0, 2, 3, 1).flatten(0, 2)
        values = values.index_copy(
            0, own, rows.index_select(0, images[own] * size + places[own] - first)
        )
        first += size
    return values


def _apply(conv: nn.Conv2d, patches: Tensor) -> Tensor:
    # A view of the bias, since autocast may hold a copy from a pass without gradients.
    bias = None if conv.bias is None else conv.bias.view(-1)
    return functional.linear(patches, conv.weight.permute(0, 2, 3, 1).flatten(1), bias)


def _hidden(features: Sequence[Tensor], convs: Sequence[nn.Conv2d], cells: Tensor) -> Tensor:
    if not convs:
        return _read(features, cells)
    below = _hidden(features, convs[:-1], _neighbours(features, cells).flatten())
    hidden = functional.relu(_apply(convs[-1], below.unflatten(0, (-1, 9)).flatten(1)))
    return hidden * (cells >= 0)[:, None]


def predict_anchors(
    features: Sequence[Tensor],
    convs: Sequence[nn.Conv2d],
    objectness: nn.Conv2d,
    deltas: nn.Conv2d,
    anchors: Tensor,
) -> tuple[Tensor, Tensor]:
    """An RPN head's logits `[S]` and deltas `[S, 4]` for anchors numbered through the whole batch.

    The head is `convs`, each 3 by 3, padded and followed by a ReLU, and then two 1 by 1 outputs.
    """
    cells, shapes = anchors // objectness.out_channels, anchors % objectness.out_channels
    hidden = _hidden(features, convs, cells)
    own = torch.arange(len(anchors), device=anchors.device), shapes
    return _apply(objectness, hidden)[own], _apply(deltas, hidden).unflatten(1, (-1, 4))[own]
