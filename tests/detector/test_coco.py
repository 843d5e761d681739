import json
from pathlib import Path

import pytest
from PIL import Image

from rcnn_ops.data import read_dataset, read_detections
from rcnn_ops.evaluation import score_detections

CAT = {"id": 0, "image_id": 0, "category_id": 0, "bbox": [10, 20, 20, 20]}
DOG = {"id": 90, "image_id": 0, "category_id": 7, "bbox": [50, 5, 60, 30], "iscrowd": 1}


def write_coco(file="set/labels.json", images="set", name="a.jpg", objects=(CAT, DOG), **options):
    for folder in (Path(file).parent, Path(images)):
        folder.mkdir(parents=True, exist_ok=True)
    for image in ("a.jpg", "empty.png"):
        Image.new("RGB", (100, 80)).save(Path(images, image))
    content = {
        "images": [{"id": 12, "file_name": "empty.png"}, {"id": 0, "file_name": name}],
        "categories": [{"id": 7, "name": "dog"}, {"id": 0, "name": "猫"}],
        "annotations": list(objects),
    }
    Path(file).write_text(json.dumps(content, ensure_ascii=False), options.get("encoding", "utf-8"))
    return Path(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ids_from_zero_with_gaps_and_no_optional_keys(encoding):
    sample, empty = read_dataset(write_coco(encoding=encoding))
    assert sample.as_json() == {
        "file": str(Path("set/a.jpg")),
        "boxes": [[10, 20, 30, 40], [50, 5, 110, 35]],
        "labels": ["猫", "dog"],
        "difficult": [False, False],
        "crowd": [False, True],
    }
    assert empty.labels == ()


def test_two_entries_for_one_image_both_count():
    assert [len(one.labels) for one in read_dataset(write_coco(name="empty.png"))] == [2, 0]


def test_numbers_as_text_and_as_floats():
    spelled = {"image_id": "0", "category_id": 7.0, "bbox": ["1", "2.5", 3, 4], "iscrowd": False}
    sample = read_dataset(write_coco(objects=[spelled]))[0]
    assert (sample.labels, sample.boxes.tolist()) == (("dog",), [[1, 2.5, 4, 6.5]])


@pytest.mark.parametrize(
    ("file", "images", "name", "split"),
    [
        ("set/annotations/instances_val2017.json", "set/val2017", "a.jpg", "val"),
        ("set/annotations/instances_val2017.json", "set/images/val2017", "a.jpg", "val2017"),
        ("set/annotations/instances_default.json", "set/images", "a.jpg", "default"),
        ("set/valid/_annotations.coco.json", "set/valid", "a.jpg", "valid"),
        ("set/train.json", "set/images", "images\\a.jpg", "train"),
        ("set/labels.json", "set/data", "C:\\Users\\me\\a.jpg", "labels"),
    ],
)
def test_layouts(file, images, name, split):
    write_coco(file, images, name)
    Path(file).with_name("results.json").write_text("[]")
    for given in (("set",), ("set", split), (file,)):
        assert read_dataset(*given)[0].file == Path(images, "a.jpg")


def test_splits():
    for split in ("train2017", "val2017"):
        write_coco(f"set/annotations/instances_{split}.json", f"set/{split}")
    write_coco("set/annotations/captions_val2017.json", "set/val2017", objects=[{"caption": "a"}])
    assert [len(read_dataset("set", split)) for split in (None, "train", "val")] == [4, 2, 2]
    with pytest.raises(FileNotFoundError, match="there is: train2017, val2017"):
        read_dataset("set", "test")
    with pytest.raises(ValueError, match="pick one split"):
        read_detections("unread.json", read_dataset("set"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"bbox": [10, 20, -5, 20]}, "inverted"),
        ({"bbox": [10, float("nan"), 5, 20]}, "finite"),
        ({"bbox": []}, "bbox must be"),
        ({"bbox": None}, "'bbox' is missing"),
        ({"category_id": 3}, "category_id 3"),
        ({"iscrowd": "maybe"}, "iscrowd"),
    ],
)
def test_a_bad_object_is_named(change, reason):
    with pytest.raises(ValueError, match=rf"json: annotation 2 \(id 90\) of a\.jpg: .*{reason}"):
        read_dataset(write_coco(objects=[CAT, DOG | change]))


def test_a_missing_image_and_a_truncated_file_are_named():
    file = write_coco(name="gone.jpg")
    with pytest.raises(ValueError, match=r"labels\.json: the image gone\.jpg is missing"):
        read_dataset(file)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"labels\.json: cannot read the JSON"):
        read_dataset("set")


def test_perfect_detections_score_one_without_the_images():
    pytest.importorskip("pycocotools")
    dataset = read_dataset(write_coco(name="gone.jpg"), need_images=False)
    Path("found.json").write_text(json.dumps([CAT | {"score": 1}]))
    assert score_detections(dataset, read_detections("found.json", dataset)).ap == pytest.approx(1)
    Path("found.json").write_text(json.dumps([CAT | {"score": 1, "image_id": 5}]))
    with pytest.raises(ValueError, match=r"found\.json: detection 1: the image_id 5"):
        read_detections("found.json", dataset)


def test_real_data(real_data):
    dataset = read_dataset(real_data / "coco-sample")
    assert (len(dataset), sum(len(sample.boxes) for sample in dataset)) == (20, 195)
    assert sum(sample.crowd.sum() for sample in dataset) == 4
