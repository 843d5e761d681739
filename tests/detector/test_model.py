import dataclasses

import pytest
import timm
import torch

from rcnn_ops.models import IGNORED, DetectorConfig, FasterRCNN, Target, transfer_weights
from rcnn_ops.models.sampling import sample_examples
from rcnn_ops.training import configure

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
SIZES = torch.tensor([[64, 96], [50, 70]])


def target(boxes, labels, device="cpu"):
    return Target(
        torch.tensor(boxes, dtype=torch.float32, device=device).view(-1, 4),
        torch.tensor(labels, dtype=torch.int64, device=device),
    )


@pytest.mark.parametrize("device", DEVICES)
def test_detections_are_padded_ranked_and_inside_their_image(tiny_config, device):
    config = dataclasses.replace(tiny_config, max_detections=200)
    model = FasterRCNN(config, pretrained=False).to(device).eval()
    padded = model(torch.rand(2, 3, 64, 96, device=device), SIZES.to(device))
    assert padded.boxes.shape == (2, 200, 4)
    for boxes, scores, labels, count, size in zip(*padded, SIZES.to(device), strict=True):
        assert 0 < count < 200
        assert not boxes[count:].any()
        assert (scores.diff() <= 0).all()
        assert set(labels[:count].tolist()) <= {1, 2, 3}
        assert ((boxes >= 0) & (boxes <= size.flip(0).repeat(2))).all()


def test_inference_is_one_graph(tiny_model):
    images = torch.rand(2, 3, 64, 96)
    compiled = torch.compile(tiny_model.eval(), fullgraph=True, backend="eager")
    with torch.no_grad():
        torch.testing.assert_close(compiled(images, SIZES), tiny_model(images, SIZES))


@pytest.mark.parametrize("device", DEVICES)
def test_four_losses_reach_every_parameter(tiny_model, device):
    targets = [target([[8, 8, 40, 40], [50, 20, 90, 60]], [1, 3], device), target([], [], device)]
    images = torch.rand(2, 3, 64, 96, device=device)
    losses = tiny_model.to(device)(images, SIZES.to(device), targets)
    assert list(losses) == ["rpn_objectness", "rpn_box", "head_class", "head_box"]
    sum(losses.values()).backward()
    assert [name for name, p in tiny_model.named_parameters() if p.grad is None] == []
    assert all(p.grad.isfinite().all() for p in tiny_model.parameters())
    assert all(p.grad.any() for p in [*tiny_model.rpn.parameters(), *tiny_model.head.parameters()])


@pytest.mark.parametrize("objects", [([], []), ([[8, 8, 40, 40]], [IGNORED])])
def test_images_without_objects_teach_background_only(tiny_model, objects):
    losses = tiny_model(torch.rand(2, 3, 64, 96), SIZES, [target(*objects)] * 2)
    assert losses["rpn_box"] == losses["head_box"] == 0
    assert min(losses["rpn_objectness"], losses["head_class"]) > 0
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() for p in tiny_model.parameters())


def test_sampling_caps_foreground_and_skips_what_is_ignored():
    matches = torch.tensor([0] * 10 + [1] * 10 + [-2] * 10 + [-1] * 10)
    candidates = torch.tensor([[0.0, 0, 10, 10]]).repeat(40, 1)
    objects = target([[5, 0, 15, 10], [0, 0, 10, 10]], [2, IGNORED])
    examples = sample_examples(candidates, objects, matches, 8, 0.25, True)
    assert matches[examples.indices].tolist() == [0] * 2 + [-1] * 6
    assert examples.labels.tolist() == [2] * 2 + [0] * 6
    assert examples.deltas.tolist() == [[0.5, 0, 0, 0]] * 2


def test_an_object_with_few_candidates_is_not_crowded_out():
    matches = torch.tensor([0] * 2000 + [1] * 20)
    candidates = torch.tensor([[0.0, 0, 10, 10]]).repeat(2020, 1)
    examples = sample_examples(
        candidates, target([[0, 0, 10, 10]] * 2, [1, 2]), matches, 30, 1.0, True
    )
    assert 8 <= (examples.labels == 2).sum() <= 20


def test_sparse_rpn_equals_dense_in_value_and_gradient(tiny_model):
    rpn = tiny_model.rpn.double()
    features = [
        torch.randn(2, 32, *grid, dtype=torch.float64, requires_grad=True)
        for grid in [(5, 7), (3, 4)]
    ]
    hidden = [rpn.conv(level).relu() for level in features]

    def dense(layer):
        return torch.cat([layer(h).permute(0, 2, 3, 1).flatten(1) for h in hidden], 1).flatten()

    logits, deltas = dense(rpn.objectness), dense(rpn.deltas).view(-1, 4)
    indices = torch.randperm(len(logits))[:400]
    expected, actual = (logits[indices], deltas[indices]), rpn.predict_anchors(features, indices)
    torch.testing.assert_close(actual, expected)
    inputs, upstream = [*features, *rpn.parameters()], [torch.randn_like(x) for x in expected]
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, upstream),
        torch.autograd.grad(expected, inputs, upstream),
    )


