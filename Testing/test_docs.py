"""Runs the examples of the README and the manual, in a folder where `regsure demo` has run.

Blocks fenced `python` share one namespace for each page, and `python slicer` run on the test host. In `sh` blocks, the
lines that start with `regsure` run. A block fenced `csv NAME` is saved under that name.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from Testing.support.command import regsure
from Testing.support.services import PROJECT, python_process

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(PROJECT).as_posix())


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


@every_page
def test_examples_run(page, demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / demo.name)
    monkeypatch.chdir(tmp_path)
    namespace, for_slicer = {"__name__": "example"}, []
    for fence, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        match fence.split():
            case ["python"]:
                exec(compile(text, page.name, "exec"), namespace)
            case ["python", "slicer"]:
                for_slicer.append(text)
            case ["sh"]:
                run_commands(text)
            case ["csv", name]:
                Path(name).write_text(text, encoding="utf-8")
    if for_slicer:
        Path("examples.py").write_text("\n".join(["import sys", *for_slicer, "sys.exit(0)"]), encoding="utf-8")
        with python_process("Testing.SlicerHost", "examples.py") as host:
            assert host.wait() == 0


@every_page
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = [target for target in re.findall(r"\]\(([^)#\s]+)", prose) if "://" not in target]
    assert [target for target in targets if not (page.parent / target).exists()] == []
