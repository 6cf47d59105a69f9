"""RegSelect for scripts and for its panel."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from regsure.errors import InputError, require_choice
from regsure.jobs.job import job_from_request
from regsure.outputs import AnyPath
from regsure.pairs.result import CheckedTransform, Registration
from regsure.progress import Progress
from regsure.report.record import Record, read_record
from regsure.report.review import ACCEPTED, REJECTED, ReviewRecord
from regsure.samples import SamplePair, make_pair
from regsure.scene import transforms, volumes
from regsure.scene.landmarks import markups
from regsure.scene.regselect import checking, displays, handing_on, ranking, registering
from regsure.scene.regselect.checking import StoredCheck
from regsure.scene.regselect.guides import GuideNodes
from regsure.scene.regselect.ranking import StoredRanking
from regsure.scene.regselect.settings import RegSelectSettings
from regsure.scene.regselect.stored import StoredRegistration, identity_of
from regsure.scene.task import Node, Steps, part, run
from regsure.scene.views import show_volumes
from regsure.scene.worker.client import worker
from regsure.selection.candidates import Ranking


def sample_pair() -> SamplePair:
    return make_pair("head", ("T1", "T2"), spacing=2.0, degrees=14, shift_mm=12)


@dataclass
class SceneRegistration(Registration):
    """A Registration with its nodes. `transform` maps world points of the fixed volume to the moving one, in LPS."""

    transformNode: Node = None
    volumeNode: Node = None  # The resampled volume, if one was asked for.


@dataclass
class SceneRanking(Ranking):
    """A Ranking of `transformNodes`."""

    transformNodes: list[Node]


def _with_nodes(stored: StoredRegistration) -> SceneRegistration:
    result = stored.result
    values = {field.name: getattr(result, field.name) for field in fields(result)}
    return SceneRegistration(**values, transformNode=stored.corrections[0], volumeNode=stored.volume)


class RegSelectLogic(ScriptedLoadableModuleLogic):
    """Each method blocks until it is done, and needs no window. Those named ...Steps are for a `Task`."""

    @property
    def settings(self) -> RegSelectSettings:
        return RegSelectSettings(self.getParameterNode())

    @property
    def stored(self) -> StoredRegistration | None:
        """The latest registration in the scene."""
        node = self.settings.result
        return None if node is None else StoredRegistration(node)

    @property
    def storedRanking(self) -> StoredRanking | None:
        """The latest ranking of transform nodes in the scene."""
        node = self.settings.ranking
        return None if node is None else StoredRanking(node)

    @property
    def storedCheck(self) -> StoredCheck | None:
        """The check of a transform node, unless a registration has followed it."""
        node = self.settings.check
        return None if node is None else StoredCheck(node)

    @property
    def judged(self) -> StoredCheck | StoredRegistration | None:
        """What the verdict, the error map, the review and the report are about."""
        return self.storedCheck or self.stored

    def loadSample(self) -> tuple[Node, Node]:
        """Add simulated T1 and T2 scans of one head, and choose them as fixed and moving."""
        pair = sample_pair()
        settings = self.settings
        fixed, moving = volumes.add_volume(pair.fixed, "Sample T1"), volumes.add_volume(pair.moving, "Sample T2")
        settings.fixed, settings.moving = fixed, moving
        show_volumes(fixed, moving, fit=True)
        return fixed, moving

    def register(
        self,
        fixedNode: Node = None,
        movingNode: Node = None,
        model: str | None = None,
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> SceneRegistration:
        """Align `movingNode` with `fixedNode`, and place it under the result unless the verdict is "failed".

        The options are those of `regsure.register`, with nodes in place of images, transforms and points, and:
        `carry` (nodes that move along), `resample`, `outputTransform` and `outputVolume`.
        Without volumes, the inputs and options are those of the panel.
        """
        if model:
            options["model"] = model
        return run(self.registerSteps(fixedNode, movingNode, **options), progress)

    def registerSteps(
        self, fixedNode: Node = None, movingNode: Node = None, **options: Any
    ) -> Steps[SceneRegistration]:
        settings = self.settings
        if fixedNode is None and movingNode is None:
            if obstacle := settings.obstacle():
                raise InputError(obstacle)
            fixedNode, movingNode = settings.fixed, settings.moving
            options = settings.options() | options
        self.endPreviews()
        earlier = self.stored
        given = {
            field.name: options.pop(field.name) for field in fields(registering.PairNodes) if field.name in options
        }
        nodes = registering.PairNodes(fixed=fixedNode, moving=movingNode, **given)
        resample = bool(options.pop("resample", False)) or nodes.outputVolume is not None
        if isinstance(options.get("shared_frame"), bool):
            options["shared_frame"] = "yes" if options["shared_frame"] else "no"
        if options.get("history") is False:
            options["history"] = "off"
        stored = yield from registering.register(nodes, resample, options)
        if earlier and earlier.node.GetScene() and nodes.outputTransform not in earlier.corrections:
            stored.previous = earlier.node
        elif earlier:
            slicer.mrmlScene.RemoveNode(earlier.node)
        settings.result = stored.node
        self.endCheck()
        return _with_nodes(stored)

    def placeLandmarks(self, side: str) -> Node:
        """Show the "fixed" or the "moving" volume alone, and send the mouse's clicks to its list of landmarks."""
        settings, stored = self.settings, self.stored
        volume, node = getattr(settings, side), getattr(settings, f"{side}Landmarks")
        volumes.require_volume(volume)
        self.endPreviews()
        if node is None:
            node = markups.add_landmarks(_("{name} points").format(name=volume.GetName()), side)
            setattr(settings, f"{side}Landmarks", node)
        follows = stored and stored.moving is volume and not stored.obstacle()
        if stored and follows and not node.GetNumberOfControlPoints():  # So that Undo leaves its points on the volume.
            stored.carry([*stored.carried, node])
        show_volumes(volume, None)
        markups.start_placing(node)
        return node

    def accept(self, index: int) -> SceneRegistration:
        """Use `result.candidates[index]` in place of the automatic choice."""
        run(self._latest().accept(index))
        return _with_nodes(self._latest())

    def showAfter(self, after: bool = True) -> None:
        """Show the moving volume and the carried nodes as registered, or as they were before."""
        stored = self._latest()
        self.endPreviews()
        stored.correction.apply(after)
        self.settings.node.Modified()

    def endPreviews(self) -> None:
        """Put back a volume that shows a candidate."""
        for stored in (self.storedRanking, self.stored):
            if stored is not None:
                stored.preview(None)

    def undo(self) -> None:
        """Take back the latest registration. The one before it becomes the latest."""
        stored = self._latest()
        self.endPreviews()
        previous = stored.previous
        stored.undo()
        self.settings.result = previous

    def harden(self) -> None:
        self.endPreviews()
        self._latest().harden()
        self.settings.node.Modified()

    def saveReport(self, folder: AnyPath, progress: Progress | None = None) -> None:
        """Write what `regsure register` writes, or `regsure check` after a check, with any review."""
        run(self._judged().save_report(Path(folder).absolute()), progress)

    def check(
        self,
        fixedNode: Node,
        movingNode: Node,
        transformNode: Node,
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> CheckedTransform:
        """Judge and measure any tool's transform as the moving volume's parent. Nothing is moved.

        It takes the target, the masks, `landmarks` and the labels as nodes, `modalities` and `tolerance_mm`.
        """
        return run(self.checkSteps(fixedNode, movingNode, transformNode, **options), progress)

    def checkSteps(
        self, fixedNode: Node = None, movingNode: Node = None, transformNode: Node = None, **options: Any
    ) -> Steps[CheckedTransform]:
        settings = self.settings
        if fixedNode is None and movingNode is None:
            fixedNode, movingNode, transformNode = settings.fixed, settings.moving, settings.checked
            shared = {name: settings.options()[name] for name in ("modalities", "tolerance_mm")}
            options = vars(settings.checkGuides()) | shared | options
        volumes.require_volume(fixedNode)
        volumes.require_volume(movingNode)
        transforms.require_transform(transformNode)
        self.endPreviews()
        steps = checking.check(fixedNode, movingNode, transformNode, options)
        stored = yield from part(steps, 0, 1, needs=(fixedNode, movingNode, transformNode))
        settings.replace("check", stored.node)
        return stored.result

    def endCheck(self) -> None:
        """Forget the check, so that the latest registration is the result again."""
        self.settings.replace("check", None)

    def review(
        self, decision: str, *, level: int | None = None, note: str = "", reviewer: str = "", identity: bool = False
    ) -> ReviewRecord:
        """Record in the scene that the result is "accepted" or "rejected". The options are `regsure.review`'s."""
        require_choice("decision", decision, (ACCEPTED, REJECTED))
        judged = self._judged()
        if obstacle := judged.review_obstacle():
            raise InputError(obstacle)
        named = f"Fixed: {identity_of(judged.fixed)}\nMoving: {identity_of(judged.moving)}" if identity else ""
        judged.record(review := ReviewRecord(decision, level, note, reviewer, named))
        self.settings.node.Modified()
        return review

    def jumpToWorst(self) -> None:
        """Centre the slice views on the place where the result is most likely wrong."""
        if (point := self._judged().result.worst_point) is None:
            raise InputError(_("No place is known to be the worst."))
        left, posterior, superior = point
        views = slicer.vtkMRMLSliceNode
        views.JumpAllSlices(slicer.mrmlScene, -left, -posterior, superior, views.CenteredJumpSlice)

    def carry(self, nodes: Sequence[Node]) -> None:
        """Make these the nodes that move along with the latest registration. A new one moves at once."""
        self._latest().carry(nodes)

    def apply(
        self, inputs: Any, output: AnyPath | None = None, *, progress: Progress | None = None, **options: Any
    ) -> Any:
        """Bring what lies on the moving volume onto the fixed one or, with `inverse=True`, the other way.

        Nodes give new nodes. Files are written into the folder `output` as by `regsure apply`, with its options, and
        give their paths. The registration is the latest one, unless `result` names a folder or a transform file.
        """
        is_list = isinstance(inputs, list | tuple)
        sources = list(inputs) if is_list else [inputs]
        if output is not None:
            if not all(isinstance(source, str | os.PathLike) for source in sources):
                raise InputError(_("Only files are written into a folder. For nodes, leave the folder out."))
            moved = run(self._handOnSteps({"job": "apply", "input": sources, **options}, output), progress)["paths"]
        elif unknown := sorted(options.keys() - {"inverse"}):
            raise InputError(_("'{name}' is an option for files. Give an output folder.").format(name=unknown[0]))
        else:
            self.endPreviews()
            inverse = bool(options.get("inverse"))
            moved = [run(handing_on.moved_copy(self._latest(), node, inverse), progress) for node in sources]
        return moved if is_list else moved[0]

    def export(self, to: str, output: AnyPath, *, progress: Progress | None = None, **options: Any) -> list[Path]:
        """Write the latest registration into the folder `output` as `regsure export` does, and return the paths."""
        return list(run(self.exportSteps(to, output, **options), progress)["paths"])

    def exportSteps(self, to: str, output: AnyPath, **options: Any) -> Steps[Record]:
        return self._handOnSteps({"job": "export", "to": to, **options}, output)

    def _handOnSteps(self, request: dict[str, Any], output: AnyPath) -> Steps[Record]:
        """The job's report, with the `paths` of its outputs."""
        folder = Path(output).absolute()
        if request.get("result") is None:
            yield from handing_on.run_on_files(self._latest(), request, folder)
        else:
            yield from worker.run_job(job_from_request(request), folder)
        record = read_record(folder)
        return record | {"paths": [folder / name for name in record["outputs"]]}

    def rank(
        self,
        fixedNode: Node,
        movingNode: Node,
        transformNodes: Sequence[Node],
        progress: Progress | None = None,
        **masks: Node,
    ) -> SceneRanking:
        """Rank transforms from any tool, each as the moving volume's parent. Nothing is moved.

        It takes `fixed_mask` and `moving_mask` as nodes.
        """
        return run(self.rankSteps(fixedNode, movingNode, transformNodes, **masks), progress)

    def rankSteps(
        self,
        fixedNode: Node,
        movingNode: Node,
        transformNodes: Sequence[Node],
        fixed_mask: Node = None,
        moving_mask: Node = None,
    ) -> Steps[SceneRanking]:
        volumes.require_volume(fixedNode)
        volumes.require_volume(movingNode)
        for node in transformNodes:
            transforms.require_transform(node)
        self.endPreviews()
        masks = GuideNodes(fixed_mask=fixed_mask, moving_mask=moving_mask)
        masks.check()
        steps = ranking.rank(fixedNode, movingNode, transformNodes, masks)
        result, stored = yield from part(steps, 0, 1, needs=(fixedNode, movingNode, *transformNodes))
        self.endPreviews()
        self.settings.replace("ranking", stored.node)
        return SceneRanking(**vars(result), transformNodes=list(transformNodes))

    def edgeMap(self, volumeNode: Node, forest: AnyPath = "auto", progress: Progress | None = None) -> Node:
        """A new volume with the edge map from a forest: "auto", a modality, or a file from `regsure train-edges`."""
        return run(self.edgeMapSteps(volumeNode, forest), progress)

    def edgeMapSteps(self, volumeNode: Node, forest: AnyPath = "auto") -> Steps[Node]:
        volumes.require_volume(volumeNode)
        return part(displays.edge_map(volumeNode, str(forest)), 0, 1, needs=[volumeNode])

    def showOverlay(self, fixedNode: Node, movingNode: Node) -> None:
        show_volumes(fixedNode, movingNode)
        self.settings.replace("comparison", None)

    def showErrorMap(self) -> Node:
        """Tint the views by the result's estimated error, and return the label map that does it."""
        stored = self._judged()
        if stored.fixed is None or stored.moving is None:
            raise InputError(stored.obstacle())
        self.endPreviews()
        node = displays.error_map(stored.result, stored.fixed, stored.moving)
        self.settings.replace("comparison", node)
        return node

    def comparisonSteps(self, fixedNode: Node, movingNode: Node, view: str) -> Steps[None]:
        """Show a volume made of the two: a "checkerboard", or one in "colours"."""
        steps = displays.comparison(fixedNode, movingNode, view)
        self.settings.replace("comparison", (yield from part(steps, 0, 1, needs=(fixedNode, movingNode))))

    def _judged(self) -> StoredCheck | StoredRegistration:
        return self.storedCheck or self._latest()

    def _latest(self) -> StoredRegistration:
        if self.stored is None:
            raise InputError(_("There is no registration in the scene. Register first."))
        return self.stored
