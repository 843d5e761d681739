"""A trained model as a function from a photo to named boxes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rcnn_ops.data import (
    Detections,
    ImageLike,
    Proposals,
    as_image,
    batch_images,
    resize_image,
)
from rcnn_ops.models.base import RegionModel
from rcnn_ops.models.box_head import PaddedProposals
from rcnn_ops.models.faster_rcnn import FasterRCNN
from rcnn_ops.models.run_folder import load_run
from rcnn_ops.models.search import ProposalSearch
from rcnn_ops.models.svd import truncate_svd
from rcnn_ops.models.svm_model import SvmModel


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, checked; by default CUDA where there is one, and else the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cuda", *gpus, "cpu"] if torch.cuda.is_available() else ["cpu"]
    if name is not None and str(name) not in available:
        raise ValueError(f"device {str(name)!r} is not available; there is: {', '.join(available)}")
    return torch.device(name or available[0])


class Detector:
    """Resizes an image, runs the model, and maps the boxes back to the image's own pixels.

    An image is a path, a PIL image, a `[3,H,W]` tensor or an `[H,W,3]` array.

    Example::

        detector = Detector.load("runs/train-1")
        boxes, scores, labels = detector("photo.jpg")
    """

    def __init__(self, model: RegionModel, search: ProposalSearch | None = None) -> None:
        self.model = model.eval()
        self.classes = model.config.classes
        self.search = search or ProposalSearch(model.config)

    @classmethod
    def load(
        cls,
        run: str | Path,
        device: str | torch.device | None = None,
        *,
        svd: bool = False,
        regression: bool = True,
    ) -> "Detector":
        """`svd` truncates fc6 and fc7. R-CNN and SPP-net can do without box `regression`."""
        model = load_run(run).to(pick_device(device))
        if not regression:
            if not isinstance(model, SvmModel):
                raise ValueError(
                    f"only rcnn and spp-net work without box regression, not {model.config.model}"
                )
            model.head.clear_regressors()
        return cls(truncate_svd(model) if svd else model)

    def __call__(self, image: ImageLike, min_score: float = 0.5) -> Detections:
        boxes, scores, labels = self._run(self.model, image, self.model.config.test_proposals)
        count = np.count_nonzero(scores >= min_score)
        names = tuple(self.classes[label - 1] for label in labels[:count])
        return Detections(boxes[:count], scores[:count], names)

    def propose(self, image: ImageLike, count: int = 300) -> Proposals:
        """The best `count` proposals alone: boxes that may hold an object of any class."""
        if count < 1:
            raise ValueError(f"count must be positive, got {count}")

        def propose(batch: Tensor, sizes: Tensor, *searched: PaddedProposals) -> PaddedProposals:
            if isinstance(self.model, FasterRCNN):
                return self.model.rpn(self.model.backbone(batch), sizes, count)
            return searched[0]

        return Proposals(*self._run(propose, image, count))

    @torch.inference_mode()
    def _run(
        self, network: Callable[..., Any], source: ImageLike, proposals: int
    ) -> list[np.ndarray]:
        """The real rows of a padded result, whose first field is boxes and whose last is counts."""
        image = as_image(source)
        config, device = self.model.config, next(self.model.parameters()).device
        resized = resize_image(image, config.size, config.max_size)
        inputs: list[Any] = [*batch_images([resized])]
        if config.searches:
            file = source if isinstance(source, Path) else None
            inputs.append(PaddedProposals.of([self.search(image, resized.size, proposals, file)]))
        *fields, counts = network(*(part.to(device) for part in inputs))
        boxes, *rest = (field[0, : counts[0]].cpu().numpy() for field in fields)
        # Dividing first keeps a box on the border exactly there.
        return [boxes / np.tile(resized.size, 2) * np.tile(image.size, 2), *rest]
