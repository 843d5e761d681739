"""The commands' arguments. Each imports what it needs itself, so that the others start quickly."""

import sys
from enum import Enum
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

Data = Annotated[
    Path, Argument(metavar="DATA", help="VOC, COCO or YOLO data: a folder, a .json or a .yaml.")
]
Split = Annotated[str | None, Option(help="Such as train or val. Default: every image.")]
RunOut = Annotated[Path | None, Option(help="A new folder for the run. Default: one under runs/.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: cuda if available.")]
Svd = Annotated[bool, Option("--svd", help="Truncate fc6 and fc7, which makes them quicker.")]
Regression = Annotated[bool, Option(help="Whether rcnn and spp-net refine the proposals' boxes.")]
_FEW = 5000  # images that decode within seconds
_SEED = Option(min=0, max=2**32 - 1, help="Decides every random choice.")


class Model(str, Enum):
    FASTER_RCNN = "faster-rcnn"
    FAST_RCNN = "fast-rcnn"
    SPP_NET = "spp-net"
    RCNN = "rcnn"


app.command()(tools.check)
app.command()(tools.bench)


@app.command()
def demo(out: RunOut = None, seed: Annotated[int, _SEED] = 0, device: Device = None) -> None:
    """Train a small detector on generated shapes. Downloads nothing."""
    from rcnn_ops.training import run_demo

    print("Training a small Faster R-CNN from scratch on generated shapes.", flush=True)
    result = run_demo(
        out, seed=seed, device=device, track=output.track, on_epoch=output.print_epoch
    )
    print(f"AP50 on fresh images: {result.ap50:.3f}")
    print(f"Detections drawn in {result.picture}")


@app.command()
def info(as_json: Json = False) -> None:
    """Show the CPU instruction set, the threads and the CUDA build in use."""
    show = output.print_json if as_json else output.print_build
    show({**rcnn_ops.build_info(), "torch": torch.__version__})


