"""Signs that two lists fit each other only through a mix-up of units, axes or order.

Such a fit leaves small residuals, so its ellipsoids say nothing against it. What gives it away is a transform that no
anatomy explains, or a repair of one list after which the two lie alike.
"""

from functools import cache
from itertools import permutations, product

import numpy as np
from scipy import special

from regsure.landmarks.common.options import UNIT_SYMBOLS
from regsure.landmarks.fitting.linear import parameter_count, residual_squares
from regsure.transforms.point_fit import best_matrix, nearest_rotation
from regsure.verdict import Reason

# The warnings for what may be right after all, and which a user can therefore accept.
UNUSUAL = frozenset(
    {"units_differ", "unusual_scale", "pixel_indices", "fit_mirrors", "half_turn", "axes_differ", "order_ambiguous"}
)

_USUAL_STRETCH = 1.2  # Two scans of one subject, and most adult heads, differ in size by less than this factor.
_INDEX_STRETCH = 1.03  # Beside a list that looks like pixel indices, this is enough: scanners are better calibrated.
_UNIT_RATIOS = np.array([10, 25.4, 100, 1e3, 1e6])  # Between common units of length.
_NEAR_UNIT_RATIO = 0.05
_CONFIDENCE = 0.99  # Of each test of one fit against another.

# By dimension: the degrees by which two lists may still be turned once the axes of one are repaired. A wider limit
# would take in more lists that are rightly turned at random, so it goes to the commoner mistakes.
_TURN_AFTER_RAS = {2: 30, 3: 40}
_TURN_AFTER_ONE_MISTAKE = {2: 10, 3: 25}  # Columns in another order, or flipped.
_TURN_AFTER_TWO_MISTAKES = {2: 10, 3: 12}  # Both at once.
_LEAST_TURN_SAVED = 30  # Degrees. Flat landmarks fit as well with one axis flipped, which then saves no turn.

_ROW_SHIFTS = range(-3, 4)
_MOST_REORDERED = 200  # Pairs. The search for nearest neighbours is quadratic.
_LEAST_AFFINE_DOF = 2  # With fewer, an affine map fits nearly any order.
_MUCH_BETTER = 4  # Another order is the right one only if it divides the sum of squares by at least this.
# Distances between two lists that are centred and scaled to a norm of 1. A turn of 15 degrees in 2D gives 0.26.
_ALIKE = 0.6
_LEAST_DISTANCE_SAVED = 0.2


def scale_warnings(fixed: np.ndarray, moving: np.ndarray, matrix: np.ndarray, unit: str) -> list[Reason]:
    """For (n, d) pairs and the `matrix` of their fit, which is 2 by 2 if they lie in one slice."""
    stretches = np.linalg.svd(matrix, compute_uv=False)
    if np.isclose(stretches[0], stretches[-1]):
        change = f"The fit multiplies lengths by {stretches[0]:.3g}"
    else:
        change = f"The fit multiplies lengths by factors from {stretches[-1]:.3g} to {stretches[0]:.3g}"

    if unit == "px":  # Pixels have any size and slices any thickness, but two sides of a voxel are equal.
        if np.min(stretches[:-1] / stretches[1:]) <= _USUAL_STRETCH:
            return []
        text = f"{change}, which square pixels do not explain. Check the order of the points and of their columns."
        return [Reason("unusual_scale", text)]

    factors = np.maximum(stretches, 1 / stretches)
    check_unit = f"Check that both lists are in {UNIT_SYMBOLS[unit]}"
    near_unit_ratio = np.abs(factors[:, None] / _UNIT_RATIOS - 1) < _NEAR_UNIT_RATIO
    if near_unit_ratio.all(axis=0).any():
        return [Reason("units_differ", f"{change}, as if the two lists had different units. {check_unit}.")]
    if factors.max() > _USUAL_STRETCH:
        text = f"{change}, more than anatomy usually differs. {check_unit} and not pixel indices, and their order."
        return [Reason("unusual_scale", text)]
    if factors.max() > _INDEX_STRETCH:
        for side, points, others in (("fixed", fixed, moving), ("moving", moving, fixed)):
            if _look_like_indices(points, others) and _rejects_rigid(fixed, moving):
                return [Reason("pixel_indices", f"{change}, and the {side} points may be pixel indices. {check_unit}.")]
    return []


