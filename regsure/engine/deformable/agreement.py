"""One transform from the fits of both directions."""

from dataclasses import replace
from functools import singledispatch

import numpy as np

from regsure.engine.deformable.bspline_motion import map_points
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.interpolation import sample
from regsure.imaging.pyramid import filter_array
from regsure.threads import map_threads
from regsure.transforms.bspline import BSpline
from regsure.transforms.deformation import LatticeTransform
from regsure.transforms.dense import DenseField
from regsure.transforms.transform import LinearTransform, Transform

_SURROUND_NODES = 2.0
_NODES_AT_ONCE = 30_000  # So that the temporary arrays stay in the processor's cache.


@singledispatch
def map_quickly(transform: Transform, points: np.ndarray) -> np.ndarray:
    """As `transform.map`, by the compiled kernels and in single precision."""
    return transform.map(points)


@map_quickly.register
def _map_by_field(transform: DenseField, points: np.ndarray) -> np.ndarray:
    positions = apply_matrix(transform.to_lattice.astype(np.float32), points)
    np.clip(positions, 0, (transform.counts - 1).astype(np.float32), out=positions)
    displacements = sample(np.asarray(transform.coefficients, np.float32), np.eye(4), positions)
    return apply_matrix(transform.linear.astype(np.float32), points + displacements)


map_quickly.register(BSpline, map_points)


@map_quickly.register
def _map_linearly(transform: LinearTransform, points: np.ndarray) -> np.ndarray:
    return apply_matrix(transform.linear.astype(np.float32), points)


def agreed_mean(forward: LatticeTransform, backward: LatticeTransform) -> LatticeTransform:
    """The mean of one direction and the other's inverse, with the motion of the surround where they contradict.

    Half their difference estimates the mean's noise, which makes this a Wiener filter.
    """
    shape = forward.coefficients.shape
    to_world, to_fixed = forward.to_world.astype(np.float32), np.linalg.inv(forward.linear)[:3, :3].astype(np.float32)
    noise = np.empty((np.prod(shape[:3]), 3), np.float32)

    def compare(first: int) -> None:
        indices = np.unravel_index(np.arange(first, min(first + _NODES_AT_ONCE, len(noise))), shape[:3])
        nodes = apply_matrix(to_world, np.column_stack(indices[::-1]).astype(np.float32))
        ahead = map_quickly(forward, nodes)
        # To first order, backward's inverse is forward from as far behind a point as the round trip ends beyond it.
        other = map_quickly(forward, 2 * nodes - map_quickly(backward, ahead))
        noise[first : first + len(nodes)] = (other - ahead) @ to_fixed.T / 2

    map_threads(compare, range(0, len(noise), _NODES_AT_ONCE))
    noise = noise.reshape(shape)
    mean = forward.coefficients + noise
    noise_power, power = (
        filter_array(np.einsum("...i,...i->...", part, part).astype(np.float32), np.ones(3)) for part in (noise, mean)
    )
    trust = np.maximum(1 - noise_power / (power + 1e-30), 0)[..., None]
    trusted = (trust * mean).astype(np.float32)
    surround = filter_array(trusted, np.full(3, _SURROUND_NODES))  # It tends to the linear pose where none is trusted.
    return replace(forward, coefficients=trusted + (1 - trust) * surround)
