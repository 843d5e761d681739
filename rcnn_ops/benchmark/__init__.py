"""Races the ops against torchvision, and against the other libraries that are installed."""

from rcnn_ops.benchmark import cases, detectors
from rcnn_ops.benchmark.job import Case
from rcnn_ops.benchmark.race import Result, race

CASES = [*cases.CASES, *detectors.CASES]


def find_cases(text: str = "") -> list[Case]:
    """The cases whose names contain the text. Without any, all but the slow whole detectors."""
    found = [case for case in CASES if text.lower() in case.name.lower()] if text else cases.CASES
    if not found:
        raise ValueError(
            f"no case has {text!r} in its name; there are: {', '.join(c.name for c in CASES)}"
        )
    return found


__all__ = ["CASES", "Case", "Result", "find_cases", "race"]
