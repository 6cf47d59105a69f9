"""Carrying labels and points from one frame through all."""

import re

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import regsure
from regsure.sequence.result import Alignment
from Testing.support.movies import film, jitter, tissue, turn

SHIFTS = jitter(8).round()
ROW, COLUMN = np.indices((48, 64))


def disc(x, y, radius=8):
    return np.hypot(COLUMN - x, ROW - y) < radius


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


@pytest.fixture(scope="module")
def shifted():
    return regsure.align_sequence(film(SHIFTS), spacing=(2, 2), anchor=1)


def heart(squeezes):
    """A bright chamber that shrinks within still tissue, and its true labels."""
    rows, columns = np.indices((128, 128)) - 60.0
    distances = np.hypot(rows, columns)
    scene = tissue()[:128, :128] / 2 + 150 * ndimage.gaussian_filter(1.0 * (distances < 14), 1)
    frames, labels = [], []
    for squeeze in squeezes:
        stretch = 1 + squeeze * np.exp(-((distances / 18) ** 2))
        frames.append(ndimage.map_coordinates(scene, [60 + rows * stretch, 60 + columns * stretch]))
        labels.append(distances * stretch < 14)
    return frames + np.random.default_rng(0).normal(0, 2, np.shape(frames)), np.array(labels)


@pytest.fixture(scope="module")
def beating() -> tuple[Alignment, np.ndarray]:
    """It shrinks to half its area."""
    frames, labels = heart(0.55 * np.sin(np.linspace(0, np.pi, 9)))
    return regsure.align_sequence(frames, "deformable"), labels


def test_labels_and_points_land_on_the_same_tissue_in_every_input_frame(shifted, tmp_path):
    labels = np.array([3 * disc(20 + x, 24 + y) + 7 * disc(40 + x, 24 + y) for x, y in SHIFTS], np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(labels[5]), tmp_path / "labels.png")
    for source in (labels[5], sitk.GetImageFromArray(labels[5]), tmp_path / "labels.png"):
        np.testing.assert_array_equal(shifted.propagate(source, frame=5), labels)
    points = 2 * (SHIFTS[:, None] + [(20, 24), (40, 10)])
    np.testing.assert_allclose(shifted.propagate(points[5], frame=5), points, atol=0.1)


def test_a_thin_outline_survives_a_turn():
    aligned = regsure.align_sequence(film(SHIFTS, matrices=[turn(2 * index) for index in range(8)]), "rigid")
    outline = disc(30, 24, 12) & ~disc(30, 24, 11)
    sizes = aligned.propagate(outline, frame=0).sum(axis=(1, 2))
    np.testing.assert_allclose(sizes, outline.sum(), rtol=0.15)


def test_a_chamber_is_followed_as_it_contracts(beating):
    aligned, labels = beating
    carried = aligned.propagate(labels[0], frame=0)
    assert dice(labels[0], labels[4]) < 0.7
    assert min(map(dice, carried, labels)) > 0.93
    assert aligned.verdict == "reliable"


@pytest.mark.parametrize(("full", "anchor"), [(0, None), (1, None), (1, 0)])
def test_a_chamber_that_nearly_empties_is_followed_from_its_full_frame_and_doubted(full, anchor):
    frames, labels = heart(np.roll([0, 1.5], full))
    aligned = regsure.align_sequence(frames, "deformable", anchor=anchor)
    assert aligned.anchor == (full if anchor is None else anchor)
    assert dice(aligned.propagate(labels[full], frame=full)[1 - full], labels[1 - full]) > 0.85
    (doubt,) = (reason for reason in aligned.reasons if reason.code == "severe_compression")
    assert (aligned.verdict, doubt.startswith(f"In frame {1 - full},")) == ("check", True)
    assert np.abs(np.array(re.search(r"voxel \((\d+), (\d+)\)", doubt).groups(), int) - 60).max() < 6


def test_a_chamber_that_the_default_model_cannot_follow_is_a_doubt():
    aligned = regsure.align_sequence(heart([0, 0, 0.55, 0, 0])[0], tolerance=3)
    (doubt,) = (reason for reason in aligned.reasons if reason.code == "motion_left")
    assert (aligned.verdict, doubt.startswith("In frame 2,"), "deformable" in doubt) == ("check", True, True)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 8), st.integers(0, 8), st.floats(20, 100), st.floats(20, 100))
def test_a_point_has_one_path_whichever_frame_it_is_given_on(beating, first, second, x, y):
    path = beating[0].propagate([(x, y)], frame=first)
    np.testing.assert_allclose(beating[0].propagate(path[second], frame=second), path, atol=0.01)


@pytest.mark.parametrize(
    ("labels", "frame", "cause"),
    [
        (disc(20, 20), 8, "from 0 to 7"),
        (disc(20, 20), -1, "from 0 to 7"),
        (disc(20, 20).T, 0, "shape"),
        (disc(20, 20) * 0.5, 0, "whole numbers"),
        (disc(20, 20) * 0, 0, "empty"),
        ([(10, 10), (500, 10)], 0, "Point 2 lies outside"),
    ],
)
def test_a_drawing_that_does_not_fit_is_refused(shifted, labels, frame, cause):
    with pytest.raises(regsure.InputError, match=cause):
        shifted.propagate(labels, frame=frame)
