"""Batch folders, with their inputs and run databases, as each release wrote them from simulated data.

The rows' HTML reports are emptied to save space: resuming needs only that they exist.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from regsure.pairs.checking.measurements import Measurements
from regsure.report.locations import located_settings
from regsure.report.pair_record import load_registration
from regsure.report.record import read_record
from regsure.report.review import read_review, read_review_table, result_id
from regsure.selection.database import read_runs
from regsure.sequence.result import Alignment
from regsure.transforms.files import read_transform
from regsure.transforms.formats.hdf5 import is_sealed
from Testing.support.cohorts import read_summary
from Testing.support.command import regsure
from Testing.support.confined import snapshot
from Testing.support.services import PROJECT

BENT = "bent_1~09e9e0f3eac8"
ROWS = {"0.1.0": ["rigid", BENT], "0.2.0": ["rigid", BENT, "movie", "points"]}
ROWS["0.3.0"] = [*ROWS["0.2.0"], "checked"]
every_release = pytest.mark.parametrize("release", ROWS)


@pytest.fixture
def study(release, tmp_path):
    return shutil.copytree(PROJECT / "Testing" / "stored" / f"batch-{release}", tmp_path / "study")


@every_release
def test_batch_resumes_with_nothing_to_do(study, release):
    rows, results = read_summary(study / "results"), [snapshot(study / "results" / row) for row in ROWS[release]]
    ended = regsure("batch", study / "cohort.csv", "-o", study / "results", "--workers", 1)
    assert f"{len(ROWS[release])} finished earlier" in ended.output
    assert [snapshot(study / "results" / row) for row in ROWS[release]] == results
    assert [{name: row[name] for name in rows[0]} for row in read_summary(study / "results")] == rows


@pytest.mark.parametrize("release", ["0.1.0"])
def test_rows_of_another_release_are_pointed_out_and_repeated_on_request(study):
    (study / "cohort.csv").write_text("".join((study / "cohort.csv").read_text().splitlines(keepends=True)[:2]))
    command = "batch", study / "cohort.csv", "-o", study / "results"
    assert "--refresh" in regsure(*command).output
    assert "--refresh" in (study / "results/index.html").read_text()
    assert "finished earlier" not in regsure(*command, "--refresh").output
    ended = regsure(*command, "--refresh")
    assert ("1 finished earlier" in ended.output, "--refresh" in ended.output) == (True, False)


@pytest.mark.parametrize(
    ("release", "row", "error_mm", "candidates"),
    [
        ("0.1.0", "rigid", 0.5511, 5),
        ("0.1.0", BENT, 1.814, 2),
        ("0.2.0", "rigid", 0.5521, 5),
        ("0.2.0", BENT, 1.807, 2),
        ("0.3.0", "rigid", 0.5634, 5),
        ("0.3.0", BENT, 2.202, 6),
    ],
)
def test_registration_opens_whole(study, row, error_mm, candidates):
    result, record = load_registration(study / "results" / row), read_record(study / "results" / row)
    assert (result.verdict, len(result.candidates)) == ("reliable", candidates)
    assert result.error_mm == pytest.approx(error_mm, rel=1e-3)
    assert (result.reasons, result.deformation is None) == (record["reasons"], row == "rigid")
    assert [one.scores for one in result.candidates] == [one["scores"] for one in record["candidates"]]
    fixed, aligned = sitk.ReadImage(study / "fixed.nrrd"), result.resample(study / "moving.mhd")
    expected = sitk.Resample(sitk.ReadImage(study / "moving.mhd"), fixed, result.transform)
    np.testing.assert_allclose(sitk.GetArrayViewFromImage(aligned), sitk.GetArrayViewFromImage(expected), atol=1)


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_sequence_row_opens_and_gives_the_frames_that_it_gave(study):
    row = study / "results" / "movie"
    stored, record = Alignment.load(row / "transforms.npz"), read_record(row)
    assert (record["verdict"], record["frames"], record["anchor"], stored.anchor) == ("reliable", 6, 3, 3)
    assert stored.transform(1).TransformPoint((10.0, 10.0)) == pytest.approx((5.495262, 4.324596))
    ended = regsure("sequence", study / "movie.npy", "--transforms", row / "transforms.npz", "-o", study / "again")
    assert ended.exit_code == 0
    again, then = (np.load(folder / "aligned.npy").astype(int) for folder in (study / "again", row))
    np.testing.assert_allclose(again, then, atol=1)


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_landmarks_row_opens_whole(study):
    row = study / "results" / "points"
    record, transform = read_record(row), sitk.ReadTransform(row / "transform.h5")
    assert (record["verdict"], record["model"], len(record["pairs"])) == ("reliable", "rigid", 16)
    assert record["error_mm"] == pytest.approx(0.868318)
    assert transform.TransformPoint((10.0, 10.0, 10.0)) == pytest.approx((6.164694, 6.990517, 18.096378))


@pytest.mark.parametrize("release", ["0.3.0"])
def test_error_maps_the_inverse_and_a_check_open_whole(study):
    rigid, bent = (load_registration(study / "results" / row) for row in ("rigid", BENT))
    assert [one.error_at([[10, 10]])[0] for one in (rigid, bent)] == pytest.approx([0.628727, 1.134366])
    assert (there := bent.transform.TransformPoint((10, 10))) == pytest.approx((6.309915, 3.981753))
    assert is_sealed(inverse := study / "results" / BENT / "inverse.h5")
    assert read_transform(inverse).TransformPoint(there) == pytest.approx((10, 10), abs=0.1)
    checked = read_record(study / "results" / "checked")
    assert (checked["verdict"], checked["error_mm"]) == ("reliable", pytest.approx(0.792458))
    assert [row.within for row in Measurements.from_values(checked["measurements"]).rows()] == [True]


@pytest.mark.parametrize("release", ["0.3.0"])
def test_reviews_still_belong_to_their_results(study):
    review = read_review(study / "results" / "rigid")
    assert (review.decision, review.level, review.note, review.reviewer) == ("accepted", 0, "Outlines agree", "R1")
    exported = read_review_table(study / "results" / "review.csv")[result_id(read_record(study / "results" / BENT))]
    assert (exported.decision, exported.level, exported.note) == ("rejected", 4, "=Too soft")


def test_stored_locations_still_lead_to_their_folder():
    """The batch ran in /tmp/study. A result's own folders count as known, so this one need not exist."""
    record = read_record(PROJECT / "Testing/stored/batch-0.3.0/results/checked")
    assert located_settings(record, "/tmp/study/results")["transform"] == ["/tmp/study/other.h5"]


