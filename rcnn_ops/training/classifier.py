"""Training SPP-net's classifier, on another image size in each epoch."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torchvision.transforms.functional import to_tensor

from rcnn_ops.data import ImageLike, Track, as_image, untracked
from rcnn_ops.models import SPPClassifier, pick_device
from rcnn_ops.training.batches import plan_epoch
from rcnn_ops.training.config import TrainingConfig
from rcnn_ops.training.optimizer import Optimizer, rate_at


def train_classifier(
    model: SPPClassifier,
    examples: Sequence[tuple[ImageLike, int]],
    training: TrainingConfig | None = None,
    sizes: Sequence[int] = (224, 180),
    *,
    device: str | torch.device | None = None,
    track: Track = untracked,
) -> list[float]:
    """Trains in place on pairs of an image and a class index. Returns each epoch's mean loss.

    Epoch `i` sees the central square of each image at `sizes[i % len(sizes)]`.

    Example::

        photos = torchvision.datasets.ImageFolder("photos")
        train_classifier(model := SPPClassifier(photos.classes), photos.samples)
    """
    training = training or TrainingConfig(batch_size=32, learning_rate=5e-4, trunk_rate_factor=0.4)
    if not len(examples) or not sizes or min(sizes) < 32:
        raise ValueError(
            f"there must be examples, and sizes of at least 32, got {len(examples)} and {sizes}"
        )
    device, classes = pick_device(device), len(model.config.classes)
    optimizer = Optimizer(model.to(device).train(), training, device)
    steps_per_epoch = math.ceil(len(examples) / training.batch_size)
    steps, means = training.steps or training.epochs * steps_per_epoch, []
    torch.manual_seed(training.seed)
    for epoch, first in enumerate(range(0, steps, steps_per_epoch)):
        plan, losses = plan_epoch(len(examples), training, epoch)[: steps - first], []
        for step, draws in enumerate(track(plan, f"Epoch {epoch + 1}", len(plan)), first):
            sources, labels = zip(*(examples[draw.sample] for draw in draws), strict=True)
            if not all(0 <= label < classes for label in labels):
                raise ValueError(f"class indices must be from 0 to {classes - 1}, got {labels}")
            side = sizes[epoch % len(sizes)]
            images = [_square(s, side, draw.flip) for s, draw in zip(sources, draws, strict=True)]
            with optimizer.autocast:
                logits = model(torch.stack(images).to(device))
            loss = F.cross_entropy(logits.float(), torch.tensor(labels, device=device))
            if not (loss.isfinite() and optimizer.step(loss, rate_at(step, steps, training))):
                raise FloatingPointError(
                    f"the loss is not finite at step {step + 1}; try a lower learning rate"
                )
            losses.append(loss.item())
        means.append(sum(losses) / len(losses))
    model.eval()
    return means


def _square(source: ImageLike, side: int, flip: bool) -> torch.Tensor:
    image = ImageOps.fit(as_image(source), (side, side), Image.Resampling.BILINEAR)
    return to_tensor(ImageOps.mirror(image) if flip else image)
