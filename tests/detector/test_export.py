import json

import pytest
import torch

from rcnn_ops.models import DetectorConfig, FasterRCNN, export_onnx, export_program

SIZES = [(1, 96, 128), (3, 201, 99)]


KINDS = {
    "resnet18-fpn": {},
    "zf": {"pooling": "max", "head_width": 64},
    "vgg16": {"head_width": 64},
    "resnet50-c4": {"pool_size": 2},
}


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    torch.manual_seed(0)
    options = {"size": 96, "test_proposals": 40, "max_detections": 60, **KINDS[request.param]}
    config = DetectorConfig(("a", 'b "é"'), request.param, **options)
    model = FasterRCNN(config, pretrained=False).eval().requires_grad_(False)
    for layer in (model.rpn.objectness, model.head.logits):  # no near ties for rounding to reorder
        torch.nn.init.normal_(layer.weight, std=2 / layer.weight.shape[1] ** 0.5)
    return model


def batches():
    for images, height, width in SIZES:
        yield torch.rand(images, 3, height, width), torch.tensor([[height, width - 7]] * images)


def assert_same(got, wanted):
    assert wanted.counts.min() > 5
    torch.testing.assert_close([*map(torch.as_tensor, got)], list(wanted), rtol=0, atol=1e-3)


def test_compiles_as_one_graph_for_all_sizes(model):
    graphs = []

    def count(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=count)
    for images, height, width in [(5, 96, 128), (4, 201, 99)]:
        batch = torch.rand(images, 3, height, width), torch.tensor([[height, width]] * images)
        assert_same(compiled(*batch), model(*batch))
    assert len(graphs) == 1


def test_exports_as_one_graph_for_all_sizes(model):
    exported = export_program(model).module()
    for batch in batches():
        assert_same(exported(*batch), model(*batch))


def test_onnx_runtime_gives_the_same_detections(model, tmp_path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    export_onnx(model, path := tmp_path / "model.onnx")
    saved = onnx.load(path)
    onnx.checker.check_model(saved)
    assert {node.domain for node in saved.graph.node} == {""} and not saved.functions
    assert b"site-packages" not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["a", 'b "é"']
    for images, sizes in batches():
        feed = {"images": images.numpy(), "image_sizes": sizes.numpy()}
        assert_same(
            session.run(["boxes", "scores", "labels", "counts"], feed), model(images, sizes)
        )
    with pytest.raises(FileExistsError):
        export_onnx(model, path)
