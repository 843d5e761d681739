"""Joint training: the head's losses reach the RPN through the proposals' coordinates."""

import pytest
import torch

from rcnn_ops.models import Target

HEAD_LOSSES = ["head_class", "head_box"]


@pytest.fixture
def model(tiny_model):
    return tiny_model.double()


@pytest.fixture
def head_loss(model):
    images, sizes = torch.rand(2, 3, 64, 96).double(), torch.tensor([[64, 96], [50, 70]])
    boxes = torch.tensor([[8.3, 7.1, 40.2, 41.7], [35.4, 20.9, 66.1, 47.3]]).double()
    targets = [Target(boxes, torch.tensor([1, 3])), Target(boxes[:1], torch.tensor([2]))]

    def compute(name, joint=True):
        torch.manual_seed(0)  # the same RoIs are drawn each time
        return model(images, sizes, targets, joint)[name]

    return compute


@pytest.mark.parametrize("name", HEAD_LOSSES)
def test_the_gradient_arrives_at_the_rpn_in_joint_training_only(model, head_loss, name):
    head_loss(name, joint=False).backward()
    assert all(parameter.grad is None for parameter in model.rpn.parameters())
    head_loss(name).backward()
    assert model.rpn.deltas.weight.grad.any()
    assert model.rpn.conv.weight.grad.any()


@pytest.mark.parametrize("layer", ["rpn.deltas", "rpn.conv", "backbone.smooth.0"])
@pytest.mark.parametrize("name", HEAD_LOSSES)
def test_the_gradient_agrees_with_finite_differences(model, head_loss, name, layer):
    weight, step = model.get_submodule(layer).weight, 1e-8
    (gradient,) = torch.autograd.grad(head_loss(name), weight)
    start, direction = weight.detach().clone(), torch.randn_like(weight)
    with torch.no_grad():
        weight.copy_(start + step * direction)
        above = head_loss(name)
        weight.copy_(start - step * direction)
        below = head_loss(name)
    slope = (above - below) / (2 * step)
    assert slope.abs() > 1e-4
    torch.testing.assert_close((gradient * direction).sum(), slope, rtol=1e-4, atol=1e-7)
