import numpy as np
import pytest
import torch
from PIL import Image

from rcnn_ops.data import (
    LabelledObject,
    Sample,
    as_image,
    batch_images,
    check_images,
    read_image,
    resize_image,
)

ORANGE = Image.new("RGB", (16, 8), (204, 102, 51))


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (Image.new("L", (16, 8), 90), "grey.jpg", (90, 90, 90)),
        (ORANGE.quantize(), "palette.png", (204, 102, 51)),
        (ORANGE.convert("RGBA"), "opaque.png", (204, 102, 51)),
        (Image.new("RGBA", (16, 8), (0, 0, 0, 0)), "transparent.png", (255, 255, 255)),
        (ORANGE.convert("CMYK"), "cmyk.jpg", (204, 102, 51)),
        (Image.new("I;16", (16, 8), 90 * 257), "deep.png", (90, 90, 90)),
        (Image.new("I;16B", (16, 8), 90 * 257), "deep.tif", (90, 90, 90)),
    ],
)
def test_every_mode_becomes_rgb_at_the_right_brightness(image, name, colour):
    image.save(name)
    np.testing.assert_allclose(read_image(name), np.broadcast_to(colour, (8, 16, 3)), atol=2)


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif"])
def test_exif_orientation_is_applied(name):
    stored = Image.new("L", (32, 16))
    stored.paste(255, (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left edge is the top
    stored.save(name, exif=exif)
    upright = np.asarray(read_image(name))
    assert upright.shape == (32, 16, 3)
    assert upright[:16].min() > 250
    assert upright[16:].max() < 5


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_truncated_image_is_named(tmp_path, suffix):
    good, cut = tmp_path / f"good{suffix}", tmp_path / f"cut{suffix}"
    Image.effect_noise((200, 200), 50).save(good)
    cut.write_bytes(good.read_bytes()[:-2000])
    with pytest.raises(ValueError, match=rf"cut\{suffix}: cannot read the image"):
        check_images([Sample.of(good, []), Sample.of(cut, [])])


@pytest.mark.parametrize(
    ("given", "resized"),
    [((640, 480), (320, 240)), ((100, 400), (100, 400)), ((9000, 2), (400, 1))],
)
def test_resizing_bounds_both_sides(given, resized):
    assert resize_image(Image.new("RGB", given), 240, 400).size == resized


@pytest.mark.parametrize("size", [(9000, 9000), (20000, 10000)])
def test_an_oversized_image_is_refused_from_its_header(tmp_path, size):
    (tmp_path / "huge.pbm").write_bytes(b"P4 %d %d\n" % size)
    with pytest.raises(ValueError, match=r"huge\.pbm: .* limit of 80,000,000 pixels"):
        read_image("huge.pbm")


def test_a_box_outside_its_image_is_named():
    ORANGE.save("a.png")
    with pytest.raises(ValueError, match=r"a\.png: object 1 \(cat\): .* outside the 16x8 image"):
        check_images([Sample.of("a.png", [LabelledObject((20, 0, 30, 5), "cat")])])


def test_tensors_and_arrays_are_images():
    array = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    for given in (array, array / 255, tensor, (tensor / 255).requires_grad_()):
        np.testing.assert_array_equal(as_image(given), array)
    assert as_image(tensor[:1]).size == as_image(array[:, ::-1, 0]).size == (7, 5)
    with pytest.raises(ValueError, match=r"must be \[3,H,W\], got \[5, 7, 3\]"):
        as_image(torch.from_numpy(array))
    with pytest.raises(ValueError, match="floats from 0 to 1"):
        as_image(tensor.float())


def test_batches_are_padded_with_zeros():
    images, sizes = batch_images([Image.new("RGB", size, "red") for size in [(40, 10), (20, 32)]])
    assert (images.shape, sizes.tolist()) == ((2, 3, 32, 64), [[10, 40], [32, 20]])
    assert images[0, 0, :10, :40].eq(1).all()
    assert images.sum((2, 3)).tolist() == [[400, 0, 0], [640, 0, 0]]
