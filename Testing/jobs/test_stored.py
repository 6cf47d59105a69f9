"""A batch folder, with its inputs and its run database, as version 0.1.0 wrote it from a simulated pair."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from regsure.report.pair_record import load_registration
from regsure.report.record import read_record
from regsure.selection.database import read_runs
from Testing.support.cohorts import read_summary
from Testing.support.command import regsure
from Testing.support.confined import snapshot
from Testing.support.services import PROJECT

BENT = "bent_1~09e9e0f3eac8"


@pytest.fixture
def study(tmp_path):
    return shutil.copytree(PROJECT / "Testing" / "stored" / "batch-0.1.0", tmp_path / "study")


def test_batch_resumes_with_nothing_to_do(study):
    rows, results = read_summary(study / "results"), [snapshot(study / "results" / row) for row in ("rigid", BENT)]
    ended = regsure("batch", study / "cohort.csv", "-o", study / "results", "--workers", 1)
    assert "2 finished earlier" in ended.output
    assert [snapshot(study / "results" / row) for row in ("rigid", BENT)] == results
    assert [{name: row[name] for name in rows[0]} for row in read_summary(study / "results")] == rows


@pytest.mark.parametrize(("row", "error_mm", "candidates"), [("rigid", 0.5511, 5), (BENT, 1.814, 2)])
def test_registration_opens_whole(study, row, error_mm, candidates):
    result, record = load_registration(study / "results" / row), read_record(study / "results" / row)
    assert (result.verdict, len(result.candidates)) == ("reliable", candidates)
    assert result.error_mm == pytest.approx(error_mm, rel=1e-3)
    assert (result.reasons, result.deformation is None) == (record["reasons"], row == "rigid")
    assert [one.scores for one in result.candidates] == [one["scores"] for one in record["candidates"]]
    fixed, aligned = sitk.ReadImage(study / "fixed.nrrd"), result.resample(study / "moving.mhd")
    expected = sitk.Resample(sitk.ReadImage(study / "moving.mhd"), fixed, result.transform)
    np.testing.assert_allclose(sitk.GetArrayViewFromImage(aligned), sitk.GetArrayViewFromImage(expected), atol=1)


def test_another_candidate_can_be_accepted(study):
    record = read_record(result := study / "results" / "rigid")
    record["settings"] |= {side: str(study / Path(record["settings"][side]).name) for side in ("fixed", "moving")}
    (result / "report.json").write_text(json.dumps(record))
    assert regsure("accept", result, 4, "-o", study / "other").exit_code == 0
    assert read_record(study / "other")["strategy"] == next(c["name"] for c in record["candidates"] if c["rank"] == 4)

    sitk.WriteImage(sitk.ReadImage(study / "fixed.nrrd")[5:, :], study / "fixed.nrrd")
    assert "no longer the image" in regsure("accept", result, 4, "-o", study / "other").output


def test_run_database_is_read_and_added_to(study):
    stored = read_runs(study / "runs.sqlite")
    assert [(run.model, len(run.candidates)) for run in stored] == [("rigid", 5), ("deformable", 2)]
    assert stored[0].features == pytest.approx(read_record(study / "results" / "rigid")["features"])
    options = "--effort", "fast", "--transform-only", "--history", study / "runs.sqlite", "-o", study / "new"
    regsure("register", study / "fixed.nrrd", study / "moving.mhd", *options)
    runs = read_runs(study / "runs.sqlite")
    assert len(runs) == 3
    assert all(run in runs for run in stored)
    assert "2D deformable" in regsure("history", "--history", study / "runs.sqlite").output
