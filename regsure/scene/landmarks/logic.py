"""LandmarkError for scripts and for its panel."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from regsure.errors import InputError
from regsure.imaging.points.lists import Pairs, PointList
from regsure.imaging.points.pairing import pair_lists, point_list
from regsure.landmarks.checking import Check
from regsure.landmarks.next_fiducial import Suggestion
from regsure.landmarks.point_files import read_points
from regsure.landmarks.sample import make_sample
from regsure.outputs import AnyPath
from regsure.progress import Progress
from regsure.scene import volumes
from regsure.scene.landmarks import markups, products
from regsure.scene.landmarks.live import follower
from regsure.scene.landmarks.outputs import Outputs
from regsure.scene.landmarks.scene_fit import Inputs, SceneFit
from regsure.scene.landmarks.settings import JOB_OPTIONS, LandmarkSettings, Request
from regsure.scene.regselect.logic import RegSelectLogic
from regsure.scene.task import Node, run
from regsure.scene.views import show_volumes


def _checked_options(options: dict[str, Any]) -> dict[str, Any]:
    """A copy of a script's options, with its numbers in the types that the scene stores."""
    known = [*JOB_OPTIONS, "fixed_volume", "moving_volume"]
    unknown = sorted(options.keys() - known)
    if unknown:
        raise InputError(f"There is no option {unknown[0]!r}. The options are: leave_out, {', '.join(known)}.")
    checked = dict(options)
    for name in options.keys() & {"confidence", "tolerance"}:
        checked[name] = float(options[name])
    if "allow_unusual" in options:
        checked["allow_unusual"] = bool(options["allow_unusual"])
    if options.get("localization_error") is not None:
        checked["localization_error"] = tuple(np.ravel(options["localization_error"]).astype(float).tolist())
    return checked


