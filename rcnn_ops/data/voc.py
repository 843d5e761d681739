"""PASCAL VOC data: one XML file an image."""

import math
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree

from rcnn_ops.data.images import IMAGE_SUFFIXES, read_image_size
from rcnn_ops.data.records import Sample

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read_voc(folder: str | Path, split: str | None = None) -> list[Sample]:
    """Reads the labels of every image that has an XML file, or of `ImageSets/Main/<split>.txt`.

    The folder holds `Annotations/` beside `JPEGImages/` or `images/`, or images and XML files
    together, or is a `VOCdevkit/` with one year in it. No image is decoded.
    """
    root = _find_root(Path(folder))
    annotation_folder = _subfolder(root, "annotations") or root
    image_folder = _subfolder(root, "jpegimages") or _subfolder(root, "images") or root
    annotations = _files_by_stem(annotation_folder, {".xml"})
    images = _files_by_stem(image_folder, IMAGE_SUFFIXES)
    if not annotations:
        raise ValueError(f"{folder}: no VOC XML files here, nor in an Annotations folder")
    samples = []
    for stem in annotations if split is None else _read_split(root, split, annotations):
        path = annotations[stem][0]
        try:
            samples.append(_read_sample(path, images.get(stem, []), image_folder))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
    return samples


def _find_root(folder: Path) -> Path:
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    if _subfolder(folder, "annotations"):
        return folder
    devkit = _subfolder(folder, "vocdevkit") or folder
    years = sorted(path.parent for path in devkit.glob("VOC*/Annotations"))
    if len(years) > 1:
        raise ValueError(f"{folder} holds several data sets; pick {' or '.join(map(str, years))}")
    return years[0] if years else folder


def _subfolder(folder: Path, name: str) -> Path | None:
    return next((p for p in folder.iterdir() if p.name.lower() == name and p.is_dir()), None)


def _files_by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in suffixes and not path.name.startswith("."):
            files[path.stem].append(path)
    return dict(files)


def _read_split(root: Path, split: str, known: Collection[str]) -> list[str]:
    folder = root / "ImageSets" / "Main"
    path = folder / f"{split}.txt"
    if not path.is_file():
        splits = ", ".join(sorted(file.stem for file in folder.glob("*.txt"))) or "none"
        raise FileNotFoundError(f"no split {split!r} in {folder}; there is: {splits}")
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    stems = list(dict.fromkeys(line.strip() for line in lines if line.strip()))
    if not stems:
        raise ValueError(f"{path} lists no images")
    for stem in stems:
        if stem not in known:
            raise ValueError(f"{path} lists {stem!r}, which has no XML file")
    return stems


def _read_sample(path: Path, images: list[Path], image_folder: Path) -> Sample:
    annotation = _parse(path)
    if not images:
        raise ValueError(f"its image is missing: no {path.stem}.jpg or the like in {image_folder}")
    # <filename> is often stale, so it only settles a tie.
    named = [image for image in images if image.name == _text(annotation, "filename")] or images
    if len(named) > 1:
        raise ValueError(f"it could describe {' or '.join(image.name for image in named)}")
    width, height = read_image_size(named[0])
    boxes, labels, difficult = [], [], []
    for number, element in enumerate(annotation.iterfind(".//{*}object"), start=1):
        label = _text(element, "name")
        try:
            if not label:
                raise ValueError("<name> is missing")
            boxes.append(_read_box(element, width, height))
            difficult.append(_read_flag(element, "difficult"))
        except ValueError as error:
            raise ValueError(f"object {number} ({label or 'unnamed'}): {error}") from error
        labels.append(label)
    return Sample(
        named[0], np.array(boxes, float).reshape(-1, 4), tuple(labels), np.array(difficult, bool)
    )


def _parse(path: Path) -> Element:
    try:
        annotation: Element = ElementTree.fromstring(path.read_bytes())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"cannot read the XML: {error}") from error
    if annotation.tag.rpartition("}")[2] != "annotation":
        raise ValueError(f"not a VOC file: it starts with <{annotation.tag}>, not <annotation>")
    return annotation


def _read_box(element: Element, width: int, height: int) -> tuple[float, ...]:
    """VOC's 1-based inclusive pixels as a continuous box within the image."""
    corners = tuple(_read_coordinate(element, tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    xmin, ymin, xmax, ymax = corners
    if xmax < xmin or ymax < ymin:
        raise ValueError(f"the box {corners} is inverted")
    x1, y1, x2, y2 = max(xmin - 1, 0), max(ymin - 1, 0), min(xmax, width), min(ymax, height)
    if x2 <= x1 or y2 <= y1:
        raise ValueError(f"the box {corners} lies outside the {width}x{height} image")
    return x1, y1, x2, y2


def _read_coordinate(element: Element, tag: str) -> float:
    text = _text(element, "bndbox/{*}" + tag)
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"<{tag}> of <bndbox> must be a finite number, got {text!r}")


def _read_flag(element: Element, tag: str) -> bool:
    text = _text(element, tag)
    if text.lower() not in _FLAGS:
        raise ValueError(f"<{tag}> must be 0 or 1, got {text!r}")
    return _FLAGS[text.lower()]


def _text(element: Element, path: str) -> str:
    return element.findtext("{*}" + path, default="").strip()
