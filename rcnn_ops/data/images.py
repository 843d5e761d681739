"""Image files to upright RGB, and from there to a network's input."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from rcnn_ops.data.progress import Track, untracked

IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations
_PADDING_MULTIPLE = 32  # every pyramid level then halves exactly, and few shapes occur


def read_image(path: str | Path) -> Image.Image:
    """Decodes a file to upright 8-bit RGB."""
    with _open(path) as image:
        return upright_rgb(image)


def upright_rgb(image: Image.Image) -> Image.Image:
    """The image as a viewer shows it: turned as its EXIF data says, and on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known brightness; save 8 or 16 bits")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, without decoding the pixels."""
    with _open(path) as image:
        width, height = image.size
        # Pillow reports a TIFF's size upright already. PNG's own `getexif` would decode the file.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        turned = orientation in _QUARTER_TURNS and image.format != "TIFF"
    return (height, width) if turned else (width, height)


def check_images(paths: Sequence[Path], track: Track = untracked) -> None:
    """Decodes every file once, so that a damaged one is named now and not hours into a run."""

    def check(path: Path) -> None:
        with _open(path) as image:
            image.draft(None, (1, 1))  # a JPEG is still read to its end, at an eighth of its size
            upright_rgb(image)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for _ in track(pool.map(check, paths), "Checking images", len(paths)):
            pass


def resize_image(image: Image.Image, size: int, max_size: int) -> Image.Image:
    """Scales the short side to `size`, or less where the long side would pass `max_size`."""
    scale = min(size / min(image.size), max_size / max(image.size))
    width, height = (max(round(side * scale), 1) for side in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR)


def batch_images(images: Sequence[Image.Image]) -> tuple[Tensor, Tensor]:
    """RGB images as one zero-padded `[B,3,H,W]` in 0..1, and their `[B,2]` heights and widths."""
    sizes = np.array([(image.height, image.width) for image in images], np.int64)
    height, width = -(-sizes.max(0) // _PADDING_MULTIPLE) * _PADDING_MULTIPLE
    pixels = np.zeros((len(images), height, width, 3), np.uint8)
    for slot, image in zip(pixels, images, strict=True):
        slot[: image.height, : image.width] = np.asarray(image)
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, torch.from_numpy(sizes)


@contextmanager
def _open(path: str | Path) -> Iterator[Image.Image]:
    """Opens an image. Whatever goes wrong while it is open is reported with its name."""
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory and garbles a turned one.
        with open(path, "rb") as file, Image.open(file) as image:
            yield image
    except UnidentifiedImageError as error:
        raise ValueError(f"{path}: cannot read the image: its format is unknown") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"{path}: cannot read the image: {reason}") from error
