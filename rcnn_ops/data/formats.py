"""Recognises a data set's format from its path."""

from pathlib import Path

from rcnn_ops.data.coco import read_coco
from rcnn_ops.data.records import Dataset
from rcnn_ops.data.voc import read_voc
from rcnn_ops.data.yolo import read_yolo


def read_dataset(path: str | Path, split: str | None = None, need_images: bool = True) -> Dataset:
    """Reads VOC, COCO or YOLO labels: all of them, or those of one split. No image is decoded.

    `path` is the data set's folder, a COCO `.json` or a YOLO `.yaml`. Without `need_images`, VOC
    and COCO labels are read even where their images are missing.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    for read in (read_voc, read_coco, read_yolo):  # each gives None if the format is not its own
        if (dataset := read(path, split, need_images)) is not None:
            if not dataset:
                raise ValueError(f"{path}: its {dataset.format} labels name no images")
            return dataset
    raise ValueError(
        f"{path}: found no labels. Give a folder of VOC XML, COCO JSON or YOLO text files, "
        "a COCO .json with 'images', or a YOLO .yaml"
    )
