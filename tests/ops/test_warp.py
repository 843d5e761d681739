import math

import pytest
import torch
from op_support import assert_as_twin, assert_close, assert_equal, boxes_in, run, with_gradients
from torch.nn import functional

import rcnn_ops as ops


def test_a_box_of_the_inner_size_is_cut_out_with_its_context(device):
    image = torch.rand(3, 40, 50)
    crops = run(device, ops.warp_regions, image, torch.tensor([[20, 10, 32, 22]]), 20, 4)
    assert_close(crops[0], image[:, 6:26, 16:36])


def test_the_context_is_stretched_with_the_box(device):
    image = torch.rand(1, 3, 60, 90)
    crops = run(device, ops.warp_regions, image, [torch.tensor([[18, 12, 54, 36]])], 20, 4)
    assert_close(crops, functional.avg_pool2d(image[..., 4:44, 6:66], (2, 3)))


@pytest.mark.parametrize("fill", [None, 0.5, (0.1, 0.2, 0.3)])
def test_outside_the_image_lies_the_fill(device, fill):
    box = torch.tensor([[0, 0, 8, 8]])
    (crop,) = run(device, ops.warp_regions, torch.ones(3, 8, 8), box, 16, 4, fill)
    assert_close(crop[:, 4:12, 4:12], torch.ones(3, 8, 8))
    outside = torch.tensor(fill or 0.0).view(-1, 1, 1).expand(3, 16, 3)
    assert_close([crop[..., :3], crop[..., 13:]], [outside] * 2)


def test_the_defaults_and_bytes(device):
    image = torch.randint(256, (3, 30, 30), dtype=torch.uint8)
    boxes = torch.tensor([[1, 2, 20, 25], [0, 0, math.nan, 1]])
    crops = run(device, ops.warp_regions, image, boxes.half())
    assert crops.shape == (2, 3, 227, 227) and crops[1].isnan().all()
    assert_equal(crops[:1], run(device, ops.warp_regions, image.float(), boxes[:1], 227, 16))
    assert run(device, ops.warp_regions, image, boxes[:0]).shape == (0, 3, 227, 227)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("size", [17, 40])
def test_equals_twin(device, channels, last, size):
    layout = torch.channels_last if last else torch.contiguous_format
    images = torch.randn(2, channels, 70, 110).contiguous(memory_format=layout)
    boxes = boxes_in(torch.default_generator, 8, 110, 70, largest=1.5).view(2, 4, 4)
    boxes[0, 0] += 500
    assert_as_twin(device, ops.warp_regions, images, boxes, size, 3, memory_format=layout)
    assert_as_twin(
        device, with_gradients(ops.warp_regions), images.double(), boxes.double(), size, 3
    )


@pytest.mark.parametrize(
    ("shape", "boxes", "options", "message"),
    [
        ((3, 8, 8), (1, 4), {"size": 32}, "padding must be from 0 to under half of size, 32"),
        ((8, 8), (1, 4), {}, r"image must be \[C, H, W\]"),
        ((2, 3, 8, 8), (1, 4), {}, "boxes must have shape"),
        ((3, 8, 8), (4,), {}, "boxes must have shape"),
        ((3, 8, 8), (1, 4), {"fill": (1, 2)}, "fill must be one number or 3"),
    ],
)
def test_refusals(shape, boxes, options, message):
    with pytest.raises(ValueError, match=message):
        ops.warp_regions(torch.zeros(shape), torch.zeros(boxes), **options)