@every_release
def test_another_candidate_can_be_accepted(study):
    record = read_record(result := study / "results" / "rigid")
    record["settings"] |= {side: str(study / Path(record["settings"][side]).name) for side in ("fixed", "moving")}
    (result / "report.json").write_text(json.dumps(record))
    assert regsure("accept", result, 4, "-o", study / "other").exit_code == 0
    assert read_record(study / "other")["strategy"] == next(c["name"] for c in record["candidates"] if c["rank"] == 4)

    sitk.WriteImage(sitk.ReadImage(study / "fixed.nrrd")[5:, :], study / "fixed.nrrd")
    assert "no longer the image" in regsure("accept", result, 4, "-o", study / "other").output


@every_release
@pytest.mark.parametrize("row", ["rigid", BENT])
def test_result_can_be_handed_on_and_reviewed(study, row):
    result, fixed, moving = study / "results" / row, study / "fixed.nrrd", study / "moving.mhd"
    (study / "results/review.csv").unlink(missing_ok=True)
    ends, transform = ("--fixed", fixed, "--moving", moving), sitk.ReadTransform(result / "transform.h5")
    (study / "there.csv").write_text("x,y\n{},{}\n".format(*transform.TransformPoint((30, 40))))
    assert regsure("apply", result, moving, study / "there.csv", *ends, "-o", study / "moved").exit_code == 0
    assert read_record(study / "moved")["verdict"] == "reliable"
    assert np.loadtxt(study / "moved/there.csv", delimiter=",", skiprows=1) == pytest.approx((30, 40), abs=1e-3)
    expected = sitk.Resample(sitk.ReadImage(moving), sitk.ReadImage(fixed), transform)
    moved = sitk.ReadImage(study / "moved/moving.mhd")
    np.testing.assert_allclose(sitk.GetArrayViewFromImage(moved), sitk.GetArrayViewFromImage(expected), atol=1)
    export = "export", result, "--to", "field", *ends, "-o", study / "field"
    assert regsure(*export).exit_code == 0
    assert regsure("review", result, "rejected").exit_code == 0
    assert "--confirm rejected" in regsure(*export).output


@every_release
def test_run_database_is_read_and_added_to(study, release):
    stored = read_runs(study / "runs.sqlite")
    expected = [("rigid", 5), ("deformable", 6 if release == "0.3.0" else 2)]
    assert [(run.model, len(run.candidates)) for run in stored] == expected
    assert stored[0].features == pytest.approx(read_record(study / "results" / "rigid")["features"])
    options = "--effort", "fast", "--transform-only", "--history", study / "runs.sqlite", "-o", study / "new"
    regsure("register", study / "fixed.nrrd", study / "moving.mhd", *options)
    runs = read_runs(study / "runs.sqlite")
    assert len(runs) == 3
    assert all(run in runs for run in stored)
    assert "2D deformable" in regsure("history", "--history", study / "runs.sqlite").output
