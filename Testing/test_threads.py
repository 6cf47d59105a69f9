import subprocess
import sys
from contextlib import nullcontext

import pytest

from regsure.threads import limit_threads, map_threads
from Testing.support.confined import confined_python, read_only
from Testing.support.services import PROJECT


@pytest.fixture(autouse=True)
def _three_threads():
    limit_threads(3)
    yield
    limit_threads(None)


def test_nested_calls_keep_their_order():
    assert map_threads(lambda i: map_threads(lambda j: 10 * i + j, range(4)), range(5)) == [
        [10 * i + j for j in range(4)] for i in range(5)
    ]


def test_an_error_in_any_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_threads(lambda i: 1 / (i - 7), range(20))
    assert map_threads(str, range(3)) == ["0", "1", "2"]


def test_a_kernel_is_compiled_once_and_again_when_one_that_it_calls_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    heading = "from regsure.compiled import compiled\n"
    (tmp_path / "outer.py").write_text(f"{heading}from inner import base\n@compiled\ndef total():\n  return base() + 1")

    def run(base=None):
        if base:
            (tmp_path / "inner.py").write_text(f"{heading}@compiled\ndef base():\n  return {base}")
        script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import outer; print(outer.total())"
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
        return int(done.stdout), "First run" in done.stderr

    assert [run(base=1), run(), run(base=5)] == [(2, True), (2, False), (6, True)]


@pytest.mark.parametrize("trouble", ["read-only", "full"])
def test_a_kernel_runs_where_it_cannot_be_cached(tmp_path, trouble):
    (tmp_path / "one.py").write_text("from regsure.compiled import compiled\n@compiled\ndef one():\n  return 41 + 1")
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], tmp_path)
    with read_only(tmp_path) if trouble == "read-only" else nullcontext():
        outcome = confined_python(
            *("-c", "import one; print(one.one())"),
            file_bytes=100 if trouble == "full" else None,
            environment=folders | {"PYTHONPATH": f"{tmp_path}:{PROJECT}"},
        )
    assert outcome.exit_code == 0
    assert "42" in outcome.output
    assert outcome.output.count("cannot be saved") == 1
