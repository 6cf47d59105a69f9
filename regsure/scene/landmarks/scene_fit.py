"""A fit to markups: computed from the nodes, and then shown in its own."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.imaging.points.image_space import assumed_error_on
from regsure.imaging.points.lists import Pairs, PointList
from regsure.imaging.points.options import ASSUMED_ERROR
from regsure.landmarks.assessment import Assessment, assess
from regsure.landmarks.fit import fit_pairs
from regsure.landmarks.pairing import find_pairs, gather_pairs
from regsure.scene import transforms
from regsure.scene.landmarks import drawing, markups
from regsure.scene.landmarks.outputs import Outputs
from regsure.scene.landmarks.settings import Request
from regsure.scene.task import Node
from regsure.scene.volumes import require_volume


@dataclass(frozen=True)
class Inputs:
    """The content of a request's nodes at one moment, as it would lie without the fit's own transform."""

    request: Request
    fixed: PointList
    moving: PointList
    targets: PointList | None
    left_out: tuple[int, ...]  # Rows of the fixed list.
    assumed_error: float

    @classmethod
    def read(cls, request: Request, without: Iterable[Node] = ()) -> "Inputs":
        lists = [request.fixed, request.moving]
        if request.targets is not None:
            lists.append(request.targets)
        for node in lists:
            markups.require_markups(node)
        if request.fixed is request.moving:
            raise InputError(_("The fixed and the moving list are the same. Choose two different lists."))
        outputs = Outputs.find(request.fixed, request.moving)
        if outputs is not None and outputs.ellipsoids in lists:
            raise InputError(_("The ellipsoids of this fit cannot be its targets. Choose another list."))
        ignored = list(without)
        if outputs is not None:
            ignored += outputs.placements
        for volume in (request.fixed_volume, request.moving_volume):
            if volume is not None:
                require_volume(volume)
        return cls(
            request,
            fixed=markups.points_of(request.fixed, ignored),
            moving=markups.points_of(request.moving, ignored),
            targets=None if request.targets is None else markups.points_of(request.targets, ignored),
            left_out=tuple(markups.left_out_rows(request.fixed)),
            assumed_error=_assumed_error(request.moving_volume),
        )

    @property
    def fit_key(self) -> tuple[Any, ...]:
        """Equal for inputs that give the same fit, whatever their targets."""
        request = self.request
        options = request.model, request.noise, request.localization_error, request.pairing, request.unit
        return options, self.left_out, self.assumed_error, _content(self.fixed), _content(self.moving)

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for inputs that give the same result in the same nodes."""
        return self.request, self.fit_key, self.targets and _content(self.targets)

    def digest(self) -> str:
        """Like `key`, but it survives the rounding of saving and reopening the scene."""
        # `allow_unusual` changes the verdict alone, and no node.
        values = (getattr(self.request, field.name) for field in fields(Request) if field.name != "allow_unusual")
        content: list[Any] = [value for value in values if isinstance(value, str | float | int | tuple)]
        content += [_content(points, np.float32) for points in (self.fixed, self.moving, self.targets) if points]
        return hashlib.sha256(repr([content, self.left_out]).encode()).hexdigest()

    def pairs(self) -> Pairs:
        request = self.request
        pairs = gather_pairs(self.fixed, self.moving, request.pairing, (), request.unit, rigid=request.model == "rigid")
        return pairs.without([index for index, (row, _row) in enumerate(pairs.rows) if row in self.left_out])

    def leaving_out(self, names: Iterable[int | str]) -> "Inputs":
        pairs = self.pairs()
        fixed_rows = {pairs.rows[index][0] for index in find_pairs(pairs.labels, names)}
        return replace(self, left_out=tuple(sorted(fixed_rows)))

    def assess(self, earlier: "SceneFit | None" = None) -> Assessment:
        """The fit of `earlier` is used again if only the targets or their ellipsoids have changed."""
        request = self.request
        if earlier is not None and earlier.inputs.fit_key == self.fit_key:
            fit = earlier.assessment.fit
        else:
            fit = fit_pairs(
                self.pairs(), request.model, request.noise, request.localization_error, self.assumed_error, request.unit
            )
        return assess(
            fit,
            self.targets,
            space=request.targets_in,
            confidence=request.confidence,
            kind=request.kind,
            method=request.method,
            tolerance=request.tolerance,
            allow_unusual=request.allow_unusual,
        )


def _assumed_error(volume: Node) -> float:
    if volume is None:
        return ASSUMED_ERROR
    return assumed_error_on(volume.GetSpacing(), volume.GetImageData().GetDimensions())


def _content(points: PointList, precision: type = np.float64) -> tuple[tuple[str, ...], bytes]:
    # Adding 0.0 turns -0.0 into 0.0, which has other bytes.
    return points.labels, (points.positions + 0.0).astype(precision).tobytes()


class SceneFit:
    """Has all that `regsure.fit_landmarks` returns, for world points in LPS, and the nodes that show it.

    The numbers are those of one moment. The nodes go on following the points.
    """

    def __init__(self, inputs: Inputs, assessment: Assessment, outputs: Outputs) -> None:
        self.inputs = inputs
        self.assessment = assessment
        self.outputs = outputs
        self.verdict = assessment.verdict
        self.error = assessment.error
        self.reasons = assessment.reasons

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["assessment"].fit, name)

    @property
    def transformNode(self) -> Node:
        return self.outputs.transform

    @property
    def ellipsoidsNode(self) -> Node:
        return self.outputs.ellipsoids

    @property
    def modelNode(self) -> Node:
        return self.ellipsoidsNode and drawing.model_of(self.ellipsoidsNode)

    @property
    def aligned(self) -> bool:
        return bool(self.outputs.movers) and self.transformNode is not None

    def show(self, *, aligned: bool) -> None:
        """Put the fit into its nodes. With `aligned`, all that lies in moving space goes under the transform."""
        outputs = self.outputs
        outputs.complete()
        outputs.align(self._nodes_in_moving_space() if aligned else [])
        outputs.set_motion(transforms.to_vtk(self.assessment.fit.transform))
        drawing.write_ellipsoids(outputs.ellipsoids, self.assessment)
        outputs.outdate(self.inputs.digest())

    def _nodes_in_moving_space(self) -> list[Node]:
        """Each once, and none that also serves on the fixed side."""
        request = self.inputs.request
        at_targets = request.targets if request.targets_in == "moving" else self.outputs.ellipsoids
        nodes = dict.fromkeys([request.moving, request.moving_volume, at_targets])
        return [node for node in nodes if node not in (None, request.fixed, request.fixed_volume)]
