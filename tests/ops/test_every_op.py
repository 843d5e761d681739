"""What has to hold for all ops alike, on the examples that `rcnn-ops check` uses."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from op_support import assert_close, assert_equal, on, seeds, spoil
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import rcnn_ops as ops
from rcnn_ops.testing.examples import all_examples
from rcnn_ops.testing.selfcheck import as_results, results_and_gradients

EXAMPLES = all_examples()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
every_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)


def inputs_of(example, device=DEVICE):
    return [tensor.to(device, torch.float32) for tensor in example.inputs]


class NativeCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "rcnn_ops":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


def native_calls(example, device=DEVICE):
    """The first call of each native op that the example's forward and backward passes make."""
    inputs = inputs_of(example, device)
    with NativeCalls() as recorder:
        results_and_gradients(example, inputs)
    return {
        op: tree_map_only(torch.Tensor, torch.Tensor.detach, args)
        for op, args in recorder.calls[::-1]
    }


def test_the_examples_reach_every_native_op():
    registered = {
        name for name in torch._C._dispatch_get_all_op_names() if name.startswith("rcnn_ops::")
    }
    assert {op.name() for example in EXAMPLES for op in native_calls(example)} == registered


@every_example
def test_opcheck(example):
    for op, args in native_calls(example).items():
        if "backward" not in op.name():
            args = tree_map_only(
                torch.Tensor, lambda t: t.clone().requires_grad_(t.is_floating_point()), args
            )
        torch.library.opcheck(op, args)


def restrided(tensor):
    yield tensor.movedim(0, -1).contiguous().movedim(-1, 0)
    yield torch.stack([tensor, -tensor], -1)[..., 0]
    yield torch.cat([tensor.flatten()[:1], tensor.flatten()])[1:].view(tensor.shape)


@every_example
def test_strides_do_not_matter(device, example):
    for op, args in native_calls(example, device).items():
        for layout in range(3):
            moved = tree_map_only(torch.Tensor, lambda t, i=layout: list(restrided(t))[i], args)
            assert_equal(op(*moved), op(*args))
        expanded = tree_map_only(torch.Tensor, lambda t: t[:1].expand(t.shape), args)
        assert_equal(
            op(*expanded), op(*tree_map_only(torch.Tensor, torch.Tensor.contiguous, expanded))
        )


WILD_NUMBERS = {
    bool: [False, True],
    int: [-(2**63), -1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 2**31, 2**63 - 1],
    float: [float("nan"), float("inf"), -float("inf"), -1.0, 0.0, 1e-45, 0.5, 1e38, 1e300],
}


def mutations(g, value):
    """Values that a careless caller could pass instead of this one."""
    if isinstance(value, torch.Tensor):
        wild = spoil(g, value.cpu(), 0.3) if value.is_floating_point() else value.cpu() * 2**27 - 5
        return [
            wild.to(value.device),
            value[:0],
            value[1:],
            value[..., :0],
            value[..., 1:],
            value[None],
            value.sum(),
            value.double(),
            value.long(),
            value.half(),
            value.bool(),
            value.to(torch.complex64),
        ]
    if isinstance(value, list | tuple):
        return [
            [],
            list(value) * 17,
            value[1:],
            *([other, *value[1:]] for other in mutations(g, value[0])),
        ]
    return WILD_NUMBERS.get(type(value), [])


@every_example
def test_direct_calls_with_bad_arguments_return_or_explain(device, example):
    g = torch.default_generator
    for op, args in native_calls(example, device).items():
        wanted = op(*args)
        for position, value in enumerate(args):
            for other in mutations(g, value):
                try:
                    op(*args[:position], other, *args[position + 1 :])
                except (ValueError, IndexError) as error:
                    assert ".cpp" not in str(error) and len(str(error)) < 250
        assert_equal(op(*args), wanted)


@given(seeds)
def test_wild_values_give_results_of_the_usual_form(device, g):
    for example in EXAMPLES:
        usual = as_results(example.function(*inputs_of(example, device)))
        inputs = on(device, *(spoil(g, tensor) for tensor in inputs_of(example, "cpu")))
        for got, wanted in zip(as_results(example.function(*inputs)), usual, strict=True):
            assert (got.dtype, got.shape[1:]) == (wanted.dtype, wanted.shape[1:])


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@every_example
def test_compiles_as_one_graph_with_dynamic_shapes(example):
    torch.compiler.reset()
    compiled = torch.compile(example.function, fullgraph=True, dynamic=True, backend="aot_eager")
    traced = type(example)(example.name, compiled, example.inputs, example.differentiable)
    inputs = inputs_of(example)
    assert_close(results_and_gradients(traced, inputs), results_and_gradients(example, inputs))


