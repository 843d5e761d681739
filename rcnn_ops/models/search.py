"""Selective search as the three earlier detectors use it."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rcnn_ops import ops
from rcnn_ops.data import Track, read_image, resize_image, untracked
from rcnn_ops.models.config import DetectorConfig

_LARGEST_SIZE = 375  # the short side of the VOC photos that the search's scales suit


class ProposalSearch:
    """Finds an image's proposals, and can keep those of files, in 16 kB each."""

    def __init__(self, config: DetectorConfig) -> None:
        self.config = config
        # Boxes in the pixels that were searched. The last row is the whole image.
        self.known: dict[Path, np.ndarray] = {}

    def __call__(
        self, image: Image.Image, size: tuple[int, int], count: int, file: Path | None = None
    ) -> Tensor:
        """The best `count` boxes, for the image when resized to `size`, (width, height)."""
        found = self.known[file] if file in self.known else self._search(image, count)
        return torch.from_numpy(
            found[:-1][:count] / np.tile(found[-1, 2:], 2) * np.tile(size, 2)
        ).float()

    def search_files(
        self, files: Iterable[Path], track: Track = untracked
    ) -> dict[Path, np.ndarray]:
        """What `known` lacks of these files."""
        new = [file for file in dict.fromkeys(files) if file not in self.known]
        count = max(self.config.train_proposals, self.config.test_proposals)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            found = pool.map(lambda file: self._search(read_image(file), count), new)
            return dict(zip(new, track(found, "Searching", len(new)), strict=True))

    def _search(self, image: Image.Image, count: int) -> np.ndarray:
        size = min(self.config.size, _LARGEST_SIZE)
        small = resize_image(
            image, size, min(size * self.config.max_size / self.config.size, 2**14)
        )
        boxes = ops.selective_search(np.asarray(small), self.config.search_mode)[:count]
        return np.vstack([boxes, [0, 0, *small.size]]).astype(np.int16)
