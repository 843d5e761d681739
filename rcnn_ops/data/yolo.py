"""YOLO data: one text file an image, with a line `class cx cy w h` an object, each side in 0..1."""

import os
from pathlib import Path
from typing import Any

import yaml

from rcnn_ops.data.images import IMAGE_SUFFIXES, read_image_size
from rcnn_ops.data.parsing import (
    as_class_name,
    as_number,
    clip_box,
    find_files,
    naming,
    no_such_split,
    read_bytes,
    read_lines,
    read_list,
    stem_of,
    subfolder,
)
from rcnn_ops.data.records import Dataset, LabelledObject, Sample

_YAML = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "_darknet.labels", "labels.txt")
_SPLITS = ("train", "val", "valid", "test")
_NOT_LABELS = ("classes", "labels", "LICENSE", "trainval", *_SPLITS)
_FURTHEST = 1.5  # tools overshoot the border a little; more than this is pixels or percent


def read_yolo(path: Path, split: str | None, need_images: bool) -> Dataset | None:
    """Reads the labels of every image of a folder, or of those that its `.yaml` points to.

    The images are always needed, since the labels are fractions of their sizes.
    """
    if not (path.is_dir() or path.suffix.lower() in _YAML):
        return None
    root = path if path.is_dir() else path.parent
    description = _read_description(path)
    texts = find_files(root, {".txt"}, nested=True) if path.is_dir() else []
    images = _find_images(root, description, split)
    label_files = {os.path.splitext(text)[0]: text for text in texts}
    labels = [_find_label_file(image, label_files) for image in images]
    if not any(labels):
        if any("labels" in Path(text).parts for text in texts):
            raise ValueError(f"{path}: found no image for its YOLO labels, which need their sizes")
        return None
    names = _read_names(root, description, next(filter(None, labels)))
    pairs = list(zip(images, labels, strict=True))
    folders = {os.path.dirname(image): os.path.dirname(file) for image, file in pairs if file}
    for image_folder, label_folder in folders.items():
        _check_for_lost_images(Path(image_folder), Path(label_folder))
    samples = []
    # An image without a file shows background, unless its whole folder is unlabelled.
    for image, file in (pair for pair in pairs if os.path.dirname(pair[0]) in folders):
        objects = []
        if file is not None:
            size = read_image_size(image)
            with naming(file):
                objects = _read_objects(file, size, names, "kpt_shape" in description)
        samples.append(Sample.of(image, objects))
    seen = {label: label for sample in samples for label in sample.labels}
    return Dataset(samples, "YOLO", names or seen)


def _read_description(path: Path) -> dict[str, Any]:
    described = {}
    for file in find_files(path, _YAML) if path.is_dir() else [str(path)]:
        with naming(file):
            try:
                # BaseLoader builds only text, so a class called `no` or `007` keeps its name.
                content = yaml.load(read_bytes(file), yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError) as error:
                raise ValueError(f"cannot read the YAML: {error}") from error
        if isinstance(content, dict) and "names" in content:
            described[file] = content
    if len(described) > 1:
        raise ValueError(f"{path} holds several data sets; pick {' or '.join(described)}")
    if not described and not path.is_dir():
        raise ValueError(f"{path}: 'names' is missing")
    return next(iter(described.values()), {})


def _read_names(root: Path, description: dict[str, Any], label_file: str) -> dict[str, str]:
    """The classes' names by their numbers as text. Empty if nothing names them."""
    names = description.get("names")
    if names is None:
        folders = (root, subfolder(root, "labels") or root, Path(label_file).parent)
        lists = [f / name for f in folders for name in _NAME_LISTS] + sorted(root.glob("*.names"))
        if (file := next(filter(Path.is_file, lists), None)) is None:
            return {}
        with naming(file):
            names = list(filter(None, read_lines(file)))
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(isinstance(name, str) for _, name in pairs):
        raise ValueError(f"{root}: 'names' must be a list of names, or names by number")
    with naming(root):
        return {str(number): as_class_name(name) for number, name in pairs}


