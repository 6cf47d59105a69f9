"""Training pairs with known motion: a site's own or simulated ones, each degraded and moved in many ways."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from regsure.errors import InputError
from regsure.imaging.files import read_image
from regsure.imaging.pyramid import Pyramid
from regsure.imaging.volume import Volume
from regsure.pairs.modality import detect_modality
from regsure.pairs.planes import is_slice
from regsure.pairs.prepare import Pair, checked_image, default_tolerance, prepare_pair
from regsure.samples import make_pair, make_picture_pair, make_scan
from regsure.selection.training.manifest import KnownPair
from regsure.selection.training.truth import LabelTruth, PointTruth, Truth
from regsure.transforms.itk import to_transform
from regsure.transforms.transform import Transform

_FIRST_SEED = 20_000  # Far from the seeds of the tests and benchmarks.
_SIMULATED_MODALITIES = (
    *(("T1", "T2"), ("FLAIR", "T1"), ("T1", "T1"), ("T2", "T2"), ("CT", "CT"), ("CT", "T1"), ("CT", "T2")),
    *(("CT", "PET"), ("T1", "PET"), ("PET", "PET"), ("US", "T1"), ("US", "CT"), ("US", "US")),
)


@dataclass(frozen=True)
class TrainingRecipe:
    """How to make one training pair. It is small, so that it can be sent to a worker."""

    seed: int
    known: KnownPair | None = None  # None for a simulated pair.
    # For the verdict alone: "misfit" moves the anatomy more freely than the model can, "unrelated" takes
    # the moving image from an `other_subject`, or simulates another organ, and "partial" leaves little or no overlap.
    # "part" keeps a small part of the fixed image, and "look-alike" also cuts its partner out of the moving one.
    flaw: str = ""
    other_subject: Path | None = None
    repeat: int = 0  # Another one draws other noise, another crop and another pose for the same pair.
    picture: bool = False  # Whether the simulated pair is of photographs, not of scans.

    @property
    def subject(self) -> str:
        return self.known.subject if self.known else f"simulated {self.seed}"

    @property
    def family(self) -> str:
        return self.known.family if self.known else "simulated pictures" if self.picture else "simulated"


@dataclass(frozen=True)
class TrainingCase:
    pair: Pair
    model: str
    truth: Truth
    tolerance_mm: float

    @classmethod
    def of(cls, pair: Pair, model: str, truth: Truth, recipe: TrainingRecipe) -> "TrainingCase":
        stated = recipe.known.tolerance_mm if recipe.known else None
        return cls(pair, model, truth, stated or default_tolerance(pair))

    def fresh_pair(self) -> Pair:
        """Without the pyramid levels of earlier runs, so that their time counts."""
        return replace(self.pair, fixed=Pyramid(self.pair.fixed.base), moving=Pyramid(self.pair.moving.base))

    def error(self, transform: Transform) -> float:
        """In mm."""
        return self.truth.error(transform.map)


def drawn(known: Sequence[KnownPair], variants: dict[str, int], otherwise: int = 1) -> list[KnownPair]:
    """Each pair as often as `variants` says for its family."""
    return [pair for pair in known for _ in range(variants.get(pair.family, otherwise))]


def recipes_for(known: Sequence[KnownPair], variants: int, simulated: int, seed: int = 0) -> list[TrainingRecipe]:
    sources = [*(pair for pair in known for _ in range(variants)), *[None] * simulated]
    return [TrainingRecipe(_FIRST_SEED * (seed + 1) + index, source) for index, source in enumerate(sources)]


def repeated(recipes: Sequence[TrainingRecipe]) -> list[TrainingRecipe]:
    """Each twice, so that an oracle can choose on one and be scored on the other."""
    return [replace(recipe, repeat=repeat) for repeat in range(2) for recipe in recipes]


def _cropped(image: sitk.Image, most: float, rng: np.random.Generator) -> sitk.Image:
    low, high = (rng.uniform(0, most, (2, image.GetDimension())) * image.GetSize()).astype(int).tolist()
    return sitk.Crop(image, low, high)


def _opposite_ends(first: sitk.Image, second: sitk.Image, rng: np.random.Generator) -> tuple[sitk.Image, sitk.Image]:
    along = np.arange(first.GetDimension()) == rng.integers(first.GetDimension())
    cuts = [(rng.uniform(0.3, 0.55) * along * image.GetSize()).astype(int).tolist() for image in (first, second)]
    return sitk.Crop(first, cuts[0], [0] * len(along)), sitk.Crop(second, [0] * len(along), cuts[1])


def degraded(image: sitk.Image, rng: np.random.Generator, is_ultrasound: bool, *, noisy: bool = False) -> sitk.Image:
    """With another contrast, more noise, thicker slices or a part of the anatomy gone.

    Two copies of one scan must be `noisy`, or the scan's own noise would match.
    """
    image, d = sitk.Cast(image, sitk.sitkFloat32), image.GetDimension()
    if d == 3 and not is_ultrasound and rng.random() < 0.2 and image.GetDepth() > 40 and image.GetSpacing()[2] < 3.5:
        image = sitk.BinShrink(image, [1, 1, 2])
    voxels = sitk.GetArrayFromImage(image)
    lowest, content = voxels.min(), voxels > voxels.min()
    span = np.percentile(voxels[content][::7], 99) - lowest
    if lowest > -500 and rng.random() < 0.3:  # CT keeps its units.
        voxels = lowest + span * ((voxels - lowest) / span) ** np.float32(rng.uniform(0.7, 1.4))
    if rng.random() < 0.3 or noisy:
        noise = rng.standard_normal(voxels.shape, np.float32) * np.float32(span * rng.uniform(0.01, 0.04))
        voxels = np.where(content, lowest + np.abs(voxels + noise - lowest), voxels)
    if rng.random() < 0.2:
        box = tuple(slice(at, at + n // 3) for n in voxels.shape for at in [int(rng.uniform(0.1, 0.6) * n)])
        voxels[box] = np.where(content[box], np.percentile(voxels[content][::7], 25), lowest)
    result = sitk.GetImageFromArray(voxels.astype(np.float32))
    result.CopyInformation(image)
    return result


def moved(
    image: sitk.Image, centre: np.ndarray, tracked: bool, rng: np.random.Generator, *, in_header: bool = False
) -> tuple[sitk.Image, np.ndarray]:
    """The image after a rigid motion, and that motion. It goes into the header, or half of the time into the voxels."""
    d = image.GetDimension()
    axis, heading = rng.normal(size=(2, 3))
    if d == 2:
        axis[:2], heading[2] = 0, 0
    motion = np.eye(4)
    degrees, millimetres = rng.uniform(0, (12, 8) if tracked else (40, 30))
    motion[:3, :3] = Rotation.from_rotvec(axis / np.linalg.norm(axis) * degrees, degrees=True).as_matrix()
    motion[:3, 3] = centre - motion[:3, :3] @ centre
    if rng.random() < 0.5 and not in_header:
        lowest = float(sitk.GetArrayViewFromImage(image).min())
        image = sitk.Resample(image, to_transform(np.linalg.inv(motion), d), sitk.sitkLinear, lowest)
        header = np.eye(4)
    else:
        header = motion.copy()
    shift = heading / np.linalg.norm(heading) * millimetres * (1 if tracked else rng.choice([1, 10]))
    header[:3, 3] += shift
    motion[:3, 3] += shift
    volume = Volume.from_image(image)
    return Volume(volume.voxels, header @ volume.to_world).to_image(), motion


def simulated_images(
    recipe: TrainingRecipe, rng: np.random.Generator
) -> tuple[sitk.Image, sitk.Image, PointTruth, str, bool]:
    """Two simulated images, their truth, the model that it needs, and whether either is ultrasound."""
    modalities = _SIMULATED_MODALITIES[recipe.seed % len(_SIMULATED_MODALITIES)]
    dimension, model = (2 if rng.random() < 0.3 else 3), rng.choice(["rigid", "rigid", "rigid", "affine"])
    spacings = []
    for modality in modalities:
        spacing = np.full(dimension, rng.uniform(0.8, 2) if dimension == 2 else rng.uniform(2.2, 3.6))
        spacing *= 1.5 if modality == "PET" else 0.8 if modality == "US" else 1
        slice_thickening = rng.choice([1, 1, 1.7])
        if modality != "US":
            spacing[2:] *= slice_thickening
        spacings.append(spacing)
    motion = model
    if recipe.flaw == "misfit":
        motion = "deformable" if model == "affine" else rng.choice(["affine", "deformable"])
    organ = rng.choice(["head", "heart"])
    made = make_pair(
        organ,
        modalities,
        motion,
        dimension=dimension,
        spacing=spacings[0],
        moving_spacing=spacings[1],
        degrees=rng.uniform(0, 6),
        shift_mm=rng.uniform(0, 5),
        bend_mm=rng.uniform(1.5, 9),
        noise=np.exp(rng.uniform(-1, 0.8)),
        contrast=rng.uniform(0, 0.3),
        seed=recipe.seed,
    )
    moving = made.moving
    if recipe.flaw == "unrelated":
        other = "heart" if organ == "head" else "head"
        moving = make_scan(other, modalities[1], dimension=dimension, spacing=spacings[1], seed=recipe.seed).image
    points = np.zeros((2, len(made.fixed_points), 3))
    points[..., :dimension] = made.fixed_points, made.moving_points
    return made.fixed, moving, PointTruth(points[0], points[1]), str(model), "US" in modalities


def _picture_case(recipe: TrainingRecipe) -> TrainingCase:
    rng = np.random.default_rng([recipe.seed, recipe.repeat])
    subject, model = rng.choice(["fundus", "fundus", "section"]), str(rng.choice(["rigid", "affine", "affine"]))
    draw = partial(
        make_picture_pair,
        subject,
        model,
        size=int(rng.uniform(250, 520)),
        degrees=rng.uniform(0, 25),
        shift=rng.uniform(0, 0.4),
        field_stop=rng.random() < 0.75,
        overlay=rng.random() < 0.15,
        noise=np.exp(rng.uniform(-0.7, 1.3)),
    )
    made = draw(seed=recipe.seed)
    moving = draw(seed=recipe.seed + _FIRST_SEED // 2).moving if recipe.flaw == "unrelated" else made.moving
    truth = PointTruth(*(np.pad(points, [(0, 0), (0, 1)]) for points in (made.fixed_points, made.moving_points)))
    return TrainingCase.of(prepare_pair(made.fixed, moving), model, truth, recipe)


def _part(
    fixed: sitk.Image, moving: sitk.Image, truth: PointTruth, keep_partner: bool, rng: np.random.Generator
) -> tuple[sitk.Image, sitk.Image, PointTruth]:
    """A box of the fixed image around a true point; the moving image, or its larger side beyond that box; the truth."""
    d, size = fixed.GetDimension(), np.array(fixed.GetSize())
    sides = np.minimum(np.maximum(rng.uniform(0.2, 0.4, d) * size, 14), size).astype(int)
    middle = fixed.TransformPhysicalPointToIndex(rng.choice(truth.fixed)[:d].tolist())
    box = sitk.RegionOfInterest(fixed, sides.tolist(), np.clip(middle - sides // 2, 0, size - sides).tolist())
    corners = Volume.from_image(box).corners
    affine = np.linalg.lstsq(np.c_[truth.fixed, np.ones(len(truth.fixed))], truth.moving, rcond=None)[0]
    partners = corners @ affine[:3] + affine[3]
    if not keep_partner:
        indices = np.array([moving.TransformPhysicalPointToIndex(point[:d].tolist()) for point in partners])
        rooms = np.array([indices.min(axis=0), moving.GetSize() - indices.max(axis=0) - 1])
        side, axis = np.unravel_index(np.argmax(rooms / moving.GetSize() + rng.uniform(0, 0.15, d)), rooms.shape)
        cuts = np.zeros((2, d), int)
        cuts[1 - side, axis] = moving.GetSize()[axis] - np.clip(rooms[side, axis], 8, moving.GetSize()[axis])
        moving = sitk.Crop(moving, *cuts.tolist())
    halfway = [(points + points.mean(axis=0)) / 2 for points in (corners, partners)]
    return box, moving, PointTruth(*halfway)


def known_images(known: KnownPair) -> tuple[sitk.Image, sitk.Image, Truth, bool]:
    """Two images of one channel, their truth, and whether either is ultrasound."""
    images = [checked_image(known.fixed, "fixed"), checked_image(known.moving, "moving")]
    volumes = [Volume.from_image(image) for image in images]
    if any(image.GetDimension() == 3 and is_slice(volume) for image, volume in zip(images, volumes, strict=True)):
        raise InputError(
            f"{known.fixed} is a single slice in 3D. For training, save both images and their truth in 2D."
        )
    kinds = [detect_modality(image, volume) for image, volume in zip(images, volumes, strict=True)]
    truth: Truth = PointTruth(known.fixed_points, known.moving_points)
    if known.labels:
        truth = LabelTruth(*(Volume.from_image(read_image(path)) for path in known.labels))
    return volumes[0].to_image(), volumes[1].to_image(), truth, "US" in kinds


def _where_both_show(truth: PointTruth, fixed: sitk.Image, moving: sitk.Image) -> PointTruth:
    shown = ~np.isnan(Volume.from_image(fixed).at(truth.fixed) + Volume.from_image(moving).at(truth.moving))
    return PointTruth(truth.fixed[shown], truth.moving[shown]) if shown.sum() > 5 else truth


def make_case(recipe: TrainingRecipe) -> TrainingCase:
    """For the linear stage."""
    if recipe.picture:
        return _picture_case(recipe)
    rng, known = np.random.default_rng(recipe.seed), recipe.known
    truth: Truth
    if known:
        fixed, moving, truth, tracked = known_images(replace(known, moving=recipe.other_subject or known.moving))
        model = known.model.replace("deformable", "rigid")
    else:
        fixed, moving, truth, model, tracked = simulated_images(recipe, rng)
    rng = np.random.default_rng([recipe.seed, recipe.repeat])
    if recipe.flaw == "partial":
        fixed, moving = _opposite_ends(fixed, moving, rng)
    elif recipe.flaw in ("part", "look-alike") and isinstance(truth, PointTruth):
        fixed, moving, truth = _part(fixed, moving, truth, recipe.flaw == "part", rng)
    elif not tracked:
        moving = _cropped(moving, 0.14 if known else rng.choice([0.1, 0.3]), rng)
        fixed = _cropped(fixed, rng.choice([0, 0.08] if known else [0, 0.2]), rng)
    one_scan = known is not None and known.fixed == known.moving
    fixed, moving = (degraded(image, rng, tracked, noisy=one_scan) for image in (fixed, moving))
    if not known and isinstance(truth, PointTruth):
        truth = _where_both_show(truth, fixed, moving)
    if recipe.other_subject:  # Both images stand in one place, as if they had been tracked.
        volume, centre = Volume.from_image(moving), Volume.from_image(fixed).corners.mean(axis=0)
        moving.SetOrigin(
            (volume.to_world[:3, 3] + centre - volume.corners.mean(axis=0))[: moving.GetDimension()].tolist()
        )
        truth = PointTruth(centre[None], centre[None])
    moving, motion = moved(moving, truth.moving_centre, tracked, rng)
    return TrainingCase.of(prepare_pair(fixed, moving), model, truth.moved(motion), recipe)
