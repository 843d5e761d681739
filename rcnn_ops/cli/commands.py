"""The commands' arguments. Each imports what it needs itself, so that the others start quickly."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from typer import Argument, Option

import rcnn_ops
from rcnn_ops.cli import output, tools
from rcnn_ops.cli.tools import Json

app = typer.Typer(
    help="Train, evaluate and run detectors that are built on fast detection ops.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Argument(metavar="DATA", help="A folder of images and VOC XML files.")]
Split = Annotated[str | None, Option(help="A list in ImageSets/Main. Default: every image.")]
RunOut = Annotated[Path | None, Option(help="A new folder for the run. Default: one under runs/.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: cuda if available.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Decides every random choice.")]

app.command()(tools.check)
app.command()(tools.bench)


@app.command()
def demo(out: RunOut = None, seed: Seed = 0, device: Device = None) -> None:
    """Train a small detector on generated shapes. Downloads nothing."""
    from rcnn_ops.training import run_demo

    print("Training a small Faster R-CNN from scratch on generated shapes.", flush=True)
    result = run_demo(
        out, seed=seed, device=device, track=output.track, on_epoch=output.print_epoch
    )
    print(f"AP50 on fresh images: {result.metrics.ap50:.3f}")
    print(f"Detections drawn in {result.picture}")


@app.command()
def info(as_json: Json = False) -> None:
    """Show the CPU instruction set, the threads and the CUDA build in use."""
    show = output.print_json if as_json else output.print_build
    show({**rcnn_ops.build_info(), "torch": torch.__version__})


@app.command()
def data(folder: Data, split: Split = None, as_json: Json = False) -> None:
    """Check a data set and show what was read."""
    from rcnn_ops.data import check_images, read_voc

    samples = read_voc(folder, split)
    check_images([sample.file for sample in samples], output.track)
    if as_json:
        for sample in samples:
            output.print_json(sample.as_json())
    else:
        output.print_samples(samples)


@app.command()
def train(
    folder: Data,
    out: RunOut = None,
    split: Split = None,
    backbone: Annotated[str | None, Option(help="<timm model>-fpn. Default: resnet18-fpn.")] = None,
    size: Annotated[int | None, Option(help="The images' short side. Default: 600.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the data. Default: 12.")] = None,
    steps: Annotated[int | None, Option(help="Batches to train on, in place of --epochs.")] = None,
    batch_size: Annotated[int | None, Option(help="Images a step. Default: 2.")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak rate. Default: 0.002.")] = None,
    pretrained: Annotated[bool, Option(help="Start from ImageNet weights.")] = True,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Train a Faster R-CNN."""
    from rcnn_ops import training
    from rcnn_ops.data import class_names, read_voc
    from rcnn_ops.models import DetectorConfig

    if epochs is not None and steps is not None:
        raise ValueError("give --epochs or --steps, not both")
    samples = read_voc(folder, split)
    schedule = _given(
        epochs=epochs, steps=steps, batch_size=batch_size, learning_rate=learning_rate
    )
    run = training.train(
        samples,
        DetectorConfig(class_names(samples), **_given(backbone=backbone, size=size)),
        training.TrainingConfig(pretrained=pretrained, seed=seed, **schedule),
        out=out,
        device=device,
        track=output.track,
        on_epoch=output.print_epoch,
    )
    print(f"Saved the run in {run}")


@app.command()
def evaluate(
    folder: Data,
    run: Annotated[Path, Option(help="A folder that `train` wrote.")],
    split: Split = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score a run: COCO AP, AP50 and VOC 2007 mAP, each from 0 to 1."""
    from rcnn_ops import evaluation
    from rcnn_ops.data import read_voc
    from rcnn_ops.models import Detector

    metrics = evaluation.evaluate(Detector.load(run, device), read_voc(folder, split), output.track)
    if as_json:
        output.print_json(dataclasses.asdict(metrics))
    else:
        output.print_metrics(metrics)


@app.command()
def detect(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")],
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Image files.")],
    out: Annotated[
        Path | None,
        Option(help="A folder for the pictures. Default: one under runs/, or none with --json."),
    ] = None,
    min_score: Annotated[float, Option(min=0, max=1, help="The lowest score to keep.")] = 0.5,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Find objects in images and draw them."""
    from rcnn_ops.data import create_output_folder
    from rcnn_ops.evaluation import detect_files
    from rcnn_ops.models import Detector

    detector = Detector.load(run, device)
    if out is None and not as_json:
        out = create_output_folder(None, "detect")
    results = detect_files(detector, images, out, min_score)
    for file, detections, picture in output.track(results, "Detecting", len(images)):
        if as_json:
            output.print_json({"file": str(file), **detections.as_json()})
        else:
            output.print_detections(file, detections, picture)


@app.command()
def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")],
    file: Annotated[Path, Argument(metavar="MODEL.onnx", help="A new file.")],
) -> None:
    """Write a run as ONNX, with standard operators only, for any batch and image size."""
    from rcnn_ops.models import export_onnx, load_run

    export_onnx(load_run(run), file)
    print(f"Saved {file}")


def _given(**options: Any) -> dict[str, Any]:
    """The options that the user set. The library's own defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}
