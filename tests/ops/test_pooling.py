import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from op_support import (
    assert_as_twin,
    assert_close,
    assert_equal,
    boxes_in,
    floats,
    on,
    randn,
    reals,
    run,
    seeds,
    spoil,
    threads,
    turned,
    with_gradients,
)
from torch.nn import functional

import rcnn_ops as ops


def spp(mode, convention):
    return lambda x, rois, size, scale: ops.spp_pool(x, rois, (*size, 1), scale, mode, convention)


POOLERS = {
    "align": partial(ops.roi_align, sampling_ratio=2),
    "align adaptive": ops.roi_align,
    "aligned": partial(ops.roi_align, sampling_ratio=3, aligned=True),
    "aligned adaptive": partial(ops.roi_align, aligned=True),
    "precise": ops.precise_roi_pool,
    "rotated": partial(ops.roi_align_rotated, sampling_ratio=2),
    "rotated adaptive": ops.roi_align_rotated,
    "ps align": ops.ps_roi_align,
    "ps pool": ops.ps_roi_pool,
    "pool": ops.roi_pool,
    "spp max": spp("max", "cover"),
    "spp avg": spp("avg", "cover"),
    "spp max paper": spp("max", "paper"),
    "spp avg paper": spp("avg", "paper"),
}
every_pooler = pytest.mark.parametrize("name", POOLERS)
sizes = st.tuples(st.integers(1, 9), st.integers(1, 5))
shapes = st.tuples(
    st.integers(1, 2), st.sampled_from([1, 3, 16, 21, 68]), st.integers(1, 20), st.integers(1, 36)
)


def scene(g, name, shape, count, size=(3, 2), dtype=torch.float32):
    """Features and RoIs for a scale of 0.5."""
    images, channels, height, width = shape
    if name.startswith("ps"):
        channels = min(channels, 17) * math.prod(size)
    boxes = boxes_in(g, count, 2 * width, 2 * height, largest=0.9)
    boxes = turned(g, boxes) if "rotated" in name else boxes
    rois = torch.cat([torch.randint(images, (count, 1), generator=g), boxes], 1)
    return randn(g, images, channels, height, width).to(dtype), rois


def for_features(function):
    """Also gives the gradient of the features."""
    return lambda x, *rest: with_gradients(lambda x: function(x, *rest))(x)


@given(
    seeds, st.sampled_from(list(POOLERS)), shapes, st.integers(0, 9), sizes, floats, st.booleans()
)
@pytest.mark.parametrize("round", range(3))
def test_values_and_gradients_equal_twins(device, round, g, name, shape, count, size, dtype, last):
    g.manual_seed(g.initial_seed() + round)
    size = (size[0] % 4 + 1, size[1] % 2 + 1) if name.startswith("ps") else size
    x, rois = scene(g, name, shape, count, size, dtype)
    x = x.contiguous(memory_format=torch.channels_last) if last else x
    assert_as_twin(device, POOLERS[name], x, rois, size, 0.5)
    assert_as_twin(device, for_features(POOLERS[name]), x, rois, size, 0.5)


@every_pooler
def test_crowded_maps_and_box_gradients_equal_twins(device, name):
    x, rois = scene(torch.default_generator, name, (2, 19, 21, 35), 40, dtype=torch.float64)
    assert_as_twin(device, with_gradients(POOLERS[name]), x, rois.double(), (3, 2), 0.5)


@every_pooler
def test_bins_of_many_pixels(device, name):
    x, rois = scene(torch.default_generator, name, (1, 4, 70, 150), 2, (1, 2))
    rois[0, 1:5] = torch.tensor([150, 70, 290, 135] if "rotated" in name else [3, 2, 297, 139])
    assert_as_twin(device, for_features(POOLERS[name]), x, rois, (1, 2), 0.5)


