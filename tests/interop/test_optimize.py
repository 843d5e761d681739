import copy
import pickle
from functools import partial

import pytest
import torch
from op_support import assert_close, assert_equal
from torch import nn

import rcnn_ops

detection = pytest.importorskip("torchvision.models.detection")
from torchvision.models import resnet  # noqa: E402
from torchvision.ops import FrozenBatchNorm2d  # noqa: E402

SMALL = dict(min_size=96, max_size=160)
TWO_STAGE = dict(
    SMALL,
    box_score_thresh=0.0,
    box_detections_per_img=8,
    box_batch_size_per_image=16,
    rpn_post_nms_top_n_test=40,
)


def resnet18(**options):
    return detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, trainable_layers=4, **options
    )


def stock(builder, **options):
    return builder(weights=None, weights_backbone=None, num_classes=4, **options)


def deeper_heads():
    box_head = detection.faster_rcnn.FastRCNNConvFCHead((256, 7, 7), [16], [1024], nn.BatchNorm2d)
    return detection.FasterRCNN(
        resnet18(), 4, rpn_head=detection.rpn.RPNHead(256, 3, 2), box_head=box_head, **TWO_STAGE
    )


def bottlenecks():
    trunk = resnet.ResNet(resnet.Bottleneck, [1, 1, 1, 1], norm_layer=FrozenBatchNorm2d)
    return detection.FasterRCNN(
        detection.backbone_utils._resnet_fpn_extractor(trunk, 3), 4, **TWO_STAGE
    )


MODELS = {
    "faster": bottlenecks,
    "faster deeper heads": deeper_heads,
    "mask": lambda: detection.MaskRCNN(resnet18(), 4, **TWO_STAGE),
    "keypoint": lambda: detection.KeypointRCNN(resnet18(), 4, num_keypoints=2, **TWO_STAGE),
    "retina": lambda: detection.RetinaNet(
        resnet18(), 4, score_thresh=0.005, topk_candidates=50, **SMALL
    ),
    "fcos": lambda: detection.FCOS(resnet18(), 4, score_thresh=0.01, topk_candidates=50, **SMALL),
    "ssd": lambda: stock(detection.ssdlite320_mobilenet_v3_large, topk_candidates=20),
}


def build(name, dtype=torch.float64):
    """In float64, so that rounding cannot reorder a random model's nearly equal scores."""
    torch.manual_seed(0)
    model = MODELS[name]().to(dtype)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | FrozenBatchNorm2d):
            module.weight.data.uniform_(0.5, 0.9)
            module.bias.data.normal_(0, 0.1)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
        elif isinstance(module, nn.Conv2d) and name == "ssd":
            nn.init.kaiming_normal_(module.weight)
    return model


def batch(dtype=torch.float64):
    g = torch.Generator().manual_seed(1)
    images = [torch.rand(3, *size, generator=g, dtype=dtype) for size in ((90, 121), (100, 80))]
    boxes = torch.tensor([[5, 8, 50, 60], [30, 20, 110, 85]], dtype=dtype)
    full = dict(
        boxes=boxes,
        labels=torch.tensor([1, 3]),
        masks=(torch.rand(2, 90, 121, generator=g) > 0.5).byte(),
        keypoints=torch.tensor([[[40, 30, 1], [35, 50, 1]]] * 2).float(),
    )
    return images, [
        full,
        {key: value[:0] for key, value in full.items()} | {"masks": torch.zeros(0, 100, 80).byte()},
    ]


def detect(model, dtype=torch.float64):
    with torch.no_grad():
        return model.eval()(batch(dtype)[0])


def train_step(model, dtype=torch.float64):
    torch.manual_seed(2)
    losses = model.train()(*batch(dtype))
    return losses, torch.autograd.grad(
        sum(losses.values()), [p for p in model.parameters() if p.requires_grad]
    )


