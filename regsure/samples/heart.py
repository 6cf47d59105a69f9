"""A heart in its chest: four chambers, valves, great vessels, lungs, ribs, spine and liver.

The slice z = 0 is a four-chamber view. Positions and radii are (x, y, z) in LPS millimetres, and roughly an adult's.
"""

import numpy as np

from regsure.samples.anatomy import Anatomy, LabelCanvas, Tissue


def paint_heart(spacing: float, dimension: int, random: np.random.Generator) -> Anatomy:
    canvas = LabelCanvas((272, 220, 144), spacing, dimension, random)
    radii = canvas.vary((124, 99, 330), 4)
    _paint_chest(canvas, radii)
    apex = _paint_chambers(canvas, front=-radii[1])
    return canvas.finish(probe=(apex[0] - 12, 9 - radii[1], 0), probe_depth=165)


def _paint_chest(canvas: LabelCanvas, radii: np.ndarray) -> None:
    depth = canvas.depth((0, 0, -20), radii)
    fat = canvas.random.uniform(4, 8)
    canvas.fill(Tissue.FAT, depth > 0)
    canvas.fill(Tissue.MUSCLE, depth > fat)
    canvas.fill(Tissue.LUNG, depth > fat + 12)
    canvas.fill(Tissue.VESSEL, (depth > fat + 18) & (np.abs(canvas.noise(10)) + np.abs(canvas.noise(12)) < 0.26))
    # Ribs slope down towards the front, where they turn into cartilage.
    ribs = np.cos((canvas.z - np.float32(0.4) * canvas.y + np.float32(canvas.random.uniform(0, 24))) / 3.8) > 0.25
    canvas.fill(Tissue.BONE, ribs & (np.abs(depth - fat - 7) < 3.5) & (canvas.y > -62))
    canvas.blob(Tissue.LIVER, canvas.vary((-36, 0, -76), 5), (80, 76, 52), over=(Tissue.LUNG, Tissue.VESSEL))
    canvas.blob(Tissue.FAT, (2, 10, 0), (25, 80, 200), over=(Tissue.LUNG, Tissue.VESSEL))
    canvas.blob(Tissue.BONE, (-14, 11 - radii[1], 50), (13, 4.5, 42))
    spine = np.array([0, radii[1] - 33, 0])
    canvas.blob(Tissue.MUSCLE, spine + np.array([0, 13, 0]), (34, 16, 300))
    for level in canvas.random.uniform(-5, 5) + np.arange(-72, 73, 24):
        canvas.blob(Tissue.BONE, spine + np.array([0, 0, level]), (17, 14, 12))
        canvas.blob(Tissue.BONE, spine + np.array([0, 18, level]), (9, 11, 8))
    canvas.blob(Tissue.CSF, spine + np.array([0, 15, 0]), (5, 5, 300))
    aorta = canvas.vary((29, radii[1] - 44, 0), 2)
    canvas.blob(Tissue.MUSCLE, aorta, (12.5, 12.5, 300))
    canvas.blob(Tissue.VESSEL, aorta, (10.5, 10.5, 300))
    canvas.mark("vertebra", spine)
    canvas.mark("descending aorta", aorta)


def _paint_chambers(canvas: LabelCanvas, front: float) -> np.ndarray:
    """Returns the apex."""
    turn = canvas.random.uniform(18, 36)
    size = canvas.random.uniform(0.96, 1.12)
    cos, sin = np.cos(np.radians(turn)), np.sin(np.radians(turn))
    axes = size * np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    apex = np.array([canvas.random.uniform(28, 38), front + 25, 0])

    def place(across: float, down: float, up: float = 0) -> np.ndarray:
        """A point by its distance from the apex along the long axis, and from that axis."""
        return apex + axes @ (across, down, up)

    wall = canvas.random.uniform(7, 12)
    chambers = [  # The tissue, centre, inner radii and wall thickness of each.
        (Tissue.ATRIUM, place(-38, 92, -2), canvas.vary((18, 20, 21), 3), 3.0),
        (Tissue.ATRIUM, place(2, 99, 4), canvas.vary((19, 20, 20), 3), 3.0),
        (Tissue.RIGHT_VENTRICLE, place(-27, 48), canvas.vary((25, 31, 30), 3), 4.0),
        (Tissue.LEFT_VENTRICLE, place(0, 47), np.array([*canvas.vary((22,), 4), 47 - wall, 23]), wall),
    ]
    for _, center, radii, thickness in chambers:
        canvas.blob(Tissue.FAT, center, size * (radii + thickness + 4), turn)
    for tissue, center, radii, thickness in chambers:
        canvas.blob(Tissue.MYOCARDIUM, center, size * (radii + thickness), turn)
        canvas.blob(tissue, center, size * radii, turn)
    # The mitral valve is a thin leaflet, where the other walls of the left ventricle are thick.
    canvas.blob(Tissue.ATRIUM, place(2, 96, 2), size * np.array([16, 14, 16]), turn)
    canvas.blob(Tissue.LEFT_VENTRICLE, place(1, 70), size * np.array([15, 10, 15]), turn)
    root = place(-14, 76, 38)
    for tissue, radius in ((Tissue.MUSCLE, 15), (Tissue.VESSEL, 13)):
        canvas.blob(tissue, root + np.array([0, 0, 14]), (radius, radius, radius + 28))
    points = {
        "lateral papillary muscle": place(14, 42, 4),
        "medial papillary muscle": place(-6, 44, -16),
    }
    for center in points.values():
        canvas.blob(Tissue.MYOCARDIUM, center, (5, 11, 6), turn)
    points |= {
        "apex": apex,
        "mitral valve": place(1, 81),
        "tricuspid valve": place(-36, 76),
        "aortic root": root,
        "inferior wall": place(0, 47, -23 - wall / 2),
        "right ventricle": place(-40, 48),
        "right atrium": chambers[0][1],
        "left atrium": chambers[1][1],
    }
    for name, point in points.items():
        canvas.mark(name, point)
    return apex
