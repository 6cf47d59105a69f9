"""The linear map that best takes one set of points to another. Needs only numpy."""

import numpy as np

from regsure.imaging.geometry import homogeneous

_AFFINE_PRIOR = 0.02  # How far an affine fit is drawn towards a rigid one, which points in one plane leave open.


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    """The rotation nearest to a matrix, or to each of a stack. It is never a reflection."""
    left, _, right = np.linalg.svd(matrix)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def best_matrix(products: np.ndarray, gram: np.ndarray, model: str) -> np.ndarray:
    """The least-squares matrix, from the centred sums of moving times fixed and of fixed times fixed, or stacks."""
    if model == "affine":
        return products @ np.linalg.pinv(gram, hermitian=True)
    rotation = nearest_rotation(products)
    if model == "rigid":
        return rotation
    scale = np.sum(rotation * products, axis=(-2, -1)) / np.maximum(np.trace(gram, axis1=-2, axis2=-1), 1e-300)
    return rotation * scale[..., None, None]


def fit_matrix(
    sources: np.ndarray, targets: np.ndarray, model: str, dimension: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """The least-squares 4x4 matrix between (n, 3) points: a "translation", "rigid", "similarity" or "affine"."""
    x, y = sources[:, :dimension], targets[:, :dimension]
    weights = np.ones(len(x)) if weights is None else weights
    x_mean, y_mean = (np.average(side, axis=0, weights=weights) for side in (x, y))
    linear = np.eye(dimension)
    if model != "translation":
        weighted = weights[:, None] * (x - x_mean)
        products, gram = (y - y_mean).T @ weighted, (x - x_mean).T @ weighted
        linear = best_matrix(products, gram, model.replace("affine", "rigid"))
        if model == "affine":
            prior = _AFFINE_PRIOR * np.trace(gram) / dimension
            linear = best_matrix(products + prior * linear, gram + prior * np.eye(dimension), "affine")
    return homogeneous(linear, y_mean - linear @ x_mean)
