from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rcnn_ops.data import read_dataset

LINE, BOX = "1 0.2 0.375 0.2 0.25", [10, 20, 30, 40]


def write(path, text=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if text is None:
        Image.new("RGB", (100, 80)).save(path)
    else:
        Path(path).write_bytes(text.encode())


def read_flat(labels):
    write("set/a.JPG")
    write("set/a.txt", labels)
    write("set/classes.txt", "\ufeffdog\r\n猫 cat\r\n\r\n")
    (sample,) = read_dataset("set")
    return sample


@pytest.mark.parametrize(
    "labels",
    [
        LINE,
        f"\ufeff\r\n  {LINE} \r\n\r\n",
        "1.0\t2e-1  .375\t0.2\t0.25\n",
        "1 0.1 0.25 0.3 0.3 0.2 0.5",
    ],
    ids=["plain", "windows", "numpy", "polygon"],
)
def test_spellings(labels):
    sample = read_flat(labels)
    assert sample.labels == ("猫 cat",)
    np.testing.assert_allclose(sample.boxes, [BOX])


def test_a_box_is_clipped():
    assert read_flat("0 0.5 0.5 1.02 1.02").boxes.tolist() == [[0, 0, 100, 80]]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("1 0.2 0.3 -0.1 0.2", "inverted"),
        ("1 nan 0.3 0.1 0.2", "finite"),
        ("1 0,2 0,3 0,1 0,2", "'0,2'"),
        ("1 20 30 10 10", "fractions"),
        ("1 0.2 0.3 0.1 0.2 0.9", "got 6 numbers"),
        ("2 0.2 0.3 0.1 0.2", "class 2"),
        ("0.5 0.2 0.3 0.1 0.2", "whole number"),
    ],
)
def test_a_bad_line_is_named(line, reason):
    with pytest.raises(ValueError, match=rf"a\.txt: line 2: .*{reason}"):
        read_flat(f"{LINE}\n{line}")


@pytest.mark.parametrize(
    ("folders", "description"),
    [
        ("{kind}/{split}", "path: /gone\ntrain: images/train\nval: images/val\ntest:\n"),
        ("{split}/{kind}", "train: ../train/images\nval: ../val/images\ntest: ../test/images\n"),
        ("{split}/{kind}", "train: [C:\\old\\train\\images]\nval: val.txt\n"),
        ("{kind}/{split}", ""),
    ],
)
@pytest.mark.parametrize("names", ["names: [yes, 007]", "names:\n  1: 007\n  0: yes"])
def test_layouts(folders, description, names):
    for split, stem in (("train", "a"), ("train", "b.1"), ("val", "c")):
        write(f"set/{folders.format(kind='images', split=split)}/{stem}.png")
        if stem != "b.1":
            write(f"set/{folders.format(kind='labels', split=split)}/{stem}.txt", LINE)
    write("set/val.txt", "./val/images/c.png\n")
    write("set/data.yaml", description + names)
    write("set/notes.json", "{}")
    for given in ("set", "set/data.yaml"):
        assert [sample.labels for sample in read_dataset(given)] == [("007",), (), ("007",)]
        assert [sample.id for sample in read_dataset(given, "val")] == ["c"]
    with pytest.raises(FileNotFoundError, match=r"no split 'dev'.*train, val"):
        read_dataset("set", "dev")


def test_classes_without_names_are_their_numbers_and_keypoints_are_skipped():
    write("set/images/a.png")
    write("set/labels/a.txt", LINE)
    assert read_dataset("set")[0].labels == ("1",)
    write("set/labels/a.txt", f"{LINE} 0.9 0.9 0.8 0.8")
    write("set/pose.yml", "kpt_shape: [2, 2]\nnames: [dog, cat]")
    np.testing.assert_allclose(read_dataset("set")[0].boxes, [BOX])


def test_a_split_that_is_missing_does_not_become_another():
    write("set/images/a.png")
    write("set/labels/a.txt", LINE)
    write("set/data.yaml", "train: images\ntest: ../test/images\nnames: [dog, cat]")
    with pytest.raises(FileNotFoundError, match="test"):
        read_dataset("set", "test")


def test_a_folder_without_any_label_is_left_out():
    write("set/runs/train-1/loss.png")
    assert read_flat(LINE).id == "a"


def test_a_label_without_its_image_is_named():
    write("set/labels/gone.txt", LINE)
    with pytest.raises(ValueError, match="found no image"):
        read_dataset("set")
    write("set/images/a.png")
    write("set/labels/a.txt", LINE)
    with pytest.raises(ValueError, match=r"gone\.txt: its image is missing"):
        read_dataset("set")
