"""Other people's detectors and runtimes. torchvision is imported only when these are called."""

from typing import TYPE_CHECKING, TypeVar

from torch import nn

if TYPE_CHECKING:
    from rcnn_ops.interop.patch import Patch

Model = TypeVar("Model", bound=nn.Module)


def optimize(model: Model) -> Model:
    """Speeds up a torchvision detector in place, and returns it.

    Takes Faster, Mask and Keypoint R-CNN, RetinaNet, FCOS and SSD. The `state_dict` is untouched,
    and detections and losses stay the same within rounding. A part that you have replaced by a
    class of your own is left as it is.
    """
    from rcnn_ops.interop.swap import swap_parts

    swap_parts(model)
    return model


def patch_torchvision() -> "Patch":
    """Makes torchvision's box and RoI ops run ours, however and whenever they were imported.

    Call `undo()` on the result to end it, or use it in a `with` statement.
    """
    from rcnn_ops.interop.patch import Patch

    return Patch()
