"""Keeps the fit and the ellipsoids in step with the scene, whether or not the panel is open."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.scene.landmarks import MODULE, drawing
from regsure.scene.landmarks.hardening import ListPose, harden_ellipsoids
from regsure.scene.landmarks.outputs import Outputs
from regsure.scene.landmarks.scene_fit import Inputs, SceneFit
from regsure.scene.landmarks.settings import LandmarkSettings
from regsure.scene.landmarks.watching import Watch
from regsure.scene.task import Node

_Markups = slicer.vtkMRMLMarkupsNode
_POINT_EVENTS = (
    _Markups.PointAddedEvent,
    _Markups.PointRemovedEvent,
    _Markups.PointModifiedEvent,
    _Markups.PointPositionDefinedEvent,
    _Markups.PointPositionUndefinedEvent,
    _Markups.PointPositionMissingEvent,
)


class EllipsoidPainter:
    """Draws the ellipsoids of every point list that carries some."""

    def __init__(self) -> None:
        self._lists = Watch(_POINT_EVENTS, self._draw)
        self._placed = Watch((_Markups.TransformModifiedEvent, _Markups.DisplayModifiedEvent), self._place)
        self._poses: dict[Node, ListPose] = {}
        scene = slicer.mrmlScene
        scene.AddObserver(scene.NodeAddedEvent, self._on_added)
        scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._on_removed)
        for event in (scene.EndBatchProcessEvent, scene.EndImportEvent, scene.EndCloseEvent):
            scene.AddObserver(event, self._draw_all)
        self._draw_all()

    def _draw(self, node: Node) -> None:
        if slicer.mrmlScene.IsBatchProcessing():
            return
        try:
            if drawing.carries_ellipsoids(node):
                self._placed.add(node)
                self._follow_hardening(node)
                drawing.draw(node)
        except InputError as error:
            logging.error("%s: %s", node.GetName(), error)

    def _place(self, node: Node) -> None:
        pose = self._poses.get(node)
        if pose is not None and pose.parent is not node.GetParentTransformNode():
            self._draw(node)  # It may have been hardened.
        drawing.follow_list(node)

    def _follow_hardening(self, node: Node) -> None:
        before = self._poses.get(node)
        self._poses[node] = ListPose.of(node)  # First, since changing the list leads back here.
        if before is not None and before.was_hardened_into(self._poses[node]):
            harden_ellipsoids(node, before)

    def _draw_all(self, *event: Any) -> None:
        lists = slicer.util.getNodesByClass("vtkMRMLMarkupsFiducialNode")
        self._lists.only(lists)
        self._placed.only(node for node in self._placed.nodes if node in lists)
        self._poses = {node: pose for node, pose in self._poses.items() if node in lists}
        for node in lists:
            self._draw(node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_added(self, scene: Any, event: str, node: Node) -> None:
        if node.IsA("vtkMRMLMarkupsFiducialNode"):
            self._lists.add(node)
            self._draw(node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_removed(self, scene: Any, event: str, node: Node) -> None:
        model = drawing.model_of(node) if node in self._placed.nodes else None
        self._lists.remove(node)
        self._placed.remove(node)
        self._poses.pop(node, None)
        if model is not None and not scene.IsClosing():
            scene.RemoveNode(model)


class FitFollower:
    """Fits the lists that the settings name, whenever they or the settings change."""

    def __init__(self) -> None:
        self.result: SceneFit | None = None
        self.problem = ""  # Why there is no result.
        self.listeners: list[Callable[[], object]] = []
        self._paused = False
        self._fitted_key: object = None
        self._dragging = False
        self._settings = Watch([vtk.vtkCommand.ModifiedEvent], self.update)
        self._points = Watch((*_POINT_EVENTS, _Markups.TransformModifiedEvent), self.update)
        self._grabbed = Watch([_Markups.PointStartInteractionEvent], self._on_grab)
        self._dropped = Watch([_Markups.PointEndInteractionEvent], self._on_drop)
        scene = slicer.mrmlScene
        self._scene = Watch(
            (scene.EndBatchProcessEvent, scene.EndImportEvent, scene.EndCloseEvent, scene.NodeRemovedEvent), self.update
        )
        self._scene.add(scene)
        self.update()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Ignore the changes that a fit makes to the scene."""
        before = self._paused
        self._paused = True
        try:
            yield
        finally:
            self._paused = before

    def watch(self, settings: Node) -> None:
        """Follow a parameter node that may just have been made."""
        self._settings.only([settings])

    def update(self, caller: Any = None) -> None:
        if self._paused or slicer.mrmlScene.IsBatchProcessing():
            return
        before = (self.result, self.problem, self._fitted_key)
        with self.paused():
            self._follow()
        if before != (self.result, self.problem, self._fitted_key):
            for listener in self.listeners:
                listener()

    def adopt(self, result: SceneFit) -> None:
        """Take a result that is up to date with the settings, and follow on from it."""
        self.result = result
        self.problem = ""
        self._fitted_key = result.inputs.key
        self.update()
        for listener in self.listeners:
            listener()

    def _follow(self) -> None:
        node = slicer.mrmlScene.GetSingletonNode(MODULE, "vtkMRMLScriptedModuleNode")
        self._settings.only([node])
        outputs = None
        lists = []
        try:
            settings = None if node is None else LandmarkSettings(node)
            lists = [settings.fixed, settings.moving, settings.targets] if settings else []
            if settings is None or settings.fixed is None or settings.moving is None:
                self._fitted_key = None
                raise InputError(_("Choose a fixed and a moving point list, or load the sample."))
            outputs = Outputs.find(settings.fixed, settings.moving)
            earlier_key = self._fitted_key
            self._fitted_key = None  # It stays so if the inputs cannot be read.
            inputs = Inputs.read(settings.request())
            self._fitted_key = earlier_key if self._dragging else inputs.key
            if self._fitted_key != earlier_key:
                self._refit(inputs, outputs)
        except InputError as error:
            self.result = None
            self.problem = str(error)
            if outputs is not None:
                outputs.withdraw()
        finally:
            for watch in (self._points, self._grabbed, self._dropped):
                watch.only(lists)
            if self.result is None:
                self._dragging = False

    def _refit(self, inputs: Inputs, outputs: Outputs | None) -> None:
        earlier = self.result
        self.result = None
        self.problem = _("The fit met a fault. See the error log.")  # It stays if anything below raises.
        assessment = inputs.assess(earlier)
        outputs = outputs or Outputs.add(inputs.request.fixed, inputs.request.moving)
        self.result = SceneFit(inputs, assessment, outputs)
        self.problem = ""
        self.result.show(aligned=self.result.aligned)

    def _on_grab(self, node: Node) -> None:
        # A point under the fit's transform would slip from the mouse, so that fit waits for the drop.
        self._dragging = self.result is not None and self.result.aligned and node is self.result.outputs.moving

    def _on_drop(self, node: Node) -> None:
        self._dragging = False
        self.update()


@cache
def follower() -> FitFollower:
    """The one follower of this application. The first call starts it, and the painter."""
    EllipsoidPainter()
    return FitFollower()
