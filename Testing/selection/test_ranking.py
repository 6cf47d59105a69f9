import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr

import regsure
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume
from regsure.report.page import figure_uri
from regsure.report.pairs.ranking_plots import ranking_figures
from regsure.samples import make_pair
from regsure.selection.candidates import Candidate
from regsure.selection.metrics import METRICS
from regsure.selection.ranking import rank_candidates
from regsure.transforms.itk import map_points


def shifted(transform, *shift):
    return sitk.CompositeTransform([transform, sitk.TranslationTransform(len(shift), shift)])


def ladder(pair, count=12):
    """Transforms that are further and further from the truth."""
    directions = np.random.default_rng(0).normal(size=(count, pair.fixed.GetDimension()))
    steps = directions / np.linalg.norm(directions, axis=1, keepdims=True) * np.linspace(0, 12, count)[:, None]
    return [shifted(pair.transform, *step) for step in steps.tolist()]


def follows_the_ladder(ranking):
    return ranking.order[0] <= 1 and spearmanr(ranking.order, range(len(ranking.order)))[0] > 0.85


@pytest.fixture(scope="module")
def flat():
    return make_pair(dimension=2, spacing=1.5)


@pytest.mark.parametrize(
    ("organ", "modalities", "motion", "dimension"),
    [
        ("head", ("T1", "T2"), "rigid", 3),
        ("head", ("T1", "CT"), "affine", 3),
        ("head", ("CT", "PET"), "rigid", 3),
        ("heart", ("CT", "US"), "rigid", 3),
        ("heart", ("US", "US"), "rigid", 3),
        ("heart", ("T2", "T2"), "deformable", 3),
        ("heart", ("T1", "CT"), "deformable", 2),
    ],
)
def test_ranks_follow_the_true_error(organ, modalities, motion, dimension):
    pair = make_pair(organ, modalities, motion, dimension=dimension, spacing=dimension, seed=4)
    names = [{"T1": "MR", "T2": "MR"}.get(name, name) for name in modalities]
    ranking = regsure.rank(pair.fixed, pair.moving, ladder(pair), modalities=names)
    assert follows_the_ladder(ranking)
    for candidate in ranking.candidates:
        assert set(METRICS) <= set(candidate.scores)
        assert all(0 <= score <= 1 for score in candidate.scores.values())


def test_metrics_count_only_where_their_assumptions_hold(flat):
    same = make_pair(modalities=("CT", "CT"), dimension=2, spacing=1.5)

    def used(pair, moving):
        ranking = regsure.rank(pair.fixed, moving, ladder(pair, 3), modalities=("other", "other"))
        return {"msd", "adi", "edi", "ncc"} & set(ranking.metrics_used)

    assert used(same, same.moving) == {"msd", "adi", "edi", "ncc"}
    assert used(same, same.moving * 3) == {"ncc"}
    assert used(flat, flat.moving) == set()


@settings(max_examples=8)
@given(st.permutations(range(6)))
def test_the_order_given_makes_no_difference(flat, order):
    transforms = ladder(flat, 6)
    plain = regsure.rank(flat.fixed, flat.moving, transforms).candidates
    mixed = regsure.rank(flat.fixed, flat.moving, [transforms[index] for index in order]).candidates
    assert [(one.rank, one.scores) for one in mixed] == [(plain[index].rank, plain[index].scores) for index in order]


def test_shrinking_the_overlap_or_folding_does_not_pay():
    image = make_pair(modalities=("CT", "CT"), dimension=2, spacing=1.5).fixed
    identity = sitk.Transform(2, sitk.sitkIdentity)
    field = np.zeros((*image.GetSize()[::-1], 2))
    field[40:110, 50:60, 0] = 14
    vectors = sitk.GetImageFromArray(field, isVector=True)
    vectors.CopyInformation(image)
    transforms = {
        "folded": sitk.DisplacementFieldTransform(vectors),
        "corner": shifted(identity, 165, 205),  # Air on air: no difference at all.
        "collapsed": sitk.ScaleTransform(2, (0.01, 0.01)),
        "apart": shifted(identity, 900, 0),
        "fair": shifted(identity, 3, 2),
    }
    found = {one.name: one for one in regsure.rank(image, image, transforms).candidates}
    assert (found["fair"].rank, found["folded"].rank) == (1, 2)
    assert "folds" in found["folded"].note
    assert all("no overlap" in found[name].note for name in ("corner", "collapsed", "apart"))
    assert found["fair"].overlap > 0.95
    assert found["apart"].overlap == 0


def test_a_true_partial_overlap_beats_a_false_whole_one():
    pair = make_pair("heart", ("T1", "T2"), degrees=0, shift_mm=0, dimension=2, spacing=1.5)
    fixed, moving = pair.fixed[:110], pair.moving[70:]
    assert regsure.rank(fixed, moving, [shifted(pair.transform, 105, 0), pair.transform]).order == [1, 0]


def test_a_small_field_of_view_far_away():
    pair = make_pair(spacing=2, degrees=0)
    small = pair.moving[30:55, 40:70, 40:65]
    small.SetOrigin(np.add(small.GetOrigin(), (500, 0, 0)).tolist())
    ranking = regsure.rank(pair.fixed, small, [shifted(transform, 500, 0, 0) for transform in ladder(pair)])
    assert follows_the_ladder(ranking)
    assert ranking.candidates[0].overlap > 0.8


