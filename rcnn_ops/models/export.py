"""A detector as one graph: for torch.export, and for ONNX."""

import json
from pathlib import Path

import torch
from torch.export import Dim, ExportedProgram

from rcnn_ops.models.base import RegionModel
from rcnn_ops.models.box_head import PaddedDetections


def export_program(model: RegionModel) -> ExportedProgram:
    """Inference, for any batch size and any image of at least two cells of the coarsest map."""
    if model.config.searches:
        raise ValueError(
            f"only faster-rcnn can be exported: {model.config.model} "
            "needs selective search, which is no graph"
        )
    if model.training:
        raise ValueError("only inference can be exported: call model.eval() first")
    stride, device = max(model.config.strides), next(model.parameters()).device
    height, width = 5 * stride + 3, 7 * stride + 5
    example = (
        torch.rand(2, 3, height, width, device=device),
        torch.tensor([[height, width]] * 2, device=device),
    )
    shapes = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}, {0: Dim.DYNAMIC}
    with torch.no_grad():
        return torch.export.export(model, example, dynamic_shapes=shapes)


def export_onnx(model: RegionModel, path: str | Path) -> None:
    """Writes one new file with standard operators only, and the class names in its metadata.

    Its inputs and outputs are those of the model's `forward`, under the same names.
    """
    from rcnn_ops.interop import onnx_graphs

    if Path(path).exists():
        raise FileExistsError(f"{path} already exists")
    program = torch.onnx.export(
        export_program(model).run_decompositions(onnx_graphs.DECOMPOSITIONS),
        output_names=PaddedDetections._fields,
        opset_version=onnx_graphs.OPSET,
        custom_translation_table=onnx_graphs.TRANSLATIONS,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    program.model.metadata_props["classes"] = json.dumps(model.config.classes, ensure_ascii=False)
    program.save(path, external_data=False)
