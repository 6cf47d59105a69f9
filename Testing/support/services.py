"""Real servers on loopback, for as long as a test needs them."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

PROJECT = Path(__file__).parents[2]


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "Timed out"
        time.sleep(0.02)
    return outcome


def kill_tree(process):
    """Kill a child process and its descendants at once, as a power cut would."""
    if process.poll() is None:
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def python_process(*arguments, **options):
    """`python -m ...` with the checkout on its path."""
    environment = os.environ | {"PYTHONPATH": str(PROJECT)}
    process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)], env=environment, **options)
    try:
        yield process
    finally:
        kill_tree(process)
        process.communicate()


@contextmanager
def dask_cluster(folder, workers=2):
    """The address of a scheduler with workers, started as the manual says."""
    import distributed

    contact = folder / "scheduler.json"
    common = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", contact
    with ExitStack() as running:
        running.enter_context(python_process("dask", "scheduler", "--port", 0, *common, stderr=subprocess.DEVNULL))
        wait_until(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        options = "--nworkers", workers, "--nthreads", 1, "--local-directory", folder
        running.enter_context(python_process("dask", "worker", *options, *common, stderr=subprocess.DEVNULL))
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers)
        yield address


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def postgresql():
    """The URL of a new PostgreSQL server. Debian keeps its programs off the path, and it will not run as root."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or Path(shutil.which("initdb")).parent
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username", "tester", "--auth", "trust", "--no-sync", "--no-locale", "--encoding", "UTF8")
        run("pg_ctl", "start", "--wait", "--log", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield f"postgresql://tester@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode", "immediate")
