import gc
import os
import signal
import sys
import time
import weakref

import psutil
import pytest
import slicer

from regsure import Cancelled, InputError
from regsure.scene import volumes
from regsure.scene.scratch import scratch_folder
from regsure.scene.task import Task, part, run
from regsure.scene.worker.client import worker
from regsure.scene.worker.process import WorkerError, package_folder
from Testing.support import worker_calls
from Testing.support.scene import scratch_files


def with_a_file(function):
    with scratch_folder() as folder:
        (folder / "image.nrrd").write_text("private")
        yield from worker.call(function)


def under_way(host, steps):
    messages = []
    task = Task(steps, lambda fraction, message: messages.append(message)).start()
    host.wait_until(lambda: {"Spinning", "Sleeping"} & set(messages))
    return task


def running(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_the_worker_stays_warm_through_errors_and_streams_progress(host):
    heard = []
    first = run(worker.call(worker_calls.describe), lambda *step: heard.append(step))
    assert (0.5, "Halfway é") in heard
    assert first["path"][0] == str(package_folder())
    with pytest.raises(InputError, match=r"^Bad input$"):
        run(worker.call(worker_calls.refuse))
    with pytest.raises(WorkerError, match="KeyError"):
        run(worker.call(worker_calls.fail))
    assert run(worker.call(worker_calls.describe))["pid"] == first["pid"] != os.getpid()


def test_two_tasks_take_turns(host):
    tasks = [Task(worker.call(worker_calls.describe)).start() for _ in range(2)]
    host.wait_until(lambda: all(task.done for task in tasks))
    assert tasks[0].result == tasks[1].result is not None


def test_a_finished_task_is_freed_with_its_result(host):
    task = Task(worker.call(worker_calls.describe)).start()
    host.wait_until(lambda task=task: task.done)
    freed = weakref.ref(task)
    del task
    gc.collect()
    assert freed() is None


def test_cancel_kills_a_busy_worker_behind_a_launcher(host, tmp_path, monkeypatch):
    launcher = tmp_path / "PythonSlicer"
    launcher.write_text(
        f'#!/bin/sh\necho starting\nexport ITK_AUTOLOAD_PATH=/readers\n"{sys.executable}" "$@"\nexit $?\n'
    )
    launcher.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(launcher))
    worker.stop()
    assert run(worker.call(worker_calls.describe))["readers"] is None
    task = under_way(host, with_a_file(worker_calls.spin))
    assert [folder.stat().st_mode & 0o777 for folder in scratch_files()] == [0o700]
    pid = worker.process.pid
    task.cancel()
    assert isinstance(task.error, Cancelled)
    assert not running(pid)


def test_a_killed_worker_gives_a_message_and_is_replaced(host):
    task = under_way(host, with_a_file(worker_calls.sleep))
    os.kill(worker.process.pid, signal.SIGKILL)
    with pytest.raises(WorkerError, match="worker process stopped"):
        task.wait()
    assert run(worker.call(worker_calls.describe))


def test_the_worker_tidies_up_and_ends_when_slicer_dies(host):
    task = under_way(host, with_a_file(worker_calls.sleep))
    pid = worker.process.pid
    worker.process._process.closeWriteChannel()
    worker.process._process.waitForBytesWritten(100)
    deadline = time.monotonic() + 300
    while running(pid) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not running(pid)
    assert not scratch_files()
    task.cancel()


def test_closing_the_scene_or_deleting_an_input_stops_the_work(host):
    def endless():
        while True:
            yield from worker.call(worker_calls.describe)

    task = Task(endless()).start()
    slicer.mrmlScene.Clear()
    assert "scene was closed" in str(task.error)
    node = volumes.add_node("vtkMRMLScalarVolumeNode", "CT")
    task = Task(part(endless(), 0, 1, needs=[node])).start()
    slicer.mrmlScene.RemoveNode(node)
    with pytest.raises(InputError, match="CT was deleted"):
        task.wait()
