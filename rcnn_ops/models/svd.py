"""Truncated SVD of fc6 and fc7, which makes them quicker on many RoIs."""

import dataclasses

import torch

from rcnn_ops.models.backbones.base import FullyConnected
from rcnn_ops.models.base import RegionModel
from rcnn_ops.models.family import create_model


@torch.no_grad()
def truncate_svd(model: RegionModel, ranks: tuple[int, int] | None = None) -> RegionModel:
    """A copy in which fc6 and fc7 are their best approximations of these ranks.

    By default they are a quarter and a sixteenth of the width: the paper's 1024 and 256 of 4096.
    """
    config, layers = model.config, model.region_layers
    if not isinstance(layers, FullyConnected):
        raise ValueError(f"{config.model} on {config.backbone} has no fc6 and fc7 to truncate")
    if config.svd_ranks:
        raise ValueError(f"the model has been truncated already, to {config.svd_ranks}")
    ranks = ranks or (-(-layers.width // 4), -(-layers.width // 16))
    if len(ranks) != 2 or not all(1 <= rank <= layers.width for rank in ranks):
        raise ValueError(f"ranks must be two numbers from 1 to {layers.width}, got {ranks}")
    weights = model.state_dict()
    for name, rank in zip(("head.hidden.fc6", "head.hidden.fc7"), ranks, strict=True):
        weight = weights.pop(f"{name}.weight")
        # The left singular vectors come from a small square matrix, however wide the layer is.
        basis = torch.linalg.eigh((weight @ weight.T).double()).eigenvectors[:, -rank:].to(weight)
        weights[f"{name}.0.weight"], weights[f"{name}.1.weight"] = basis.T @ weight, basis
        weights[f"{name}.1.bias"] = weights.pop(f"{name}.bias")
    truncated = create_model(dataclasses.replace(config, svd_ranks=tuple(ranks)), pretrained=False)
    truncated.load_state_dict(weights)
    return truncated.to(weight.device).train(model.training)