@pytest.mark.parametrize("size", [64, 240, 800])
def test_anchors_follow_the_image_size(size):
    anchor_sizes = DetectorConfig(("cat",), size=size).anchor_sizes
    assert (anchor_sizes[0][0], anchor_sizes[-1][-1]) == (16, size)


def test_a_pretrained_trunk_keeps_its_norms_and_first_stage(tiny_config, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **k: create(name, **k))
    trunk = FasterRCNN(tiny_config, pretrained=True).train().backbone.trunk
    assert not any(m.training for m in trunk.modules() if isinstance(m, torch.nn.BatchNorm2d))
    learning = [name for name, p in trunk.named_parameters() if p.requires_grad]
    assert {"layer2", "layer3"} <= {name.split(".")[0] for name in learning}
    assert not [name for name in learning if "bn" in name or name.startswith(("conv1", "layer1"))]


def test_vgg_keeps_the_classifiers_layers(monkeypatch):
    vgg = timm.create_model("vgg16").eval()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: vgg)
    model = FasterRCNN(DetectorConfig(("cat",), backbone="vgg16"), pretrained=True).eval()
    pooled = torch.rand(2, 512, 7, 7)
    with torch.no_grad():
        torch.testing.assert_close(model.head.hidden(pooled), vgg.pre_logits(pooled).flatten(1))
    learns = [p.requires_grad for p in model.backbone.parameters() if p.ndim == 4]
    assert learns == [False] * 4 + [True] * 9


@pytest.mark.parametrize("backbone", ["zf", "resnet50-c4"])
def test_the_paper_preset_trains_on_an_image_that_holds_no_anchor(backbone):
    config, _ = configure(["cat"], "paper", backbone=backbone, head_samples=4)
    losses = FasterRCNN(config, False)(
        torch.rand(1, 3, 64, 96), SIZES[:1], [target([[8, 8, 40, 40]], [1])]
    )
    assert losses["rpn_objectness"] == 0 < losses["head_class"]
    sum(losses.values()).backward()


def test_the_paper_preset_has_its_anchors_and_ignores_those_on_the_border():
    config, _ = configure(["cat"], "paper", backbone="zf", head_width=8)
    rpn = FasterRCNN(config, pretrained=False).rpn
    assert rpn.anchors.cell_anchors[0][[0, 8]].tolist() == [
        [-84, -40, 100, 56],
        [-168, -344, 184, 360],
    ]
    anchors = rpn.anchors([(38, 63)], [16])
    examples = rpn.sample_anchors(anchors, (600, 1000), target([[0, 0, 90, 150]], [1]))
    drawn = anchors[examples.indices]
    assert (len(drawn), examples.labels[0]) == (256, 1)
    assert ((drawn >= 0) & (drawn <= torch.tensor([1000, 600] * 2))).all()


def test_transfer_keeps_every_weight_and_the_rows_of_known_classes(tiny_model, tiny_config):
    model = FasterRCNN(dataclasses.replace(tiny_config, classes=("star", "ellipse")), False)
    fresh_row = model.head.logits.weight[1].clone()
    transfer_weights(tiny_model, model)
    for part in ("backbone", "rpn", "head.hidden"):
        torch.testing.assert_close(
            *(m.get_submodule(part).state_dict() for m in (model, tiny_model))
        )
    assert model.head.logits.weight[[0, 2]].equal(tiny_model.head.logits.weight[[0, 1]])
    assert model.head.deltas.bias[8:].equal(tiny_model.head.deltas.bias[4:8])
    assert model.head.logits.weight[1].equal(fresh_row)


@pytest.mark.parametrize(
    "family", ["test_efficientnet", "test_convnext", "test_mambaout", "mobilenetv3_small_050"]
)
def test_other_timm_families(tiny_config, family):
    config = dataclasses.replace(tiny_config, backbone=f"{family}-fpn")
    features = FasterRCNN(config, pretrained=False).backbone(torch.rand(2, 3, 64, 96))
    assert [level.shape for level in features] == [(2, 32, 8, 12), (2, 32, 4, 6)]


@pytest.mark.parametrize("name", ["nothing", "nothing-fpn", "hf-hub:a/b-fpn", "test_vit-fpn"])
def test_an_unusable_backbone_is_named(tiny_config, name):
    with pytest.raises(ValueError, match=name.removesuffix("-fpn")):
        FasterRCNN(dataclasses.replace(tiny_config, backbone=name), pretrained=False)
