"""Output folders that never replace earlier results."""

import itertools
from pathlib import Path


def create_output_folder(folder: str | Path | None, kind: str) -> Path:
    """Creates `folder`, which must be new or empty; without one, the next `runs/<kind>-<n>`."""
    if folder is not None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError(f"{folder} is not empty, and a run is never overwritten")
        return folder
    Path("runs").mkdir(exist_ok=True)
    numbers = itertools.count(1)
    while True:
        folder = Path("runs", f"{kind}-{next(numbers)}")
        try:
            folder.mkdir()  # atomic, so two processes never get the same folder
        except FileExistsError:
            continue
        return folder