@given(seeds, shapes, sizes, reals, st.sampled_from([-1, 1, 2]), st.booleans())
@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "ps_roi_align"])
def test_equals_torchvision(device, tv, name, g, shape, size, dtype, samples, aligned):
    size = (size[0] % 3 + 1, size[1] % 3 + 1) if name.startswith("ps") else size
    x, rois = scene(g, name, shape, 5, size, dtype)
    args = (
        x,
        rois.to(dtype),
        size,
        0.5,
        *{"roi_align": (samples, aligned), "roi_pool": ()}.get(name, (samples,)),
    )
    assert_close(
        run(device, for_features(getattr(ops, name)), *args), for_features(getattr(tv, name))(*args)
    )


@given(seeds, shapes)
def test_ps_roi_pool_equals_torchvision(device, tv, g, shape):
    # Its backward pass reads other cells than its forward pass, so only values are compared.
    args = (*scene(g, "ps", shape, 9), (3, 2), 0.5)
    assert_close(run(device, ops.ps_roi_pool, *args), tv.ps_roi_pool(*args))


@given(seeds, st.integers(0, 20), st.sampled_from([2, -1]), st.booleans())
def test_multiscale_equals_torchvision(device, tv, g, count, samples, last):
    layout = torch.channels_last if last else torch.contiguous_format
    maps = [
        randn(g, 2, 16, 512 // s, 384 // s).contiguous(memory_format=layout) for s in (16, 32, 64)
    ]
    boxes = [boxes_in(g, n, 384, 512, largest=2) for n in (count, 3)]
    boxes[1][0] = torch.tensor([0, 0, 448, 448])  # exactly on a level's lower bound

    def pool(library, *maps):
        pooler = library.MultiScaleRoIAlign(["a", "b", "c"], 3, samples)
        named = dict(zip("abcd", [*maps, maps[0]], strict=True))
        return pooler(named, list(on(maps[0].device, *boxes)), [(500, 380), (450, 384)])

    assert_close(
        run(device, with_gradients(partial(pool, ops)), *maps),
        with_gradients(partial(pool, tv))(*maps),
    )


def test_multiscale_remembers_nothing(device):
    boxes, pooler = [torch.tensor([[10.0, 10, 200, 200]])], ops.MultiScaleRoIAlign(["a", "b"], 2, 2)
    for side in (64, 16):
        args = (
            {"a": torch.rand(1, 2, side, side), "b": torch.rand(1, 2, side // 2, side // 2)},
            boxes,
            [(256, 256)],
        )
        assert_equal(
            run(device, pooler, *args), run(device, ops.MultiScaleRoIAlign(["a", "b"], 2, 2), *args)
        )


@given(seeds, shapes, st.lists(st.integers(1, 9), min_size=1, max_size=4), st.booleans())
@pytest.mark.parametrize("mode", ["max", "avg"])
def test_whole_maps_equal_adaptive_pooling(device, mode, g, shape, levels, wild):
    def adaptive(x):
        return torch.cat(
            [getattr(functional, f"adaptive_{mode}_pool2d")(x, n).flatten(1) for n in levels], 1
        )

    x, pool = randn(g, *shape).round(), partial(ops.spp_pool, levels=levels, mode=mode)
    x = spoil(g, x, 0.02, [math.nan, math.inf, -math.inf]) if wild else x
    assert_close(run(device, pool, x), adaptive(x))
    assert_close(run(device, with_gradients(pool), x), with_gradients(adaptive)(x))


def test_spp_windows(device):
    row = torch.arange(7.0).view(1, 1, 1, 7)
    assert run(device, ops.spp_pool, row, levels=(4,))[0, :4].tolist() == [1, 3, 5, 6]
    boxes = [torch.tensor([[17, 0, 70, 16], [33, 0, 40, 16], [200, 0, 300, 16]])]
    pool = partial(run, device, ops.spp_pool, row, boxes, (1,), 1 / 16, "avg")
    assert pool("cover").flatten().tolist() == [2.5, 2, 0]
    assert_close(pool("paper").flatten(), torch.tensor([3.0, 2, 6]))


def test_precise_pooling_is_the_limit_of_sampling(device):
    x, rois = scene(torch.default_generator, "", (1, 3, 9, 11), 8)
    rois[:, 1:] = ops.clip_boxes_to_image(rois[:, 1:].abs(), (16, 20)).view(-1, 2, 2).sort(
        1
    ).values.flatten(1) + torch.tensor([0, 0, 2, 2])
    assert_close(
        run(device, ops.precise_roi_pool, x, rois, 2, 0.5),
        ops.roi_align(x, rois, 2, 0.5, 64, True),
        1e-3,
    )


@pytest.mark.parametrize("quarters", range(4))
def test_rotating_by_right_angles_turns_the_result(device, quarters):
    x = torch.randn(1, 5, 12, 12)
    upright = ops.roi_align(x, [torch.tensor([[2.3, 1.1, 9.3, 8.1]])], 3, aligned=True)
    rotated = run(
        device, ops.roi_align_rotated, x, [torch.tensor([[5.8, 4.6, 7, 7, 90 * quarters]])], 3
    )
    assert_close(rotated, upright.rot90(-quarters, (2, 3)))


def test_half_pixel_rule(device):
    args = torch.arange(16.0).view(1, 1, 4, 4), [torch.tensor([[1, 1, 3, 3]])], 2
    assert run(device, ops.roi_align, *args, aligned=True).flatten().tolist() == [5, 6, 9, 10]
    assert run(device, ops.roi_align, *args).flatten().tolist() == [7.5, 8.5, 11.5, 12.5]


@every_pooler
def test_the_three_forms_of_boxes_agree(device, name):
    x, rois = scene(torch.default_generator, name, (2, 5, 9, 11), 6)
    rois[:, 0] = torch.arange(6) // 3
    padded = rois[:, 1:].view(2, 3, -1)
    pool = partial(run, device, for_features(POOLERS[name]), x)
    for boxes in (padded, list(padded)):
        assert_equal(pool(boxes, (3, 2), 0.5), pool(rois, (3, 2), 0.5))


@pytest.mark.parametrize("function", [ops.roi_align, ops.roi_pool])
@pytest.mark.parametrize("channels", [1, 20, 32])
def test_memory_format(device, function, channels):
    x, rois = scene(torch.default_generator, "", (2, channels, 9, 20), 7)
    last = x.contiguous(memory_format=torch.channels_last)
    plain = run(device, function, last, rois, 5)
    asked = run(device, function, x, rois, 5, memory_format=torch.channels_last)
    assert plain.is_contiguous() and asked.is_contiguous(memory_format=torch.channels_last)
    assert_equal(asked, plain)
    assert run(device, for_features(function), last, rois, 5)[1].is_contiguous(
        memory_format=torch.channels_last
    )


@every_pooler
@pytest.mark.parametrize("index", [2, 5, -1, -0.5, 1e30])
def test_an_image_index_is_checked(device, runs_cuda_source, name, index):
    x, rois = scene(torch.default_generator, name, (2, 2, 6, 6), 3)
    rois[1, 0] = index
    if runs_cuda_source:
        pooled, grad = run(device, for_features(POOLERS[name]), x, rois, (3, 2), 0.5)
        assert pooled[1].isnan().all() and pooled[::2].isfinite().all() and grad.isfinite().all()
    else:
        with pytest.raises(IndexError, match=r"boxes\[1\] has image index .* 2 images"):
            POOLERS[name](x, rois, (3, 2), 0.5)


@every_pooler
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_roi_harms_only_itself(device, name, bad):
    x, rois = scene(torch.default_generator, name, (2, 4, 8, 8), 4)
    rois[3, -1] = bad
    pool = partial(run, device, with_gradients(POOLERS[name]), x)
    pooled, x_grad, roi_grad = pool(rois, (3, 2), 0.5)
    assert pooled[3].isnan().all() and not roi_grad[3].any()
    assert_equal((pooled[:3], x_grad, roi_grad[:3]), pool(rois[:3], (3, 2), 0.5))


@given(seeds, st.sampled_from(list(POOLERS)), reals)
def test_wild_rois_give_bounded_results(device, g, name, dtype):
    x, rois = scene(g, name, (2, 4, 7, 9), 12, dtype=dtype)
    rois[:, 1:] = spoil(g, rois[:, 1:], 0.3)
    pooled, grad = run(device, for_features(POOLERS[name]), x, rois, (3, 2), 0.5)
    finite = rois.isfinite().all(1)
    assert pooled[~finite].isnan().all() and grad.isfinite().all()
    assert (pooled[finite].abs() <= x.abs().max() * 1.001).all()


@given(seeds, st.sampled_from([name for name in POOLERS if "rotated" not in name]))
def test_inverted_empty_and_distant_rois_equal_twins(device, g, name):
    x, rois = scene(g, name, (1, 3, 7, 9), 12, dtype=torch.float64)
    rois[:, 1:] = spoil(g, rois[:, 1:], 0.4, [0.0, 1.0, 5.0, -7.0, 300.0, -1e4, 1e4])
    assert_as_twin(device, for_features(POOLERS[name]), x, rois, (3, 2), 0.5)


@pytest.mark.parametrize("function", [ops.roi_align, ops.precise_roi_pool, ops.roi_align_rotated])
@pytest.mark.parametrize("side", [1e7, 1e30])
def test_work_is_bounded_by_the_map(device, function, side):
    box = [0, 0, side, side] + [30] * (function is ops.roi_align_rotated)
    results = run(device, for_features(function), torch.ones(1, 1, 8, 8), [torch.tensor([box])], 7)
    assert all(result.abs().max() < 1e-6 for result in results)


def test_an_index_is_not_stored_in_the_boxes_type(device):
    x = torch.arange(300.0).view(300, 1, 1, 1).expand(300, 1, 2, 2)
    boxes = [torch.tensor([[0, 0, 1, 1]], dtype=torch.bfloat16)] * 300
    assert run(device, ops.roi_align, x, boxes, 1).flatten().tolist() == list(range(300))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sums_are_kept_in_float32(device, dtype):
    ones, whole = torch.ones(1, 4, 300, 300, dtype=dtype), [torch.tensor([[0, 0, 300, 300]])]
    for function in (partial(ops.roi_align, aligned=True), ops.precise_roi_pool):
        assert_close(run(device, function, ones, whole, 1).float(), torch.ones(1, 4, 1, 1), 1e-3)
    x = ones[..., :1, :1].to(device).requires_grad_()
    for function in (ops.roi_align, ops.roi_pool):
        pooled = function(x, torch.zeros(2560, 5, device=device), 1)
        assert torch.autograd.grad(pooled.sum(), x)[0].flatten().tolist() == [2560] * 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("channels", [1, 32])
def test_half_types_convert_exactly(device, dtype, channels):
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    x = every[every.float().abs() < 1e38].roll(7)[: 63 * 1000 // channels * channels]
    pairs = torch.stack([x, x.roll(1)], -1).view(1, channels, -1, 2)
    rows = torch.arange(pairs.shape[2])[:: 1 + 40 // channels, None]
    boxes = [rows * torch.tensor([0, 1, 0, 1]) + torch.tensor([0, 0, 2, 1])]
    wanted = (pairs.float() / 2).sum(3)[0, :, rows[:, 0]].T.to(dtype)
    assert_equal(run(device, ops.spp_pool, pairs, boxes, (1,), 1.0, "avg"), wanted)


@every_pooler
def test_results_do_not_depend_on_the_threads(device, runs_cuda_source, name):
    count = 30 if runs_cuda_source and device.type == "cpu" else 600
    args = *scene(torch.default_generator, name, (1, 17, 40, 24), count), (3, 2), 0.5
    with threads(1):
        wanted = run(device, for_features(POOLERS[name]), *args)
    with threads(5):
        assert_equal(run(device, for_features(POOLERS[name]), *args), wanted)


@pytest.mark.parametrize("name", ["align", "pool", "spp max"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("channels", [64, 75])
def test_a_result_too_large_for_the_cache_equals_its_parts(
    device, runs_cuda_source, name, dtype, channels
):
    if runs_cuda_source:
        pytest.skip("only the CPU writes a large result in another way")
    x, rois = scene(torch.default_generator, name, (1, channels, 9, 11), 2100, dtype=dtype)
    layouts = [{}] if "spp" in name else [{}, {"memory_format": torch.channels_last}]
    for layout in layouts:
        pool = partial(POOLERS[name], x.requires_grad_(), **layout)
        parts = [pool(some, (7, 7), 0.5) for some in rois.split(300)]
        whole = pool(rois, (7, 7), 0.5)
        assert torch.equal(whole, torch.cat(parts))
        grad = torch.randint_like(whole, 2)
        (wanted,) = torch.autograd.grad(parts, x, grad.split(300))
        assert_close(torch.autograd.grad(whole, x, grad), [wanted])


@pytest.mark.parametrize("channels", [3, 16, 64])
def test_sparse_reads_give_the_bits_of_dense_ones(device, channels):
    x, rois = scene(torch.default_generator, "align", (1, channels, 90, 300), 400)
    few = run(device, ops.roi_align, x, rois[:3], 1, 0.5, 3)
    last = x.contiguous(memory_format=torch.channels_last)
    assert_equal(few, run(device, ops.roi_align, last, rois, 1, 0.5, 3)[:3])


@pytest.mark.parametrize("name", ["ps align", "ps pool"])
@pytest.mark.parametrize("channels", [5, 21, 50])
def test_position_sensitive_pooling_of_many_bins_and_rois(device, runs_cuda_source, name, channels):
    _, rois = scene(torch.default_generator, "pool", (1, 1, 9, 17), 9 if runs_cuda_source else 1100)
    assert_as_twin(device, POOLERS[name], torch.randn(1, channels * 35, 9, 17), rois, (7, 5), 0.5)


@pytest.mark.parametrize("channels", [1, 16])
def test_the_first_of_many_maxima_in_a_wide_bin(device, channels):
    x = torch.randint(-9, 1, (1, channels, 12, 90)).float()
    x = spoil(torch.default_generator, x, 0.2, [math.nan, -0.0])
    assert_as_twin(device, for_features(ops.roi_pool), x, [torch.tensor([[1, 0, 88, 11]])], 2)


@every_pooler
def test_very_many_rois_equal_their_parts(device, runs_cuda_source, name):
    x, rois = scene(torch.default_generator, name, (2, 5, 6, 7), 30 if runs_cuda_source else 17_000)
    parts = [run(device, POOLERS[name], x, some, (3, 2), 0.5) for some in rois.split(5000)]
    assert_close(run(device, POOLERS[name], x, rois, (3, 2), 0.5), torch.cat(parts))


def test_the_first_maximum_takes_the_gradient(device):
    x = torch.zeros(1, 16, 3, 9)
    x[..., 1, 1] = x[..., 0, 7] = 1
    grad = run(device, for_features(ops.roi_pool), x, [torch.tensor([[0, 0, 8, 2]])], 1)[1]
    assert grad.abs().sum((0, 1)).nonzero().tolist() == [[0, 7]]


@pytest.mark.parametrize("function", [ops.roi_align, ops.roi_pool])
def test_offsets_have_64_bits(device, function):
    # Only the pages that are touched take memory.
    store = torch.empty(2**31 + 2**20, dtype=torch.bfloat16, device=device)
    x = store.as_strided((3, 16, 4, 4), (2**30 + 2**10, 16, 4, 1)).copy_(torch.randn(3, 16, 4, 4))
    rois = torch.tensor([[2, 0, 0, 3, 3]], device=device)
    assert_equal(function(x, rois, 2), function(x.contiguous(), rois, 2))
