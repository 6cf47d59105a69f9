"""The package as users get it: a wheel, installed read-only and far from the checkout."""

import os
import shutil
import subprocess
import sys

from regsure.report.record import read_record
from Testing.support.services import PROJECT


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_installed_wheel_runs_the_demo_and_caches_its_kernels(tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site packages é", tmp_path / "work"
    shutil.copytree(PROJECT / "regsure", source / "regsure", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "LICENSE":
        shutil.copy(PROJECT / name, source)
    install = "install --quiet --no-index --no-deps --no-build-isolation --no-compile --target"
    subprocess.run([sys.executable, "-m", "pip", *install.split(), site, source], check=True)
    assert files(site / "regsure") == files(source / "regsure")

    work.mkdir()
    installed = files(site)
    settings = {"PYTHONPATH": site, "XDG_CACHE_HOME": tmp_path / "cache", "NUMBA_CACHE_DIR": "", "HOME": tmp_path}
    environment = os.environ | {name: str(value) for name, value in settings.items()}

    def run(*arguments):
        command = [sys.executable, "-B", site / "bin" / "regsure", *arguments]
        return subprocess.run(command, env=environment, cwd=work, check=True, stderr=subprocess.PIPE, text=True).stderr

    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    try:
        assert "First run" in run("demo")
        assert "First run" not in run("demo")
    finally:
        subprocess.run(["chmod", "-R", "u+w", site], check=True)
    assert files(site) == installed  # Root may write anywhere, so look too.
    for job in "register", "sequence", "landmarks":
        assert read_record(work / "regsure-demo" / job)["verdict"] != "failed"
        assert (work / "regsure-demo" / job / "report.html").is_file()
