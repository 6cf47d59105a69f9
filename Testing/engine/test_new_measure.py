"""A measure is one file and one table entry. This file is such a measure, as docs/methods/architecture.md says."""

import sys

import numpy as np

import regsure
from regsure.compiled import compiled, inlined
from regsure.engine.measures.descriptor_distance import descriptor_measure
from regsure.engine.measures.images import equalised
from regsure.engine.measures.sampling import scattered_points
from regsure.engine.measures.scoring import SampledMeasure, score_groups
from regsure.engine.measures.table import MEASURES, Measure
from regsure.imaging.interpolation import sample
from regsure.imaging.pyramid import smooth
from regsure.samples import make_pair


@inlined
def _compare(fixed, seen, derivatives, first, last, width):
    """The mean of a Cauchy kernel of the differences."""
    total = 0.0
    for i in range(first, last):
        difference = (seen[0, 0, i] - fixed[i, 0]) / width
        total += 1 / (1 + difference**2)
        derivatives[0, i] = -2 * difference / width / (1 + difference**2) ** 2 / (last - first)
    return total / (last - first)


@compiled
def _score(start, stop, batch):
    score_groups(start, stop, batch, _compare, 1.0)


def sample_differences(sampling):
    fixed, moving = (equalised(side, sampling.spacing) for side in (sampling.fixed, sampling.moving))
    points, values = scattered_points(sampling, fixed)
    return SampledMeasure.of_groups(_score, 0.2, points[:, None], values[:, None], moving)


def sample_three_bands(sampling):
    fixed, moving = (equalised(side, sampling.spacing) for side in (sampling.fixed, sampling.moving))
    own, other = (
        np.diff([smooth(side, blur * sampling.spacing).voxels for blur in (0, 1, 2, 4)], axis=0)
        for side in (fixed, moving)
    )
    own, other = (np.ascontiguousarray(np.moveaxis(bands, 0, -1)) for bands in (own, other))
    points = fixed.random_points(sampling.count, sampling.rng)
    return descriptor_measure(points, sample(own, fixed.to_index, points), other, moving)


def test_new_measures_serve_linear_and_deformable_registration(monkeypatch):
    monkeypatch.setitem(sys.modules, "regsure.engine.measures.new", sys.modules[__name__])
    monkeypatch.setattr("regsure.engine.measures.new", sys.modules[__name__], raising=False)
    monkeypatch.setitem(MEASURES, "cauchy", Measure("Cauchy differences", "new:sample_differences"))
    monkeypatch.setitem(MEASURES, "bands", Measure("Three frequency bands", "new:sample_three_bands", channels=3))
    for name, model in ("cauchy", "rigid"), ("bands", "deformable"):
        pair = make_pair("head", ("T1", "T1"), model, dimension=2, spacing=1.5)
        result = regsure.register(pair.fixed, pair.moving, model, strategy=f"{name}+newton")
        assert result.strategy.startswith(name)
        assert pair.error(result.transform) < 1.5
