"""Redirects torchvision.ops.

The functions themselves are changed, not the names that refer to them. So it also reaches whatever
holds one already: `from torchvision.ops import nms`, an RPN's `box_similarity`, a partial. They
keep their identity too, which pickling needs.
"""

import inspect
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import FunctionType
from typing import Any

import torchvision.ops

import rcnn_ops

_lock = threading.Lock()
_restore = ExitStack()
_patches: set["Patch"] = set()


def _forward(*args: Any, _target: Callable[..., Any], **kwargs: Any) -> Any:
    return _target(*args, **kwargs)


def _replace(owner: object, name: str, value: Any) -> None:
    if hasattr(owner, name):
        _restore.callback(setattr, owner, name, getattr(owner, name))
    else:
        _restore.callback(delattr, owner, name)
    setattr(owner, name, value)


def _redirect(theirs: FunctionType, ours: FunctionType) -> None:
    _replace(theirs, "__signature__", inspect.signature(theirs))
    _replace(theirs, "__prepare_scriptable__", lambda: ours)
    _replace(theirs, "__kwdefaults__", {"_target": ours})
    _replace(theirs, "__code__", _forward.__code__)


def _install() -> None:
    for name in rcnn_ops.__all__:
        if isinstance(theirs := getattr(torchvision.ops, name, None), FunctionType):
            _redirect(theirs, getattr(rcnn_ops, name))
    _replace(torchvision.ops.MultiScaleRoIAlign, "forward", rcnn_ops.MultiScaleRoIAlign.forward)


class Patch:
    """In force from its creation. torchvision is itself again once every patch is undone."""

    def __init__(self) -> None:
        with _lock:
            if not _patches:
                _install()
            _patches.add(self)

    def undo(self) -> None:
        with _lock:
            _patches.discard(self)
            if not _patches:
                _restore.close()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()
