"""Simulated photographs of one subject: its fine detail moves, while the light, the field stop and any marks do not."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from regsure.errors import require_choice
from regsure.samples import motion as motions
from regsure.samples.anatomy import smooth_noise
from regsure.samples.pairs import SamplePair

SUBJECTS = ("fundus", "section")
_CANVAS = 1.7  # The subject's width, in widths of the picture.
_TRUNKS, _GENERATIONS = 7, 4
_STROKES = 40


def _vessels(size: int, disc: np.ndarray, width: float, random: np.random.Generator) -> np.ndarray:
    """From 0 to 1: trees that wander outwards from the disc and halve as they go. `width` is the picture's."""
    lines = np.zeros((_GENERATIONS, size, size), np.float32)
    tips = [(disc, heading) for heading in (np.arange(_TRUNKS) + random.random(_TRUNKS)) * 2 * np.pi / _TRUNKS]
    for generation, drawn in enumerate(lines):
        parents, tips = tips, []
        for start, heading in parents:
            steps = int(width * random.uniform(0.12, 0.35) * 0.9**generation)
            headings = heading + np.cumsum(ndimage.gaussian_filter1d(random.normal(0, 1.3 / width**0.5, steps), 3))
            path = start + np.cumsum(np.column_stack([np.cos(headings), np.sin(headings)]), axis=0)
            x, y = np.rint(path[np.all((path > 0) & (path < size - 1), axis=1)]).astype(int).T
            drawn[y, x] = 1
            tips += [(path[-1], headings[-1] + side * random.uniform(0.15, 0.8)) for side in (-1, 1)]
    radii = width / 190 * 0.72 ** np.arange(_GENERATIONS)
    profiles = [
        ndimage.gaussian_filter(drawn, radius) * 2.5 * radius * 0.75**generation
        for generation, (drawn, radius) in enumerate(zip(lines, radii, strict=True))
    ]
    return np.minimum(np.max(profiles, axis=0), 1)


def _layers(subject: str, size: int, width: float, random: np.random.Generator) -> list[np.ndarray]:
    """The fine structures, the broad ones, and a texture."""
    axes = [np.arange(size, dtype=float)] * 2
    texture = smooth_noise(axes, width / 70, random)
    if subject == "section":
        walls = np.exp(-((smooth_noise(axes, width / 14, random) / 0.15) ** 2))
        return [walls, np.tanh(3 * smooth_noise(axes, width / 5, random)) / 2, texture]
    disc = size / 2 + width * random.uniform(-1, 1, 2) * (0.35, 0.1)
    y, x = np.ix_(*axes)
    from_disc, from_macula = (np.hypot(x - at[0], y - at[1]) / width for at in (disc, (size / 2, size / 2)))
    broad = np.exp(-((from_disc / 0.06) ** 4)) - 0.5 * np.exp(-((from_macula / 0.08) ** 2))
    return [_vessels(size, disc, width, random), broad, texture]


def _marks(size: int, random: np.random.Generator) -> np.ndarray:
    """A graticule, and strokes like those of lettering."""
    marks = np.zeros((size, size), bool)
    for at in range(size // 8, size, int(size / random.uniform(2, 7))):
        marks[at : at + 2] = marks[:, at : at + 2] = True
    for row, column in random.integers(0, (size // 6, size), (_STROKES, 2)):
        height, length = random.permutation([2, size // 30])
        marks[row : row + height, column : column + length] = True
    return marks


def _photograph(layers: list[np.ndarray], stop: float | None, noise: float, random: np.random.Generator) -> np.ndarray:
    """With a stain or a filter of its own, which may show the fine structures dark or bright."""
    size = len(layers[0])
    axes = [np.arange(size, dtype=float)] * 2
    contrasts = random.choice([-0.5, -0.5, 1]) * random.uniform(0.25, 0.9), *random.uniform((0, -0.02), (0.7, 0.04))
    own_texture = random.uniform(0, 0.04) * smooth_noise(axes, size / random.uniform(40, 150), random)
    scene = 1 + sum(contrast * layer for contrast, layer in zip(contrasts, layers, strict=True)) + own_texture
    y, x = np.ix_(*axes)
    radius = np.hypot(x - size * random.normal(0.5, 0.01), y - size * random.normal(0.5, 0.01)) / size
    light = np.exp(
        random.uniform(0.05, 0.25) * smooth_noise(axes, size / 2.5, random) - random.uniform(0, 4) * radius**2
    )
    seen = random.uniform(50, 150) * scene * light * (1 if stop is None else radius < stop)
    grain = noise * random.standard_normal(seen.shape) * np.sqrt(np.abs(seen) + random.choice([0, 15])) / 5
    return np.clip(ndimage.gaussian_filter(seen, random.uniform(0.5, 1.3)) + grain + random.choice([0, 0, 8]), 0, 255)


def make_picture_pair(
    subject: str = "fundus",
    motion: str = "affine",
    *,
    size: int = 320,
    degrees: float = 8.0,
    shift: float = 0.12,
    field_stop: bool = True,
    overlay: bool = False,
    noise: float = 1.0,
    seed: int = 0,
) -> SamplePair:
    """Two 8-bit pictures of `size` pixels of 1 mm. `shift` is a part of their width. The labels mark fine structures.

    "affine" adds a zoom of up to 15% and a slight strain to the rigid motion.
    """
    require_choice("subject", subject, SUBJECTS)
    require_choice("motion", motion, ("rigid", "affine"))
    random = np.random.default_rng([seed, SUBJECTS.index(subject)])
    canvas = int(_CANVAS * size)
    layers = _layers(subject, canvas, size, random)
    strain = random.uniform(-0.13, 0.15) * np.eye(2) + motions.random_strain(2, random) / 3
    turn = np.array([0, 0, degrees * random.choice([-1, 1])])
    offset = motions.direction(2, random) * shift * size
    transform = motions.linear_motion(turn, offset, strain if motion == "affine" else 0.0)
    stop = random.uniform(0.47, 0.58) if field_stop else None
    marks = _marks(size, random) & overlay

    def centred(array: np.ndarray) -> sitk.Image:
        image = sitk.GetImageFromArray(array)
        image.SetOrigin([-(len(array) - 1) / 2] * 2)
        return image

    grid, pictures, labels = centred(np.zeros((size, size), np.float32)), [], []
    for to_rest in sitk.AffineTransform(2), transform.GetInverse():
        seen = [sitk.GetArrayFromImage(sitk.Resample(centred(layer), grid, to_rest)) for layer in layers]
        pictures.append(centred(np.where(marks, 255, _photograph(seen, stop, noise, random)).astype(np.uint8)))
        labels.append(centred((seen[0] > 0.5).astype(np.uint8)))
    points = random.uniform(-0.45, 0.45, (400, 2)) * size
    partners = motions.move(transform, points)
    shown = np.maximum(np.linalg.norm(points, axis=1), np.linalg.norm(partners, axis=1)) < 0.45 * size
    nowhere = np.empty((0, 2))
    fixed, moving = pictures
    return SamplePair(
        fixed, moving, transform, labels[0], labels[1], points[shown], partners[shown], [], nowhere, nowhere
    )
