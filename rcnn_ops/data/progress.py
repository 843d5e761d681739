"""How long loops report their progress, without knowing who shows it."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Track(Protocol):
    """Yields the items unchanged. `rich.progress.track` and `tqdm.tqdm` both fit."""

    def __call__(self, items: Iterable[T], description: str, total: int, /) -> Iterable[T]: ...


def untracked(items: Iterable[T], description: str, total: int, /) -> Iterable[T]:
    return items
