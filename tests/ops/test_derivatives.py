import pytest
import torch
from op_support import assert_close
from torch.autograd import gradcheck, gradgradcheck

import rcnn_ops as ops
from rcnn_ops import testing
from rcnn_ops.testing.examples import all_examples
from rcnn_ops.testing.selfcheck import as_results, check_example

EXAMPLES = all_examples()
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SMOOTH = [e for e in EXAMPLES if e.differentiable and not e.numerical]


def named(examples):
    return pytest.mark.parametrize("example", examples, ids=lambda example: example.name)


def first_result(example):
    return lambda *inputs: as_results(example.function(*inputs))[0]


@named(EXAMPLES)
def test_every_dtype_and_mode(example):
    assert [outcome for outcome in check_example(example, DEVICE) if not outcome.passed] == []


@named(SMOOTH)
def test_gradcheck_of_the_kernels(device, example):
    inputs = [tensor.to(device, copy=True).requires_grad_() for tensor in example.inputs]
    assert gradcheck(first_result(example), inputs, check_batched_grad=True, fast_mode=True)


@named(SMOOTH)
def test_gradcheck_of_the_higher_modes(example):
    inputs = [tensor.to(DEVICE, copy=True).requires_grad_() for tensor in example.inputs]
    function = first_result(example)
    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, fast_mode=True
    )
    assert gradgradcheck(
        function, inputs, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True
    )


def aligned(features, boxes):
    return ops.roi_align(features, boxes, 2, 1.0, 2, True)


@pytest.fixture
def scene():
    features = testing.distinct_features(1, 2, 5, 6)
    return features, testing.smooth_rois(2, features.shape, 2, sampling_ratio=2)


def test_forward_over_forward_is_not_zero(scene):
    def loss(boxes):
        return aligned(scene[0], boxes).square().sum()

    wanted = torch.autograd.functional.hessian(loss, scene[1])
    assert wanted.abs().max() > 0.1
    assert_close(torch.func.jacfwd(torch.func.jacfwd(loss))(scene[1]), wanted)


@pytest.mark.parametrize("function", [ops.roi_align, ops.roi_pool])
def test_per_sample_gradients(scene, function):
    features, boxes = (torch.stack([tensor, tensor * 0.8]) for tensor in scene)
    gradient = torch.func.grad(lambda x, b: function(x, b, 2).square().sum())
    assert_close(
        torch.vmap(gradient)(features, boxes), torch.stack(list(map(gradient, features, boxes)))
    )
    features.requires_grad_()
    torch.vmap(lambda x, b: function(x, b, 2))(features, boxes).square().sum().backward()
    assert_close(features.grad, torch.vmap(gradient)(features, boxes))


def test_the_registered_op_has_every_derivative_too(scene):
    def direct(features, boxes):
        return torch.ops.rcnn_ops.roi_resample(
            features, boxes, [2, 2], 1, 1.0, 2, 0, 0.0, 1e9, False
        )

    testing.assert_derivatives(direct, *scene)


def test_box_gradients_are_computed_only_when_asked_for(scene):
    def passes(*inputs):
        pooled = aligned(*inputs)
        with torch.profiler.profile(acc_events=True) as profile:
            pooled.sum().backward()
        return {event.name for event in profile.events() if "rcnn_ops" in event.name}

    features, boxes = scene
    assert passes(features.clone().requires_grad_(), boxes) == {"rcnn_ops::roi_resample_backward"}
    assert passes(features, boxes.clone().requires_grad_()) == {"rcnn_ops::roi_resample"}


def test_pooling_does_not_hold_on_to_the_features(scene):
    features = scene[0].requires_grad_() * 1
    pooled = aligned(features, scene[1]).sum() + ops.roi_pool(features, scene[1], 2).sum()
    features.zero_()
    assert torch.autograd.grad(pooled, scene[0])[0].any()


def test_soft_nms_refuses_derivatives():
    boxes, scores = testing.untied_boxes(4), torch.rand(4, dtype=torch.float64)
    for transform in (torch.func.grad, torch.func.jacfwd):
        with pytest.raises(NotImplementedError, match="soft_nms has no derivative"):
            transform(lambda s: ops.soft_nms(boxes, s)[1].sum())(scores)
    assert not ops.soft_nms(boxes, scores.requires_grad_())[1].requires_grad


class WrongBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return grad * grad.new_tensor([[2, 2], [2.5, 2]])


def test_a_wrong_backward_is_caught_and_named():
    with pytest.raises(AssertionError) as caught:
        testing.assert_derivatives(
            lambda a, b: a.sum() + WrongBackward.apply(b), *testing.distinct_features(2, 2, 2)
        )
    assert "backward: d output[1, 0] / d input1[1, 0] is 2.5, expected 2" in str(caught.value)
    assert "forward: NotImplementedError" in str(caught.value)


def test_silent_zeros_are_caught_in_every_mode():
    outcomes = testing.check_derivatives(lambda x: x.detach().sin(), testing.distinct_features(3))
    # With no gradient at all, there is none to differentiate again.
    assert {o.mode for o in outcomes if not o.passed} == set(testing.MODES) - {
        "vmap",
        "double backward",
        "hessian",
    }


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("samples", [-1, 3])
def test_smooth_rois_avoid_the_kinks(seed, samples):
    features = testing.distinct_features(2, 1, 9, 14, seed=seed)
    boxes = testing.smooth_rois(4, features.shape, (3, 2), 0.25, samples, seed)
    for shift in (False, True):
        function = lambda b, s=shift: ops.roi_align(features, b, (3, 2), 0.25, samples, s)  # noqa: E731
        assert gradcheck(function, boxes.requires_grad_(), eps=1e-3, atol=1e-6)