class LandmarkErrorLogic(ScriptedLoadableModuleLogic):
    """Needs no window, and no package beyond Slicer's own until a report is saved."""

    @property
    def settings(self) -> LandmarkSettings:
        node = self.getParameterNode()
        follower().watch(node)
        return LandmarkSettings(node)

    @property
    def result(self) -> SceneFit:
        """The fit to the points as they are now."""
        live = follower()
        live.update()
        if live.result is None:
            raise InputError(live.problem)
        return live.result

    @property
    def pairs(self) -> Pairs | None:
        """The points as they are paired now, even if they allow no fit. None if they cannot be paired."""
        result = follower().result
        if result is not None:
            return result.assessment.fit.pairs
        try:
            return Inputs.read(self.settings.request()).pairs()
        except InputError:
            return None

    def fit(
        self,
        fixedNode: Node,
        movingNode: Node,
        targetsNode: Node = None,
        model: str = "auto",
        *,
        leave_out: Iterable[int | str] | None = None,
        **options: Any,
    ) -> SceneFit:
        """Fit two point lists, draw the targets' ellipsoids, and keep both up to date as the points move.

        The options are `noise`, `localization_error`, `pairing`, `leave_out` and `unit` as in `regsure.fit_landmarks`;
        `confidence`, `kind` ("position" by default), `method`, `tolerance` and `targets_in` for the ellipsoids;
        `allow_unusual` for the verdict; and the nodes `fixed_volume` and `moving_volume`.
        """
        request = Request(fixedNode, movingNode, targetsNode, model=model, **_checked_options(options))
        settings = self.settings
        settings.checked_node()
        inputs = Inputs.read(request)
        if leave_out is not None:
            inputs = inputs.leaving_out(leave_out)
        assessment = inputs.assess()
        with follower().paused():
            settings.store(inputs.request)
            if leave_out is not None:
                markups.set_left_out_rows(fixedNode, inputs.left_out)
            outputs = Outputs.find(fixedNode, movingNode) or Outputs.add(fixedNode, movingNode)
            result = SceneFit(inputs, assessment, outputs)
            result.show(aligned=result.aligned)
        follower().adopt(result)
        return result

    def leaveOut(self, row: int, leftOut: bool = True) -> None:
        """Keep the pair of this row of the fixed list out of the fit, or take it back."""
        fixed = self.settings.fixed
        if fixed is None or not 0 <= row < fixed.GetNumberOfControlPoints():
            raise InputError(_("The fixed list has no row {row}.").format(row=row))
        rows = set(markups.left_out_rows(fixed))
        markups.set_left_out_rows(fixed, rows | {row} if leftOut else rows - {row})
        follower().update()

    def align(self, aligned: bool = True) -> None:
        """Put the moving list and volume under the transform, or take them out again."""
        result = self.result
        with follower().paused():
            result.show(aligned=aligned)
        follower().adopt(result)

    def handToRegSelect(self) -> None:
        """Choose these lists and volumes in RegSelect. Its result takes the place of this fit, which is taken off."""
        request, pairs = self.settings.request(), self.pairs
        if pairs is None:
            raise InputError(_("Choose two lists of points that can be paired."))
        inputs = Inputs.read(request)
        if pair_lists(inputs.fixed, inputs.moving).rows != pairs.rows:
            raise InputError(_("RegSelect would pair these points otherwise. Give partners the same label."))
        if (fit := follower().result) and fit.aligned:
            self.align(False)
        chosen = RegSelectLogic().settings
        chosen.fixedLandmarks, chosen.movingLandmarks = request.fixed, request.moving
        chosen.fixed, chosen.moving = request.fixed_volume or chosen.fixed, request.moving_volume or chosen.moving
        chosen.landmarkError = error[0] if len(error := request.localization_error or ()) == 1 else 0.0
        if request.targets is not None and request.targets.GetNumberOfControlPoints():
            chosen.target, chosen.targetIn = request.targets, request.targets_in

    def errorMap(self) -> Node:
        """A volume on the fixed volume's voxels: the longest radius that a target would have at each."""
        return products.add_error_map(self.result)

    def resample(self, progress: Progress | None = None) -> Node:
        """A copy of the moving volume on the fixed volume's voxels."""
        return run(products.add_resampled(self.result), progress)

    def suggest(self) -> Suggestion:
        """Mark the place where one more pair would shrink the targets' ellipsoids most."""
        return products.add_suggestion(self.result)

    def check(self, transformNode: Node, fixedNode: Node = None, movingNode: Node = None) -> Check:
        """The landmarks' errors under any transform that aligns the moving image with the fixed one."""
        request = self.settings.request() if fixedNode is None else Request(fixedNode, movingNode)
        return products.check(request, transformNode)[0]

    def saveReport(self, folder: AnyPath, progress: Progress | None = None) -> None:
        """Write what `regsure landmarks` writes."""
        run(products.save_report(self.result, Path(folder).absolute(), self.settings.checked), progress)

    def loadPoints(
        self, path: AnyPath, side: str = "fixed", *, coordinates: str = "auto", decimal_mark: str = "auto"
    ) -> Node:
        """A new point list from any file that `regsure landmarks` reads, converted into the chosen unit."""
        as_written = read_points(path, side=side, coordinates=coordinates, decimal_mark=decimal_mark)
        points = point_list(as_written, side, self.settings.unit)
        stem = Path(path).name.split(".")[0]  # Also of a .mrk.json.
        return self._addList(points, f"{stem} {side}", side)

    def loadSample(self) -> SceneFit:
        """Add a simulated head in MR and CT with landmarks and targets, and fit them."""
        sample = make_sample()
        fixed = volumes.add_volume(sample.fixed_image, "Sample MR")
        moving = volumes.add_volume(sample.moving_image, "Sample CT")
        lists = {role: self._addList(getattr(sample, role), f"Sample {role}", role) for role in markups.COLOURS}
        result = self.fit(lists["fixed"], lists["moving"], lists["targets"], fixed_volume=fixed, moving_volume=moving)
        lists["targets"].SetDisplayVisibility(False)  # Each would cover its ellipsoid.
        self.align()
        show_volumes(fixed, moving, opacity=0.3, fit=True)
        return result

    def _addList(self, points: PointList, name: str, role: str) -> Node:
        node = markups.add_landmarks(name, role)
        markups.fill_list(node, points)
        return node
