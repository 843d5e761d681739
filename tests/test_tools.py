"""`rcnn-ops check` and `rcnn-ops bench`."""

import json

import pytest
import torch
from typer.testing import CliRunner

import rcnn_ops as ops
from rcnn_ops import benchmark
from rcnn_ops.benchmark.job import Case, Job
from rcnn_ops.cli.commands import app
from rcnn_ops.ops import _pooling_ops
from rcnn_ops.testing import examples


def command(*args):
    return CliRunner().invoke(app, [*args, "--device", "cpu"], catch_exceptions=False)


@pytest.fixture
def two_examples(monkeypatch):
    chosen = [e for e in examples.all_examples() if e.name in ("roi_align", "nms")]
    monkeypatch.setattr(examples, "all_examples", lambda: chosen)


def test_check_passes(two_examples):
    result = command("check")
    assert result.exit_code == 0 and "All 2 checks passed on cpu" in result.stdout


def test_check_fails_on_a_wrong_backward(two_examples, monkeypatch):
    right = _pooling_ops._resample_backward
    monkeypatch.setattr(_pooling_ops, "_resample_backward", lambda *args: right(*args) * 1.01)
    result = command("check")
    assert result.exit_code == 1 and "roi_align, backward: d output[" in result.stdout
    rows = [json.loads(line) for line in command("check", "--json").stdout.splitlines()]
    failed = {(row["op"], row["mode"]) for row in rows if not row["passed"]}
    assert {("roi_align", "float32"), ("roi_align", "jacrev")} <= failed
    assert not {("nms", "float32"), ("roi_align", "forward")} & failed


def test_bench_gives_a_table_json_and_a_chart(tmp_path):
    chart = tmp_path / "speed.png"
    assert (
        "speed-up" in command("bench", "100x100", "--seconds", "0.01", "--chart", str(chart)).stdout
    )
    assert chart.read_bytes().startswith(b"\x89PNG")
    (result,) = json.loads(command("bench", "NMS 300", "--seconds", "0.01", "--json").stdout)[
        "results"
    ]
    times = result["milliseconds"]
    assert result["speedup"] == times["torchvision"] / times["ours"] and not result["disagreeing"]
    with pytest.raises(ValueError, match="no case has 'nothing'"):
        command("bench", "nothing")


def test_bench_refuses_to_time_a_wrong_result():
    boxes = torch.tensor([[0.0, 0, 2, 2]])
    job = Job(lambda: ops.box_iou(boxes, boxes), lambda: torch.tensor([[0.99]]), [boxes])
    with pytest.raises(FloatingPointError, match="not that of torchvision"):
        benchmark.race(Case("wrong", 1, 1, lambda _: job), torch.device("cpu"))
