"""A trained model as a function from a photo to named boxes."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from rcnn_ops.data import Detections, batch_images, read_image, resize_image, upright_rgb
from rcnn_ops.models.faster_rcnn import FasterRCNN
from rcnn_ops.models.run_folder import load_run


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, checked; by default CUDA where there is one, and else the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cuda", *gpus, "cpu"] if torch.cuda.is_available() else ["cpu"]
    if name is not None and str(name) not in available:
        raise ValueError(f"device {str(name)!r} is not available; there is: {', '.join(available)}")
    return torch.device(name or available[0])


class Detector:
    """Resizes an image, runs the model, and maps the boxes back to the image's own pixels.

    Example::

        detector = Detector.load("runs/train")
        boxes, scores, labels = detector("photo.jpg")
    """

    def __init__(self, model: FasterRCNN) -> None:
        self.model = model.eval()

    @classmethod
    def load(cls, run: str | Path, device: str | torch.device | None = None) -> "Detector":
        return cls(load_run(run).to(pick_device(device)))

    @torch.inference_mode()
    def __call__(self, image: str | Path | Image.Image, min_score: float = 0.5) -> Detections:
        image = upright_rgb(image) if isinstance(image, Image.Image) else read_image(image)
        config, device = self.model.config, next(self.model.parameters()).device
        resized = resize_image(image, config.size, config.max_size)
        images, image_sizes = batch_images([resized])
        padded = self.model(images.to(device), image_sizes.to(device))
        boxes, scores, labels, count = (field[0].cpu().numpy() for field in padded)
        count = np.count_nonzero(scores[:count] >= min_score)
        # Dividing first keeps a box on the border exactly there.
        boxes = boxes[:count] / np.tile(resized.size, 2) * np.tile(image.size, 2)
        names = tuple(config.classes[label - 1] for label in labels[:count])
        return Detections(boxes, scores[:count], names)
