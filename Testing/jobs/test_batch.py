import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import distributed
import psutil
import pytest
import SimpleITK as sitk

from regsure.jobs import batch
from regsure.jobs.batch import run_batch
from regsure.jobs.batching.manifest import ManifestRow
from regsure.jobs.job import job_class
from Testing.support.cohorts import ScriptedJob, read_summary, whole_results, write_cohort
from Testing.support.command import regsure
from Testing.support.pages import parse_page
from Testing.support.services import dask_cluster, free_port, kill_tree, python_process, wait_until

ROWS = 8


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """A manifest, and the results of an undisturbed local run."""
    folder = tmp_path_factory.mktemp("cohort")
    manifest, pairs = write_cohort(folder, ROWS)
    assert regsure("batch", manifest, "-o", folder / "out", "--workers", 1).exit_code == 0
    assert all(
        pair.error(sitk.ReadTransform(folder / "out" / name / "transform.h5")) < 1 for name, pair in pairs.items()
    )
    return manifest, whole_results(folder / "out")


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as address:
        yield address


def finished(output):
    return len(list(output.glob("*/report.json")))


def test_rerun_does_only_what_changed(tmp_path, cohort):
    copy = shutil.copytree(cohort[0].parent, tmp_path / "moved")
    manifest = copy / "cohort.csv"
    manifest.write_text(manifest.read_text().replace("s1-moving.nrrd,fast", "s1-moving.nrrd,standard"))
    times = (copy / "s2-moving.nrrd").stat()
    with (copy / "s2-moving.nrrd").open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"\1")
    os.utime(copy / "s2-moving.nrrd", ns=(times.st_atime_ns, times.st_mtime_ns))
    (copy / "out" / "s3" / "transform.h5").unlink()
    (copy / "s4-fixed.nrrd").write_text("NRRD0004")
    rows = run_batch(manifest, copy / "out", workers=1)
    assert [row.name for row in rows if not row.resumed] == ["s1", "s2", "s3", "s4"]
    assert (rows[4].status, rows[4].report) == ("error", "")
    assert "out of date" in rows[4].message


def test_finished_batch_starts_no_worker(cohort, monkeypatch):
    monkeypatch.delattr(batch, "run_row")
    assert f"({ROWS} finished earlier)" in regsure("batch", cohort[0], "-o", cohort[0].parent / "out").output


def test_three_jobs_with_hostile_names(tmp_path, cohort):
    names = ["../../outside", "<script>alert(1)</script>", "=HYPERLINK(1)", "a #1?%20"]
    (tmp_path / "points").mkdir()
    points = job_class("landmarks").sample(tmp_path / "points")
    frames = [sitk.ReadImage(cohort[0].parent / "s0-fixed.nrrd")] * 3
    sitk.WriteImage(sitk.JoinSeries(frames), tmp_path / "movie.tif")
    pair = f"{cohort[0].parent}/s0-fixed.nrrd,{cohort[0].parent}/s0-moving.nrrd"
    (manifest := tmp_path / "all.csv").write_text(
        f"name,job,fixed,moving,input\n{names[0]},,{pair}\n{names[1]},sequence,,,movie.tif\n"
        f"{names[2]},landmarks,{points.fixed},{points.moving}\n{names[3]},register,all.csv,all.csv"
    )
    output = tmp_path / "deep" / "out"
    ended = regsure("batch", manifest, "-o", output, "--workers", 1)
    assert ended.exit_code == 3
    assert "Cannot read" in ended.output
    summary, page = read_summary(output), parse_page(output / "index.html")
    assert (summary[0]["name"], summary[0]["verdict"]) == (names[3], "error")
    assert {row["name"] for row in summary[1:]} == {names[0], names[1], f"'{names[2]}"}
    assert all(name in page.text for name in names)
    targets = {(output / unquote(link)).resolve() for link in page.links if not link.startswith("data:")}
    assert sorted(target.name for target in targets) == ["report.html"] * 3 + ["summary.csv"] + ["thumbnail.jpg"] * 3
    assert all(target.is_file() and target.is_relative_to(output) for target in targets)


