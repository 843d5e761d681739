"""Which reaches AP50 0.90 on BCCD sooner: `rcnn-ops train`, or torchvision's Faster R-CNN?

    python benchmarks/training_race.py path/to/bccd

Both are ResNet-18-FPN from the same ImageNet weights, at a short side of 240 and batch 2, on a
schedule of four epochs of `trainval`. Each is scored on `test` after every epoch, off the clock.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import timm
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.transforms.functional import to_tensor

from rcnn_ops.data import Detections, class_names, read_dataset, read_image
from rcnn_ops.evaluation import detect_all, voc_ap50
from rcnn_ops.training import configure, train
from rcnn_ops.training.batches import Batches, plan_epoch

GOAL = 0.90


def race_ours(samples, test, settings, out):
    reports, start = [], time.perf_counter()
    train(samples, *settings, validation=test, out=out, device="cpu", on_epoch=reports.append)
    print(f"rcnn-ops in all, with checks, scoring and saving: {time.perf_counter() - start:.0f} s")
    return [(report.seconds, report.val_ap50) for report in reports]


def race_torchvision(samples, test, settings):
    """128 RoIs and one-cycle SGD at 0.01, on the very batches that ours sees."""
    config, training = settings
    torch.manual_seed(training.seed)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    imagenet = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0)
    backbone.body.load_state_dict(imagenet.state_dict())
    sizes = {"min_size": config.size, "max_size": config.max_size}
    model = FasterRCNN(backbone, len(config.classes) + 1, box_batch_size_per_image=128, **sizes)
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(learning, 0.01, momentum=0.9, weight_decay=1e-4)
    steps = training.epochs * math.ceil(len(samples) / training.batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)

    @torch.inference_mode()
    def detect(file, min_score):
        (found,) = model.eval()([to_tensor(read_image(file))])
        labels = tuple(config.classes[label - 1] for label in found["labels"])
        return Detections(found["boxes"].numpy(), found["scores"].numpy(), labels)

    batches = Batches(samples, config)
    for epoch in range(training.epochs):
        model.train()
        start = time.perf_counter()
        for draws in plan_epoch(len(samples), training, epoch):
            padded, image_sizes, targets, _ = batches[draws]
            images = [image[:, :h, :w] for image, (h, w) in zip(padded, image_sizes, strict=True)]
            optimizer.zero_grad()
            sum(model(images, [target._asdict() for target in targets]).values()).backward()
            optimizer.step()
            schedule.step()
        yield time.perf_counter() - start, voc_ap50(test, detect_all(detect, test))


def time_to_goal(name, epochs, stop_early):
    elapsed, reached = 0.0, math.inf
    for epoch, (seconds, ap50) in enumerate(epochs, start=1):
        elapsed += seconds
        print(f"{name}, epoch {epoch}: AP50 {ap50:.3f} after {elapsed:.0f} s", flush=True)
        if ap50 >= GOAL:
            reached = min(reached, elapsed)
            if stop_early:
                break
    return reached


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bccd", type=Path)
    parser.add_argument("--out", type=Path, help="keep our run in this folder")
    arguments = parser.parse_args()
    samples, test = (read_dataset(arguments.bccd, split) for split in ("trainval", "test"))
    settings = configure(class_names(samples), size=240, epochs=4)
    print(f"{torch.get_num_threads()} threads, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        epochs = race_ours(samples, test, settings, arguments.out or scratch)
    ours = time_to_goal("rcnn-ops", epochs, stop_early=False)
    theirs = time_to_goal("torchvision", race_torchvision(samples, test, settings), stop_early=True)
    print(f"AP50 {GOAL:.2f}: rcnn-ops after {ours:.0f} s, torchvision after {theirs:.0f} s")


if __name__ == "__main__":
    main()
