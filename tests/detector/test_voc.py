import os

import pytest
from PIL import Image

from rcnn_ops.data import class_names, read_dataset

CAT = ("cat", (11, 21, 30, 40))
CAT_BOX = [[10, 20, 30, 40]]
BNDBOX = "<bndbox><ymax>40</ymax><xmax>30</xmax><ymin>21</ymin><xmin>11</xmin></bndbox>"
PART = (
    "<part><name>head</name>"
    "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
)


@pytest.mark.parametrize(
    ("corners", "box"),
    [
        ((11, 21, 30, 40), [10, 20, 30, 40]),
        ((" 11.5 ", "2.1e1", 30.25, 40), [10.5, 20, 30.25, 40]),
        ((0, -3, 120, 81), [0, 0, 100, 80]),
        ((7, 7, 7, 7), [6, 6, 7, 7]),
    ],
)
def test_inclusive_pixels_become_continuous_and_are_clipped(write_voc, corners, box):
    (sample,) = read_dataset(write_voc(("cat", corners)))
    assert sample.boxes.tolist() == [box]


def test_tags_in_any_order_and_a_part_before_the_box(write_voc):
    (sample,) = read_dataset(write_voc(f"<object>{PART}{BNDBOX}<name> cat\n</name></object>"))
    assert (sample.labels, sample.boxes.tolist()) == (("cat",), CAT_BOX)


def test_difficult_is_read_and_defaults_to_false(write_voc):
    hard = f"<object><name>cat</name><difficult>1</difficult>{BNDBOX}</object>"
    assert read_dataset(write_voc(hard, CAT))[0].difficult.tolist() == [True, False]


def test_an_image_without_objects(write_voc):
    (sample,) = read_dataset(write_voc())
    assert (sample.boxes.shape, sample.labels) == ((0, 4), ())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks_crlf_and_any_letters(write_voc, encoding):
    xml = write_voc(("猫 &lt;&quot;é&quot;=", CAT[1])) / "a.xml"
    xml.write_bytes(xml.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert read_dataset(xml.parent)[0].labels == ('猫 <"é"=',)


@pytest.mark.parametrize("suffix", [".JPG", ".png"])
def test_the_image_beside_the_xml_wins_over_filename_and_size(write_voc, suffix):
    stale = "<filename>b.jpg</filename><size><width>20</width><height>20</height></size>"
    write_voc(stem="b")
    sample = read_dataset(write_voc(stale, CAT, stem="a.1", suffix=suffix))[0]
    assert (sample.file.name, sample.boxes.tolist()) == (f"a.1{suffix}", CAT_BOX)


def test_two_images_with_one_stem_need_a_filename(write_voc):
    write_voc(suffix=".png")
    with pytest.raises(ValueError, match=r"a\.jpg or a\.png"):
        read_dataset(write_voc())
    assert read_dataset(write_voc("<filename>a.png</filename>"))[0].file.name == "a.png"


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_boxes_are_clipped_to_the_upright_image(write_voc, suffix):
    folder = write_voc(("cat", (1, 1, 500, 500)), suffix=suffix)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 80)).save(folder / f"a{suffix}", exif=exif)
    assert read_dataset(folder)[0].boxes.tolist() == [[0, 0, 80, 100]]


@pytest.mark.parametrize(
    ("given", "images", "annotations"),
    [
        ("VOCdevkit/VOC2007", "VOCdevkit/VOC2007/JPEGImages", "VOCdevkit/VOC2007/Annotations"),
        ("VOCdevkit", "VOCdevkit/VOC2007/JPEGImages", "VOCdevkit/VOC2007/Annotations"),
        (".", "VOCdevkit/VOC2007/JPEGImages", "VOCdevkit/VOC2007/Annotations"),
        ("set", "set/images", "set/annotations"),
        ("set [1]", "set [1]", "set [1]"),
    ],
)
def test_layouts(write_voc, given, images, annotations):
    folder = write_voc(CAT, images=images, annotations=annotations)
    (folder / "._a.xml").write_bytes(b"\0\5 left by macOS")
    assert [sample.boxes.tolist() for sample in read_dataset(given)] == [CAT_BOX]


def test_a_devkit_of_two_years_is_ambiguous(write_voc):
    for year in ("VOC2007", "VOC2012"):
        write_voc(images=f"kit/{year}/JPEGImages", annotations=f"kit/{year}/Annotations")
    with pytest.raises(ValueError, match=r"VOC2007 or .*VOC2012"):
        read_dataset("kit")


