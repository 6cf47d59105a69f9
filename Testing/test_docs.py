"""Runs the examples of the README and the manual, in a folder where `regsure demo` has run.

Blocks fenced `python` share one namespace for each page. In `sh` blocks, the lines that start with `regsure` run. A
block fenced `csv NAME` is saved under that name. Those fenced `python slicer` run in scene/test_manual.py.

The examples of a released manual must go on running. Testing/stored/manual-VERSION keeps them without the prose.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from Testing.support.command import regsure
from Testing.support.manual import BLOCK, FROZEN_PAGES, PAGES, each_of, examples
from Testing.support.services import PROJECT


def not_covered(frozen, current):
    """The frozen pages whose examples no current page repeats exactly."""
    covered = [examples(page) for page in current]
    return [page for page in frozen if examples(page) not in covered]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "regsure-demo"
    assert regsure("demo", "-o", folder).exit_code == 0
    return folder


def run_commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        if line.startswith("regsure "):
            words = shlex.split(line, comments=True)[1:]
            expanded = [sorted(Path().glob(word)) if "*" in word else [word] for word in words]
            ended = regsure(*(word for matches in expanded for word in matches))
            assert ended.exit_code == 0, f"{line}\n{ended.output}"


@each_of([*filter(examples, PAGES), *not_covered(FROZEN_PAGES, PAGES)])
def test_examples_run(page, demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / demo.name)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for fence, text in examples(page):
        match fence.split():
            case ["python"]:
                exec(compile(text, page.name, "exec"), namespace)
            case ["sh"]:
                run_commands(text)
            case ["csv", name]:
                Path(name).write_text(text, encoding="utf-8")


def test_a_frozen_page_is_left_out_only_while_its_examples_are_current(tmp_path):
    frozen, current = PROJECT / "Testing/stored/manual-0.2.0/docs/batch.md", tmp_path / "batch.md"
    assert frozen in FROZEN_PAGES
    text = frozen.read_text(encoding="utf-8")
    current.write_text(f"New prose.\n\n```console\nnot run\n```\n\n{text}", encoding="utf-8")
    assert not_covered([frozen], [current]) == []
    current.write_text(text.replace("-o results", "-o elsewhere"), encoding="utf-8")
    assert not_covered([frozen], [current]) == [frozen]


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """Those of the headings, as GitHub spells them."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link and picture."""
    targets = [target.partition("#") for target in re.findall(r"\]\(([^)\s]+)", prose(page)) if "://" not in target]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def broken_links(page):
    return [
        (file, anchor) for file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@each_of([*PAGES, PROJECT / "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_page_picture_or_anchor_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## The `start`'s pose\n[a](#the-starts-pose) [b](page.md#gone) [c](gone.md) ![d](gone.png)\n")
    assert broken_links(page) == [(page, "gone"), (tmp_path / "gone.md", ""), (tmp_path / "gone.png", "")]


def test_an_index_leads_to_every_page():
    listed = {file for index in PAGES if index.name == "README.md" for file, _ in links(index)}
    assert set(PAGES) - listed == {PROJECT / "README.md"}
