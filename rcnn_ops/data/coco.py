"""COCO data: one JSON file for all images. Also COCO's format for detections."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_ops.data.parsing import (
    MAX_LIST_BYTES,
    as_class_name,
    as_flag,
    as_number,
    find_files,
    naming,
    no_such_split,
    read_bytes,
    subfolder,
)
from rcnn_ops.data.records import Dataset, Detections, LabelledObject, Sample

_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def read_coco(path: Path, split: str | None, need_images: bool) -> Dataset | None:
    """Reads a JSON file, or those in a folder and its subfolders that are named after the split."""
    files = _find_json(path)
    chosen = [file for file in files if split is None or split.lower() in _split_names(file)]
    samples: dict[object, Sample] = {}  # what two files both list counts once
    categories: dict[str, str] = {}
    recognised = False
    for file, content in _load(chosen):
        with naming(file):
            names = _read_categories(content)
            own = _read_samples(content, names, _image_folders(file), need_images)
        samples |= {(one.file, one.id, one.boxes.tobytes()): one for one in own}
        categories, recognised = categories | names, True
    if recognised:
        return Dataset(samples.values(), "COCO", categories)
    if split is not None and (others := [_split_names(file)[0] for file, _ in _load(files)]):
        raise no_such_split(split, path, others)
    return None


def read_detections(path: str | Path, dataset: Dataset) -> list[Detections]:
    """Reads a COCO results file, as one entry for each of the data set's samples."""
    index_of = {_key(sample.id): index for index, sample in enumerate(dataset)}
    if len(index_of) < len(dataset):
        raise ValueError("several images of the data have one id; pick one split")
    found: list[list[tuple[float, tuple[float, ...], str]]] = [[] for _ in dataset]
    with naming(path):
        entries = _read_json(Path(path))
        if not isinstance(entries, list):
            raise ValueError("detections must be a list of image_id, category_id, bbox and score")
        for number, entry in enumerate(entries, start=1):
            with naming(f"detection {number}"):
                score = as_number(_field(entry, "score"), "score")
                detection = score, _read_box(entry), _read_label(entry, dataset)
                found[_look_up(entry, "image_id", index_of)].append(detection)
    return [_as_detections(sorted(own, key=lambda one: -one[0])) for own in found]


def _read_label(entry: dict[str, Any], dataset: Dataset) -> str:
    """VOC's classes have no ids of their own, so a name may stand in for one."""
    category = _field(entry, "category_id")
    if isinstance(category, str) and not category.isdigit() and category not in dataset.categories:
        return category
    return _look_up(entry, "category_id", dataset.categories)


def _as_detections(found: list[tuple[float, tuple[float, ...], str]]) -> Detections:
    scores, boxes, labels = zip(*found, strict=True) if found else ((),) * 3
    return Detections(np.array(boxes, float).reshape(-1, 4), np.array(scores, float), labels)


