"""Output that never replaces earlier results, and is never seen half written."""

import itertools
import os
from pathlib import Path


def create_output_folder(folder: str | Path | None, kind: str) -> Path:
    """Creates `folder`, which must be new or empty; without one, the next `runs/<kind>-<n>`."""
    if folder is not None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        if any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise FileExistsError(
                f"{folder} is not empty, and a run is never overwritten: pick another folder, "
                "or continue an unfinished run with --resume"
            )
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


def write_atomically(path: Path, content: bytes) -> None:
    """Whenever the process is killed, `path` holds all of its old content or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
