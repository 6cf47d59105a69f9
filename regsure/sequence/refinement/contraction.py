"""Following an organ that moves within still surroundings, as a heart does, with the engine's dense model.

Each frame is fitted to the anchor, and its field is kept as a fine B-spline.
"""

from dataclasses import replace

import numpy as np

from regsure.engine.deformable.direction import Direction
from regsure.engine.deformable.recipe import Recipe
from regsure.engine.dense.levels import fit_field_levels
from regsure.imaging.pyramid import Pyramid, filter_array
from regsure.imaging.volume import Volume
from regsure.progress import Progress
from regsure.sequence.estimate import Estimate
from regsure.sequence.evidence.cells import correlation
from regsure.sequence.frames.view import View
from regsure.sequence.frames.warp import warped
from regsure.sequence.refinement.fitting import FrameFitter
from regsure.tasks import run_tasks, spread
from regsure.transforms.deformation import LatticeTransform
from regsure.transforms.transform import Transform

_RECIPE = Recipe("contraction", "lncc", "field", "momentum", block_search=False, stiffness=2)
_NODE_SPACING = 6  # Pixels. The field is about as smooth.
_MOST_NODES = 2**24  # In all the frames, for memory's sake.
_COMPARED_FRAMES = 12  # In the search for the one that is most unlike the anchor.
_CHANGE_BLUR = np.array([1.5, 1.5, 0])  # Voxels along x, y and z, against the noise.
_LARGE_CHANGE = 0.4  # Of the largest.
_CLEAR = 0.85  # The correlation of neighbouring voxels.
_MESSAGE = "Following the deformation"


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
        self._to_world = view.placement(self._fitter.levels[-1])
        self._anchor = Pyramid(Volume(self._fitter.read(linear.anchor), self._to_world))

    @property
    def is_noisy(self) -> bool:
        """Whether the field would follow the noise, which makes frames look more alike than they are."""
        voxels = self._anchor.base.voxels
        return bool(correlation(voxels[..., 1:].ravel(), voxels[..., :-1].ravel()) < _CLEAR)

    def explained_change(self, progress: Progress) -> float:
        """The part of the largest changes in brightness that a field removes, in the frame most unlike the anchor.

        The fit ignores brightness, so this is evidence of its own. Motion carries brightness along, while a lesion
        that enhances stays brighter however it is shrunk.
        """
        poses = self._linear.poses

        def total_change(frame: int) -> float:
            return float(self._changes(frame, poses[frame]).sum())

        frames = spread(np.flatnonzero(self._linear.good), _COMPARED_FRAMES).tolist()
        frame = frames[int(np.argmax(run_tasks(total_change, frames, progress, _MESSAGE)))]
        before, after = (self._changes(frame, pose) for pose in (poses[frame], self._field(frame)))
        large = before > _LARGE_CHANGE**2 * before.max()
        return float(1 - after[large].sum() / before[large].sum()) if large.any() else 0.0

    def estimate(self, progress: Progress) -> Estimate:
        """Poor frames do not bend."""
        linear = self._linear

        def pose(frame: int) -> Transform:
            if frame == linear.anchor or not linear.good[frame]:
                return replace(self._lattice, linear=linear.poses[frame].linear)
            field = self._field(frame)
            return self._lattice.approximating(field.map, field.linear)

        return replace(linear, poses=run_tasks(pose, range(len(self._view)), progress, _MESSAGE))

    def _changes(self, frame: int, pose: Transform) -> np.ndarray:
        """The squared differences from the anchor, beyond a gain and an offset; 0 where they are not known."""
        fixed = self._anchor.base.voxels
        moving = warped(pose, self._fitter.read(frame), self._to_world, fixed.shape, self._to_world)
        seen = ~np.isnan(fixed + moving)
        if seen.any():
            gain = fixed[seen].std() / max(moving[seen].std(), 1e-30)
            moving = (moving - moving[seen].mean()) * gain + fixed[seen].mean()
        return np.nan_to_num(filter_array(moving - fixed, _CHANGE_BLUR)) ** 2

    def _field(self, frame: int) -> LatticeTransform:
        matrix = self._linear.poses[frame].linear
        direction = Direction(
            self._anchor,
            Pyramid(Volume(self._fitter.read(frame), self._to_world)),
            matrix,
            self._anchor.base.content_extent,
            backward=False,
            moving_is_ultrasound=False,
            same_contrast=True,
            guidance=lambda *_: [],
            seed=0,
            check=self._view.check,
        )
        coarse = fit_field_levels(direction, _RECIPE, replace(self._lattice, linear=matrix), fine=False)
        return fit_field_levels(direction, _RECIPE, coarse, fine=True)
