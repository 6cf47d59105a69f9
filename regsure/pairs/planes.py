"""Single-slice volumes: as 2D images in their planes."""

from dataclasses import dataclass

import numpy as np

from regsure.imaging.volume import Volume


def is_slice(volume: Volume) -> bool:
    return bool(np.any(volume.size == 1))


def _lying_flat(volume: Volume) -> Volume:
    """The same voxels, with the axis of one voxel as z."""
    thin = int(np.flatnonzero(volume.size == 1)[-1])
    order = [axis for axis in range(3) if axis != thin] + [thin]
    voxels = np.ascontiguousarray(np.moveaxis(volume.voxels, 2 - thin, 0))
    return Volume(voxels, volume.to_world[:, [*order, 3]])


def _frame(volume: Volume, like: np.ndarray) -> np.ndarray:
    """The rigid frame whose plane z = 0 is the slice, and which is nearest to the frame `like`."""
    normal = np.cross(volume.to_world[:3, 0], volume.to_world[:3, 1])
    normal *= np.copysign(1 / np.linalg.norm(normal), normal @ like[:3, 2] + 1e-9)
    both = normal + like[:3, 2]
    frame = np.eye(4)
    # Two reflections make the least rotation from one normal to the other.
    frame[:3, :3] = (np.eye(3) - 2 * np.outer(both, both) / (both @ both)) @ like[:3, :3] * [1, 1, -1]
    frame[:3, 3] = like[:3, 3] + normal * (normal @ (volume.to_world[:3, 3] - like[:3, 3]))
    return frame


def _in_frame(volume: Volume, frame: np.ndarray) -> Volume:
    to_world = np.linalg.solve(frame, volume.to_world)
    to_world[2], to_world[:, 2] = np.eye(4)[2], np.eye(4)[2]
    return Volume(volume.voxels, to_world)


@dataclass(frozen=True)
class Planes:
    """The frames, from plane coordinates to the world, of a fixed and a moving slice."""

    fixed: np.ndarray
    moving: np.ndarray

    @classmethod
    def flatten(cls, fixed: Volume, moving: Volume) -> tuple["Planes", Volume, Volume]:
        fixed, moving = _lying_flat(fixed), _lying_flat(moving)
        first = _frame(fixed, np.eye(4))
        planes = cls(first, _frame(moving, first))
        return planes, _in_frame(fixed, planes.fixed), _in_frame(moving, planes.moving)
