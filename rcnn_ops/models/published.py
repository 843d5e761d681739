"""torchvision's detectors behind the interface of `Detector`, for those who have trained none."""

import json
from pathlib import Path
from typing import Any

import torch
from torchvision import models
from torchvision.transforms.functional import to_tensor

from rcnn_ops.data import Detections, ImageLike, as_image
from rcnn_ops.interop import optimize
from rcnn_ops.models.detector import Detector, pick_device
from rcnn_ops.models.downloads import download_tensors
from rcnn_ops.models.run_folder import read_tensors


class TorchvisionDetector:
    """A detector of `torchvision.models.detection`, by name, sped up by `optimize`.

    Without `weights`, it downloads the published ones. `weights` is a safetensors file of its
    `state_dict`. If its classes are not the published ones, the file's metadata names them, without
    the background, as a JSON list under `classes`.

    Example::

        boxes, scores, labels = TorchvisionDetector("fasterrcnn_resnet50_fpn")("photo.jpg")
    """

    def __init__(
        self,
        name: str,
        weights: str | Path | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        if name not in (names := models.list_models(models.detection)):
            raise ValueError(f"{name} is neither a run folder nor one of: {', '.join(names)}")
        self.device = pick_device(device)
        model, self.classes = _published(name) if weights is None else _local(name, Path(weights))
        self.model = optimize(model).eval().to(self.device)

    @torch.inference_mode()
    def __call__(self, image: ImageLike, min_score: float = 0.5) -> Detections:
        (found,) = self.model([to_tensor(as_image(image)).to(self.device)])
        # RetinaNet and FCOS can give label 0, the background.
        kept = (found["scores"] >= min_score) & (found["labels"] > 0)
        boxes, scores, labels = (
            found[k][kept].cpu().numpy() for k in ("boxes", "scores", "labels")
        )
        return Detections(boxes, scores, tuple(self.classes[label - 1] for label in labels))


def load_detector(
    source: str | Path,
    weights: str | Path | None = None,
    device: str | torch.device | None = None,
    *,
    svd: bool = False,
    regression: bool = True,
) -> Detector | TorchvisionDetector:
    """The run in the folder `source`, or else the torchvision detector of that name."""
    if not Path(source).is_dir():
        if svd or not regression:
            raise ValueError(f"svd and regression are options of a run, and {source} is no folder")
        return TorchvisionDetector(str(source), weights, device)
    if weights is not None:
        raise ValueError(f"{source} is a run, which has its own weights")
    return Detector.load(source, device, svd=svd, regression=regression)


def _published(name: str) -> tuple[Any, tuple[str, ...]]:
    weights = models.get_model_weights(name).DEFAULT
    # Proves the file harmless, before torchvision reads it to build the model as it was published.
    download_tensors(weights)
    return models.get_model(name, weights=weights), _categories(name)


def _local(name: str, path: Path) -> tuple[Any, tuple[str, ...]]:
    if path.suffix != ".safetensors":
        raise ValueError(
            f"{path}: weights must be a .safetensors file, since a pickle can run code; "
            "write one with safetensors.torch.save_model(model, 'weights.safetensors')"
        )
    tensors, metadata = read_tensors(path)
    classes = tuple(json.loads(metadata["classes"])) if "classes" in metadata else _categories(name)
    model = models.get_model(name, weights_backbone=None, num_classes=len(classes) + 1)
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise ValueError(
            f"{path}: not the weights of a {name} with {len(classes)} classes: {error!s:.300}"
        ) from error
    return model, classes


def _categories(name: str) -> tuple[str, ...]:
    return tuple(models.get_model_weights(name).DEFAULT.meta["categories"][1:])
