"""What `align_sequence` returns, and its file. Needs only what Slicer bundles, except for `apply` and `tree`."""

import json
import zipfile
import zlib
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.limits import MOST_FRAMES
from regsure.progress import Progress
from regsure.sequence.canvas import OutputCanvas, choose_canvas
from regsure.sequence.motion import SequenceMotion
from regsure.verdict import Reason, Verdict, reason_values, reasons_from

if TYPE_CHECKING:
    import networkx as nx

    from regsure.imaging.movie import Movie

FORMAT_VERSION = 1
_MOST_STORED_BYTES = 2**33  # Unpacked. A file that claims more is damaged, and would exhaust the memory.
_FACTS = ("model", "method", "anchor", "local_anchors", "poor_frames", "channel", "unit")
_PER_FRAME = ("quality", "parents", "groups")


@dataclass(eq=False)
class Alignment:
    """An aligned sequence: a transform and a quality score for each frame, and the tree that tied them together."""

    motion: SequenceMotion
    model: str
    method: str
    anchor: int
    local_anchors: list[int]  # One for each group.
    poor_frames: list[int]
    quality: np.ndarray  # From 0 to 1: how well each frame's detail matches that of the frames around it.
    parents: np.ndarray  # Each frame's neighbour on the way to the anchor; -1 for the anchor.
    groups: np.ndarray  # Each frame's group, numbered in order of time.
    verdict: Verdict = Verdict.RELIABLE
    reasons: list[Reason] = field(default_factory=list)
    channel: int | None = 0  # The channel that motion was estimated on; None for the mean of all.
    unit: str = "px"  # Of the spacing, and so of the transforms.
    index_to_world: np.ndarray = field(default_factory=lambda: np.eye(4))  # The input's voxels in LPS.
    edge_weights: np.ndarray | None = None  # Of each frame's edge to its parent. Files of 0.1 and 0.2 have none.
    # Each frame's estimated error as an RMS over its field, or inf where nothing is known, as for poor frames; and the
    # largest that is called reliable. Both are in `unit`. Files of 0.1 and 0.2 have neither.
    errors: np.ndarray | None = None
    tolerance: float | None = None

    def __len__(self) -> int:
        return len(self.motion)

    @property
    def poor(self) -> np.ndarray:
        """`poor_frames` as one flag for each frame."""
        return np.isin(np.arange(len(self)), self.poor_frames)

    @property
    def shifts(self) -> np.ndarray:
        """Where the anchor's centre has moved to in each frame: (frames, 2 or 3), in the units of the spacing."""
        return self.motion.shifts[:, : self.motion.dimension]

    @property
    def tree(self) -> "nx.Graph":
        """The spanning tree, as a new networkx graph whose nodes are the frames' indices.

        A node has its `quality`, `poor` and `group`. An edge's `weight` is lower the more alike its frames are.
        """
        import networkx as nx  # Slicer lacks it.

        tree = nx.Graph()
        for frame, poor in enumerate(self.poor.tolist()):
            tree.add_node(frame, quality=float(self.quality[frame]), poor=poor, group=int(self.groups[frame]))
        for frame, parent in enumerate(self.parents.tolist()):
            if parent >= 0:
                weight = {} if self.edge_weights is None else {"weight": float(self.edge_weights[frame])}
                tree.add_edge(frame, parent, **weight)
        return tree

    def transform(self, index: int) -> sitk.Transform:
        """From the anchor's points to those of frame `index`, for frames with origin 0 and unrotated axes."""
        return self.motion.transform(index)

    def world_transform(self, index: int, index_to_lps: np.ndarray | None = None) -> sitk.Transform:
        """`transform` in 3D, for frames placed by a 4x4 matrix: by default, where their file placed them."""
        placement = self.index_to_world if index_to_lps is None else np.asarray(index_to_lps, float)
        return self.motion.placed_transform(index, placement)

    def propagate(self, labels: Any, frame: int) -> np.ndarray:
        """Carry what was drawn on input frame `frame` onto every input frame.

        labels: a label map of one frame, as an array, image or file; it gives (t, [z,] y, x), with no new values.
            Or (n, 2 or 3) points, such as a contour's, in the coordinates of `transform`; they give (t, n, 2 or 3).
        """
        from regsure.sequence import propagation  # These load scipy.
        from regsure.sequence.drawings import labels_on_grid

        self.require_frame(frame)
        motion = self.motion
        if not isinstance(labels, str | PathLike | sitk.Image):
            labels = np.asarray(labels)
            if labels.ndim == 2 and labels.shape[1] in (motion.dimension, 3):  # No frame is so narrow.
                return propagation.carried_points(motion, labels.astype(float), frame)
        drawn = labels_on_grid(labels, motion.shape, self.index_to_world)
        carried = np.stack(list(propagation.carried_labels(motion, drawn, frame)))
        return carried[:, 0] if motion.dimension == 2 else carried

    def require_frame(self, frame: object) -> None:
        if not (isinstance(frame, Integral) and 0 <= int(frame) < len(self)):
            raise InputError(f"'frame' must be a whole number from 0 to {len(self) - 1}, not {frame!r}.")

    def canvas(self, canvas: str = "auto") -> OutputCanvas:
        """The box of the anchor's voxel grid that `apply` fills."""
        return choose_canvas(self.motion, ~self.poor, canvas)

    def apply(
        self,
        frames: Any,
        canvas: str = "auto",
        *,
        axes: str | None = None,
        series: str | None = None,
        planes: int | None = None,
        channels: int | None = None,
        interpolation: str = "linear",
        drop_poor: bool = False,
        fill: float | None = None,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """Resample these frames, or others of the same shape and number, keeping their type and axes.

        canvas: "anchor" (the input's shape), "common" (what every good frame covers), "all" (what any covers),
            or "auto", which is "anchor" unless a good frame would lose half of itself, and then "all".
        axes, series, planes, channels: as for `align_sequence`. A channel axis after time or last needs no `axes`.
        interpolation: "linear"; "cubic", which is sharper and slower; or "nearest" for label maps.
        fill: the value outside a frame. By default 0, or air for CT.
        """
        from regsure.imaging.formats.sources import open_movie

        with open_movie(
            frames, axes=axes, series=series, planes=planes, channels=channels, frame_shape=self.motion.shape
        ) as movie:
            progress = movie.watch(progress)
            aligned = self.aligned_movie(movie, canvas, interpolation=interpolation, drop_poor=drop_poor, fill=fill)
            return aligned.to_array(progress)

    def aligned_movie(
        self,
        movie: "Movie",
        canvas: str = "auto",
        *,
        interpolation: str = "linear",
        drop_poor: bool = False,
        fill: float | None = None,
    ) -> "Movie":
        """`apply` for a movie that may not fit in memory: each frame is resampled when it is read."""
        from regsure.sequence.apply import aligned_movie  # It needs numba, which Slicer lacks.

        kept = np.flatnonzero(~self.poor) if drop_poor else np.arange(len(self))
        box = self.canvas(canvas)
        return aligned_movie(movie, self.motion, box, kept, self.anchor, interpolation=interpolation, fill=fill)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the alignment as plain arrays, in NumPy's .npz format."""
        facts = {name: getattr(self, name) for name in _FACTS}
        facts |= {"version": FORMAT_VERSION, "verdict": self.verdict, **reason_values(self.reasons)}
        arrays = {name: getattr(self, name) for name in (*_PER_FRAME, "index_to_world")}
        arrays |= {name: value for name, value in vars(self.motion).items() if value is not None}
        if self.edge_weights is not None:
            arrays["edge_weights"] = self.edge_weights
        if self.errors is not None:
            arrays |= {"errors": self.errors, "tolerance": self.tolerance}
        with Path(path).open("wb") as file:
            np.savez(file, facts=json.dumps(facts), **arrays)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read what `save` wrote."""
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MOST_STORED_BYTES:
                    raise ValueError("it is too large")
            with np.load(path, allow_pickle=False) as stored:
                return cls._from_arrays(stored, path)
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(
                f"{path} cannot be read as an alignment ({error}). Give the transforms.npz of an earlier run."
            ) from error

    @classmethod
    def _from_arrays(cls, stored: Any, path: str | PathLike[str]) -> Self:
        facts = json.loads(str(stored["facts"]))
        if facts["version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer RegSure. Update RegSure to read it.")
        shape = tuple(int(side) for side in stored["shape"])
        motion = SequenceMotion(
            shape, stored["spacing"], stored["matrices"], stored.get("bends"), stored.get("lattices")
        )
        arrays = {name: stored[name] for name in (*_PER_FRAME, "index_to_world")}
        alignment = cls(
            motion,
            **{name: facts[name] for name in _FACTS},
            **arrays,
            verdict=Verdict(facts["verdict"]),
            reasons=reasons_from(facts),
            edge_weights=stored.get("edge_weights"),
            errors=stored.get("errors"),
            tolerance=float(stored["tolerance"]) if "errors" in stored else None,
        )
        if not alignment._is_whole():
            raise ValueError("its arrays do not fit together")
        return alignment

    def _is_whole(self) -> bool:
        motion = self.motion
        count = len(self)
        expected: list[tuple[Any, tuple[int, ...]]] = [
            (motion.matrices, (count, 4, 4)),
            (motion.spacing, (3,)),
            (self.index_to_world, (4, 4)),
        ]
        expected += [(getattr(self, name), (count,)) for name in _PER_FRAME]
        if self.edge_weights is not None:
            expected.append((self.edge_weights, (count,)))
        if motion.bends is not None:
            expected += [(motion.bends, (count, *motion.bends.shape[1:4], 3)), (motion.lattices, (count, 4, 4))]
        return bool(
            0 < count <= MOST_FRAMES
            and all(np.shape(array) == shape and np.isfinite(array).all() for array, shape in expected)
            and (self.errors is None or (self.errors.shape == (count,) and (self.errors >= 0).all()))
            and len(motion.shape) == 3
            and min(*motion.shape, *motion.spacing, *np.linalg.det(motion.matrices)) > 0
            and all(index in range(count) for index in (self.anchor, *self.local_anchors, *self.poor_frames))
        )


# What zipfile, numpy and json raise on a damaged file.
_DAMAGE = (
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError),
    *(ValueError, KeyError, TypeError, MemoryError, SyntaxError),
)
