"""Generated images of simple shapes: a data set that needs no download."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from rcnn_ops import ops
from rcnn_ops.data.records import LabelledObject, Sample

SHAPES = ("ellipse", "rectangle", "triangle")


def generate_shapes(folder: str | Path, count: int, size: int = 128, seed: int = 0) -> list[Sample]:
    """Writes `count` square images of up to four shapes. Colour says nothing of the class."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    samples = []
    for index in range(count):
        clouds = Image.fromarray(random.integers(0, 110, (4, 4, 3), np.uint8))
        image = clouds.resize((size, size), Image.Resampling.BICUBIC)
        boxes = _scatter_boxes(random, size)
        labels = tuple(SHAPES[choice] for choice in random.integers(len(SHAPES), size=len(boxes)))
        for box, label in zip(boxes, labels, strict=True):
            colour = f"hsv({random.integers(360)},{random.integers(30, 90)}%,100%)"
            _draw_shape(ImageDraw.Draw(image), label, box.tolist(), colour)
        file = Path(folder, f"shapes-{seed}-{index:04}.png")
        image.save(file, compress_level=1)
        samples.append(Sample.of(file, list(map(LabelledObject, boxes.tolist(), labels))))
    return samples


def _scatter_boxes(random: np.random.Generator, size: int, tries: int = 4) -> np.ndarray:
    sides = (size * random.uniform(0.18, 0.38, (tries, 2))).astype(int)
    corners = random.integers(0, size - sides + 1)
    boxes = torch.from_numpy(np.hstack([corners, corners + sides]))
    covers_an_earlier_one = ops.box_iou(boxes, boxes).tril(-1).amax(1) > 0.05
    return boxes[~covers_an_earlier_one].numpy()


def _draw_shape(draw: ImageDraw.ImageDraw, shape: str, box: list[int], colour: str) -> None:
    left, top, right, bottom = box[0], box[1], box[2] - 1, box[3] - 1  # Pillow's are inclusive
    if shape == "ellipse":
        draw.ellipse((left, top, right, bottom), colour)
    elif shape == "rectangle":
        draw.rectangle((left, top, right, bottom), colour)
    else:
        draw.polygon([(left, bottom), ((left + right) // 2, top), (right, bottom)], colour)
