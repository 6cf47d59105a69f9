"""The same points as different tools and people write them. Each spelling takes LPS points and their labels."""

import json

import numpy as np

FLIP = np.array([-1, -1, 1])


def lines(rows, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


def plain(points, labels):
    return lines([("label", *"xyz"[: points.shape[1]]), *((n, *p) for n, p in zip(labels, points, strict=True))])


def fcsv(system, unplaced=()):
    def spell(points, labels):
        points = points * (FLIP if system in ("RAS", "0") else 1)
        rows = [
            (
                row + 1,
                *(point * (row not in unplaced)),
                0,
                0,
                0,
                1,
                1,
                1,
                0,
                label,
                "",
                "",
                0 if row in unplaced else 2,
                0,
            )
            for row, (point, label) in enumerate(zip(points, labels, strict=True))
        ]
        return (
            f"# Markups fiducial file version = 4.11\n# CoordinateSystem = {system}\n"
            "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n" + lines(rows)
        )

    return spell


def markups(system="LPS", unit="mm", statuses=None):
    def spell(points, labels):
        points = points * (FLIP if system == "RAS" else 1) * (1 if unit == "mm" else 1000)
        control_points = [{"label": n, "position": p} for n, p in zip(labels, points.tolist(), strict=True)]
        for row, status in (statuses or {}).items():
            control_points[row] |= {"position": [0, 0, 0], "positionStatus": status}
        markup = {"type": "Fiducial", "coordinateSystem": system, "coordinateUnits": unit}
        return json.dumps({"markups": [markup | {"controlPoints": control_points}]})

    return spell


def european(points, labels):
    rows = [
        (n + 1, label, *(str(v).replace(".", ",") for v in p))
        for n, (label, p) in enumerate(zip(labels, points, strict=True))
    ]
    rows = [("Landmarks of case 12", "", "", "", ""), ("",) * 5, ("Nr", "Name", "X [mm]", "Y [mm]", "Z [mm]"), *rows]
    return "\N{BYTE ORDER MARK}" + lines([*rows[:5], ("",) * 5, *rows[5:], ("",) * 5], ";", "\r\n")


def slicer_3(points, labels):
    header = "# Fiducial List file a.fcsv\n# numPoints = 9\n# color = 0.4,1,1\n# columns = label,x,y,z,sel,vis\n"
    return header + lines((n, *p, 1, 1) for n, p in zip(labels, points * FLIP, strict=True))


def slicer_table(points, labels):
    rows = ((n, *p, 1, 1, "") for n, p in zip(labels, points * FLIP, strict=True))
    return lines([("label", "r", "a", "s", "defined", "selected", "description"), *rows])


def imagej(points, labels):
    rows = [(n + 1, "scan.tif", 0, 93, *p, 1) for n, p in enumerate(points)]
    header = (" ", "Label", "Area", "Mean", *"XYZ"[: points.shape[1]], "Slice")
    return lines([header, *rows, (len(rows) + 1, "Mean", 0, 93, *points.mean(axis=0), 1)])


def bigwarp(fixed, moving, labels):
    rows = ((n, "true", *m, *f) for n, f, m in zip(labels, fixed, moving, strict=True))
    return lines([f'"{cell}"' for cell in row] for row in rows)


def tag(fixed, moving, labels):
    rows = (("", *f, *m, f'"{n}"') for n, f, m in zip(labels, fixed * FLIP, moving * FLIP, strict=True))
    return "MNI Tag Point File\nVolumes = 2;\n% A comment; 3 4\n\nPoints =\n" + lines(rows, " ").rstrip() + ";"


def transformix(fixed, moving, labels):
    def field(name, values):
        return f"; {name} = [ {' '.join(map(str, values))} ]"

    def fields(one, other):
        named = {"InputIndex": one.astype(int), "InputPoint": one, "OutputIndexFixed": other.astype(int)}
        named |= {"OutputPoint": other, "Deformation": other - one}
        return [field(name, values) for name, values in named.items()]

    return lines((("Point", n, *fields(*pair)) for n, pair in enumerate(zip(fixed, moving, strict=True))), "\t")


# By file name.
SPELLINGS = {
    "ras.fcsv": fcsv("RAS"),
    "lps.fcsv": fcsv("LPS"),
    "0.fcsv": fcsv("0"),
    "1.fcsv": fcsv("1"),
    "slicer3.fcsv": slicer_3,
    "ras.mrk.json": markups("RAS"),
    "um.mrk.json": markups(unit="um"),
    "coded um.mrk.json": markups(unit=["um", "UCUM", "micrometer"]),
    "européen.csv": european,
    "table.csv": slicer_table,
    "imagej.csv": imagej,
    "index.tsv": lambda points, labels: "My points\n\n" + lines(((n, *p) for n, p in enumerate(points)), "\t"),
    "footnote.csv": lambda points, labels: lines(
        [("", *"xyz"), *((n, *p) for n, p in enumerate(points)), ("Placed on T1",)]
    ),
    "elastix.txt": lambda points, labels: f"point\n{len(points)}\n" + lines(points, " "),
}
