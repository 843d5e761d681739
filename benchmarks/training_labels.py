"""How long it takes to read the labels of 100,000 images, with five objects each, in each format.

python benchmarks/training_labels.py
"""

import io
import json
import tempfile
import time
from pathlib import Path

from PIL import Image

from rcnn_ops.data import read_dataset

IMAGES, OBJECTS = 100_000, 5
VOC_OBJECT = (
    "<object><name>cat</name><pose>Left</pose><truncated>0</truncated><difficult>0</difficult>"
    "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>24</xmax><ymax>24</ymax></bndbox></object>"
)


def write_all_formats(root):
    Image.new("RGB", (64, 64)).save(jpeg := io.BytesIO(), "JPEG")
    contents = {
        "images/{}.jpg": jpeg.getvalue(),
        "annotations/{}.xml": f"<annotation>{VOC_OBJECT * OBJECTS}</annotation>".encode(),
        "labels/{}.txt": b"0 0.25 0.25 0.25 0.25\n" * OBJECTS,
    }
    for name, content in contents.items():
        (root / name).parent.mkdir()
        for image in range(IMAGES):
            (root / name.format(image)).write_bytes(content)
    (root / "yolo.yaml").write_text("names: [cat]")
    coco = {
        "images": [{"id": image, "file_name": f"{image}.jpg"} for image in range(IMAGES)],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [
            {"id": id, "image_id": id // OBJECTS, "category_id": 1, "bbox": [8, 8, 16, 16]}
            for id in range(IMAGES * OBJECTS)
        ],
    }
    (root / "coco.json").write_text(json.dumps(coco))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        write_all_formats(root := Path(scratch))
        for path in (root, root / "coco.json", root / "yolo.yaml"):
            start = time.perf_counter()
            dataset = read_dataset(path)
            print(f"{dataset.format}: {len(dataset)} images in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
