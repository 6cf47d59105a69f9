import multiprocessing
import sqlite3
from contextlib import closing, nullcontext

import pytest

from regsure import InputError
from regsure.pairs.history import log_registration
from regsure.selection.database import finish_logging, locate, read_runs
from Testing.support.cohorts import log_runs, registration
from Testing.support.command import regsure
from Testing.support.services import free_port, postgresql


def test_run_comes_back_as_it_was_logged(tmp_path):
    log_registration(registration(), history := tmp_path / "new folder?" / "runs é.sqlite")
    (run,) = read_runs(history)
    assert (run.fixed_modality, run.verdict, run.error_mm, run.features) == ("CT", "reliable", 0.8, {"noise": 0.25})
    assert [(one.strategy, one.rank, one.scores) for one in run.candidates] == [
        ("nmi+newton", 1, {"nmi": 1.0}),
        ("ssc+powell", 2, {"nmi": 0.5}),
    ]
    assert "regsure" in run.versions


def test_option_goes_before_environment_and_default(tmp_path, monkeypatch):
    monkeypatch.setenv("REGSURE_HISTORY", "Off")
    assert (locate(), locate(tmp_path)) == (None, str(tmp_path))
    monkeypatch.delenv("REGSURE_HISTORY")
    assert (locate(False), locate().endswith("runs.sqlite")) == (None, True)


@pytest.mark.parametrize("server", ["sqlite", "postgresql"])
def test_several_processes_log_into_a_new_database(tmp_path, server):
    with postgresql() if server == "postgresql" else nullcontext(tmp_path / "runs.sqlite") as history:
        writers = [multiprocessing.get_context("spawn").Process(target=log_runs, args=(history,)) for _ in range(3)]
        for writer in writers:
            writer.start()
        for writer in writers:
            writer.join()
        runs = read_runs(history)
    assert [len(run.candidates) for run in runs] == [2] * 30


def test_failure_to_log_is_a_warning_without_the_password(tmp_path, caplog):
    (tmp_path / "scan.nrrd").write_text("not a database" * 100)
    nobody_listens = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/runs"
    for history in tmp_path / "scan.nrrd", tmp_path / "scan.nrrd" / "below", nobody_listens, "odd://:hunter2@:x":
        log_registration(registration(), history)
    finish_logging()
    assert caplog.text.count("not logged") == 4
    assert "hunter2" not in caplog.text
    assert (tmp_path / "scan.nrrd").read_text() == "not a database" * 100


def test_newer_database_is_neither_read_nor_written(tmp_path):
    log_registration(registration(), history := tmp_path / "runs.sqlite")
    finish_logging()
    with closing(sqlite3.connect(history, isolation_level=None)) as database:
        database.execute("UPDATE regsure_schema SET version = 99")
        log_registration(registration(), history)
        with pytest.raises(InputError, match="newer RegSure"):
            read_runs(history)
        assert database.execute("SELECT count(*) FROM regsure_runs").fetchone() == (1,)


def test_history_shows_the_winners_for_each_kind_of_pair(tmp_path):
    history = tmp_path / "runs.sqlite"
    assert regsure("history", "--history", history).exit_code == 2
    for result in (
        registration(),
        registration("consensus"),
        registration("ngf+newton"),
        registration("ssc+powell", "failed"),
    ):
        log_registration(result, history)
    log_registration(registration("lc2+powell", modalities=("MR", "US")), history)
    text = " ".join(regsure("history", "--history", history).output.split())
    assert "MR onto CT 4 75% 0.50 nmi+newton 1 of 4 3D rigid ssc+powell 1 of 4 ngf+newton 1 of 1 US onto MR" in text
