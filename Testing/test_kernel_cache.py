"""Kernels are compiled once, and a cache in any state costs no more than compiling again."""

import subprocess
import sys
from contextlib import nullcontext

import pytest

from Testing.support.confined import confined_python, read_only
from Testing.support.services import PROJECT

DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[:100],
    "zeros": lambda content: bytes(len(content)),
    "one_bit": lambda content: content[:400] + bytes([content[400] ^ 1]) + content[401:],
}
INTERRUPTED_WHILE_LOADING = """
import signal, sys, kernels
signal.signal(signal.SIGINT, signal.default_int_handler)
def watch(frame, event, argument):
    if frame.f_code.co_name == "_raw_object_cache_notify":
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
sys.setprofile(watch)
try:
    kernels.empty(1)
except KeyboardInterrupt:
    print("stopped, and then", kernels.empty(1))
"""


@pytest.fixture
def run(tmp_path):
    """Runs a script that can import a kernel for each kind of damage."""
    kernels = "".join(f"@compiled\ndef {name}(x):\n  return x + 1\n" for name in DAMAGE)
    (tmp_path / "kernels.py").write_text(f"from regsure.compiled import compiled\n{kernels}")
    environment = {"NUMBA_CACHE_DIR": tmp_path / "cache", "PYTHONPATH": f"{tmp_path}:{PROJECT}"}
    return lambda script: confined_python("-c", script, environment=environment).output


def test_a_damaged_cache_is_mended(tmp_path, run):
    script = f"import kernels; print([getattr(kernels, name)(x) for name in {list(DAMAGE)} for x in (1, 0.5)])"
    run(script)
    for name, damage in DAMAGE.items():
        files = list((tmp_path / "cache").rglob(f"kernels.{name}-*"))
        assert len(files) == 2
        files[0].write_bytes(damage(files[0].read_bytes()))
    expected = f"{[2, 1.5] * len(DAMAGE)}\n"
    assert run(script).endswith(f"in under a minute.\n{expected}")
    assert run(script) == expected


def test_ctrl_c_is_not_lost_in_a_callback_from_the_compiler(run):
    assert run(INTERRUPTED_WHILE_LOADING).endswith("stopped, and then 2\n")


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
