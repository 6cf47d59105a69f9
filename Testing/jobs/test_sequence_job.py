"""The sequence job's files and report."""

import csv
import json

import numpy as np
import pytest
import tifffile

from regsure.jobs.job import run_job
from regsure.jobs.sequence import SequenceJob
from regsure.sequence.summary import ssim
from Testing.support import command
from Testing.support.movies import film, jitter, turn


def _table(folder):
    with (folder / "motion.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in rows[0]}


def test_the_demo_finds_its_poor_frames_and_raises_the_ssim(tmp_path):
    record = run_job(SequenceJob.sample(tmp_path), tmp_path / "out")
    assert (record["verdict"], record["poor_frames"]) == ("reliable", [0, 17, 18, *range(33, 41), 52])
    assert record["ssim_before"] < 0.5 < 0.9 < record["ssim_after"]
    assert (tmp_path / "out/report.html").read_text(encoding="utf-8").count("<img") == 6
    assert _table(tmp_path / "out")["time (s)"][:3].tolist() == [0, 0.5, 1]


def test_the_table_holds_the_motion_in_the_files_units_and_its_text_stays_text(tmp_path):
    shifts, degrees = jitter(8), np.arange(8.0)
    frames = film(shifts, matrices=[turn(angle) for angle in degrees])
    facts = {"axes": "TYX", "unit": "<b>$x^$"}
    tifffile.imwrite(tmp_path / "a.tif", frames, imagej=True, resolution=(2, 2), metadata=facts)
    run_job(SequenceJob(input=tmp_path / "a.tif", model="affine", anchor=0), tmp_path / "out")
    table = _table(tmp_path / "out")
    moved = [shift - turn(angle) @ shifts[0] for shift, angle in zip(shifts, degrees, strict=True)]
    np.testing.assert_allclose(table["shift x (<b>$x^$)"], np.array(moved)[:, 0] / 2, atol=0.03)
    np.testing.assert_allclose(table["rotation z (degrees)"], degrees, atol=0.1)
    np.testing.assert_allclose(table["scale mean"], 1, atol=0.002)
    assert "<b>" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_stored_alignment_is_applied_to_another_sequence(tmp_path):
    shifts = jitter(8).round()
    frames = film(shifts, noise=0)
    np.save(tmp_path / "a.npy", frames)
    np.save(tmp_path / "labels.npy", np.digitize(frames, [80, 120]).astype(np.uint8) * 7)
    assert command.regsure("sequence", tmp_path / "a.npy", "-o", tmp_path / "a").exit_code == 0
    stored = "--transforms", tmp_path / "a/transforms.npz", "--interpolation", "nearest", "--canvas", "common"
    assert command.regsure("sequence", tmp_path / "labels.npy", *stored, "-o", tmp_path / "b").exit_code == 0
    labels = np.load(tmp_path / "b/aligned.npy")
    assert set(np.unique(labels)) == {0, 7, 14}
    assert (labels == labels[0]).all()
    np.save(tmp_path / "short.npy", frames[:5])
    outcome = command.regsure("sequence", tmp_path / "short.npy", *stored, "-o", tmp_path / "c")
    assert (outcome.exit_code, (tmp_path / "c").exists()) == (2, False)


def test_a_drifting_field_is_not_cut_away(tmp_path):
    np.save(tmp_path / "a.npy", film(np.linspace(0, (120, 0), 40)))
    assert command.regsure("sequence", tmp_path / "a.npy", "-o", tmp_path / "out").exit_code == 0
    canvas = json.loads((tmp_path / "out/report.json").read_text())["canvas"]
    result = np.load(tmp_path / "out/aligned.npy")
    assert (canvas["name"], canvas["size"][0]) == ("all", pytest.approx(184, abs=1))
    assert np.count_nonzero(result, axis=(1, 2)).min() == 48 * 64


def test_ssim_follows_its_definition():
    first, second = np.random.default_rng(0).random((2, 1, 7, 7), np.float32)
    first -= first.min()
    (a, cross), (_, b) = np.cov(first.ravel(), second.ravel(), bias=True)
    light = (2 * first.mean() * second.mean() + 1e-4) / (first.mean() ** 2 + second.mean() ** 2 + 1e-4)
    padded = (np.pad(image, [(0, 0), (1, 1), (1, 1)], constant_values=np.nan) for image in (first, second))
    assert ssim(*padded, 1) == pytest.approx(light * (2 * cross + 9e-4) / (a + b + 9e-4), abs=1e-4)
