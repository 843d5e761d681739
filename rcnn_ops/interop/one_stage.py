"""The matching and post-processing of torchvision's RetinaNet, FCOS and SSD, on our ops."""

from typing import Any

import torch
from torch import Tensor
from torchvision.models import detection

from rcnn_ops import ops
from rcnn_ops.interop.anchors import match

Detections = list[dict[str, Tensor]]
Shapes = list[tuple[int, int]]


def _suppress(
    model: Any, boxes: Tensor, scores: Tensor, labels: Tensor, size: tuple[int, int]
) -> dict[str, Tensor]:
    boxes, limit = ops.clip_boxes_to_image(boxes, size), min(model.detections_per_img, len(boxes))
    indices, count = ops.nms_padded(
        boxes[None], scores[None], model.nms_thresh, limit, labels[None]
    )
    kept = indices[0, : int(count)]
    return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}


def _detect_by_level(
    model: Any,
    outputs: dict[str, list[Tensor]],
    anchors: list[list[Tensor]],
    sizes: Shapes,
    score: Any,
    decode: Any,
) -> Detections:
    """`score(logits, level, image, rows)` must rise with the logits."""

    def best_of_level(level: int, image: int) -> tuple[Tensor, Tensor, Tensor]:
        logits = outputs["cls_logits"][level][image]
        # The best candidates lie among as many best anchors, so only those are scored in full.
        peaks = score(logits.amax(1, keepdim=True), level, image, slice(None))[:, 0]
        rows = peaks.nan_to_num(0).topk(min(model.topk_candidates, len(peaks))).indices
        rows = rows[~(peaks[rows] <= model.score_thresh)].sort().values
        scores = score(logits[rows], level, image, rows).flatten()
        (places,) = (scores > model.score_thresh).nonzero(as_tuple=True)
        scores, best = scores[places].topk(min(model.topk_candidates, len(places)))
        rows, labels = rows[places[best] // logits.shape[1]], places[best] % logits.shape[1]
        return (
            decode(outputs["bbox_regression"][level][image, rows], anchors[image][level][rows]),
            scores,
            labels,
        )

    found = []
    for image, size in enumerate(sizes):
        levels = [best_of_level(level, image) for level in range(len(anchors[image]))]
        boxes, scores, labels = map(torch.cat, zip(*levels, strict=True))
        found.append(_suppress(model, boxes, scores, labels, size))
    return found


class RetinaNet(detection.RetinaNet):
    def compute_loss(
        self, targets: Detections, head_outputs: dict[str, Tensor], anchors: list[Tensor]
    ) -> dict[str, Tensor]:
        matches = [
            match(self.proposal_matcher, t["boxes"], a)
            for t, a in zip(targets, anchors, strict=True)
        ]
        return self.head.compute_loss(targets, head_outputs, anchors, matches)

    def postprocess_detections(
        self,
        head_outputs: dict[str, list[Tensor]],
        anchors: list[list[Tensor]],
        image_shapes: Shapes,
    ) -> Detections:
        def score(logits: Tensor, *_: Any) -> Tensor:
            return logits.sigmoid()

        return _detect_by_level(
            self, head_outputs, anchors, image_shapes, score, self.box_coder.decode_single
        )


class FCOS(detection.FCOS):
    def postprocess_detections(
        self,
        head_outputs: dict[str, list[Tensor]],
        anchors: list[list[Tensor]],
        image_shapes: Shapes,
    ) -> Detections:
        def score(logits: Tensor, level: int, image: int, rows: Any) -> Tensor:
            return (
                logits.sigmoid() * head_outputs["bbox_ctrness"][level][image, rows].sigmoid()
            ).sqrt()

        return _detect_by_level(
            self, head_outputs, anchors, image_shapes, score, self.box_coder.decode
        )


class SSD(detection.ssd.SSD):
    def postprocess_detections(
        self, head_outputs: dict[str, Tensor], image_anchors: list[Tensor], image_shapes: Shapes
    ) -> Detections:
        by_class = head_outputs["cls_logits"].softmax(-1)[..., 1:].mT
        best = by_class.topk(min(self.topk_candidates, by_class.shape[-1]))
        found = []
        for image, size in enumerate(image_shapes):
            classes, ranks = (best.values[image] > self.score_thresh).nonzero(as_tuple=True)
            boxes = self.box_coder.decode_single(
                head_outputs["bbox_regression"][image], image_anchors[image]
            )
            rows, scores = best.indices[image, classes, ranks], best.values[image, classes, ranks]
            found.append(_suppress(self, boxes[rows], scores, classes + 1, size))
        return found
