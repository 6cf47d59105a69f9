import subprocess
import sys

import pytest

from regsure.threads import limit_threads, map_threads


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
