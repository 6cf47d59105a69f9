"""Runs the manual's examples for Slicer's console, those of released manuals too, each page in a new Slicer."""

from regsure.scene.task import run
from regsure.scene.worker.client import worker
from Testing.support import worker_calls
from Testing.support.manual import FROZEN_PAGES, PAGES, each_of, examples


def console_examples(page):
    return [text for fence, text in examples(page) if fence.split() == ["python", "slicer"]]


@each_of(list(filter(console_examples, [*PAGES, *FROZEN_PAGES])))
def test_console_examples_run(host, page, tmp_path):
    code = "\n".join(console_examples(page))
    if "regsure-demo" in code:
        run(worker.call(worker_calls.demo, output=str(tmp_path / "regsure-demo")))
    (tmp_path / "examples.py").write_text(f"{code}\nimport sys\nsys.exit(0)", encoding="utf-8")
    done = host.run_script(tmp_path / "examples.py", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