def _find_images(root: Path, description: dict[str, Any], split: str | None) -> list[str]:
    stated = {
        key: description[key] for key in _SPLITS if description.get(key, "") not in ("", "null")
    }
    if split in stated or (stated and split is None):
        values = stated.values() if split is None else [stated[split]]
        entries = [e for value in values for e in (value if isinstance(value, list) else [value])]
        places = [_locate(str(entry), root, str(description.get("path", "."))) for entry in entries]
        if split is None:  # exports name all three splits, whether or not they have images
            places = [place for place in places if place.exists()] or [root]
        return list(dict.fromkeys(image for place in places for image in _images_at(place)))
    if split is None:
        return _images_at(root)
    for place in (root / "images" / split, root / split, root / f"{split}.txt"):
        if place.exists():
            return _images_at(place)
    present = [
        name for name in _SPLITS if (root / name).is_dir() or (root / "images" / name).is_dir()
    ]
    raise no_such_split(split, root, {*stated, *present})


def _locate(entry: str, root: Path, base: str = ".") -> Path:
    """A path from a description or a list. Its start is often stale, and is then left off."""
    parts = Path(entry.replace("\\", "/")).parts
    tails = [parts[start:] for start in range(len(parts))]
    # `test/images` must not shrink to `images`, which holds other splits.
    split = next((part for part in parts[-3:] if part in _SPLITS), parts[-1] if parts else "")
    inside = [root.joinpath(*tail) for tail in tails if split in tail and ".." not in tail]
    places = [root.joinpath(base, *parts), root.joinpath(*parts)]
    places = [*inside, *places] if ".." in parts else [*places, *inside]
    return Path(os.path.normpath(next((place for place in places if place.exists()), places[0])))


def _images_at(place: Path) -> list[str]:
    if place.is_dir():
        return find_files(subfolder(place, "images") or place, IMAGE_SUFFIXES, nested=True)
    images = [str(_locate(entry, place.parent)) for entry in read_list(place)]
    if missing := next((image for image in images if not os.path.isfile(image)), None):
        raise ValueError(f"{place} lists {missing}, which is missing")
    return images


def _find_label_file(image: str, known: dict[str, str]) -> str | None:
    """The text file in `labels/` in place of `images/`, or else beside the image."""
    stem = os.path.splitext(image)[0]
    before, found, after = f"{os.sep}{stem}".rpartition(f"{os.sep}images{os.sep}")
    stems = [f"{before}{os.sep}labels{os.sep}{after}"[1:], stem] if found else [stem]
    files = (known.get(stem) or f"{stem}.txt" for stem in stems)
    return next(filter(os.path.isfile, files), None)


def _check_for_lost_images(image_folder: Path, label_folder: Path) -> None:
    """Each label file needs an image, whether or not that is in the split."""
    expected = {*map(stem_of, find_files(image_folder, IMAGE_SUFFIXES)), *_NOT_LABELS}
    for file in find_files(label_folder, {".txt"}):
        if (stem := stem_of(file)) not in expected and not stem.lower().startswith("readme"):
            raise ValueError(f"{file}: its image is missing from {image_folder}")


def _read_objects(
    file: str, size: tuple[int, int], names: dict[str, str], has_keypoints: bool
) -> list[LabelledObject]:
    objects, (width, height) = [], size
    for number, line in enumerate(read_lines(file), start=1):
        if not line or line.startswith("#"):
            continue
        with naming(f"line {number}"):
            index, *values = [as_number(word, "each entry") for word in line.split()]
            x1, y1, x2, y2 = _read_box(values[:4] if has_keypoints else values)
            box = clip_box((x1 * width, y1 * height, x2 * width, y2 * height), width, height)
            objects.append(LabelledObject(box, _name(index, names)))
    return objects


def _read_box(values: list[float]) -> tuple[float, ...]:
    """The corners of `cx cy w h`, or of a polygon `x y x y ...`."""
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"wanted `class cx cy w h` or a polygon, got {len(values) + 1} numbers")
    if max(values) > _FURTHEST:
        raise ValueError(f"coordinates must be fractions of the image, got {max(values):g}")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return min(xs), min(ys), max(xs), max(ys)
    x, y, width, height = values
    if width < 0 or height < 0:
        raise ValueError(f"the box {values} is inverted")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _name(index: float, names: dict[str, str]) -> str:
    if index < 0 or not index.is_integer():
        raise ValueError(f"the class must be a whole number from 0, got {index:g}")
    number = str(int(index))
    if names and number not in names:
        raise ValueError(f"class {number} is not among the {len(names)} that have names")
    return names.get(number, number)