@pytest.mark.parametrize("name", MODELS)
def test_same_detections_losses_and_gradients(name):
    model = build(name)
    fast = rcnn_ops.optimize(copy.deepcopy(model))
    wanted = detect(model)
    assert all(len(found["boxes"]) > 3 for found in wanted)
    assert_close(detect(fast), wanted, 1e-6)
    assert_close(train_step(fast), train_step(model), 1e-6)
    assert list(fast.state_dict()) == list(model.state_dict())
    assert all(tensor.is_contiguous() for tensor in fast.state_dict().values())


@pytest.fixture
def pair():
    model = build("faster deeper heads")
    return model, rcnn_ops.optimize(copy.deepcopy(model))


def test_no_torchvision_kernel_or_norm_layer_runs(pair):
    with torch.profiler.profile(acc_events=True) as profile:
        detect(pair[1])
    names = {event.name for event in profile.events()}
    assert {
        "rcnn_ops::generate_proposals",
        "rcnn_ops::roi_resample_pyramid",
        "rcnn_ops::select_detections",
    } <= names
    assert not [name for name in names if "torchvision" in name or "batch_norm" in name]


def test_pickles_copies_and_optimizes_twice(pair):
    wanted = detect(pair[1])
    for other in (
        pickle.loads(pickle.dumps(pair[1])),
        copy.deepcopy(pair[1]),
        rcnn_ops.optimize(pair[1]),
    ):
        assert_equal(detect(other), wanted)
    assert len(pair[1].backbone._forward_pre_hooks) == 1


def test_folded_weights_follow_every_kind_of_change(pair):
    def through_data(model):
        model.backbone.body.conv1.weight.data.mul_(1.5)
        model.backbone.body.layer1[0].bn1.running_mean.numpy()[:] += 0.3

    def replace_norm(model):
        model.backbone.body.layer2[0].bn2 = nn.GroupNorm(4, 128).double()

    def hook(model):
        model.backbone.body.layer3[0].conv1.register_forward_hook(lambda _, __, out: out * 2)

    for change in (through_data, replace_norm, hook):
        before = detect(pair[1])
        for model in pair:
            change(model)
        assert not torch.equal(detect(pair[1])[0]["scores"], before[0]["scores"])
        assert_close(detect(pair[1]), detect(pair[0]), 1e-6)


class ShiftedAnchors(detection.anchor_utils.AnchorGenerator):
    def forward(self, *args):
        return [anchors + 3 for anchors in super().forward(*args)]


@pytest.mark.parametrize("part", ["anchors", "head", "coder", "similarity"])
def test_customised_parts_keep_their_behaviour(part):
    model = build("faster deeper heads")
    if part == "anchors":
        model.rpn.anchor_generator.__class__ = ShiftedAnchors
    elif part == "head":
        model.rpn.head.conv[0][1] = nn.GELU()
    elif part == "coder":
        model.rpn.box_coder.weights, model.roi_heads.box_coder.bbox_xform_clip = (2, 2, 1, 1), 0.0
    else:
        model.rpn.box_similarity = partial(rcnn_ops.distance_box_iou, eps=0)
    fast = rcnn_ops.optimize(copy.deepcopy(model))
    assert_close((detect(fast), train_step(fast)), (detect(model), train_step(model)), 1e-6)


def test_every_parameter_learns_under_autocast():
    fast = rcnn_ops.optimize(build("faster deeper heads", torch.float32))
    with torch.autocast("cpu", torch.bfloat16):
        assert detect(fast, torch.float32)[0]["boxes"].dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        gradients = train_step(fast, torch.float32)[1]
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_an_unknown_model_is_refused(pair):
    with pytest.raises(
        TypeError, match=r"Faster, Mask or Keypoint R-CNN.* got torch.nn.modules.linear.Linear$"
    ):
        rcnn_ops.optimize(nn.Linear(1, 1))
    with pytest.raises(TypeError, match="pass the detector inside it"):
        rcnn_ops.optimize(nn.Sequential(pair[0]))