def _find_json(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".json" else []
    annotations = subfolder(path, "annotations")
    inner = sorted(folder for folder in path.iterdir() if folder.name[0] != "." and folder.is_dir())
    folders = [path, annotations] if annotations else [path, *inner]
    files = (Path(file) for folder in folders for file in find_files(folder, {".json"}))
    return [file for file in files if not file.name.startswith(_OTHER_TASKS)]


def _split_names(file: Path) -> list[str]:
    """`instances_val2017.json` is val2017 and val; `valid/_annotations.coco.json` is valid."""
    words = [*re.split(r"[_.\- ]", file.stem.lower()), file.absolute().parent.name.lower()]
    words = [word for word in words if word not in ("", "instances", "annotations", "coco")]
    return [*words, *(word.rstrip("0123456789") for word in words), file.stem.lower()]


def _image_folders(file: Path) -> list[str]:
    """Where the images of a JSON file may lie, the likeliest first."""
    beside = file.parent
    above = [beside / ".."] if "annotation" in beside.absolute().name.lower() else []
    splits = [file.stem.removeprefix("instances_"), *_split_names(file)]
    inner = [form.format(split) for split in splits for form in ("{}", "images/{}", "{}/images")]
    inner += ["images", "Images", "JPEGImages", "data", "."]
    folders = (os.path.normpath(root / name) for root in (beside, *above) for name in inner)
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def _read_json(file: Path) -> Any:
    try:
        return json.loads(read_bytes(file, MAX_LIST_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"cannot read the JSON: {error}") from error


def _load(files: list[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Those of the JSON files that hold COCO labels."""
    for file in files:
        with naming(file):
            content = _read_json(file)
        if isinstance(content, dict) and "images" in content:
            yield file, content


def _read_categories(content: dict[str, Any]) -> dict[str, str]:
    categories = _by_id(content, "categories")
    return {key: as_class_name(_field(category, "name")) for key, category in categories.items()}


def _read_samples(
    content: dict[str, Any], names: dict[str, str], folders: list[str], need_images: bool
) -> list[Sample]:
    images, objects = _by_id(content, "images"), defaultdict(list)
    for number, entry in enumerate(_entries(content, "annotations"), start=1):
        try:
            image = _look_up(entry, "image_id", images)
            crowd = as_flag(entry.get("iscrowd", 0), "iscrowd")
            label = _look_up(entry, "category_id", names)
            objects[image["id"]].append(LabelledObject(_read_box(entry), label, False, crowd))
        except ValueError as error:
            raise ValueError(f"{_describe(entry, number, images)}: {error}") from error
    # By id, as pycocotools has them: the order decides between equal scores.
    ordered = sorted(images.values(), key=lambda image: (isinstance(image["id"], str), image["id"]))
    return [
        Sample.of(_find_image(image, folders, need_images), objects[image["id"]], image["id"])
        for image in ordered
    ]


def _describe(entry: Any, number: int, images: Mapping[str, Any]) -> str:
    fields = entry if isinstance(entry, dict) else {}
    image = images.get(_key(fields.get("image_id", "")), {}).get("file_name", "an unknown image")
    return f"annotation {number} (id {fields.get('id')}) of {image}"


def _find_image(image: dict[str, Any], folders: list[str], needed: bool) -> str:
    if not needed:
        return str(image.get("file_name", image["id"])).replace("\\", "/")
    name = str(_field(image, "file_name")).replace("\\", "/")
    for form in (name, name.rpartition("/")[2]):  # a path on the labeller's machine is stale
        for folder in folders:
            if os.path.isfile(file := os.path.join(folder, form)):
                return file
    raise ValueError(f"the image {name} is missing from {', '.join(folders)}")


def _read_box(entry: dict[str, Any]) -> tuple[float, ...]:
    """Not clipped, so that scores equal pycocotools'."""
    bbox = _field(entry, "bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"bbox must be [x, y, width, height], got {bbox!r:.80}")
    x, y, width, height = [as_number(value, "each entry of bbox") for value in bbox]
    if width < 0 or height < 0:
        raise ValueError(f"the box {bbox} is inverted")
    return x, y, x + width, y + height


def _entries(content: dict[str, Any], section: str) -> list[Any]:
    if not isinstance(entries := content.get(section), list):
        raise ValueError(f"{section!r} must be a list, got {entries!r:.80}")
    return entries


def _by_id(content: dict[str, Any], section: str) -> dict[str, Any]:
    by_id: dict[str, Any] = {}
    for entry in _entries(content, section):
        if not isinstance(id := _field(entry, "id"), int | float | str):
            raise ValueError(f"an id of {section} must be a number or text, got {id!r:.80}")
        if by_id.setdefault(_key(id), entry) != entry:
            raise ValueError(f"two {section} have the id {id}")
    return by_id


def _key(id: object) -> str:
    """An id as text, the same for 5, 5.0, "5" and the file stem "000005"."""
    text = str(id).removesuffix(".0")
    return text.lstrip("0") or "0" if text.isdigit() else str(id)


def _field(entry: Any, name: str) -> Any:
    if not isinstance(entry, dict) or entry.get(name) is None:
        raise ValueError(f"{name!r} is missing from {entry!r:.80}")
    return entry[name]


def _look_up(entry: Any, name: str, known: Mapping[str, Any]) -> Any:
    if (key := _key(_field(entry, name))) not in known:
        raise ValueError(f"the {name} {entry[name]!r} is not among the labels'")
    return known[key]
