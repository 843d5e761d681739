"""PASCAL VOC data: one XML file an image."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lxml import etree

from rcnn_ops.data.images import IMAGE_SUFFIXES, read_image_size
from rcnn_ops.data.parsing import (
    as_class_name,
    as_flag,
    as_number,
    clip_box,
    find_files,
    naming,
    no_such_split,
    read_bytes,
    read_list,
    stem_of,
    subfolder,
)
from rcnn_ops.data.records import Dataset, LabelledObject, Sample, class_names

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_PARSER = etree.XMLParser(
    resolve_entities=False, remove_comments=True, remove_pis=True, remove_blank_text=True
)


def read_voc(path: Path, split: str | None, need_images: bool) -> Dataset | None:
    """Reads every XML file, or those that `ImageSets/Main/<split>.txt` lists."""
    if not path.is_dir():
        return None
    root = _find_root(path)
    parts = _find_parts(root)
    if not parts:
        return None
    if split in parts and split != "":
        parts, split = {split: parts[split]}, None
    elif split is not None and "" not in parts:
        raise no_such_split(split, root, parts)
    samples = []
    for folder, annotations in parts.values():
        image_folder = subfolder(folder, "jpegimages", "images") or folder
        images = defaultdict(list)
        for image in find_files(image_folder, IMAGE_SUFFIXES):
            images[stem_of(image)].append(image)
        for stem in annotations if split is None else _read_split(root, split, annotations):
            with naming(annotations[stem]):
                if need_images and stem not in images:
                    raise ValueError(
                        f"its image is missing: no {stem}.jpg or the like in {image_folder}"
                    )
                samples.append(_read_sample(annotations[stem], images[stem]))
    return Dataset(samples, "VOC", {str(n): c for n, c in enumerate(class_names(samples), start=1)})


def _find_root(folder: Path) -> Path:
    if subfolder(folder, "annotations"):
        return folder
    devkit = subfolder(folder, "vocdevkit") or folder
    years = sorted(path.parent for path in devkit.glob("VOC*/Annotations"))
    if len(years) > 1:
        raise ValueError(f"{folder} holds several data sets; pick {' or '.join(map(str, years))}")
    return years[0] if years else folder


def _find_parts(root: Path) -> dict[str, tuple[Path, dict[str, str]]]:
    """The root, named "", or else a folder for each split: each with its XML files by stem."""

    def annotations(folder: Path) -> dict[str, str]:
        own = subfolder(folder, "annotations", "labels") or folder
        files = find_files(own, {".xml"}) or find_files(folder, {".xml"})
        return {stem_of(file): file for file in files}

    if own := annotations(root):
        return {"": (root, own)}
    folders = sorted(path for path in root.iterdir() if path.name[0] != "." and path.is_dir())
    return {folder.name: (folder, own) for folder in folders if (own := annotations(folder))}


def _read_split(root: Path, split: str, known: Collection[str]) -> list[str]:
    folder = root / "ImageSets" / "Main"
    path = folder / f"{split}.txt"
    if not path.is_file():
        raise no_such_split(split, folder, [file.stem for file in folder.glob("*.txt")])
    stems = [entry if entry in known else stem_of(entry) for entry in read_list(path)]
    for stem in stems:
        if stem not in known:
            raise ValueError(f"{path} lists {stem!r}, which has no XML file")
    return stems


def _read_sample(path: str, images: list[str]) -> Sample:
    annotation = _parse(path)
    if len(images) > 1:  # <filename> is often stale, so it only settles a tie
        name = _texts(annotation).get("filename")
        images = [image for image in images if os.path.basename(image) == name] or images
    if len(images) > 1:
        raise ValueError(f"it could describe {' or '.join(map(os.path.basename, images))}")
    size = read_image_size(images[0]) if images else _stated_size(annotation)
    objects = []
    for number, element in enumerate(annotation.iter("{*}object"), start=1):
        texts = _texts(element)
        with naming(f"object {number} ({texts.get('name') or 'unnamed'})"):
            label = as_class_name(texts.get("name", ""))
            box = clip_box(_read_box(_texts(_child(element, "bndbox"))), *size)
            difficult = as_flag(texts.get("difficult", ""), "<difficult>")
        objects.append(LabelledObject(box, label, difficult))
    return Sample.of(images[0] if images else path, objects)


def _parse(path: str) -> Any:
    try:
        annotation = etree.fromstring(read_bytes(path).lstrip(), _PARSER)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"cannot read the XML: {error.msg}") from error
    if next(annotation.iter(etree.Entity), None) is not None:
        raise ValueError("cannot read the XML: it uses entities of its own")
    if annotation.tag.rpartition("}")[2] != "annotation":
        raise ValueError(f"not a VOC file: it starts with <{annotation.tag}>, not <annotation>")
    return annotation


def _stated_size(annotation: Any) -> tuple[float, ...]:
    """For want of the image. A side that is not stated clips nothing."""
    size = _texts(_child(annotation, "size"))
    sides = (as_number(size.get(side) or 0, f"<{side}>") for side in ("width", "height"))
    return tuple(side or float("inf") for side in sides)


def _read_box(texts: dict[str, str]) -> tuple[float, ...]:
    """VOC's 1-based inclusive pixels as a continuous box."""
    corners = tuple([as_number(texts.get(tag, ""), f"<{tag}> of <bndbox>") for tag in _CORNERS])
    xmin, ymin, xmax, ymax = corners
    if xmax < xmin or ymax < ymin:
        raise ValueError(f"the box {corners} is inverted")
    return xmin - 1, ymin - 1, xmax, ymax


def _child(element: Any, tag: str) -> Any:
    return next(element.iterchildren("{*}" + tag), ())


def _texts(element: Any) -> dict[str, str]:
    """Each child's text, by its tag without the namespace."""
    return {child.tag.rpartition("}")[2]: (child.text or "").strip() for child in element}