@app.command()
def data(
    path: Data,
    split: Split = None,
    decode: Annotated[
        bool | None, Option(help=f"Check each image's pixels. Default: up to {_FEW:,} images.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check a data set and show what was read."""
    from rcnn_ops.data import check_images, read_dataset

    dataset = read_dataset(path, split)
    if decode or (decode is None and len(dataset) <= _FEW):
        check_images(dataset, output.track)
    elif decode is None:
        print("Only the labels were read. --decode checks the images too.", file=sys.stderr)
    if as_json:
        for sample in dataset:
            output.print_json(sample.as_json())
    else:
        output.print_dataset(dataset)


@app.command()
def train(
    path: Data,
    out: RunOut = None,
    split: Split = None,
    val_split: Annotated[str | None, Option(help="A split to score after each epoch.")] = None,
    val_data: Annotated[Path | None, Option(help="Other data to score after each epoch.")] = None,
    model: Annotated[Model | None, Option(help="Default: faster-rcnn.")] = None,
    preset: Annotated[
        str | None, Option(help="default or paper. The defaults below are default's.")
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            help="alexnet, zf, vgg16, resnet50-c4, <timm model> or <timm model>-fpn. "
            "Default: resnet18-fpn for faster-rcnn, else resnet18."
        ),
    ] = None,
    pooling: Annotated[str | None, Option(help="align (the default) or max.")] = None,
    scheme: Annotated[
        str | None, Option(help="approximate (the default), joint or alternating.")
    ] = None,
    size: Annotated[int | None, Option(help="The images' short side. Default: 600.")] = None,
    small_objects: Annotated[
        bool, Option("--small-objects", help="Add a pyramid level at stride 4.")
    ] = False,
    multi_scale: Annotated[
        bool,
        Option(
            "--multi-scale",
            help="Train on 0.75 to 1.25 times the size; spp-net pools from five scales.",
        ),
    ] = False,
    proposals: Annotated[
        int | None,
        Option(
            min=1, max=100_000, help="Proposals an image. Default: 2,000 from selective search."
        ),
    ] = None,
    crop_size: Annotated[
        int | None, Option(help="The side of rcnn's crops. Default: 224, less under --size 600.")
    ] = None,
    flip: Annotated[bool | None, Option(help="Mirror half of the images. Default: on.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the data. Default: 12.")] = None,
    steps: Annotated[int | None, Option(help="Batches to train on, in place of --epochs.")] = None,
    batch_size: Annotated[int | None, Option(help="Images a step and process. Default: 2.")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak rate. Default: 0.002.")] = None,
    precision: Annotated[
        str | None, Option(help="float32, bfloat16 or float16. Default: mixed on a GPU only.")
    ] = None,
    pretrained: Annotated[bool | None, Option(help="Start from ImageNet. Default: on.")] = None,
    start_from: Annotated[
        Path | None, Option(metavar="RUN", help="Fine-tune this run, whatever its classes.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    seed: Annotated[int | None, _SEED] = None,
    device: Device = None,
) -> None:
    """Train a detector. For several GPUs or machines, start it with torchrun."""
    from rcnn_ops import training
    from rcnn_ops.data import class_names, read_dataset

    resumes = resume and out is not None and training.is_run(out)
    earlier = out if resumes else start_from
    kind = model.value if model else earlier and training.settings_of(earlier)[0].model
    options = _given(
        model=kind,
        train_proposals=proposals,
        test_proposals=proposals,
        crop_size=crop_size,
        spp_scales=training.SPP_SCALES if multi_scale and kind == Model.SPP_NET else None,
        preset=preset,
        backbone=backbone,
        pooling=pooling,
        scheme=scheme,
        size=size,
        strides=(4, 8, 16, 32) if small_objects else None,
        scales=training.MULTI_SCALE if multi_scale and kind != Model.SPP_NET else None,
        flip=flip,
        epochs=epochs,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        precision=precision,
        pretrained=pretrained,
        start_from=start_from,
        seed=seed,
    )
    samples = read_dataset(path, split)
    if resumes and out is not None:
        settings = training.settings_of(out, **options)
    else:
        settings = training.configure(class_names(samples), **options)
    run = training.train(
        samples,
        *settings,
        validation=read_dataset(val_data or path, val_split) if val_data or val_split else (),
        out=out,
        resume=resume,
        device=device,
        track=output.track,
        on_epoch=output.print_epoch,
    )
    if training.is_leader():
        print(f"Saved the run in {run}")


@app.command()
def evaluate(
    path: Data,
    run: Annotated[Path | None, Option(help="A folder that `train` wrote.")] = None,
    detections: Annotated[
        Path | None, Option(help="A COCO results file, in place of --run. Needs no images.")
    ] = None,
    split: Split = None,
    proposals: Annotated[
        bool, Option("--proposals", help="Also score the run's proposals: recall against IoU.")
    ] = False,
    plots: Annotated[Path | None, Option(help="A folder for the curves, as PNG and SVG.")] = None,
    svd: Svd = False,
    regression: Regression = True,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score a run or a file of detections: COCO's and VOC's AP, each from 0 to 1."""
    from rcnn_ops import evaluation
    from rcnn_ops.data import read_dataset, read_detections
    from rcnn_ops.models import Detector

    recall = None
    if run is not None and detections is None:
        detector = Detector.load(run, device, svd=svd, regression=regression)
        dataset = read_dataset(path, split)
        metrics = evaluation.evaluate(detector, dataset, output.track)
        if proposals:
            recall = evaluation.evaluate_proposals(detector, dataset, output.track)
    elif detections is not None and run is None and regression and not (proposals or svd):
        dataset = read_dataset(path, split, need_images=False)
        metrics = evaluation.score_detections(dataset, read_detections(detections, dataset))
    else:
        raise ValueError(
            "give either --run or --detections; --proposals needs --run, "
            "as do --svd and --no-regression"
        )
    if as_json:
        output.print_json(metrics.as_json() | _given(proposal_recall=recall))
    else:
        output.print_metrics(metrics, recall)
    if plots is not None:
        for suffix in ("png", "svg"):
            evaluation.plot_precision_recall(metrics, plots / f"precision-recall.{suffix}")
            if recall is not None:
                evaluation.plot_proposal_recall(recall, plots / f"proposal-recall.{suffix}")


@app.command()
def detect(
    run: Annotated[
        str,
        Argument(
            metavar="RUN",
            help="A folder that `train` wrote, or a torchvision detector: fasterrcnn_resnet50_fpn.",
        ),
    ],
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Image files.")],
    out: Annotated[
        Path | None,
        Option(help="A folder for the pictures. Default: one under runs/, or none with --json."),
    ] = None,
    min_score: Annotated[float, Option(min=0, max=1, help="The lowest score to keep.")] = 0.5,
    proposals: Annotated[
        int | None,
        Option(min=1, max=100_000, help="Give this many proposals instead."),
    ] = None,
    weights: Annotated[
        Path | None, Option(help="A torchvision detector's .safetensors. Default: the published.")
    ] = None,
    svd: Svd = False,
    regression: Regression = True,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Find objects in images and draw them."""
    from rcnn_ops.data import create_output_folder
    from rcnn_ops.evaluation import detect_files
    from rcnn_ops.models import Detector, load_detector

    if proposals is None:
        detector = load_detector(run, weights, device, svd=svd, regression=regression)
        find, classes = lambda image: detector(image, min_score), detector.classes
    else:
        rpn = Detector.load(run, device)
        find, classes = lambda image: rpn.propose(image, proposals).as_detections(), ("object",)
    if out is None and not as_json:
        out = create_output_folder(None, "detect")
    results = detect_files(find, classes, images, out)
    for file, detections, picture in output.track(results, "Detecting", len(images)):
        if as_json:
            output.print_json({"file": str(file), **detections.as_json()})
        else:
            output.print_detections(file, detections, picture)


@app.command()
def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")],
    file: Annotated[Path, Argument(metavar="MODEL.onnx", help="A new file.")],
    svd: Svd = False,
) -> None:
    """Write a run as ONNX, with standard operators only, for any batch and image size."""
    from rcnn_ops.models import Detector, export_onnx

    export_onnx(Detector.load(run, "cpu", svd=svd).model, file)
    print(f"Saved {file}")


def _given(**options: Any) -> dict[str, Any]:
    """The options that the user set. The library's own defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}
