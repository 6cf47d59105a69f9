"""Following an organ that moves within still surroundings, as a heart does, with the engine's dense model.

A fit follows a chamber that shrinks, but stops short in one that fills: it can leave most of the full chamber out of
account. So all fits start from the frame in which the organ is largest. Their fields are kept as fine B-splines.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from regsure.imaging.geometry import apply_matrix
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.progress import Progress, portion
from regsure.sequence.estimate import Estimate
from regsure.sequence.frames.aligned import aligned_frames, is_clear
from regsure.sequence.frames.view import View
from regsure.sequence.refinement.fitting import FrameFitter
from regsure.sequence.refinement.trial_fit import SOFT, TrialFit, changes, dense_field
from regsure.sequence.wording import frames_named, voxel_named
from regsure.tasks import run_tasks, spread
from regsure.transforms.deformation import LatticeTransform
from regsure.transforms.transform import Transform
from regsure.verdict import Reason

_NODE_SPACING = 6  # Pixels. The field is about as smooth.
_MOST_NODES = 2**24  # In all the frames, for memory's sake.
_COMPARED_FRAMES = 12  # In the search for the two that are most unlike.
_SQUEEZE_BLUR = np.array([2, 2, 0])  # Nodes of the dense field along x, y and z: about the size of a small chamber.
# Of its size. In a chamber that is squeezed further, the walls' folds merge, and no picture shows where each has gone.
_SEVERE_SQUEEZE = 0.25
_SURE_MOTION = 0.65  # Of the large changes. The dense model is used if a trial explains so much of them.
_FIRM = SOFT.stiffened(2)  # It keeps an outline smoother, but cannot follow a severe squeeze.
_MESSAGE = "Following the deformation"


@dataclass(frozen=True)
class Extreme:
    fullest: int  # The frame in which the organ is largest,
    size: float  # and the least part of its size there that any tissue keeps.


class Contraction:
    """Fits start from the poses of a `linear` estimate."""

    def __init__(self, view: View, linear: Estimate) -> None:
        dimension = len(view.moving_axes)
        field = np.prod((view.shape * view.spacing)[-dimension:])
        spacing = max(_NODE_SPACING * view.spacing[1:].min(), (len(view) * field / _MOST_NODES) ** (1 / dimension))
        self._view = view
        self._linear = linear
        self._fitter = FrameFitter(view, "deformable", np.zeros(3), spacing, textured=1)
        assert self._fitter.lattice is not None
        self._lattice = self._fitter.lattice

    def extreme(self, progress: Progress) -> Extreme | None:
        """From the two frames that are most unlike. None if what sets them apart is not shown to be motion."""
        view, linear = self._view, self._linear
        if not is_clear(self._fitter.read(linear.anchor)):
            return None

        def aligned(frame: int) -> Volume:
            return aligned_frames(view, linear.poses, [frame], self._fitter.levels[-1], linear.anchor)[0]

        def most_unlike(image: Volume) -> int:
            def total_change(frame: int) -> float:
                return float(changes(image.voxels, aligned(frame).voxels).sum())

            return frames[int(np.argmax(run_tasks(total_change, frames, portion(progress, 0, 0), _MESSAGE)))]

        frames = spread(np.flatnonzero(linear.good), _COMPARED_FRAMES).tolist()
        first = most_unlike(aligned(linear.anchor))
        extremes = [first, most_unlike(aligned(first))]
        one, other = map(aligned, extremes)
        directions = [(one, other), (other, one)]
        trials = run_tasks(lambda pair: TrialFit.between(*pair, view.check), directions, progress, _MESSAGE)
        if not any(trial.shows_motion(_SURE_MOTION) for trial in trials):
            return None
        # A chamber that empties is squeezed further than the walls around one that fills.
        sizes = [_least_size(trial) for trial in trials]
        return Extreme(extremes[int(np.argmin(sizes))], min(sizes))

    def estimate(self, extreme: Extreme, progress: Progress) -> Estimate:
        """Poor frames do not bend."""
        view, linear, fullest = self._view, self._linear, extreme.fullest
        recipe = SOFT if extreme.size < _SEVERE_SQUEEZE else _FIRM
        source = Pyramid(self._volume(fullest))
        to_anchor = np.linalg.inv(linear.poses[fullest].linear)
        sizes, places = np.ones(len(view)), np.zeros((len(view), 3))

        def field(frame: int) -> LatticeTransform:
            matrix = linear.poses[frame].linear @ to_anchor
            if frame == fullest:
                return replace(self._lattice, linear=matrix)
            found = dense_field(source, self._volume(frame), matrix, recipe, view.check)
            local = _sizes(found)
            node = np.unravel_index(local.argmin(), local.shape)
            sizes[frame], places[frame] = local[node], found.map((found.to_world @ [*node[::-1], 1])[None, :3])[0]
            return found

        from_anchor = None
        if linear.anchor != fullest:
            inverse = field(linear.anchor).sealed().inverse()
            from_anchor = inverse.with_coefficients(np.nan_to_num(inverse.coefficients))

        def pose(frame: int) -> Transform:
            if frame == linear.anchor or not linear.good[frame]:
                return replace(self._lattice, linear=linear.poses[frame].linear)
            found = field(frame)
            if from_anchor is None:
                return self._lattice.approximating(found.map, found.linear)
            return self._lattice.composed(found, from_anchor)

        poses = run_tasks(pose, range(len(view)), progress, _MESSAGE)
        return replace(linear, poses=poses, warnings=linear.warnings + self._squeeze_warnings(sizes, places))

    def _volume(self, frame: int) -> Volume:
        return Volume(self._fitter.read(frame), self._view.placement(self._fitter.levels[-1]))

    def _squeeze_warnings(self, sizes: np.ndarray, places: np.ndarray) -> list[Reason]:
        worst = int(sizes.argmin())
        if sizes[worst] >= _SEVERE_SQUEEZE:
            return []
        text = (
            f"In {frames_named(sizes < _SEVERE_SQUEEZE)}, a part is squeezed to under {_SEVERE_SQUEEZE:.0%} of its "
            f"size, most around {voxel_named(self._view, places[worst] / self._view.spacing[::-1], worst)}. Where a "
            "chamber nearly empties, the pictures do not show where its wall has gone, and an outline that is "
            "carried there tends to be too large. Correct it before you measure it."
        )
        return [Reason("severe_compression", text)]


def _least_size(trial: TrialFit) -> float:
    """Near what has changed. Elsewhere, as at the border, little holds the field."""
    sizes = _sizes(trial.field)
    nodes = np.rint(apply_matrix(np.linalg.inv(trial.field.to_world), trial.changed)).astype(int)[:, ::-1]
    least_nearby = ndimage.minimum_filter(sizes, 4 * _SQUEEZE_BLUR[::-1] + 1)
    return float(least_nearby[tuple(np.clip(nodes, 0, np.subtract(sizes.shape, 1)).T)].min())


def _sizes(field: LatticeTransform) -> np.ndarray:
    """What part of its size the tissue around each node keeps."""
    return filter_array(field.volume_changes_on(field.coefficients.shape[:3], field.to_world), _SQUEEZE_BLUR)
