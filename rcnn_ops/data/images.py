"""Image files to upright RGB, and from there to a network's input."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from rcnn_ops.data.parsing import clip_box, naming
from rcnn_ops.data.progress import Track, untracked
from rcnn_ops.data.records import Sample

ImageLike = str | Path | Image.Image | Tensor | np.ndarray

MAX_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 2**30
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations
_PADDING_MULTIPLE = 32  # every pyramid level then halves exactly, and few shapes occur


def as_image(image: ImageLike) -> Image.Image:
    """Upright 8-bit RGB from a path, a PIL image, a `[C,H,W]` tensor or an `[H,W,C]` array.

    Pixels are bytes, or floats in 0..1. There may be 1, 3 or 4 channels.
    """
    if isinstance(image, Tensor | np.ndarray):
        image = _from_pixels(image)
    return upright_rgb(image) if isinstance(image, Image.Image) else read_image(image)


def _from_pixels(given: Tensor | np.ndarray) -> Image.Image:
    is_tensor = isinstance(given, Tensor)
    pixels = given.detach().cpu() if isinstance(given, Tensor) else torch.tensor(given.copy())
    if pixels.ndim == 3 and is_tensor:
        pixels = pixels.permute(1, 2, 0)
    if (
        pixels.ndim not in (2, 3)
        or pixels.shape[2:] not in [(), (1,), (3,), (4,)]
        or not pixels.numel()
    ):
        wanted = "tensor must be [3,H,W]" if is_tensor else "array must be [H,W,3]"
        raise ValueError(f"an image {wanted}, got {list(given.shape)}")
    if pixels.is_floating_point() and pixels.min() > -0.01 and pixels.max() < 1.01:
        pixels = (pixels.float().clamp(0, 1) * 255).round().byte()
    if pixels.dtype != torch.uint8:
        found = f"{given.dtype} from {given.min():g} to {given.max():g}"
        raise ValueError(f"pixels must be uint8, or floats from 0 to 1, got {found}")
    return Image.fromarray((pixels.squeeze(2) if pixels.ndim == 3 else pixels).numpy())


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


def read_image_size(path: str | Path) -> tuple[int, int]:
    """The upright width and height, without decoding the pixels."""
    with _open(path) as image:
        width, height = image.size
        # Pillow reports a TIFF's size upright already. PNG's own `getexif` would decode the file.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        turned = orientation in _QUARTER_TURNS and image.format != "TIFF"
    return (height, width) if turned else (width, height)


def check_images(samples: Sequence[Sample], track: Track = untracked) -> None:
    """Decodes every file once, so that a damaged one is named now and not hours into a run."""

    def check(sample: Sample) -> None:
        size = read_image_size(sample.file)
        for number, box in enumerate(sample.boxes.tolist()):
            with naming(f"{sample.file}: object {number + 1} ({sample.labels[number]})"):
                clip_box(box, *size)
        with _open(sample.file) as image:
            image.draft(None, (1, 1))  # a JPEG is still read to its end, at an eighth of its size
            upright_rgb(image)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for _ in track(pool.map(check, samples), "Checking images", len(samples)):
            pass


def resize_image(image: Image.Image, size: float, max_size: float) -> Image.Image:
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
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_IMAGE_BYTES:
                raise ValueError(f"the file is over the limit of {MAX_IMAGE_BYTES >> 20:,} MiB")
            with Image.open(file) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except Image.DecompressionBombError as error:
        raise ValueError(f"{path}: the image is over the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise ValueError(f"{path}: cannot read the image: its format is unknown") from error
    except (OSError, SyntaxError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"{path}: cannot read the image: {reason}") from error