def test_splits(write_voc):
    for stem in "abc":
        folder = write_voc(stem=stem)
    lists = folder / "ImageSets" / "Main"
    lists.mkdir(parents=True)
    (lists / "val.txt").write_bytes(b"\xef\xbb\xbfc\r\n\r\na \r\n")
    (lists / "stale.txt").write_text("a\ngone\n")
    assert [sample.file.stem for sample in read_dataset(folder)] == ["a", "b", "c"]
    assert [sample.file.stem for sample in read_dataset(folder, "val")] == ["c", "a"]
    with pytest.raises(FileNotFoundError, match=r"no split 'test'.*stale, val"):
        read_dataset(folder, "test")
    with pytest.raises(ValueError, match=r"stale\.txt lists 'gone'"):
        read_dataset(folder, "stale")


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (("dog", (30, 21, 11, 40)), "inverted"),
        (("dog", (11, "nan", 30, 40)), "<ymin>.*finite"),
        (("dog", (11, 21, "inf", 40)), "<xmax>.*finite"),
        (("dog", ("11,5", 21, 30, 40)), "<xmin>.*'11,5'"),
        (("dog", (200, 21, 230, 40)), "outside the 100x80 image"),
        (f"<object><name>dog</name>{PART}</object>", "<bndbox>"),
        (f"<object><name>dog</name><difficult>?</difficult>{BNDBOX}</object>", "<difficult>"),
    ],
)
def test_a_bad_object_is_named(write_voc, bad, reason):
    with pytest.raises(ValueError, match=rf"a\.xml: object 2 \(dog\): .*{reason}"):
        read_dataset(write_voc(CAT, bad))


def test_a_missing_image_is_named(write_voc):
    folder = write_voc(CAT)
    (folder / "a.jpg").unlink()
    with pytest.raises(ValueError, match=r"a\.xml: its image is missing"):
        read_dataset(folder)


BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    "xml",
    [
        "",
        "<annotation><object>",
        "<svg/>",
        f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{BOMB}]><annotation>&e12;</annotation>',
    ],
    ids=["empty", "truncated", "other", "entity bomb"],
)
def test_a_bad_xml_file_is_named(write_voc, xml):
    folder = write_voc()
    (folder / "a.xml").write_text(xml)
    with pytest.raises(ValueError, match=r"a\.xml: (cannot read the XML|not a VOC file)"):
        read_dataset(folder)


def test_a_folder_for_each_split(write_voc):
    for split, stem in (("train", "a"), ("train", "b"), ("valid", "a")):
        write_voc(CAT, stem=stem, images=f"set/{split}", annotations=f"set/{split}")
    assert [len(read_dataset("set", split)) for split in (None, "train", "valid")] == [3, 2, 1]
    with pytest.raises(FileNotFoundError, match="there is: train, valid"):
        read_dataset("set", "val")


def test_a_declared_encoding_a_namespace_and_comments(write_voc):
    xml = write_voc(("<!-- was: dog -->猫", CAT[1])) / "a.xml"
    text = xml.read_text("utf-8").replace("<annotation>", '<annotation xmlns="urn:tool">')
    xml.write_bytes(f'\n<?xml version="1.0" encoding="GBK"?>{text}'.encode("gbk"))
    (sample,) = read_dataset(xml.parent)
    assert (sample.labels, sample.boxes.tolist()) == (("猫",), CAT_BOX)


def test_without_its_image_a_box_is_clipped_to_the_stated_size(write_voc):
    folder = write_voc("<size><width>25</width><height>0</height></size>", CAT)
    (folder / "a.jpg").unlink()
    assert read_dataset(folder, need_images=False)[0].boxes.tolist() == [[10, 20, 25, 40]]


def test_an_oversized_file_is_refused(write_voc):
    folder = write_voc()
    os.truncate(folder / "a.xml", 17 * 2**20)
    with pytest.raises(ValueError, match=r"a\.xml: .* the limit is 16 MiB"):
        read_dataset(folder)


def test_real_data(real_data):
    cells = read_dataset(real_data / "bccd")
    assert (len(cells), sum(len(sample.boxes) for sample in cells)) == (364, 4888)
    assert class_names(cells) == ("Platelets", "RBC", "WBC")
    voc = read_dataset(real_data / "voc2007-sample")
    assert sum(len(sample.boxes) for sample in voc) == 728
    assert sum(sample.difficult.sum() for sample in voc) == 168