def test_bad_manifest_or_scheduler_writes_nothing(tmp_path, cohort):
    (tmp_path / "bad.csv").write_text("fixed,moving\ngone.nii,gone.nii")
    assert regsure("batch", tmp_path / "bad.csv", "-o", tmp_path / "out").exit_code == 2
    ended = regsure("batch", cohort[0], "-o", tmp_path / "out", "--scheduler", f"odd://127.0.0.1:{free_port()}")
    assert (ended.exit_code, "No Dask scheduler" in ended.output) == (2, True)
    assert not (tmp_path / "out").exists()


def test_killed_runs_resume_to_the_same_results(tmp_path, cohort):
    manifest, expected = cohort
    for stop_at in 1, 4:
        with python_process("regsure", "batch", manifest, "-o", tmp_path, "--workers", 1) as run:
            wait_until(lambda: finished(tmp_path) >= stop_at)  # noqa: B023
            kill_tree(run)
        assert whole_results(tmp_path).items() <= expected.items()
    run_batch(manifest, tmp_path, workers=1)
    assert whole_results(tmp_path) == expected
    assert not list(tmp_path.rglob(".regsure-staging*"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_the_command(tmp_path, cohort, stop):
    options = {"start_new_session": True, "stderr": subprocess.PIPE}
    # A shell's background job ignores Ctrl-C and passes that on, and the tests may be one.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with python_process("regsure", "batch", cohort[0], "-o", tmp_path, "--workers", 1, **options) as run:
        wait_until(lambda: list(tmp_path.glob(".regsure-staging*")) and (tmp_path / "index.html").exists())
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        assert not [connection for member in family for connection in member.net_connections()]
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if stop == signal.SIGINT else os.kill)(run.pid, stop)
        errors = run.stderr.read().decode()  # Ends when the last worker does.
        if stop == signal.SIGINT:
            assert (run.wait(), errors.strip()) == (130, "Stopped.")
            assert not list(tmp_path.glob(".regsure-staging*"))
    assert read_summary(tmp_path)[0]["verdict"] == "pending"


def test_a_stop_during_the_first_summary_leaves_no_scratch_folder(tmp_path, cohort, monkeypatch):
    def interrupted(*arguments, **options):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr("regsure.outputs.shutil.rmtree", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_batch(cohort[0], tmp_path, workers=1)
    assert not list(tmp_path.glob(".regsure-staging*"))
    assert read_summary(tmp_path)[0]["verdict"] == "pending"


def test_cluster_gives_the_local_results_though_a_worker_is_killed(tmp_path, cohort, scheduler):
    with distributed.Client(scheduler, set_as_default=False) as client, ThreadPoolExecutor() as background:
        workers = client.run(os.getpid)
        run = background.submit(run_batch, cohort[0], tmp_path, scheduler=scheduler)
        wait_until(lambda: list(tmp_path.glob(".regsure-staging*")) and (tmp_path / "index.html").exists())
        busy = wait_until(lambda: [address for address, tasks in client.processing().items() if tasks])
        os.kill(workers[busy[0]], signal.SIGKILL)
        assert "error" not in [row.status for row in run.result()]
    assert whole_results(tmp_path) == cohort[1]
    assert not list(tmp_path.rglob(".regsure-staging*"))


@pytest.mark.parametrize("where", ["local", "cluster"])
def test_rows_that_fail_or_kill_their_worker_leave_the_rest(tmp_path, monkeypatch, request, where):
    endings = [("reliable", 1), ("die", None), ("check", 3), ("raise", None), ("check", 9), ("failed", None)]
    entries = [
        ManifestRow(f"r{i}", f"r{i}", ScriptedJob(ending=end, error_mm=mm)) for i, (end, mm) in enumerate(endings)
    ]
    monkeypatch.setattr(batch, "read_manifest", lambda path: entries)
    address = request.getfixturevalue("scheduler") if where == "cluster" else None
    run_batch("scripted.csv", tmp_path, scheduler=address, workers=2)
    summary = read_summary(tmp_path)
    assert [row["name"] for row in summary] == ["r1", "r3", "r5", "r4", "r2", "r0"]
    assert "worker process died" in summary[0]["message"]
    assert "not enough memory" in summary[0]["message"]
    assert summary[1]["message"] == "ZeroDivisionError: a fault of ours"
    assert {file.parent.name for file in tmp_path.rglob("half-written")} == {"r0", "r2", "r4", "r5"}
