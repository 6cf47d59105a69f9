"""The rotations that are tried on a frame that no shift matches."""

import numpy as np

from regsure.imaging.geometry import translations

# Rotation vectors in degrees. A fit finds a turn from about half the distance between two of them.
_TURNS = {
    2: np.array([(0, 0, angle) for angle in (0, 12, -12, 25, -25, 40, -40)], float),
    3: np.concatenate([np.zeros((1, 3)), 15 * np.eye(3), -15 * np.eye(3)]),
}


def turned(matrix: np.ndarray, centre: np.ndarray, dimension: int) -> np.ndarray:
    """`matrix`, and the same with the frame turned about its `centre` in several ways."""
    from scipy.spatial.transform import Rotation  # Slow to load, and most sequences need no turns.

    degrees = _TURNS[dimension]
    turns = translations(np.zeros_like(degrees))
    turns[:, :3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return translations(centre) @ turns @ translations(-centre) @ matrix
