"""The examples in the docs and in the docstrings run, and give what they say."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest
import torch

import rcnn_ops

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ["../README.md", "api.md", "migrating.md", "derivatives.md", "adding-an-op.md"]


@pytest.mark.parametrize("page", PAGES)
def test_page(page):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert blocks
    torch.manual_seed(0)
    exec(compile("\n".join(blocks), page, "exec"), {"__name__": "example"})


@pytest.mark.parametrize(
    "module", sorted({getattr(rcnn_ops, name).__module__ for name in rcnn_ops.__all__})
)
def test_docstrings(module):
    assert doctest.testmod(importlib.import_module(module)).failed == 0


def test_the_reference_has_every_name_and_its_parameters():
    text = " ".join((DOCS / "api.md").read_text().split())
    for name in rcnn_ops.__all__:
        listed = re.search(rf"`{name}\((.*?)\)`", text)
        assert listed, name
        assert all(p in listed[1] for p in inspect.signature(getattr(rcnn_ops, name)).parameters), (
            name
        )
