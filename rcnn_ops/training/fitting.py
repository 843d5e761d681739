"""R-CNN's and SPP-net's later stages: cache the features, then fit SVMs and box regressors."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import nn

from rcnn_ops import ops
from rcnn_ops.data import Track
from rcnn_ops.models import IGNORED
from rcnn_ops.models.svm_model import SvmModel, as_rois
from rcnn_ops.training.batches import Batch
from rcnn_ops.training.config import TrainingConfig
from rcnn_ops.training.feature_cache import FeatureCache
from rcnn_ops.training.svm import MinedSvm

_MEAN_NORM = 20
_NEGATIVE_IOU = 0.3
_MOST_RIDGE_EXAMPLES = 8000  # of a class; the solver's time grows with their square


class CachedImage(NamedTuple):
    """Its regions are its objects, and then its proposals."""

    hidden_rows: range
    labels: np.ndarray  # [M], of the objects
    near: np.ndarray  # [2,P]: a region, and a label that it is too near to be a negative of
    spatial_rows: range  # of the E regions that regressors learn from
    spatial_labels: np.ndarray  # [E]
    deltas: np.ndarray  # [E,4]


@torch.no_grad()
def fit_head(
    model: SvmModel,
    batches: Iterable[Batch],
    count: int,
    training: TrainingConfig,
    folder: Path,
    track: Track,
) -> None:
    """Fits the model's SVMs and regressors to `count` batches of one image each."""
    head, labels = model.eval().head, range(1, len(model.config.classes) + 1)
    with (
        closing(FeatureCache(head.svms.in_features, folder)) as hidden,
        closing(FeatureCache(head.regressors.in_features, folder)) as spatial,
    ):
        images = [
            _cache_image(model, batch, training.ridge_iou, hidden, spatial)
            for batch in track(batches, "Caching features", count)
        ]
        _set(head.svms, _fit_svms(images, hidden, labels, training, track))
        tracked = track(labels, "Fitting regressors", len(labels))
        _set(head.regressors, [_fit_ridge(images, spatial, label, training) for label in tracked])


def _cache_image(
    model: SvmModel, batch: Batch, ridge_iou: float, hidden: FeatureCache, spatial: FeatureCache
) -> CachedImage:
    assert batch.proposals is not None
    objects, labels = batch.targets[0]
    regions = torch.cat([objects, batch.proposals.boxes[0]])
    parts = model.describe(batch.images, as_rois([regions]))
    all_spatial, all_hidden = (torch.cat(field) for field in zip(*parts, strict=True))
    if not all_hidden.isfinite().all():
        raise FloatingPointError(
            f"the features of {batch.files[0]} are not finite; try a lower learning rate"
        )
    near_region, near_object = (ops.box_iou(regions, objects) >= _NEGATIVE_IOU).nonzero().T
    matches = ops.match_boxes(objects, regions, ridge_iou, ridge_iou)
    (close,) = (matches >= 0).nonzero().T
    deltas = ops.encode_boxes(objects[matches[close]], regions[close], model.config.box_weights)
    return CachedImage(
        hidden.append(all_hidden.numpy(force=True)),
        labels.numpy(force=True),
        torch.stack([near_region, labels[near_object]]).int().unique(dim=1).numpy(force=True),
        spatial.append(all_spatial[close].numpy(force=True)),
        labels[matches[close]].numpy(force=True),
        deltas.numpy(force=True),
    )


def _fit_svms(
    images: list[CachedImage],
    cache: FeatureCache,
    labels: range,
    training: TrainingConfig,
    track: Track,
) -> list[np.ndarray]:
    """One pass over the images serves all classes."""
    scale = cache.scale_to(_MEAN_NORM)
    objects = scale * np.concatenate(
        [cache.read(one.hidden_rows[: len(one.labels)]) for one in images]
    )
    object_labels = np.concatenate([one.labels for one in images])
    svms = [MinedSvm(objects[object_labels == n], training.svm_c, training.seed) for n in labels]
    for one in track(images, "Mining negatives", len(images)):
        features = scale * cache.read(one.hidden_rows)
        is_negative = np.ones((len(labels) + 1, len(features)), bool)
        regions, near = one.near
        is_negative[near[near != IGNORED], regions[near != IGNORED]] = False
        is_negative[:, regions[near == IGNORED]] = False
        for svm, own in zip(svms, is_negative[1:], strict=True):
            svm.mine(features, own)
    for svm in svms:
        svm.fit()
    return [np.append(scale * svm.weight, svm.bias)[None] for svm in svms]


def _fit_ridge(
    images: list[CachedImage], cache: FeatureCache, label: int, training: TrainingConfig
) -> np.ndarray:
    own = [(one, index) for one in images for index in np.flatnonzero(one.spatial_labels == label)]
    if not own:
        return np.zeros((4, cache.width + 1))
    drawn = np.random.default_rng(training.seed).permutation(len(own))[:_MOST_RIDGE_EXAMPLES]
    own = [own[position] for position in np.sort(drawn)]
    features = np.concatenate([cache.read(one.spatial_rows[i : i + 1]) for one, i in own])
    scale = cache.scale_to(_MEAN_NORM)
    features *= scale
    ridge = Ridge(training.ridge_penalty, copy_X=False)
    ridge.fit(features, np.stack([one.deltas[index] for one, index in own]))
    return np.column_stack([scale * ridge.coef_, ridge.intercept_])


def _set(layer: nn.Linear, rows: list[np.ndarray]) -> None:
    """Each row is weights and then a bias."""
    table = torch.from_numpy(np.concatenate(rows))
    layer.load_state_dict({"weight": table[:, :-1], "bias": table[:, -1]})
