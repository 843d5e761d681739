"""A run that is stopped anywhere and resumed ends as an unbroken one, in one process or two."""

import dataclasses
import itertools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from rcnn_ops.training import TrainingConfig, loop, train

TRAINING = TrainingConfig(epochs=2, pretrained=False, scales=(0.75, 1.0))


class Stop(Exception):
    pass


def outcome(run):
    epochs = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    losses = [(epoch["step"], epoch["losses"], epoch["val_ap50"]) for epoch in epochs]
    return losses, Path(run, "model.safetensors").read_bytes()


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    monkeypatch.setattr(loop.History, "write_plot", lambda *_: None)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scheme": "alternating"},
        {"scheme": "joint", "optimizer": "sgd", "precision": "float16"},
        {"start_from": "untrained"},
    ],
    ids=str,
)
def test_a_run_that_is_stopped_after_every_step(
    shapes, tiny_config, untrained_run, monkeypatch, options
):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    arguments = shapes, tiny_config, dataclasses.replace(TRAINING, **options)
    unbroken = outcome(train(*arguments, device="cpu"))
    steps = []

    def one_step(items, description, total):
        for item in items:
            if description.startswith("Epoch"):
                if steps.count(attempt):
                    raise Stop
                steps.append(attempt)
            yield item

    for attempt in range(unbroken[0][-1][0] - 1):  # noqa: B007
        with pytest.raises(Stop):
            train(*arguments, out="run", resume=True, device="cpu", track=one_step)
    attempt += 1
    assert (
        outcome(train(*arguments, out="run", resume=True, device="cpu", track=one_step)) == unbroken
    )


def test_a_run_that_is_stopped_within_each_write(shapes, tiny_config, monkeypatch):
    monkeypatch.setattr(loop, "WORK_PER_SAVE", 0)
    unbroken = outcome(train(shapes, tiny_config, TRAINING, device="cpu"))
    for fatal in itertools.count():
        writes = iter(range(fatal))

        def fsync(descriptor, writes=writes):
            if next(writes, None) is None:
                os.ftruncate(descriptor, 10)
                raise Stop

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                train(shapes, tiny_config, TRAINING, out=f"run-{fatal}", device="cpu")
                break
            except Stop:
                pass
        run = train(shapes, tiny_config, TRAINING, out=f"run-{fatal}", resume=True, device="cpu")
        assert outcome(run) == unbroken
    assert fatal >= 6


def test_other_data_and_a_second_trainer_are_refused(shapes, tiny_config):
    run = train(shapes, tiny_config, TRAINING)
    with pytest.raises(ValueError, match=r"other labels \(4 images, now 3\)"):
        train(shapes[:3], tiny_config, TRAINING, out=run, resume=True)
    (run / "model.safetensors").unlink()
    with filelock.FileLock(run / ".lock"), pytest.raises(FileExistsError, match="another process"):
        train(shapes, tiny_config, TRAINING, out=run, resume=True)


WORKER = """
import os, signal, sys
from pathlib import Path
from rcnn_ops.data import generate_shapes
from rcnn_ops.models import DetectorConfig
from rcnn_ops.training import TrainingConfig, loop, train

rank, loops, start = os.environ["RANK"], [], loop.Loop.run
loop.Loop.run = lambda self, checkpoint: loops.append(self) or start(self, checkpoint)
loop.WORK_PER_SAVE = 0
shapes = generate_shapes(f"shapes-{rank}", 5, size=64)
detector = DetectorConfig(("ellipse", "rectangle", "triangle"), "test_resnet-fpn", 64, channels=16)
training = TrainingConfig(scheme="alternating", epochs=2, pretrained=False)

def on_epoch(report):
    if out == "killed" and sys.argv[1:] == ["unbroken", "killed"] and report.epoch == 4:
        os.kill(os.getpid(), signal.SIGKILL)

for out in sys.argv[1:]:
    options = {"validation": shapes, "resume": True, "device": "cpu", "on_epoch": on_epoch}
    train(shapes, detector, training, out=out, **options)
    total = sum(p.double().sum().item() for p in loops[-1].scheme.parameters())
    Path(f"{out}-{rank}.txt").write_text(repr(total))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_keep_equal_weights_and_resume_after_a_kill():
    def torchrun(*runs):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} worker.py"
        command = [sys.executable, "-m", "torch.distributed.run", *launch.split(), *runs]
        environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    Path("worker.py").write_text(WORKER)
    stopped = torchrun("unbroken", "killed")
    assert Path("killed/checkpoint.safetensors").exists(), stopped.stderr
    assert not Path("killed/model.safetensors").exists()
    resumed = torchrun("killed")
    assert resumed.returncode == 0, resumed.stderr
    assert outcome("killed") == outcome("unbroken")
    assert [step for step, *_ in outcome("killed")[0]] == [2, 4, 6, 8, 10, 12]
    totals = [path.read_text() for path in Path().glob("*-[01].txt")]
    assert totals == totals[:1] * 4