def test_left_handed_storage_nan_and_padding_change_nothing():
    pair = make_pair(modalities=("CT", "T1"), spacing=(3, 3, 5))
    fixed = sitk.ConstantPad(sitk.Cast(pair.fixed, sitk.sitkFloat32), (9, 9, 0), (9, 9, 0), -3024)
    fixed[30:34, 30:34, 10:14] = np.nan
    ranking = regsure.rank(
        sitk.Flip(fixed, (True, False, False)), sitk.PermuteAxes(pair.moving, (1, 0, 2)), ladder(pair)
    )
    assert follows_the_ladder(ranking)
    assert not any(candidate.note for candidate in ranking.candidates)


def test_coronal_slices_are_ranked_where_they_lie():
    pair = make_pair(degrees=0, shift_mm=0, spacing=2)
    transforms = [shifted(pair.transform, step, 0, -step) for step in (6, 0, 2)] + [shifted(pair.transform, 0, 9, 0)]
    ranking = regsure.rank(pair.fixed[:, 50:51], pair.moving[:, 50:51], transforms)
    assert ranking.order == [1, 2, 0, 3]
    assert [bool(candidate.note) for candidate in ranking.candidates] == [False, False, False, True]


def test_a_mirror_image_is_named_and_may_win(flat):
    mirror = sitk.AffineTransform((-1, 0, 0, 1), (0, 0))
    moving = sitk.Resample(flat.fixed, mirror)
    first = regsure.rank(flat.fixed, moving, [mirror, sitk.AffineTransform(2)]).candidates[0]
    assert (first.rank, first.note) == (1, "It mirrors the image.")


def test_own_metrics_are_scored_and_vote(flat):
    metrics = {f"rough{i}": lambda fixed, moving: 0.5 - np.corrcoef(fixed, moving)[0, 1] / 2 for i in range(12)}
    transforms = [sitk.AffineTransform(2), sitk.TranslationTransform(2, (5, 0))]
    ranking = regsure.rank(flat.fixed, flat.fixed, transforms, metrics={"one": lambda *_: 1} | metrics)
    assert ranking.candidates[0].scores["one"] == 1
    assert ranking.order == [1, 0]


def test_files_name_their_candidates(flat, tmp_path):
    sitk.WriteTransform(flat.transform, tmp_path / "elastix.tfm")
    ranking = regsure.rank(flat.fixed, flat.moving, [sitk.AffineTransform(2), tmp_path / "elastix.tfm"])
    assert [(one.name, one.rank) for one in ranking.candidates] == [("transform 1", 2), ("elastix.tfm", 1)]


@pytest.mark.parametrize(
    ("transforms", "metrics", "message"),
    [
        ([], {}, "from 1 to"),
        ([sitk.AffineTransform(2)] * 10_001, {}, "from 1 to"),
        ("one.h5", {}, "must be a list"),
        (sitk.AffineTransform(2), {}, "must be a list"),
        ([np.eye(3)], {}, "SimpleITK transform"),
        ([sitk.AffineTransform(3)], {}, "3D transform"),
        ([sitk.TranslationTransform(2, (900, 0))], {}, "do not overlap"),
        ([sitk.TranslationTransform(2, (np.nan, 0))], {}, "do not overlap|not finite"),
        ([sitk.AffineTransform(2)], {"nmi": lambda *_: 1}, "built-in"),
        ([sitk.AffineTransform(2)], {"mine": lambda *_: np.nan}, "'mine' returned nan"),
        ([sitk.AffineTransform(2)], {"mine": lambda *_: 7}, "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(flat, transforms, metrics, message):
    with pytest.raises(regsure.InputError, match=message):
        regsure.rank(flat.fixed, flat.moving, transforms, metrics=metrics)


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize("motion", ["affine", "deformable"])
def test_points_are_mapped_as_itk_maps_them(motion, dimension):
    pair = make_pair(motion=motion, dimension=dimension, spacing=8)
    points = np.pad(pair.fixed_points, ((0, 0), (0, 3 - dimension)))
    np.testing.assert_allclose(map_points(pair.transform, points)[:, :dimension], pair.moving_points, atol=1e-9)


@pytest.mark.parametrize(("count", "figures"), [(1, 0), (2, 1), (3, 3), (30, 3)])
@pytest.mark.parametrize("width", [4.3, 10])
def test_plots_draw_for_any_count_of_equal_candidates_with_odd_names(flat, count, figures, width):
    ranking = regsure.rank(flat.fixed, flat.moving, {f"$\\oops{i}$ <b>": flat.transform for i in range(count)})
    assert sorted(candidate.rank for candidate in ranking.candidates) == list(range(1, count + 1))
    drawn = [figure_uri(figure) for figure in ranking_figures(ranking, width).values()]
    assert len(drawn) == figures


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spacing", [None, 4.0])
def test_scattered_content_gives_finite_scores(spacing):
    rng = np.random.default_rng(0)
    voxels = np.where(rng.random((12, 12, 12)) < 0.7, np.nan, rng.random((12, 12, 12)))
    pyramid = Pyramid(Volume.from_array(voxels, (1, 1, 1)))
    candidates = [Candidate("", sitk.TranslationTransform(3, (step, 0, 0))) for step in range(2)]
    rank_candidates(pyramid, pyramid, candidates, ("MR", "MR"), spacing=spacing)
    assert np.isfinite([[*one.scores.values(), *one.components, one.overlap] for one in candidates]).all()


def test_a_deformation_that_follows_the_noise_ranks_below_a_true_one():
    pair = make_pair("head", ("T1", "T1"), "deformable", dimension=2, spacing=1.5, noise=2, seed=3)
    soft = regsure.register(pair.fixed, pair.moving, "deformable", strategy="lncc+momentum/field-contraction").transform
    ranking = regsure.rank(pair.fixed, pair.moving, [soft, pair.transform])
    assert pair.error(soft) > 0.5
    assert ranking.candidates[0].scores["lncc"] > ranking.candidates[1].scores["lncc"]
    assert ranking.order == [1, 0]
