import importlib.util
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from op_support import threads
from PIL import Image

import rcnn_ops as ops

MODES = ["single", "fast", "quality"]
OBJECTS = [[10, 15, 50, 45], [70, 20, 110, 80], [25, 60, 55, 85]]


@pytest.fixture(autouse=True)
def build_under_test(monkeypatch):
    if ready := os.environ.get("RCNN_OPS_TEST_BUILD"):
        for path in Path(ready).glob("_search.*"):
            spec = importlib.util.spec_from_file_location("sanitized._search", path)
            monkeypatch.setattr(ops.ops.search, "_search", importlib.util.module_from_spec(spec))
            spec.loader.exec_module(ops.ops.search._search)


@pytest.fixture
def scene():
    image = np.full((90, 120, 3), (90, 120, 100))
    for (x1, y1, x2, y2), colour in zip(OBJECTS, 20 + 200 * np.eye(3), strict=True):
        image[y1:y2, x1:x2] = colour
    return (image + np.random.default_rng(0).integers(-9, 10, image.shape)).astype(np.uint8)


def overlaps(objects, boxes):
    return ops.box_iou(torch.as_tensor(objects), torch.as_tensor(boxes)).amax(1)


def assert_sound(boxes, height, width):
    assert boxes.dtype == np.float32 and len(np.unique(boxes, axis=0)) == len(boxes)
    assert (boxes[:, :2] >= 0).all() and (boxes[:, 2:] <= (width, height)).all()
    assert (boxes[:, :2] < boxes[:, 2:]).all() and [0, 0, width, height] in boxes.tolist()


@pytest.mark.parametrize("mode", MODES)
def test_finds_plain_objects(scene, mode):
    boxes = ops.selective_search(scene, mode)
    assert_sound(boxes, 90, 120)
    assert overlaps(OBJECTS, boxes).min() > 0.85


def test_parts_are_grouped_into_their_object():
    image = np.zeros((100, 160, 3), np.uint8)
    image[30:70, 40:70], image[30:70, 70:100] = (250, 40, 40), (250, 130, 40)
    wanted = [[40, 30, 70, 70], [70, 30, 100, 70], [40, 30, 100, 70]]
    assert overlaps(wanted, ops.selective_search(image)).min() > 0.8


def test_richer_modes_give_more_boxes(scene):
    single, fast, quality = (len(ops.selective_search(scene, mode)) for mode in MODES)
    assert single < fast < quality


@pytest.mark.parametrize("mode", MODES)
def test_the_same_image_gives_the_same_boxes(scene, mode):
    with threads(1):
        wanted = ops.selective_search(scene, mode)
    forms = [
        np.asfortranarray(scene),
        scene[::-1, :, ::-1].copy()[::-1, :, ::-1],
        Image.fromarray(scene),
        torch.from_numpy(scene).permute(2, 0, 1).contiguous().permute(1, 2, 0),
    ]
    with threads(5), ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda image: ops.selective_search(image, mode), forms))
    assert all(np.array_equal(boxes, wanted) for boxes in found)
    assert [type(boxes) for boxes in found] == [np.ndarray] * 3 + [torch.Tensor]


def test_grey_is_rgb_with_equal_channels(scene):
    grey = scene[..., 0]
    wanted = ops.selective_search(np.stack([grey] * 3, -1))
    for form in (grey, grey[..., None], Image.fromarray(grey)):
        assert np.array_equal(ops.selective_search(form), wanted)
    assert overlaps(OBJECTS, wanted).min() > 0.8


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (70, 1), (2, 2), (50, 60), (1, 10**6)])
def test_a_flat_image_is_one_box(shape, mode):
    boxes = ops.selective_search(np.full((*shape, 3), 255, np.uint8), mode)
    assert boxes.tolist() == [[0, 0, shape[1], shape[0]]]


@pytest.mark.parametrize("shape", [(1, 900), (900, 1), (3, 3), (2, 400_001), (97, 131)])
@pytest.mark.parametrize("levels", [2, 256])
def test_noise(shape, levels):
    noise = np.random.default_rng(0).integers(levels, size=(*shape, 3)) * (255 // (levels - 1))
    assert_sound(ops.selective_search(noise.astype(np.uint8)), *shape)


def test_24_megapixels(scene):
    boxes = ops.selective_search(scene.repeat(45, 0).repeat(50, 1))
    assert_sound(boxes, 4050, 6000)
    assert overlaps(np.array(OBJECTS) * [50, 45, 50, 45], boxes).min() > 0.95


def test_other_threads_run_meanwhile(scene):
    image, done, turns = np.tile(scene, (5, 5, 1)), threading.Event(), 0
    worker = threading.Thread(target=lambda: (ops.selective_search(image, "quality"), done.set()))
    worker.start()
    while not done.wait(0.0005):
        turns += 1
    worker.join()
    assert turns > 10  # with the GIL held, only the few gaps in the Python around it would count


@pytest.mark.parametrize(
    ("image", "mode", "message"),
    [
        (np.zeros((4, 4, 3)), "fast", "uint8, got float64"),
        (torch.zeros(3, 8, 8, dtype=torch.uint8), "fast", r"\[H, W, 3\].*got \[3, 8, 8\]"),
        (np.zeros((0, 4, 3), np.uint8), "fast", "a pixel"),
        (np.zeros(4, np.uint8), "fast", "shape"),
        (Image.new("P", (4, 4)), "fast", "RGB or L, got P"),
        (np.broadcast_to(np.uint8(0), (2**15, 2**15)), "fast", "at most 268,435,456 pixels"),
        (np.zeros((4, 4, 3), np.uint8), "best", "single, fast or quality, got 'best'"),
    ],
)
def test_refusals(image, mode, message):
    with pytest.raises(ValueError, match=message):
        ops.selective_search(image, mode)
