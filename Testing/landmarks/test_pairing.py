import itertools

import numpy as np
import pytest

from regsure import InputError
from regsure.imaging.points.lists import PointList
from regsure.landmarks.pairing import gather_pairs
from Testing.support.landmarks import make_case


def pair(fixed, moving, pairing="auto"):
    return gather_pairs(fixed, moving, pairing, (), "mm")


def labelled(names):
    return PointList(np.zeros((len(names.split(",")), 3)), tuple(names.split(",")))


@pytest.mark.parametrize(
    ("fixed", "moving", "pairing", "partners"),
    [
        ("F-1,F-2,F-4", "M-1,M-2,M-3", "order", [0, 1, 2]),
        ("0,1,2", "1,2,3", "order", [0, 1, 2]),
        ("1,2,3", "03,1.0,2", "label", [1, 2, 0]),
        ("a.tif,a.tif,a.tif", "a.tif,a.tif,a.tif", "order", [0, 1, 2]),
        ("nose,,", "nose,,", "order", [0, 1, 2]),
        ("nose,F-2,F-3", "nose,M-2,M-3", "order", [0, 1, 2]),
        ("Left  Eye,nose,é", "e\u0301,NOSE,left eye", "label", [2, 1, 0]),
        ("a,b,c,x", "a,b,c,y", "label", [0, 1, 2]),
    ],
)
def test_labels_decide_where_they_say_more_than_the_order(fixed, moving, pairing, partners):
    pairs = pair(labelled(fixed), labelled(moving))
    assert (pairs.pairing, [row for _, row in pairs.rows]) == (pairing, partners)


@pytest.mark.parametrize(
    ("fixed", "moving", "pairing", "message"),
    [
        ("a,b,b", "b,a,c", "auto", "fixed list has a label more than once: b"),
        ("1,2,3,4", "1,2,3", "auto", "Add 1 to the moving list"),
        ("a,b", "c,d", "label", "no label in common"),
    ],
)
def test_unclear_labels_are_refused(fixed, moving, pairing, message):
    with pytest.raises(InputError, match=message):
        pair(labelled(fixed), labelled(moving), pairing)


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize(("count", "extra", "truth"), [(5, 0, {}), (30, 4, {"scale": 9.0, "strain": 0.03})])
def test_geometry_finds_the_partners_among_extra_points(dimensions, count, extra, truth):
    case = make_case(1, count, dimensions, **truth)
    order = np.random.default_rng(0).permutation(count - extra)
    pairs = pair(case.fixed[extra:], case.moving[order], "geometry")
    assert all(first + extra == order[second] for first, second in pairs.rows)
    assert len(pairs.rows) >= 0.9 * (count - 2 * extra)


@pytest.mark.parametrize("shape", [(2, 2), (4, 3), (2, 2, 2)])
def test_geometry_refuses_a_symmetric_pattern(shape):
    grid = 20.0 * np.array(list(itertools.product(*map(range, shape))))
    noise = np.random.default_rng(0).normal(0, 0.1, (2, *grid.shape))
    with pytest.raises(InputError, match="ambiguous"):
        pair(*(grid + noise), "geometry")


@pytest.mark.parametrize(("count", "message"), [(3, "at least 4"), (15, "better than chance"), (201, "at most 200")])
def test_geometry_refuses_what_it_cannot_pair(count, message):
    with pytest.raises(InputError, match=message):
        pair(make_case(1, count).fixed, make_case(2, count).moving, "geometry")
