"""Object proposals without a network."""

from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

import rcnn_ops._search as _search
from rcnn_ops.ops.suppression import nms

MODES = ("single", "fast", "quality")  # Mode, in csrc/selective_search/search.h
MAX_PIXELS = 2**28
_NEAR_COPY_IOU = 0.9


@overload
def selective_search(image: Tensor, mode: str = ...) -> Tensor: ...
@overload
def selective_search(image: np.ndarray, mode: str = ...) -> np.ndarray: ...
def selective_search(image: Any, mode: str = "fast") -> Tensor | np.ndarray:
    """Distinct float32 boxes `[N, 4]` that may hold an object, best first.

    `image` is uint8: RGB `[H, W, 3]`, or grey `[H, W]`. A tensor gives a tensor on its device, and
    anything else an array. The same image always gives the same boxes. `"single"` groups one
    segmentation, `"fast"` builds 12 hierarchies, and `"quality"` 80. An image of more than 327,680
    pixels is searched at that many. It runs on `torch.get_num_threads()` threads, without the GIL.

    >>> image = torch.zeros(40, 60, 3, dtype=torch.uint8)
    >>> image[10:30, 20:50] = 255
    >>> [20, 10, 50, 30] in selective_search(image).tolist()
    True
    """
    if mode not in MODES:
        raise ValueError(f"mode must be single, fast or quality, got {mode!r}")
    if getattr(image, "mode", "RGB") not in ("RGB", "L") and not isinstance(image, Tensor):
        raise ValueError(f"a PIL image must be RGB or L, got {image.mode}: use convert('RGB')")
    pixels = image if isinstance(image, Tensor) else np.asarray(image)
    shape = list(pixels.shape)
    if pixels.dtype != (torch.uint8 if isinstance(image, Tensor) else np.uint8):
        raise ValueError(f"image must be uint8, got {pixels.dtype}")
    if len(shape) < 2 or shape[2:] not in ([], [1], [3]) or 0 in shape:
        raise ValueError(f"image must have shape [H, W, 3] or [H, W], and a pixel, got {shape}")
    if shape[0] * shape[1] > MAX_PIXELS:
        raise ValueError(f"image must have at most {MAX_PIXELS:,} pixels, got {shape}")
    if isinstance(pixels, Tensor):
        return torch.from_numpy(selective_search(pixels.numpy(force=True), mode)).to(pixels.device)
    rgb = np.broadcast_to(np.atleast_3d(pixels), (*shape[:2], 3))
    boxes = _search.selective_search(rgb, MODES.index(mode), torch.get_num_threads())
    # A near copy of an earlier box adds little, so those go to the end.
    merit = torch.from_numpy(np.arange(len(boxes), 0, -1))
    novel = nms(torch.from_numpy(boxes), merit, _NEAR_COPY_IOU).numpy()
    return np.concatenate([boxes[novel], np.delete(boxes, novel, 0)])
