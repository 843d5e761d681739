"""Box formats and areas."""

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rcnn_ops import _codes, reference
from rcnn_ops.ops._boxwise import define_with_backward, like_boxes


def _fake_area(boxes: Tensor, fmt: int) -> Tensor:
    return like_boxes(boxes).new_empty(boxes.shape[:-1])


_area = define_with_backward(reference.box_area, _fake_area, pair=False)
_convert = define_with_backward(reference.convert_boxes, like_boxes, pair=False)


def is_rotated(fmt: str) -> bool:
    return fmt in ("xywhr", "cxcywhr", "xyxyxyxy")


def _code(fmt: str) -> int:
    if fmt == "xyxy":
        return _codes.XYXY
    if fmt == "xywh":
        return _codes.XYWH
    if fmt == "cxcywh":
        return _codes.CXCYWH
    raise ValueError(f"the format must be xyxy, xywh or cxcywh here, got '{fmt}'")


def _require_numbers(boxes: Tensor, numbers: int) -> None:
    if boxes.dim() == 0 or boxes.shape[-1] != numbers:
        raise ValueError(f"boxes must have shape [..., {numbers}], got {list(boxes.shape)}")


def _as_real(boxes: Tensor) -> Tensor:
    return boxes if boxes.dtype == torch.float64 else boxes.float()


def to_xyxy(boxes: Tensor, fmt: str) -> Tensor:
    return boxes if fmt == "xyxy" else _convert(boxes, _code(fmt), _codes.XYXY)


def convert_rotated(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    _require_numbers(boxes, 8 if in_fmt == "xyxyxyxy" else 5)
    numbers = _as_real(boxes).unbind(-1)
    x, y, w, h, degrees = numbers[:5]
    # The top side runs along (ux, -uy), and the left side along (vx, vy).
    if in_fmt == "xyxyxyxy":
        x2, y2, x3, y3 = numbers[2:6]
        ux, uy, vx, vy = x2 - x, y - y2, x3 - x2, y3 - y2
        w, h, degrees = torch.hypot(ux, uy), torch.hypot(vx, vy), torch.atan2(uy, ux).rad2deg()
        if out_fmt == "xywhr":
            return torch.stack([x, y, w, h, degrees], -1)
    angle = degrees.deg2rad()
    cos, sin = angle.cos(), angle.sin()
    ux, uy, vx, vy = w * cos, w * sin, h * sin, h * cos
    if in_fmt == "cxcywhr" or out_fmt == "cxcywhr":
        way = 0.5 if out_fmt == "cxcywhr" else -0.5
        x, y = x.add(ux + vx, alpha=way), y.add(vy - uy, alpha=way)
    if out_fmt != "xyxyxyxy":
        return torch.stack([x, y, w, h, degrees], -1)
    x2, y2 = x + ux, y - uy
    return torch.stack([x, y, x2, y2, x2 + vx, y2 + vy, x + vx, y + vy], -1)


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Converts among `xyxy`, `xywh` and `cxcywh`, or among `xywhr`, `cxcywhr` and `xyxyxyxy`.

    Angles are in degrees, anticlockwise. Floats keep their type. Integers become float32 to or from
    `cxcywh`, and otherwise int64, rounded.

    >>> box_convert(torch.tensor([[150, 0, 250, 10]], dtype=torch.uint8), "xyxy", "cxcywh")
    tensor([[200.,   5., 100.,  10.]])
    """
    if is_rotated(in_fmt) and is_rotated(out_fmt):
        if in_fmt == out_fmt:
            return boxes.clone()
        converted = convert_rotated(boxes, in_fmt, out_fmt)
        if not boxes.is_floating_point():
            return converted.round().long()
    else:
        source, target = _code(in_fmt), _code(out_fmt)
        if source == target:
            return boxes.clone()
        if not boxes.is_floating_point() and source != _codes.CXCYWH and target != _codes.CXCYWH:
            _require_numbers(boxes, 4)
            converted, sign = boxes.to(torch.int64, copy=True), -1 if source == _codes.XYXY else 1
            x, y, w, h = converted.unbind(-1)
            w.add_(x, alpha=sign)
            h.add_(y, alpha=sign)
            return converted
        converted = _convert(boxes, source, target)
    return converted.to(boxes.dtype) if boxes.is_floating_point() else converted


def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """The areas `[...]` of boxes `[..., 4]`: in int64 for integers, and in float32 at least.

    >>> box_area(torch.tensor([[0, 0, 400, 400]], dtype=torch.float16))
    tensor([160000.])
    """
    # An exported graph is better off with torch's own operators.
    if boxes.is_floating_point() and not (
        torch.jit.is_scripting() or is_compiling() or torch.jit.is_tracing()
    ):
        return _area(boxes, _code(fmt))
    _require_numbers(boxes, 4)
    x, y, w, h = (_as_real(boxes) if boxes.is_floating_point() else boxes.long()).unbind(-1)
    return (w - x).mul_(h - y) if _code(fmt) == _codes.XYXY else w * h


def masks_to_boxes(masks: Tensor) -> Tensor:
    """The first and last pixels `[N, 4]` of masks `[N, H, W]`. An empty mask gives zeros.

    >>> masks_to_boxes(torch.tensor([[[0, 1, 1], [0, 0, 1]]]))
    tensor([[1., 0., 2., 1.]])
    """
    if masks.dim() != 3:
        raise ValueError(f"masks must have shape [N, H, W], got {list(masks.shape)}")
    if masks.numel() == 0:
        return torch.zeros(masks.shape[0], 4, device=masks.device)
    # amax over bytes is vectorised, where any() is not.
    filled = masks.to(torch.bool).to(torch.uint8)
    xs, ys = filled.amax(1), filled.amax(2)
    last = [xs.shape[1] - 1 - xs.flip(1).argmax(1), ys.shape[1] - 1 - ys.flip(1).argmax(1)]
    boxes = torch.stack([xs.argmax(1), ys.argmax(1), last[0], last[1]], 1)
    return boxes.float() * xs.amax(1, keepdim=True)
