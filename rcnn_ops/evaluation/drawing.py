"""Detections as pictures."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from rcnn_ops.data import Detections, read_image

# Pillow's own font has Latin letters only.
_FONT = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


def draw_detections(
    image: Image.Image, detections: Detections, classes: Sequence[str]
) -> Image.Image:
    """A copy of the RGB image with boxes, names and scores. `classes` fixes the colours."""
    picture = image.copy()
    draw = ImageDraw.Draw(picture)
    line = max(round(max(image.size) / 400), 2)
    font = ImageFont.truetype(_FONT, 6 * line)
    colours = [_colour(classes.index(label)) for label in detections.labels]
    for box, colour in zip(detections.boxes.tolist(), colours, strict=True):
        draw.rectangle(box, outline=colour, width=line)
    # Captions go over all boxes, and the best one over all captions.
    for box, score, label, colour in reversed(list(zip(*detections, colours, strict=True))):
        caption = f"{label} {score:.2f}"
        _, _, width, height = draw.textbbox((0, 0), caption, font)
        left, top = max(min(box[0], image.width - width - 2 * line), 0), max(box[1] - height, 0)
        draw.rectangle((left, top, left + width + 2 * line, top + height), colour)
        draw.text((left + line, top), caption, "black", font)
    return picture


def detect_files(
    detect: Callable[[Image.Image], Detections],
    classes: Sequence[str],
    files: Sequence[Path],
    out: Path | None = None,
) -> Iterator[tuple[Path, Detections, Path | None]]:
    """Yields each file, its detections and, given a folder, the picture that was saved there."""
    names: set[str] = set()
    for file in files:
        image = read_image(file)
        detections, picture = detect(image), None
        if out is not None:
            name, copy = file.stem, 1
            while name.lower() in names:  # one name in two folders
                copy += 1
                name = f"{file.stem}-{copy}"
            names.add(name.lower())
            out.mkdir(parents=True, exist_ok=True)
            picture = out / f"{name}.detections.png"
            draw_detections(image, detections, classes).save(picture, compress_level=1)
        yield file, detections, picture


def contact_sheet(pictures: Sequence[Image.Image], columns: int, gap: int = 4) -> Image.Image:
    """Pictures of one size, in a grid."""
    width, height = (side + gap for side in pictures[0].size)
    rows = math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (columns * width - gap, rows * height - gap), "white")
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * width, index // columns * height))
    return sheet


def _colour(index: int) -> str:
    """Steps of the golden angle keep any number of hues apart."""
    return f"hsv({(120 + index * 137.5) % 360},65%,100%)"
