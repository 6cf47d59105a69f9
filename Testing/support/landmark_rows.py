"""What users bring to a landmark fit, as tests that the API, the command line and the Slicer logic each inherit."""

from typing import NamedTuple

import numpy as np
import pytest
import SimpleITK as sitk

from regsure import InputError, fit_landmarks
from Testing.support import landmark_files as files
from Testing.support.landmarks import make_case, moved

CASE = make_case(seed=3, pairs=9)
LABELS = [f"P{letter}" for letter in "abcdefghi"]


class Outcome(NamedTuple):
    transform: sitk.Transform
    model: str
    statuses: list[str]
    text: str  # All that the user is told.


def assert_same_fit(outcome, rows=slice(None)):
    expected = fit_landmarks(CASE.fixed[rows], CASE.moving[rows])
    assert np.abs(moved(outcome.transform, CASE.targets) - moved(expected.transform, CASE.targets)).max() < 1e-6
    assert np.abs(moved(outcome.transform, CASE.targets) - CASE.true).max() < 2


def placed_by_hand(extent, count=12):
    """Both lists along a line or in a plane, which only their errors leave."""
    random = np.random.default_rng(0)
    points = random.uniform(-60, 60, (count, 3)) * extent
    return [each + random.normal(0, 0.5, each.shape) for each in (points, CASE.motion(points))]


