"""Which anchors and proposals reach a loss, and what is wanted of them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rcnn_ops import ops

BACKGROUND = 0
IGNORED = -1


class Target(NamedTuple):
    """One image's objects. What matches an `IGNORED` one is neither right nor wrong."""

    boxes: Tensor  # [M,4]
    labels: Tensor  # [M], from 1, or IGNORED


class Examples(NamedTuple):
    """The candidates that were drawn for a loss."""

    indices: Tensor  # [S], into the candidates
    labels: Tensor  # [S], BACKGROUND or an object's label
    deltas: Tensor  # [F,4], what the F foreground examples should regress to, in order


def sample_examples(
    candidates: Tensor,
    target: Target,
    matches: Tensor,
    count: int,
    foreground_fraction: float,
    balance_objects: bool,
    box_weights: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0),
) -> Examples:
    """Draws at most `count` of the `[N,4]` candidates, given their `match_boxes` result."""
    # As indices, the -2 and -1 of `match_boxes` pick the two appended labels.
    labels = torch.cat([target.labels, target.labels.new_tensor([IGNORED, BACKGROUND])])[matches]
    groups = matches + 1 if balance_objects else torch.zeros_like(matches)
    foreground = _draw(labels > BACKGROUND, groups, int(count * foreground_fraction))
    background = _draw(labels == BACKGROUND, groups, count - len(foreground))
    indices = torch.cat([foreground, background])
    deltas = ops.encode_boxes(
        target.boxes[matches[foreground]], candidates[foreground], box_weights
    )
    return Examples(indices, labels[indices], deltas)


def concatenate(examples: list[Examples]) -> Examples:
    return Examples(*(torch.cat(field) for field in zip(*examples, strict=True)))


def class_loss(logits: Tensor, examples: Examples) -> Tensor:
    return F.cross_entropy(logits, examples.labels, reduction="sum") / max(len(logits), 1)


def box_loss(deltas: Tensor, examples: Examples, beta: float) -> Tensor:
    """Smooth L1 of the foreground rows of `[S,4]` deltas, averaged over all the examples."""
    foreground = deltas[examples.labels > BACKGROUND]
    total = F.smooth_l1_loss(foreground, examples.deltas, beta=beta, reduction="sum")
    return total / max(len(deltas), 1)


def _draw(eligible: Tensor, groups: Tensor, count: int) -> Tensor:
    """Draws without replacement, evenly over groups: small objects attract few candidates."""
    indices = eligible.nonzero().squeeze(1)
    groups = groups[indices]
    keys = torch.rand(len(indices), device=indices.device) * groups.bincount()[groups]
    return indices[keys.topk(min(count, len(indices)), largest=False).indices]
