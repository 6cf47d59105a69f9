"""A block of folded cortex around a tumour, as ultrasound sees it during surgery."""

import numpy as np

from regsure.samples.anatomy import Anatomy, LabelCanvas, Tissue


def paint_cortex(spacing: float, dimension: int, random: np.random.Generator) -> tuple[Anatomy, np.ndarray]:
    """The block, and on the grid of its labels the middle surfaces of its sulci."""
    canvas = LabelCanvas((84, 84, 84) if dimension == 3 else (160, 160, 160), spacing, dimension, random)
    field = canvas.noise(random.uniform(8, 13)) + np.float32(0.12) * canvas.noise(4)
    slope = np.sqrt(sum(np.gradient(field, spacing, axis=-1 - axis) ** 2 for axis in range(dimension)))
    # Sulci follow the zero set of the field, and end where a second one says that the white matter is deep.
    depth = np.maximum(canvas.noise(random.uniform(14, 24)) - np.float32(random.uniform(0, 0.8)), 0) * 14
    distance = np.hypot(field / (slope + np.float32(0.02)), depth)
    gap = np.float32(random.uniform(0.45, 1.0)) * np.exp(np.float32(0.35) * canvas.noise(10))
    canvas.labels[:] = Tissue.WHITE_MATTER
    canvas.fill(Tissue.GREY_MATTER, distance < gap + np.float32(random.uniform(2.2, 3.6)))
    canvas.fill(Tissue.CSF, distance < gap)
    if random.random() < 0.5:  # Vessels that a contrast agent makes as bright as fat.
        canvas.fill(Tissue.FAT, (distance < gap + np.float32(0.3)) & (canvas.noise(5) > random.uniform(0, 1.2)))
    sulci = distance < np.float32(1.4 * spacing)
    for tissue, radii in (Tissue.LESION, (17, 17, 17)), (Tissue.VENTRICLE, (9, 28, 12)):
        center = canvas.vary((0, 0, 0), 26) * (1, 1, 1 if dimension == 3 else 0)
        canvas.blob(tissue, center, canvas.vary(radii, 5), random.uniform(0, 180))
    anatomy = canvas.finish(probe=(0, -canvas.extent[1] / 2 - 14, 0), probe_depth=canvas.extent[1] + 10)
    sulci &= (canvas.labels != Tissue.LESION) & (canvas.labels != Tissue.VENTRICLE)
    return anatomy, sulci