class InputRows:
    """A subclass has a fixture `interface`: (fixed path, moving path, **options) -> Outcome, or InputError."""

    @pytest.fixture
    def fit(self, interface, tmp_path):
        def fit(fixed=CASE.fixed, moving=CASE.moving, names=("fixed.csv", "moving.csv"), **options):
            """Each list is the text of a file, or points to be written without labels."""
            for name, content in zip(names, (fixed, moving), strict=True):
                text = content if isinstance(content, str) else files.lines(content)
                (tmp_path / name).write_bytes(text.encode())
            return interface(tmp_path / names[0], tmp_path / names[1], **options)

        return fit

    @pytest.mark.parametrize("name", files.SPELLINGS)
    def test_every_spelling_of_a_list_gives_the_same_fit(self, fit, name):
        text = files.SPELLINGS[name](CASE.moving, LABELS)
        assert_same_fit(fit(files.plain(CASE.fixed, LABELS), text, ("fixed.csv", name)))

    @pytest.mark.parametrize(
        ("name", "spell"),
        [("bigwarp.csv", files.bigwarp), ("both.tag", files.tag), ("outputpoints.txt", files.transformix)],
    )
    def test_a_file_with_both_lists_is_given_twice(self, fit, name, spell):
        text = spell(CASE.fixed, CASE.moving, LABELS)
        assert_same_fit(fit(text, text, (name, name)))

    def test_decimal_commas_between_commas_are_refused(self, fit):
        with pytest.raises(InputError, match="separate the columns with semicolons"):
            fit(moving=files.plain(CASE.moving, LABELS).replace(".", ","))

    def test_lists_in_different_order_are_paired_by_label(self, fit):
        retyped = [f" {label.lower()}" for label in LABELS[::-1]]
        outcome = fit(files.plain(CASE.fixed, LABELS), files.plain(CASE.moving[::-1], retyped))
        assert_same_fit(outcome)
        assert "paired by label" in outcome.text

    def test_a_label_without_a_partner_is_named(self, fit):
        outcome = fit(files.plain(CASE.fixed, LABELS), files.plain(CASE.moving[1:], LABELS[1:]))
        assert_same_fit(outcome, slice(1, None))
        assert "partner: fixed Pa" in outcome.text

    def test_unlabelled_lists_are_paired_by_geometry(self, fit):
        outcome = fit(moving=CASE.moving[:0:-1], pairing="geometry")
        assert_same_fit(outcome, slice(1, None))
        assert "paired by geometry" in outcome.text

    @pytest.mark.parametrize(
        ("name", "spell"),
        [
            ("unplaced.mrk.json", files.markups(statuses={2: "undefined"})),
            ("skipped.mrk.json", files.markups(statuses={2: "missing"})),
            ("unplaced.fcsv", files.fcsv("LPS", unplaced=[2])),
        ],
    )
    def test_the_pair_of_an_unplaced_point_is_left_out(self, fit, name, spell):
        outcome = fit(moving=spell(CASE.moving, LABELS), names=("fixed.csv", name))
        assert_same_fit(outcome, np.arange(9) != 2)
        assert outcome.statuses[2] == "unplaced"

    def test_a_pair_10_mm_off_is_named_and_can_be_left_out(self, fit):
        lists = files.plain(CASE.fixed, LABELS), CASE.moving + np.outer(np.arange(9) == 4, (6, 0, 8))
        outcome = fit(*lists)
        assert outcome.statuses == ["used"] * 4 + ["outlier"] + ["used"] * 4
        assert "The pair Pe is an outlier" in outcome.text
        outcome = fit(*lists, leave_out="Pe")
        assert_same_fit(outcome, np.arange(9) != 4)
        assert outcome.statuses[4] == "left out"

    def test_a_list_that_was_pasted_twice_counts_once(self, fit):
        outcome = fit(np.vstack([CASE.fixed] * 2), np.vstack([CASE.moving] * 2))
        assert_same_fit(outcome)
        assert outcome.statuses == ["used"] * 9 + ["repeated"] * 9
        assert "copy of an earlier pair: 10, 11" in outcome.text

    def test_a_list_in_centimetres_is_suspected(self, fit):
        assert "had different units" in fit(moving=CASE.moving / 10).text

    def test_two_swapped_pairs_are_named(self, fit):
        outcome = fit(moving=CASE.moving[[0, 6, 2, 3, 4, 5, 1, 7, 8]])
        assert "The pairs 2 and 7 look swapped" in outcome.text
        assert "outlier" not in outcome.text

    @pytest.mark.parametrize("model", ["auto", "rigid"])
    def test_a_mirrored_list_is_named(self, fit, model):
        outcome = fit(moving=CASE.moving * (1, -1, 1), model=model)
        assert "a mirrored copy" in outcome.text
        assert outcome.statuses == ["used"] * 9

    @pytest.mark.parametrize("model", ["auto", "rigid", "similarity", "affine", "thin-plate"])
    def test_points_in_one_slice_are_fitted_in_its_plane(self, fit, model):
        flat = make_case(seed=1, pairs=9, dimensions=2, reach=60)
        outcome = fit(np.insert(flat.fixed, 1, 12.5, axis=1), np.insert(flat.moving, 1, -4, axis=1), model=model)
        expected = moved(fit_landmarks(flat.fixed, flat.moving, model).transform, flat.targets)
        found = moved(outcome.transform, np.insert(flat.targets, 1, 12.5, axis=1))
        assert np.abs(found - np.insert(expected, 1, -4, axis=1)).max() < 0.02
        assert "one slice" in outcome.text

    @pytest.mark.parametrize(
        ("fixed", "moving", "model", "remedy"),
        [
            (CASE.fixed[:2], CASE.moving[:2], "auto", "needs 3 in 3D and has 2. Add 1"),
            (CASE.fixed[:3], CASE.moving[:3], "affine", "needs 4 in 3D and has 3. Add 1"),
            (
                np.outer(np.arange(9) + 0.5, (1, 2, 3)),
                CASE.moving,
                "rigid",
                "fixed landmarks are collinear. Add a pair",
            ),
            (*placed_by_hand((1, 0, 0)), "auto", "collinear to within their error"),
            (*placed_by_hand((1, 1, 0)), "affine", "in one plane to within their error"),
            (CASE.fixed, CASE.moving[:7], "auto", "Add 2 to the moving list"),
        ],
    )
    def test_what_cannot_be_fitted_is_refused_with_what_to_add(self, fit, fixed, moving, model, remedy):
        with pytest.raises(InputError, match=remedy):
            fit(fixed, moving, model=model)
