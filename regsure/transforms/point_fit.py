"""The linear map that best takes one set of points to another. Needs only numpy."""

import numpy as np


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
