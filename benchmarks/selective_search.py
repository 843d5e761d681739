"""Races selective search against OpenCV's fast mode: time, recall and mean best overlap.

pip install opencv-contrib-python-headless
python benchmarks/selective_search.py voc2007-sample
"""

import argparse
import time
from collections import defaultdict
from functools import partial

import cv2
import numpy as np
import torch

import rcnn_ops as ops
from rcnn_ops.cli.output import print_table, track
from rcnn_ops.data import read_dataset, read_image

BOXES = 2000


def opencv(image):
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(image[..., ::-1]))
    search.switchToSelectiveSearchFast()
    return ops.box_convert(torch.from_numpy(search.process()), "xywh", "xyxy").numpy()


def ours(mode, threads, image):
    torch.set_num_threads(threads)
    return ops.selective_search(image, mode)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--split")
    options = parser.parse_args()
    samples, threads = read_dataset(options.data, options.split), torch.get_num_threads()
    searches = {"OpenCV, fast": opencv, "fast, one thread": partial(ours, "fast", 1)}
    searches |= {mode: partial(ours, mode, threads) for mode in ("fast", "single", "quality")}
    seconds, counts, best, best_of_all = (defaultdict(list) for _ in range(4))
    for sample in track(samples, "Searching", len(samples)):
        image, objects = np.asarray(read_image(sample.file)), sample.boxes[~sample.ignored]
        for name, search in searches.items():
            start = time.perf_counter()
            boxes = search(image)
            seconds[name].append(time.perf_counter() - start)
            counts[name].append(len(boxes))
            overlaps = ops.box_iou(torch.from_numpy(objects), torch.from_numpy(boxes))
            best[name] += overlaps[:, :BOXES].amax(1).tolist()
            best_of_all[name] += overlaps.amax(1).tolist()

    def row(name):
        own, peer = np.median(seconds[name]), np.median(seconds["OpenCV, fast"])
        scores = [
            f(np.array(found[name])) for found in (best, best_of_all) for f in (recall, np.mean)
        ]
        return (
            name,
            f"{1e3 * own:.1f}",
            f"{peer / own:.1f}",
            f"{np.mean(counts[name]):.0f}",
            *(f"{s:.3f}" for s in scores),
        )

    def recall(overlaps):
        return np.mean(overlaps >= 0.5)

    print(f"{len(samples)} images, {threads} threads, OpenCV {cv2.__version__}")
    scores = (f"{score}, {of}" for of in (BOXES, "all") for score in ("recall", "overlap"))
    print_table(("search", "ms", "speed-up", "boxes", *scores), map(row, searches))


if __name__ == "__main__":
    main()
