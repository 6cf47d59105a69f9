"""The pages of the manual, today's and the released ones, and their examples."""

import re

import pytest

from Testing.support.services import PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]
FROZEN_PAGES = sorted(PROJECT.glob("Testing/stored/manual-*/**/*.md"))
BLOCK = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)
RUNNABLE = re.compile(r"python|python slicer|sh|csv \S+")


def examples(page):
    """The fence and the text of each block that is run."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(fence, text) for fence, text in blocks if RUNNABLE.fullmatch(" ".join(fence.split()))]


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(PROJECT).as_posix())
