"""What the readers of all label formats share."""

import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

MAX_LABEL_BYTES = 16 * 2**20  # one image's labels, or a data set's description
MAX_LIST_BYTES = 2 * 2**30  # a file that covers all images

_FLAGS = {"1": True, "true": True} | dict.fromkeys(["", "0", "false", "none", "unspecified"], False)


class naming:
    """Puts a file's or an object's name before the message of a `ValueError` in a `with` block."""

    def __init__(self, name: object) -> None:
        self.name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, ValueError):
            raise ValueError(f"{self.name}: {error}") from error


def read_bytes(path: str | Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    with open(path, "rb", buffering=0) as file:
        if (size := os.fstat(file.fileno()).st_size) > limit:
            raise ValueError(f"it has {size:,} bytes, and the limit is {limit >> 20:,} MiB")
        return file.readall()


def read_lines(path: str | Path, limit: int = MAX_LABEL_BYTES) -> list[str]:
    """Each line of a UTF-8 file, without the white space around it."""
    return [line.strip() for line in read_bytes(path, limit).decode("utf-8-sig").splitlines()]


def read_list(path: Path) -> list[str]:
    """The distinct entries of a file that names an image on each line."""
    with naming(path):
        entries = list(dict.fromkeys(filter(None, read_lines(path, MAX_LIST_BYTES))))
        if not entries:
            raise ValueError("it lists no images")
    return entries


def as_number(value: Any, name: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be a finite number, got {value!r}")


def as_class_name(value: object) -> str:
    if not (name := str(value).strip()):
        raise ValueError("a class's name is missing or empty")
    return name


def as_flag(value: Any, name: str) -> bool:
    if (flag := _FLAGS.get(str(value).lower().removesuffix(".0"))) is None:
        raise ValueError(f"{name} must be 0 or 1, got {value!r}")
    return flag


def clip_box(box: tuple[float, ...], width: float, height: float) -> tuple[float, ...]:
    x1, y1, x2, y2 = box
    if x1 >= width or y1 >= height or x2 < 0 or y2 < 0:
        raise ValueError(f"the box {box} lies outside the {width}x{height} image")
    return max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)


def subfolder(folder: Path, *names: str) -> Path | None:
    """The first of the named subfolders that exists, in any letter case."""
    found = {entry.name.lower(): entry.name for entry in os.scandir(folder) if entry.is_dir()}
    return next((folder / found[name] for name in names if name in found), None)


def find_files(folder: Path, suffixes: Collection[str], nested: bool = False) -> list[str]:
    """The sorted paths of the files with these suffixes in any letter case, but for hidden ones."""
    found = []
    for entry in os.scandir(folder):
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if entry.is_dir():
            found += find_files(Path(entry.path), suffixes, nested) if nested else []
        elif os.path.splitext(entry.name)[1].lower() in suffixes:
            found.append(entry.path)
    return sorted(found)


def stem_of(file: str) -> str:
    """`Path(file).stem`, which is too slow to call a few times for each of 100,000 files."""
    return os.path.splitext(os.path.basename(file))[0]


def no_such_split(split: str, folder: Path, known: Collection[str]) -> FileNotFoundError:
    there = ", ".join(sorted(known)) or "none"
    return FileNotFoundError(f"no split {split!r} in {folder}; there is: {there}")
