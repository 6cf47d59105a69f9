"""Volume nodes to and from SimpleITK images, as the user sees them."""

import itertools
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from numpy.typing import ArrayLike
from slicer.i18n import tr as _
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from regsure.errors import InputError
from regsure.imaging.files import write_image
from regsure.imaging.formats.dicom.source import MODALITY_TAG
from regsure.imaging.limits import require_size
from regsure.imaging.resampling import background_value
from regsure.scene import transforms
from regsure.scene.task import Node, Step, Steps
from regsure.scene.transforms import FLIP, VtkTransform

# What one step resamples. Inverting a warp costs a search for every voxel.
_LINEAR_VOXELS, _WARPED_VOXELS = 2_000_000, 40_000
_CHECKSUM_VALUES = 2**20  # About so many are read for a fingerprint, which a panel takes at every refresh.
_SAVED_PRECISION = 1e-4  # Saving a scene rounds positions by less than this part of their extent.
_LEAST_VOXEL_VOLUME = 1e-6  # As a part of what perpendicular axes would span. Less means flattened.


@dataclass(frozen=True)
class VoxelGrid:
    """Voxel positions: `size` is (i, j, k), and `placement` maps voxel indices to RAS world points."""

    size: tuple[int, ...]
    placement: VtkTransform

    def points(self, count: int = 3) -> np.ndarray:
        """World points spread evenly from corner to corner, `count` along each axis."""
        indices = itertools.product(*(np.linspace(0, length - 1, count) for length in self.size))
        return transforms.move_points(self.placement, list(indices))

    def straightened(self) -> "VoxelGrid":
        """Itself if it is straight, else a straight lattice of like spacing that covers it."""
        if transforms.as_matrix(self.placement) is not None:
            return self
        size = np.array(self.size)
        # A single slice gets a thickness here, so that the fit is determined.
        indices = np.array(list(itertools.product(*(np.linspace(0, max(n - 1, 1), 9) for n in size))))
        rows = np.column_stack([indices, np.ones(len(indices))])
        matrix = np.eye(4)
        matrix[:3] = np.linalg.lstsq(rows, transforms.move_points(self.placement, indices), rcond=None)[0].T
        reached = transforms.move_points(transforms.from_matrix(np.linalg.inv(matrix)), self.points(9))
        low = np.where(size > 1, np.floor(reached.min(axis=0)), 0)
        high = np.where(size > 1, np.ceil(reached.max(axis=0)), 0)
        matrix[:3, 3] += matrix[:3, :3] @ low
        return VoxelGrid(tuple(int(length) for length in high - low + 1), transforms.from_matrix(matrix))


