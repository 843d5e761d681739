"""Rows of features, in memory while they are few and on disk when they are many."""

import tempfile
from pathlib import Path

import numpy as np

MEMORY_BYTES = 2**28


class FeatureCache:
    """Blocks of float32 rows. Its file has no name, so not even a killed run leaves it behind."""

    def __init__(self, width: int, folder: Path) -> None:
        self.width = width
        self.file = tempfile.SpooledTemporaryFile(MEMORY_BYTES, dir=str(folder))  # noqa: SIM115
        self.rows = 0
        self.norms = 0.0  # their sum

    def append(self, block: np.ndarray) -> range:
        """Returns the block's rows. All appending comes before any reading."""
        self.file.write(block.astype(np.float32, copy=False).tobytes())
        self.rows += len(block)
        self.norms += float(np.linalg.norm(block, axis=1).sum())
        return range(self.rows - len(block), self.rows)

    def read(self, rows: range) -> np.ndarray:
        self.file.seek(4 * self.width * rows.start)
        content = self.file.read(4 * self.width * len(rows))
        return np.frombuffer(content, np.float32).reshape(len(rows), self.width)

    def scale_to(self, mean_norm: float) -> float:
        """The factor that gives the rows this mean norm."""
        return mean_norm * self.rows / self.norms if self.norms else 1.0

    def close(self) -> None:
        self.file.close()
