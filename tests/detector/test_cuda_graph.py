import pytest
import torch

from rcnn_ops.models import DetectorConfig, FasterRCNN


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@torch.no_grad()
def test_inference_never_waits_and_replays_in_a_graph():
    model = FasterRCNN(DetectorConfig(("a", "b"), size=128), pretrained=False).cuda().eval()
    images, fresh = torch.rand(2, 1, 3, 128, 160, device="cuda")
    sizes = torch.tensor([[128, 150]], device="cuda")
    model(images, sizes)  # cuDNN and cuBLAS set themselves up
    torch.cuda.set_sync_debug_mode("error")
    try:
        wanted = model(fresh, sizes)
    finally:
        torch.cuda.set_sync_debug_mode("default")

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = model(images, sizes)
    images.copy_(fresh)
    graph.replay()
    assert wanted.counts.all()
    torch.testing.assert_close(got, wanted)