def _look_like_indices(points: np.ndarray, others: np.ndarray) -> bool:
    """Indices are never negative, and often whole. It counts only if the other list is not so."""
    if points.min() < 0:
        return False
    return bool(others.min() < 0 or (np.all(points % 1 == 0) and np.any(others % 1 != 0)))


def _rejects_rigid(fixed: np.ndarray, moving: np.ndarray) -> bool:
    """By the F test against the widest model that the pairs can test."""
    x, y = _centred(fixed), _centred(moving)
    wide = _testable("affine", x)
    rigid_squares, wide_squares = (_squares_left(x, y, y.T @ x, model) for model in ("rigid", wide))
    wide_dof = _dof(wide, x)
    extra_dof = _dof("rigid", x) - wide_dof
    if wide_dof < 1:
        return False
    f_statistic = (rigid_squares - wide_squares) / extra_dof / (wide_squares / wide_dof)
    return bool(f_statistic > special.fdtri(extra_dof, wide_dof, _CONFIDENCE))


def axis_warnings(fixed: np.ndarray, moving: np.ndarray, matrix: np.ndarray) -> list[Reason]:
    """Whether the (n, d) pairs fit as well, and are hardly turned, once the axes of one list are repaired."""
    if np.linalg.det(matrix) < 0:
        text = "The fit mirrors the landmarks. Look for a flipped axis or image, or for exchanged columns."
        return [Reason("fit_mirrors", text)]
    x, y = _centred(fixed), _centred(moving)
    if _degrees(nearest_rotation(y.T @ x)) < _LEAST_TURN_SAVED:
        return []
    repairs, allowed_turns = _axis_repairs(x.shape[1])
    products = repairs @ (y.T @ x)
    squares = _squares_left(x, y, products, "similarity")
    turns = _degrees(nearest_rotation(products))
    fits_as_well = squares <= squares[0] * _chance_ratio(_dof("similarity", x))
    likely = fits_as_well & (turns < allowed_turns) & (turns < turns[0] - _LEAST_TURN_SAVED)
    if not likely.any():
        return []
    likely_repairs = repairs[likely][np.argsort(turns[likely])]
    if any(_is_ras_flip(repair) for repair in likely_repairs):
        text = (
            "The fit is nearly a half turn, as it would be if one list were in RAS and the other in LPS. Check the "
            "coordinate system of each."
        )
        return [Reason("half_turn", text)]
    text = (
        f"The fit turns by {turns[0]:.0f} degrees, and would hardly turn if the moving points were read as "
        f"({_axis_names(likely_repairs[0])}). Check the order and the signs of the columns."
    )
    return [Reason("axes_differ", text)]


