"""What `optimize` does: it gives each stock part a subclass with faster methods.

The parts keep their attributes, hooks and weights, and pickle as any module does.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.models.detection.roi_heads import RoIHeads

from rcnn_ops.interop import anchors, folding, one_stage, two_stage

_FASTER = {
    faster.__bases__[-1]: faster
    for faster in (
        anchors.AnchorGenerator,
        two_stage.RegionProposalNetwork,
        two_stage.RoIHeads,
        two_stage.MultiScaleRoIAlign,
        one_stage.RetinaNet,
        one_stage.FCOS,
        one_stage.SSD,
        folding.Sequential,
        folding.Conv2dNormActivation,
        folding.IntermediateLayerGetter,
        folding.BasicBlock,
        folding.Bottleneck,
    )
}
_DETECTORS = (detection.FasterRCNN, detection.RetinaNet, detection.FCOS, detection.ssd.SSD)


def _channels_last(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Convolutions follow their input's layout, so the weights can keep theirs."""
    if not (inputs and isinstance(inputs[0], Tensor) and inputs[0].dim() == 4):
        return inputs
    return inputs[0].contiguous(memory_format=torch.channels_last), *inputs[1:]


def _contiguous(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return inputs[0].contiguous(), *inputs[1:]


def _hook_once(module: nn.Module, hook: Any) -> None:
    if hook not in module._forward_pre_hooks.values():
        module.register_forward_pre_hook(hook)


def swap_parts(model: nn.Module) -> None:
    if not isinstance(model, _DETECTORS):
        wrapped = (
            "; pass the detector inside it"
            if any(isinstance(m, _DETECTORS) for m in getattr(model, "modules", list)())
            else ""
        )
        raise TypeError(
            "optimize takes torchvision's Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS or SSD, "
            f"got {type(model).__module__}.{type(model).__name__}{wrapped}"
        )
    for module in model.modules():
        module.__class__ = _FASTER.get(type(module), type(module))
        if isinstance(module, RoIHeads):
            _lay_out_heads(module)
    _hook_once(model.backbone, _channels_last)


def _lay_out_heads(heads: RoIHeads) -> None:
    if type(heads.box_head) is detection.faster_rcnn.FastRCNNConvFCHead:
        _hook_once(heads.box_head, _channels_last)
    if type(heads.mask_head) is detection.mask_rcnn.MaskRCNNHeads:
        _hook_once(heads.mask_head, _channels_last)
    if type(heads.keypoint_head) is detection.keypoint_rcnn.KeypointRCNNHeads:
        _hook_once(heads.keypoint_head, _channels_last)
        _hook_once(heads.keypoint_predictor, _contiguous)  # the loss takes a view of its result
