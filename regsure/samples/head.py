"""A head: scalp, skull, folded cortex, ventricles, deep nuclei, cerebellum, eyes, sinuses and a lesion.

Positions and radii are (x, y, z) in LPS millimetres from the middle of the head, and roughly an adult's.
"""

import numpy as np

from regsure.samples.anatomy import Anatomy, LabelCanvas, Tissue

_BRAIN = (Tissue.WHITE_MATTER, Tissue.GREY_MATTER, Tissue.CSF, Tissue.NUCLEUS)
_SIDES = (("left", 1), ("right", -1))


def paint_head(spacing: float, dimension: int, random: np.random.Generator) -> Anatomy:
    canvas = LabelCanvas((184, 224, 184), spacing, dimension, random)
    radii = canvas.vary((75, 94, 72), 4)
    # The forehead is narrower than the back of the head.
    depth = canvas.depth((0, 2, 4), radii) + np.float32(0.0002) * canvas.y * np.abs(canvas.x) ** np.float32(1.4)
    canvas.fill(Tissue.MUSCLE, depth > 0)
    _paint_face(canvas, radii)
    canvas.fill(Tissue.FAT, (depth > 2) & (depth < 7) & (canvas.z > -36))
    # The floor of the skull rises towards the face.
    depth = np.minimum(depth, canvas.z + 50 + np.float32(0.3) * np.minimum(canvas.y, 20))
    canvas.fill(Tissue.BONE, depth > 6)
    _paint_cortex(canvas, depth - 12)
    _paint_deep_brain(canvas)
    for name, side in _SIDES:
        eye = canvas.vary((side * 30, 23 - radii[1], -36), 1.5)
        canvas.blob(Tissue.FAT, eye + np.array([0, 7, 0]), (17, 22, 15))
        canvas.blob(Tissue.EYE, eye, (12, 12, 12))
        canvas.mark(f"{name} eye", eye)
    canvas.mark("vertex", (0, 2, 4 + radii[2]))
    canvas.mark("forehead", (0, 2 - radii[1], 4))
    canvas.mark("occiput", (0, 2 + radii[1], 4))
    return canvas.finish(probe=(random.uniform(-14, 14), 21 - radii[1], 4), probe_depth=125)


def _paint_face(canvas: LabelCanvas, radii: np.ndarray) -> None:
    front = -radii[1]
    for tissue, inset in ((Tissue.FAT, 0), (Tissue.MUSCLE, 6)):
        canvas.blob(tissue, (0, 24, -66), (52 - inset, 54 - inset, 60))
        canvas.blob(tissue, (0, front + 58, -46), (59 - inset, 54 - inset, 42))
    canvas.blob(Tissue.MUSCLE, (0, front + 4, -46), (10, 15, 20))
    canvas.mark("nose", (0, front - 11, -46))
    canvas.blob(Tissue.BONE, (0, front + 42, -56), (42, 28, 20))
    canvas.blob(Tissue.AIR, (0, front + 58, -70), (10, 8, 24))
    canvas.blob(Tissue.BONE, (0, 18, -68), (20, 22, 36))
    canvas.blob(Tissue.CSF, (0, 20, -64), (10, 10, 40))
    for _, side in _SIDES:
        canvas.blob(Tissue.AIR, canvas.vary((side * 20, front + 38, -58), 2), canvas.vary((12, 15, 11), 3))
        canvas.blob(Tissue.MUSCLE, (side * (radii[0] - 3), 10, -22), (7, 13, 22))


def _paint_cortex(canvas: LabelCanvas, depth: np.ndarray) -> None:
    # Sulci follow the zero set of a smooth noise, and close up with depth.
    fold = np.abs(canvas.noise(canvas.random.uniform(5.5, 6.5))) * 6 + np.maximum(depth - 15, 0) * np.float32(0.6)
    midline = np.abs(canvas.x - np.float32(0.03) * canvas.y * np.float32(canvas.random.uniform(-1, 1)))
    fold = np.minimum(fold, midline + np.maximum(depth - 30, 0) * np.float32(0.5))
    canvas.fill(Tissue.CSF, depth > 0)
    canvas.fill(Tissue.GREY_MATTER, (depth > 2) & (fold > 0.7))
    canvas.fill(Tissue.WHITE_MATTER, (depth > 5.5) & (fold > 3.0))


def _paint_deep_brain(canvas: LabelCanvas) -> None:
    cerebellum = canvas.vary((0, 46, -30), 2)
    canvas.blob(Tissue.CSF, cerebellum, (48, 33, 22), over=_BRAIN)
    canvas.blob(Tissue.GREY_MATTER, cerebellum, (45, 30, 19), over=_BRAIN)
    canvas.blob(Tissue.WHITE_MATTER, cerebellum - np.array([0, 8, 0]), (28, 13, 8))
    canvas.blob(Tissue.WHITE_MATTER, (0, 14, -32), (13, 12, 26))
    canvas.blob(Tissue.WHITE_MATTER, (0, 20, -64), (5, 5, 34))
    canvas.mark("cerebellum", cerebellum)
    for name, side in _SIDES:
        thalamus, putamen = canvas.vary((side * 11, 9, -2), 1.5), canvas.vary((side * 27, -9, -1), 2)
        canvas.blob(Tissue.NUCLEUS, thalamus, (9, 14, 9), -side * 15)
        canvas.blob(Tissue.NUCLEUS, putamen, (6, 17, 11), -side * 15)
        width = canvas.random.uniform(4, 7.5)
        front, back = canvas.vary((side * 9, -24, 4), 2), canvas.vary((side * 20, 33, 2), 2)
        canvas.blob(Tissue.VENTRICLE, front, (width, 15, 11), side * 25)
        canvas.blob(Tissue.VENTRICLE, (side * 11, 4, 15), (width + 1, 32, 7), -side * 10)
        canvas.blob(Tissue.VENTRICLE, back, (width, 14, 13), -side * 20)
        for part, point in (("thalamus", thalamus), ("putamen", putamen)):
            canvas.mark(f"{name} {part}", point)
        canvas.mark(f"{name} frontal horn", front)
        canvas.mark(f"{name} occipital horn", back)
    canvas.blob(Tissue.VENTRICLE, (0, 3, -3), (2.2, 13, 9))
    lesion = canvas.vary((canvas.random.choice([-28, 28]), -32, 6), 5)
    canvas.blob(Tissue.LESION, lesion, canvas.vary((12, 12, 14), 3), canvas.random.uniform(0, 90), over=_BRAIN)
    canvas.mark("lesion", lesion)