@cache
def _axis_repairs(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Every way to exchange and flip axes as (k, d, d), the identity first, and the turn that each may leave."""
    identity = np.eye(dimensions)
    repairs, allowed_turns = [], []
    for order in permutations(range(dimensions)):
        for signs in product((1, -1), repeat=dimensions):
            repair = np.diag(signs) @ identity[list(order)]
            exchanges = list(order) != sorted(order)
            if _is_ras_flip(repair):
                limits = _TURN_AFTER_RAS
            elif exchanges and -1 in signs:
                limits = _TURN_AFTER_TWO_MISTAKES
            else:
                limits = _TURN_AFTER_ONE_MISTAKE
            repairs.append(repair)
            allowed_turns.append(limits[dimensions])
    return np.array(repairs), np.array(allowed_turns)


def _is_ras_flip(repair: np.ndarray) -> bool:
    return np.array_equal(repair, np.diag((-1, -1, 1)[: len(repair)]))


def _axis_names(repair: np.ndarray) -> str:
    return ", ".join(("-" if row.sum() < 0 else "") + "xyz"[np.abs(row).argmax()] for row in repair)


def _degrees(rotations: np.ndarray) -> np.ndarray:
    """The angle of a 2D or 3D rotation, or of each of a stack."""
    dimensions = rotations.shape[-1]
    cosines = (np.trace(rotations, axis1=-2, axis2=-1) - (dimensions - 2)) / 2
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))


def order_warnings(fixed: np.ndarray, moving: np.ndarray, model: str) -> list[Reason]:
    """Whether another order of the (n, d) moving points fits much better, or as well and with less motion."""
    if len(fixed) > _MOST_REORDERED:
        return []
    x, y = _centred(fixed), _centred(moving)
    x, y = x / np.linalg.norm(x), y / np.linalg.norm(y)
    model = _testable("similarity" if model in ("rigid", "similarity") else "affine", x)
    dof = _dof(model, x)
    if dof < 1:
        return []
    descriptions, orders = zip(*_orders(x, y), strict=True)
    products = np.array([y[order].T @ x for order in orders])
    squares = _squares_left(x, y, products, model)
    distances = np.sqrt(np.maximum(2 - 2 * np.trace(products, axis1=1, axis2=2), 0))
    chance_ratio = _chance_ratio(dof)

    best = int(squares.argmin())
    if squares[0] / squares[best] > max(chance_ratio, _MUCH_BETTER):
        text = f"The lists fit much better with the moving points {descriptions[best]}. Check which goes with which."
        return [Reason("order_differs", text)]
    fits_as_well = squares <= squares[0] * chance_ratio
    moves_less = distances < min(_ALIKE, distances[0] - _LEAST_DISTANCE_SAVED)
    rivals = np.flatnonzero(fits_as_well & moves_less)
    if not len(rivals):
        return []
    text = (
        f"The lists fit as well, and with less motion, with the moving points {descriptions[rivals[0]]}. Check which "
        "goes with which, or add a pair that breaks the symmetry."
    )
    return [Reason("order_ambiguous", text)]


def _orders(x: np.ndarray, y: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """The orders of the moving rows to try, in words and as rows. The present one comes first."""
    rows = np.arange(len(x))
    orders = [("as they are", rows)]
    for shift in sorted(_ROW_SHIFTS, key=abs):
        if shift:
            distance = "one row" if abs(shift) == 1 else f"{abs(shift)} rows"
            orders.append((f"moved {'down' if shift > 0 else 'up'} by {distance}", np.roll(rows, shift)))
        orders.append(("in reverse order", np.roll(rows[::-1], shift)))
    nearest = np.sum((x[:, None] - y) ** 2, axis=2).argmin(axis=1)
    if len(set(nearest.tolist())) == len(x):
        orders.append(("in another order", nearest))
    return orders


def _centred(points: np.ndarray) -> np.ndarray:
    return points - points.mean(axis=0)


def _dof(model: str, points: np.ndarray) -> int:
    return points.size - parameter_count(model, points.shape[1])


def _testable(model: str, points: np.ndarray) -> str:
    return model if _dof("affine", points) >= _LEAST_AFFINE_DOF else "similarity"


def _squares_left(x: np.ndarray, y: np.ndarray, products: np.ndarray, model: str) -> np.ndarray:
    """By the fit of centred lists, for each of a stack of their `products` after a repair of `y`."""
    gram = x.T @ x
    return residual_squares(best_matrix(products, gram, model), products, gram, np.vdot(y, y))


def _chance_ratio(dof: int) -> float:
    """The factor by which the sums of squares of two equally good fits may differ."""
    return float(special.fdtri(max(dof, 1), max(dof, 1), _CONFIDENCE))