class Pyramid(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pooler = ops.MultiScaleRoIAlign(["fine", "coarse"], 2, 2)

    def forward(self, fine, coarse, first, second):
        maps, size = {"fine": fine, "coarse": coarse}, (8 * fine.shape[2], 8 * fine.shape[3])
        pooled = self.pooler(maps, [first, second], [size, size])
        return pooled, ops.masks_to_boxes(fine[0] > 1), ops.box_iou(first[None], second[None])


def test_a_module_exports_and_compiles_for_any_size():
    def scene(side, count):
        maps = torch.randn(2, 3, 2 * side, 2 * side + 2), torch.randn(2, 3, side, side + 1)
        boxes = (torch.rand(2 * count + 3, 2, 2) * 400).sort(1).values.flatten(1)
        return on(DEVICE, *maps, boxes[:count].clone(), boxes[count:].clone())

    free = torch.export.Dim.DYNAMIC
    shapes = [{2: free, 3: free}] * 2 + [{0: free}] * 2
    exported = torch.export.export(Pyramid(), scene(11, 5), dynamic_shapes=shapes).module()
    compiled = torch.compile(Pyramid(), fullgraph=True, dynamic=True, backend="aot_eager")
    inputs = scene(17, 9)
    assert_equal((exported(*inputs), compiled(*inputs)), (Pyramid()(*inputs),) * 2)


def test_inductor_serves_other_sizes_without_recompiling():
    def step(features, boxes, scores):
        boxes = ops.clip_boxes_to_image(boxes, features.shape[2:])
        kept = boxes[ops.nms(boxes, scores, 0.5)]
        return ops.roi_align(features * 2, [kept], 2).sum() + ops.box_iou(boxes, boxes).mean()

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for count, stance in ((9, "default"), (17, "fail_on_recompile")):
        features = torch.randn(1, 3, count + 2, count + 5, device=DEVICE, requires_grad=True)
        args = (
            features,
            (torch.rand(count, 2, 2, device=DEVICE) * 20).sort(1).values.flatten(1),
            torch.rand(count, device=DEVICE),
        )
        with torch.compiler.set_stance(stance):
            got, wanted = compiled(*args), step(*args)
        assert_close(
            (got, torch.autograd.grad(got, features)),
            (wanted, torch.autograd.grad(wanted, features)),
        )


@every_example
@pytest.mark.parametrize("strict", [False, True])
def test_exports(example, strict):
    inputs = inputs_of(example)
    program = torch.export.export(Call(example.function), tuple(inputs), strict=strict)
    shifted = [tensor * 0.9 for tensor in inputs]
    assert_close(program.module()(*shifted), example.function(*shifted))


@every_example
def test_autocast_and_inference_mode_change_nothing(example):
    inputs = inputs_of(example)
    wanted = results_and_gradients(example, inputs)
    with torch.autocast(DEVICE, torch.bfloat16):
        assert_equal(results_and_gradients(example, inputs), wanted)
    with torch.inference_mode():
        results = as_results(example.function(*(tensor.clone() for tensor in inputs)))
    assert_equal(results, wanted[: len(results)])


def busy_work(seed):
    g = torch.Generator().manual_seed(seed)
    boxes = (torch.rand(3000, 2, 2, generator=g) * 60).sort(1).values.flatten(1)
    features = torch.randn(1, 32, 60, 60, generator=g, requires_grad=True)
    pooled = ops.roi_align(features, [boxes[:200]], 7)
    results = (
        ops.nms(boxes, boxes[:, 0], 0.7),
        pooled,
        *torch.autograd.grad(pooled, features, pooled),
    )
    return [result.detach() for result in results]


def test_python_threads():
    with ThreadPoolExecutor(4) as pool:
        assert_equal(list(pool.map(busy_work, range(12))), [busy_work(seed) for seed in range(12)])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.skipif(
    DEVICE == "cuda", reason="autograd cannot be forked once it has a GPU's threads"
)
def test_forked_workers():
    wanted = [busy_work(seed) for seed in range(3)]
    loader = torch.utils.data.DataLoader(
        range(3),
        batch_size=None,
        collate_fn=busy_work,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert_equal(list(loader), wanted)