@dataclass(frozen=True)
class PlacedVolume:
    """Voxels (k, j, i[, channel]) and where they lie. It shares its voxels with the node that it came from."""

    voxels: np.ndarray
    placement: VtkTransform
    labels: bool = False
    modality: str = ""  # DICOM's, if the volume was loaded from Slicer's DICOM database.

    @classmethod
    def of(cls, node: Node, without: Collection[Node] = ()) -> "PlacedVolume":
        """A volume node under its parent transforms, leaving out those in `without`. Of time points, the shown one."""
        require_volume(node)
        placement = transforms.in_turn(transforms.from_matrix(ijk_to_ras(node)), transforms.to_world(node, without))
        placed = cls.of_data(node.GetImageData(), placement, bool(node.IsA("vtkMRMLLabelMapVolumeNode")))
        if holds_time_points(node):
            placed = replace(placed, voxels=np.ascontiguousarray(placed.voxels[..., shown_time_point(node)]))
        return replace(placed, modality=_recorded_modality(node))

    @classmethod
    def of_data(cls, data: Any, placement: VtkTransform, labels: bool) -> "PlacedVolume":
        first = np.eye(4)
        first[:3, 3] = data.GetExtent()[::2]
        return cls(voxels_of(data), transforms.in_turn(transforms.from_matrix(first), placement), labels)

    @property
    def lattice(self) -> VoxelGrid:
        return VoxelGrid(self.voxels.shape[2::-1], self.placement)

    def then(self, transform: VtkTransform) -> "PlacedVolume":
        return replace(self, placement=transforms.in_turn(self.placement, transform))

    def fingerprint(self) -> dict[str, Any]:
        """JSON values by which to tell later whether the volume has been moved or edited."""
        values = self.voxels.reshape(-1)
        stride = (len(values) // _CHECKSUM_VALUES) | 1  # Odd, so that it seldom falls in step with the rows.
        matrix = transforms.as_matrix(self.placement)
        return {
            "checksum": zlib.crc32(values[::stride].tobytes()),
            "points": self.lattice.points().tolist(),
            "matrix": None if matrix is None else matrix.tolist(),
        }

    def matches(self, fingerprint: dict[str, Any]) -> bool:
        return same_fingerprint(self.fingerprint(), fingerprint)

    def placed_as(self, fingerprint: dict[str, Any]) -> "PlacedVolume":
        """Back where it was when the fingerprint was taken, if it was not warped."""
        if fingerprint["matrix"] is None:
            return self
        return replace(self, placement=transforms.from_matrix(np.array(fingerprint["matrix"])))

    def background(self) -> float:
        """What lies beyond the volume: air for CT, otherwise zero."""
        if self.labels or self.voxels.ndim == 4:
            return 0.0
        return background_value(sitk.GetImageFromArray(self.voxels[:: len(self.voxels) // 16 + 1]))

    def resampled(self, lattice: VoxelGrid, outside: float | None = None) -> Steps["PlacedVolume"]:
        """The volume on another lattice. The type is kept, unless `outside` is NaN, and labels stay labels."""
        require_size("The resampled volume", lattice.size, int(np.prod(self.voxels.shape[3:])))
        outside = self.background() if outside is None else outside
        mapping = transforms.in_turn(lattice.placement, transforms.inverse(self.placement))
        reslice = vtk.vtkImageReslice()
        reslice.SetInputData(data_of(self.voxels, deep=False))
        reslice.SetResliceTransform(mapping)
        reslice.SetInterpolationMode(vtk.VTK_RESLICE_NEAREST if self.labels else vtk.VTK_RESLICE_LINEAR)
        reslice.SetBackgroundLevel(outside)
        reslice.SetOutputOrigin(0, 0, 0)
        reslice.SetOutputSpacing(1, 1, 1)
        if np.isnan(outside):
            reslice.SetOutputScalarType(vtk.VTK_FLOAT)
        width, height, depth = lattice.size
        result = np.empty(
            (depth, height, width, *self.voxels.shape[3:]), "f4" if np.isnan(outside) else self.voxels.dtype
        )
        voxels_per_step = _WARPED_VOXELS if transforms.as_matrix(mapping) is None else _LINEAR_VOXELS
        rows = max(1, voxels_per_step // width)
        slices = max(1, rows // height)
        for k, j in itertools.product(range(0, depth, slices), range(0, height, rows)):
            yield Step(k / depth, _("Resampling"))
            reslice.SetOutputExtent(0, width - 1, j, min(j + rows, height) - 1, k, min(k + slices, depth) - 1)
            reslice.Update()
            result[k : k + slices, j : j + rows] = voxels_of(reslice.GetOutput())
        return PlacedVolume(result, lattice.placement, self.labels)

    def image(self) -> Steps[sitk.Image]:
        """In LPS world coordinates. Only a warped volume is resampled, with NaN where it has no content."""
        volume = self
        if transforms.as_matrix(self.placement) is None:
            plain = self.labels or self.voxels.ndim == 4
            volume = yield from self.resampled(self.lattice.straightened(), 0.0 if plain else np.nan)
        matrix = FLIP @ np.asarray(transforms.as_matrix(volume.placement))
        spacing = np.linalg.norm(matrix[:3, :3], axis=0)
        if not abs(np.linalg.det(matrix)) > _LEAST_VOXEL_VOLUME * spacing.prod():
            raise InputError(_("A volume is flattened by its transform or has no spacing. Correct its geometry."))
        image = sitk.GetImageFromArray(volume.voxels, isVector=volume.voxels.ndim == 4)
        image.SetOrigin(matrix[:3, 3].tolist())
        image.SetSpacing(spacing.tolist())
        image.SetDirection((matrix[:3, :3] / spacing).ravel().tolist())
        if self.modality:
            image.SetMetaData(MODALITY_TAG, self.modality)
        return image

    def write(self, path: Path) -> Steps[Path]:
        """`path` lies in a scratch folder."""
        image = yield from self.image()
        yield Step(1.0, _("Passing the images to the worker"))
        try:
            write_image(image, path)
        except InputError as error:  # For scratch_folder, which knows what the user can do about it.
            raise OSError(_("an image could not be written to it")) from error
        return path


def holds_time_points(node: Node) -> bool:
    """Whether a volume's components follow in time, as in a MultiVolume or a diffusion scan, and are not channels."""
    scalar = node.IsA("vtkMRMLScalarVolumeNode") and not node.IsA("vtkMRMLTensorVolumeNode")  # Vectors are tensors.
    return bool(scalar and node.GetImageData() and node.GetImageData().GetNumberOfScalarComponents() > 1)


def shown_time_point(node: Node) -> int:
    display = node.GetDisplayNode()
    if display is not None and display.IsA("vtkMRMLMultiVolumeDisplayNode"):
        return int(display.GetFrameComponent())
    if display is not None and display.IsA("vtkMRMLDiffusionWeightedVolumeDisplayNode"):
        return int(display.GetDiffusionComponent())
    return 0


def _recorded_modality(node: Node) -> str:
    hierarchy = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSubjectHierarchyNode")  # The usual getter would add one.
    item = hierarchy and hierarchy.GetItemByDataNode(node)
    return str(hierarchy.GetItemAttribute(item, "DICOM.Modality")) if item else ""


def same_points(now: ArrayLike, then: ArrayLike) -> bool:
    return np.allclose(now, then, rtol=0, atol=_SAVED_PRECISION * np.ptp(now, axis=0).max())


def same_fingerprint(now: dict[str, Any], then: dict[str, Any]) -> bool:
    return now["checksum"] == then["checksum"] and same_points(now["points"], then["points"])


def require_volume(node: Node) -> None:
    if not isinstance(node, slicer.vtkMRMLVolumeNode):
        raise InputError(_("A volume node is needed, not {kind}.").format(kind=type(node).__name__))
    data = node.GetImageData()
    if data is None or data.GetPointData().GetScalars() is None or data.GetNumberOfPoints() == 0:
        raise InputError(_("{name} is empty. Choose a volume that holds an image.").format(name=node.GetName()))


def require_unchanged(nodes: Sequence[Node], fingerprints: Sequence[dict[str, Any]]) -> None:
    for node, fingerprint in zip(nodes, fingerprints, strict=True):
        if not PlacedVolume.of(node).matches(fingerprint):
            message = _("{name} was moved or edited during the work, so the result would not fit. Try again.")
            raise InputError(message.format(name=node.GetName()))


def ijk_to_ras(node: Node) -> np.ndarray:
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return transforms.array_of(matrix)


def voxels_of(data: Any) -> np.ndarray:
    """A view of a vtkImageData as (k, j, i[, channel])."""
    values: np.ndarray = vtk_to_numpy(data.GetPointData().GetScalars())
    return values.reshape(*data.GetDimensions()[::-1], *values.shape[1:])


def data_of(voxels: np.ndarray, deep: bool = True) -> Any:
    data = vtk.vtkImageData()
    data.SetDimensions(voxels.shape[2::-1])
    data.GetPointData().SetScalars(numpy_to_vtk(voxels.reshape(-1, *voxels.shape[3:]), deep=deep))
    return data


def volume_class(voxels: np.ndarray, labels: bool = False) -> str:
    if labels:
        return "vtkMRMLLabelMapVolumeNode"
    return "vtkMRMLVectorVolumeNode" if voxels.ndim == 4 else "vtkMRMLScalarVolumeNode"


def add_node(kind: str, name: str) -> Node:
    """A new node in the scene, under a name that no other has."""
    return slicer.mrmlScene.AddNewNodeByClass(kind, slicer.mrmlScene.GenerateUniqueName(name))


def fill_volume(node: Node, voxels: np.ndarray, matrix: np.ndarray, *, copy: bool = True) -> None:
    """Give a volume node the voxels, and `matrix` from their indices to RAS."""
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(matrix))
    node.SetAndObserveImageData(data_of(voxels, copy))
    if voxels.shape[3:] in ((3,), (4,)) and voxels.dtype == np.uint8:
        node.SetVoxelVectorType(node.VoxelVectorTypeColorRGB if voxels.shape[3] == 3 else node.VoxelVectorTypeColorRGBA)


def add_volume(image: sitk.Image, name: str, *, labels: bool = False, into: Node = None) -> Node:
    """Show a 2D or 3D SimpleITK image in a new volume node, or in `into`."""
    dimension = image.GetDimension()
    voxels = sitk.GetArrayViewFromImage(image)
    matrix = np.eye(4)
    matrix[:dimension, :dimension] = np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing()
    matrix[:dimension, 3] = image.GetOrigin()
    voxels = voxels[None] if dimension == 2 else voxels
    node = into or add_node(volume_class(voxels, labels), name)
    fill_volume(node, voxels, FLIP @ matrix)
    node.CreateDefaultDisplayNodes()
    return node


def set_window(node: Node, low: float, high: float) -> None:
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().AutoWindowLevelOff()
    node.GetDisplayNode().SetWindowLevelMinMax(low, high)


def display_like(node: Node, original: Node) -> None:
    """Give a volume the window and the colours of the one that it was made from."""
    node.CreateDefaultDisplayNodes()
    display = original.GetDisplayNode()
    if display is not None and display.GetClassName() == node.GetDisplayNode().GetClassName():
        if display.GetColorNodeID():
            node.GetDisplayNode().SetAndObserveColorNodeID(display.GetColorNodeID())
        if display.IsA("vtkMRMLScalarVolumeDisplayNode"):
            set_window(node, display.GetWindowLevelMin(), display.GetWindowLevelMax())
