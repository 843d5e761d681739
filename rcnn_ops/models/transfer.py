"""A trained detector as the start of one for other classes."""

from rcnn_ops.models.base import RegionModel


def transfer_weights(earlier: RegionModel, model: RegionModel) -> None:
    """Copies every weight into `model`. Only the rows of classes that are new stay as they are."""
    old_label = {name: label for label, name in enumerate(earlier.config.classes, start=1)}
    rows = {0: 0} | {
        label: old_label[name]
        for label, name in enumerate(model.config.classes, start=1)
        if name in old_label
    }
    if earlier.config.model != model.config.model:
        raise ValueError(f"the earlier run is a {earlier.config.model}, not a {model.config.model}")
    weights = earlier.state_dict()
    try:
        for name, tensor in model.state_dict().items():
            if name.startswith(("head.logits.", "head.deltas.")):
                by_class = tensor.view(len(model.config.classes) + 1, -1)
                by_class[[*rows]] = weights[name].view(len(old_label) + 1, -1)[[*rows.values()]]
                weights[name] = tensor
            elif name.startswith(("head.svms.", "head.regressors.")):  # they are fitted anew
                weights[name] = tensor
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"the earlier run has other layers: {error!s:.300}") from error
