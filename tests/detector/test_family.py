"""R-CNN, SPP-net and Fast R-CNN."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import models as tv_models

from rcnn_ops import ops
from rcnn_ops.data import Sample, class_names, generate_shapes, read_dataset, read_image
from rcnn_ops.evaluation import evaluate
from rcnn_ops.models import (
    IGNORED,
    Detector,
    DetectorConfig,
    PaddedProposals,
    ProposalSearch,
    SPPClassifier,
    Target,
    create_model,
    load_run,
    save_run,
    truncate_svd,
)
from rcnn_ops.models.box_head import sample_proposals
from rcnn_ops.training import (
    TrainingConfig,
    configure,
    feature_cache,
    loop,
    train,
    train_classifier,
)
from rcnn_ops.training.batches import Batches, Draw

pytest.importorskip("sklearn")
from rcnn_ops.training.svm import MinedSvm

EARLIER = ["rcnn", "spp-net", "fast-rcnn"]
each_model = pytest.mark.parametrize("model", EARLIER)
CLASSES = ("ellipse", "rectangle", "triangle")


def tiny(model, classes=CLASSES, **options):
    small = {"backbone": "test_resnet", "size": 64, "head_width": 64, "head_samples": 16}
    return configure(classes, model=model, pretrained=False, **small | options)


def weights_of(run):
    return load_run(run).state_dict()


@each_model
def test_learns_from_scratch(model):
    seen, fresh = generate_shapes("seen", 160, 96), generate_shapes("fresh", 24, 96, seed=1)
    reports, options = [], {"size": 96, "epochs": 5, "batch_size": 4, "learning_rate": 3e-3}
    settings = tiny(model, train_proposals=60, test_proposals=60, **options)
    run = train(seen, *settings, validation=fresh, on_epoch=reports.append)
    metrics = evaluate(Detector.load(run), fresh)
    assert metrics.ap50 > 0.5 and metrics.voc12_map == pytest.approx(reports[-1].val_ap50)


@each_model
def test_commands(cli, write_voc, model):
    for stem in "ab":
        data = write_voc(("cat", (10, 10, 60, 50)), ("dog", (50, 30, 90, 70)), stem=stem)
    options = "--backbone", "test_resnet", "--size", 64, "--steps", 1, "--no-pretrained"
    assert not cli("train", data, "--out", "run", "--model", model, "--multi-scale", *options)[0]
    assert json.loads(Path("run/config.json").read_text())["model"] == model
    assert not cli("train", data, "--out", "run", "--resume", "--multi-scale")[0]
    assert not cli("train", data, "--out", "more", "--start-from", "run", "--steps", 1)[0]
    assert load_run("more").config.model == model

    variant = "--svd" if model == "fast-rcnn" else "--no-regression"
    status, text = cli("evaluate", data, "--run", "run", "--proposals", variant, "--json")
    assert not status and {"ap50", "proposal_recall"} <= json.loads(text).keys()
    assert json.loads(cli("detect", "run", data / "a.jpg", "--min-score", 0, "--json")[1])["boxes"]
    assert (
        len(
            json.loads(cli("detect", "run", data / "a.jpg", "--proposals", 3, "--json")[1])["boxes"]
        )
        == 3
    )
    assert "only faster-rcnn can be exported" in cli("export", "run", "model.onnx")[0]
    assert "trains an RPN" in cli("train", data, "--model", model, "--scheme", "joint", *options)[0]


@each_model
def test_each_image_is_searched_once_and_steps_bound_the_run(monkeypatch, model):
    calls, search = [], ops.selective_search
    monkeypatch.setattr(ops, "selective_search", lambda *args: calls.append(1) or search(*args))
    samples = generate_shapes("shapes", 8, 64)
    train(samples[:6], *tiny(model, epochs=3), validation=samples[6:])
    assert len(calls) == 8
    train(samples, *tiny(model, steps=2))
    assert len(calls) == 8 + 4


@each_model
def test_images_without_objects_and_classes_without_examples(shapes, model):
    Image.new("L", (1, 1)).save("dot.png")
    run = train(
        [Sample.of("dot.png", []), *shapes],
        *tiny(model, (*CLASSES, "unseen"), batch_size=1, epochs=1),
    )
    assert all(tensor.isfinite().all() for tensor in weights_of(run).values())
    found = Detector.load(run)(shapes[0].file, min_score=0)
    assert model == "fast-rcnn" or "unseen" not in found.labels
    assert (Detector.load(run)("dot.png", min_score=0).boxes <= 1).all()


@each_model
def test_a_step_in_which_every_proposal_is_ignored(model):
    Image.new("RGB", (64, 64)).save("flat.png")
    crowd = Sample.of("flat.png", [((0, 0, 64, 64), "ellipse", False, True)])
    assert not Detector.load(train([crowd], *tiny(model, steps=1)))("flat.png", 0.9).labels


@pytest.mark.parametrize("model", ["rcnn", "spp-net"])
def test_neither_a_stop_before_the_svms_nor_a_cache_on_disk_changes_the_result(
    monkeypatch, shapes, model
):
    def stop(*_):
        raise KeyboardInterrupt

    wanted = weights_of(train(shapes, *tiny(model, epochs=2)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Loop, "_fit_head", stop)
        train(shapes, *tiny(model, epochs=2), out="run")
    monkeypatch.setattr(loop.Loop, "_step", stop)
    monkeypatch.setattr(feature_cache, "MEMORY_BYTES", 100)
    resumed = train(shapes, *tiny(model, epochs=2), out="run", resume=True)
    torch.testing.assert_close(weights_of(resumed), wanted, rtol=0, atol=0)


def test_regression_moves_boxes_towards_their_objects():
    samples = generate_shapes("shapes", 24, 96)
    run = train(samples, *tiny("spp-net", size=96, epochs=2, ridge_penalty=1.0))
    on, off = (Detector.load(run, regression=choice) for choice in (True, False))
    proposals = torch.from_numpy(off.propose(samples[0].file, 2000).boxes)
    unrefined = torch.from_numpy(off(samples[0].file, 0).boxes)
    assert ops.box_iou(unrefined, proposals).amax(1).min() > 0.999
    assert evaluate(on, samples).ap75 > evaluate(off, samples).ap75


def test_mining_finds_the_svm_of_all_the_data():
    random = np.random.default_rng(0)
    positives = random.normal(3, 4, (60, 16)).astype(np.float32)
    negatives = random.normal(-1, 4, (30, 1000, 16)).astype(np.float32)
    mined, whole = MinedSvm(positives, 1e-3, 0), MinedSvm(positives, 1e-3, 0)
    for block in negatives:
        mined.mine(block, np.ones(1000, bool))
    mined.fit()
    whole.mine(negatives.reshape(-1, 16), np.ones(30_000, bool))
    assert len(mined.negatives[0]) < 3000
    assert np.linalg.norm(mined.weight - whole.weight) < 0.15 * np.linalg.norm(whole.weight)


def test_proposals_are_resized_and_mirrored_with_the_image():
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[20:80, 20:90] = 255
    Image.fromarray(pixels).save("box.png")
    batches = Batches(
        [Sample.of("box.png", [((20, 20, 90, 80), "ellipse", False, False)])], tiny("rcnn")[0]
    )
    batch = batches[[Draw(0, flip=True, scale=1.25)]]
    assert batch.targets[0].boxes[0, 0] > batch.image_sizes[0, 1] / 2
    assert ops.box_iou(batch.targets[0].boxes, batch.proposals.boxes[0]).max() > 0.85


def test_fast_rcnn_takes_its_background_from_near_the_objects():
    config, _ = configure(CLASSES, "paper", model="fast-rcnn")
    near, far, doubtful = [0.0, 0, 10, 3], [50.0, 50, 60, 60], [80.0, 0, 90, 10]
    target = Target(torch.tensor([[0.0, 0, 10, 10], doubtful]), torch.tensor([2, IGNORED]))
    proposals = PaddedProposals.of([torch.tensor([near, far, doubtful])])
    (rois,), examples = sample_proposals(config, proposals, [target])
    assert rois.tolist() == [[0, 0, 10, 10], near] and examples.labels.tolist() == [2, 0]


def test_spp_net_pools_each_window_at_its_own_scale():
    model = create_model(tiny("spp-net", spp_scales=(0.5, 1.0), crop_size=48)[0], False).eval()
    images = torch.rand(1, 3, 128, 128)
    rois = torch.tensor([[0.0, 8, 8, 120, 110], [0, 30, 30, 70, 80], [0, 0, 0, 96, 96]])
    assert model.choose_scales(rois[:, 1:]).tolist() == [0, 1, 0]
    (features,) = model.describe(images, rois)
    half = torch.nn.functional.interpolate(images, 64, mode="bilinear", antialias=True)
    for row, image, scale in ((1, images, 1 / 16), (2, half, 1 / 32)):
        wanted = ops.spp_pool(model.backbone(image)[0], rois, (6, 3, 2, 1), scale, "max", "paper")
        torch.testing.assert_close(features.spatial[row], wanted[row])


@pytest.mark.parametrize(
    ("model", "backbone"),
    [
        *(("rcnn", name) for name in ("alexnet", "zf", "test_vit", "test_efficientnet")),
        *(("spp-net", name) for name in ("alexnet", "zf")),
        *(("fast-rcnn", name) for name in ("alexnet", "test_resnet-fpn")),
    ],
)
def test_backbones(model, backbone):
    network = create_model(tiny(model, backbone=backbone)[0], pretrained=False)
    images, sizes = torch.rand(2, 3, 64, 96), torch.tensor([[64, 96], [60, 70]])
    boxes = torch.tensor([[2.0, 3, 40, 50], [30, 20, 69, 60], [0, 0, 9, 9]])
    proposals = PaddedProposals.of([boxes, boxes[:1]])
    sum(
        network(images, sizes, proposals, [Target(boxes[:1], torch.tensor([1]))] * 2).values()
    ).backward()
    assert next(network.backbone.trunk.parameters()).grad.abs().sum() > 0
    with torch.no_grad():
        assert network.eval()(images, sizes, proposals).counts.min() > 0


def test_rcnn_with_alexnets_weights_computes_alexnets_fc7(monkeypatch):
    published = tv_models.alexnet().eval()
    monkeypatch.setattr(
        tv_models.AlexNet_Weights, "get_state_dict", lambda *_, **__: published.state_dict()
    )
    model = create_model(configure(CLASSES, "paper", model="rcnn")[0]).eval()
    image = torch.rand(1, 3, 227, 227)
    (features,) = model.describe(image, torch.tensor([[0.0, 16, 16, 211, 211]]))
    pool5 = published.features(model.backbone.normalise(image)).flatten(1)
    torch.testing.assert_close(tuple(features), (pool5, published.classifier[:6](pool5)))


@pytest.mark.parametrize("model", ["fast-rcnn", "faster-rcnn"])
def test_svd(shapes, model):
    whole = create_model(tiny(model)[0], pretrained=False).eval()
    exact, small = truncate_svd(whole, (64, 64)), truncate_svd(whole)
    pooled = torch.rand(5, whole.backbone.channels, 7, 7)
    torch.testing.assert_close(exact.head.hidden(pooled), whole.head.hidden(pooled))

    first, second = small.head.hidden.fc6
    error = whole.head.hidden.fc6.weight - second.weight @ first.weight
    least = torch.linalg.svdvals(whole.head.hidden.fc6.weight)[16:].norm()
    assert small.config.svd_ranks == (16, 4) and error.norm().item() == pytest.approx(
        least.item(), 1e-3
    )

    save_run(small, "small")
    image = read_image(shapes[0].file)
    assert np.array_equal(
        Detector.load("small", "cpu")(image, 0).boxes, Detector(small)(image, 0).boxes
    )
    with pytest.raises(ValueError, match="already"):
        truncate_svd(small)


def test_the_classifier_trains_on_alternating_sizes_and_takes_any():
    def stripes(label, height=48, width=48):
        waves = (
            torch.arange(max(height, width)) * (0.5 + torch.rand(())) + 6 * torch.rand(())
        ).sin()
        return (0.5 + 0.4 * (waves[:height, None] if label else waves[:width])).expand(
            3, height, width
        )

    model, seen = SPPClassifier(("upright", "level"), "test_resnet", pretrained=False), []
    hook = model.register_forward_pre_hook(lambda _, args: seen.append(args[0].shape[-1]))
    training = TrainingConfig(epochs=8, batch_size=16, learning_rate=1e-3, pretrained=False)
    examples = [(stripes(i % 2), i % 2) for i in range(128)]
    losses = train_classifier(model, examples, training, sizes=(48, 40), device="cpu")
    hook.remove()
    assert seen == ([48] * 8 + [40] * 8) * 4 and losses[-1] < losses[0] / 2
    assert [model(stripes(label, 56, 90)[None]).argmax().item() for label in (0, 1)] == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "mask-rcnn"}, "model must be one of"),
        ({"model": "rcnn", "backbone": "resnet18-fpn"}, "like 'resnet18'"),
        ({"model": "rcnn", "crop_size": 8}, "crop_size must be from 48"),
        ({"model": "spp-net", "spp_scales": (2.0,)}, "spp_scales"),
        ({"model": "fast-rcnn", "search_mode": "best"}, "search_mode"),
    ],
)
def test_refused_settings(options, message):
    with pytest.raises(ValueError, match=message):
        DetectorConfig(CLASSES, **options)


def test_search_covers_the_objects_of_real_photos(real_data):
    samples = read_dataset(real_data / "voc2007-sample", "test")
    search, best = ProposalSearch(DetectorConfig(class_names(samples), model="rcnn")), []
    for sample in samples:
        image = read_image(sample.file)
        objects = torch.from_numpy(sample.boxes[~sample.ignored])
        best += ops.box_iou(objects, search(image, image.size, 2000)).amax(1).tolist()
    assert np.mean(np.array(best) >= 0.5) > 0.9 and np.mean(best) > 0.75
