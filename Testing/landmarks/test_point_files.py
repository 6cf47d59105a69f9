import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from regsure import InputError
from regsure.imaging.points.formats.markups import write_points
from regsure.imaging.points.lists import PointList
from regsure.landmarks.common.ellipsoid_markups import Description
from regsure.landmarks.point_files import read_points
from Testing.support import landmark_files as files

NAN = [np.nan] * 2
POINTS = np.array([[1.5, -2.25, 30.0], [-41.0, 5.5, 6.125], [7.0, 80.5, -9.0]])
TEXTS = [spell(POINTS, "abc") for spell in files.SPELLINGS.values()]
TEXTS += [spell(POINTS, POINTS + 1, "abc") for spell in (files.bigwarp, files.tag, files.transformix)]


@pytest.fixture
def read(tmp_path):
    def read(text, name="points.txt", **options):
        (tmp_path / name).write_bytes(text.encode())
        return read_points(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("text", "positions", "labels"),
    [
        ("1.5 2\n  3   4\n", [[1.5, 2], [3, 4]], ()),
        ("1,5;2\r3;4,5\r", [[1.5, 2], [3, 4.5]], ()),
        ("# x, y\n1, 2\n# skipped, 7, 7\n3, 4\n", [[1, 2], [3, 4]], ()),
        ("#,X,Y\n#1,1,2\n#2,3,4\n", [[1, 2], [3, 4]], ("1", "2")),
        (",X,Y\n1,63,309\n2,77,441\n", [[63, 309], [77, 441]], ("1", "2")),
        ("1,63,309\n2,77,441\n3,9,9\n", [[63, 309], [77, 441], [9, 9]], ("1", "2", "3")),
        ("Y,Name,X\n1,a,2\n", [[2, 1]], ("a",)),
        ("Position X\tPosition Y\tID\n1\t2\t7\n", [[1, 2]], ("7",)),
        ("index,axis-0,axis-1\n0,5,6\n", [[6, 5]], ("0",)),
        ("name,x,y\na,1,2\nb,,\nc,NA,NA\n", [[1, 2], NAN, NAN], ("a", "b", "c")),
        ("Case 12\nPatient,7\n1,2\n3,4\nPlaced on the first scan\n", [[1, 2], [3, 4]], ()),
        ("nan,nan\n1,2\n", [NAN, [1, 2]], ()),
        ("a,1,2\nb\nc,3,4\n", [[1, 2], NAN, [3, 4]], ("a", "b", "c")),
        ("label,l,p,s,defined\na,0,0,0,0\nb,1,2,3,1\n", [[np.nan] * 3, [1, 2, 3]], ("a", "b")),
        ("x_ras,y_ras,z_ras\n1,2,3\n", [[-1, -2, 3]], ()),
        ("# Coordinate system: RAS\n1,2,3\n", [[-1, -2, 3]], ()),
        ("Coordinate system,ras\nx,y,z\n1,2,3\n", [[-1, -2, 3]], ()),
        ("1 2 3\n4 5 6\n# CoordinateSystem=RAS\n", [[-1, -2, 3], [-4, -5, 6]], ()),
        ("x,y,z,space\n1,2,3,RAS\n", [[-1, -2, 3]], ()),
        ("Converted from RAS\nl,p,s\n1,2,3\n", [[1, 2, 3]], ()),
        ("RAS mutant\n# CoordinateSystem = LPS\nx,y\n1,2\n", [[1, 2]], ()),
        (files.fcsv("LPS")(np.array([[np.nan] * 3, [1, 2, 3]]), "ab"), [[np.nan] * 3, [1, 2, 3]], ("a", "b")),
        ("moving x,moving y,fixed x,fixed y\n1,2,3,4\n", [[3, 4]], ()),
        ('"a","false","1","2","3","4"\n"b","true","1","2","Infinity","Infinity"\n', [NAN, NAN], ("a", "b")),
        (
            'MNI Tag Point File\nVolumes = 1;\nPoints = 1 2 3 1 5 6 "a; 5%"\n4 5 6 b;',
            [[-1, -2, 3], [-4, -5, 6]],
            ("a; 5%", "b"),
        ),
    ],
)
def test_tables_as_people_write_them(read, text, positions, labels):
    points = read(text)
    assert np.array_equal(points.positions, positions, equal_nan=True)
    assert points.labels == labels


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("X (µm);Y (µm)\n1;2", "um"),
        ("x [nm],y [nm]\n1,2", "nm"),
        ("index\n1\n4 5", "px"),
        ("1\n4 5", "px"),
        ("name,x,y\n,(µm),(µm)\na,1,2", "um"),
        ("x (micrometres),y (micrometres)\n1,2", "um"),
        ("Position X,Position Y,Position Z,Unit,Category\n1,2,3,µm,Spot", "um"),
        ("Units: nm\n1,2\n", "nm"),
        ("x,y,unit\n1,2,ward 4", None),
        ("Coordinates: voxel\nx,y\n1,2\n", "px"),
        ("4 5", None),
    ],
)
def test_a_stated_unit_is_kept(read, text, unit):
    assert read(text).unit == unit


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("x,y,z\n", "holds no points"),
        ("x,y,z\n1,2,3\n4,5\n", "Line 3 lacks a coordinate"),
        ("x,y\n1,2\n4,5 mm\n", "Line 3 has '5 mm'"),
        ("x;y\n1,234;567\n2,345;678\n", "thousands separator"),
        ('x,y\n"1,234",5.5\n', "thousands separator"),
        ("12,5,13,5\n40,5,7,25\n33,1,9,9\n", "which of its columns"),
        ("1,5 2,5\n3,5 4,5\n", "which of its columns"),
        ("1,7,8\n2,9,9\n4,5,5\n", "a coordinate or the points' numbers"),
        ("n/a,2.5,3\n4.5,5,6\n7.5,8,9\n", "Line 1 does not start with a number"),
        ("1.5,2,3\n#DIV/0!,5,6\n7.5,8,9\n", "Line 2 does not start with a number"),
        ("about 12,2\n4.5,5\n7.5,8\n", "Line 1 has 'about 12'"),
        (",2\n4.5,5\n7.5,8\n", "Line 1 lacks a coordinate"),
        ("1.234,5;2.345,6\n4,5;5\n7,5;8\n", "Line 1 has '1.234,5'"),
        ("1,2,3\n4,5\n", "different columns"),
        ("row,column,value\n10,20,30\n", "do not name the coordinates"),
        ("row,col\n10,20\n", "do not name the coordinates"),
        (",centroid-0,centroid-1\n0,10.5,20\n1,30,40.5\n", "do not name the coordinates"),
        ("Landmarks (RAS)\nx,y,z\n1,2,3\n", "Line 1 mentions RAS"),
        ("x,y,system\n1,2,RAS\n3,4,LPS\n", "both RAS and LPS"),
        ("x,y,unit\n1,2,mm\n3,4,um\n", "one of mm, um, nm or px"),
        (files.fcsv("LPS")(POINTS, "abc").replace(".", ","), "both separators and decimal marks"),
        ("X,Y,Slice\n1,2,1\n3,4,2\n", "'Slice'"),
        ("x,y,x,y\n1,2,3,4\n", "several columns called x"),
        ("x (cm),y (cm)\n1,2\n", "one of mm, um, nm or px"),
        ("x,y\n1e300,2\n", "coordinate beyond"),
        ("point\n3\n1 2\n3 4\n", "announces 3 points and holds 2"),
        ("MNI Tag Point File\nPoints =\n1 2 3\n", "cut short"),
        (files.fcsv("2")(POINTS, "abc"), "coordinate system is '2'"),
        (files.fcsv("0")(POINTS, "abc").replace("CoordinateSystem", ""), "whether it is in RAS or LPS"),
        (files.markups()(POINTS, "abc")[:-9], "damaged"),
        (files.markups(unit="cm")(POINTS, "abc"), "unit is 'cm'"),
        ('{"points": [{"coordinates": {"x": 1, "y": 2, "z": 3}}]}', "JSON of a format that RegSure does not know"),
        ("101,7.5,8\n102,9.5,9\n103,5.5,5\n", "a coordinate or the points' numbers"),
        (files.transformix(POINTS, POINTS, "abc") + "Point\t3\t; InputIndex = [ 1", "Line 4 has no whole InputPoint"),
        ('{"markups": [{}, {}]}', "holds 2 markups"),
        pytest.param('{"markups":' + "[" * 100_000, "damaged", id="deep"),
        pytest.param("1,2\n" * 400_000, "limit of 100000", id="long"),
    ],
)
def test_unclear_files_are_refused_by_name(read, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(text)
    assert "points.txt" in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xyz", "1.5 2 3\n4.5 5 6\n", r"does not know the format \.xyz"),
        ("cap.sfp", "Nz 1.5 2 3\nCz 4.5 5 6\n", r"does not know the format \.sfp"),
        ("control.txt", "1.5 2 3\n4.5 5 6\ninfo\nnumpoints 2\nuseRealRAS 1\n", "Line 5 mentions useRealRAS"),
        ("a.txt", "LM3=2\n1.5 2 3\n4.5 5 6\n", "first lines are of a format"),
        ("a.csv", "Peaks in MNI space\nx,y,z\n1.5,2,3\n4.5,5,6\n", "Line 1 mentions MNI"),
        ("a.csv", "MNI,x,y,z\na,1.5,2,3\nb,4.5,5,6\n", "Line 1 mentions MNI"),
        ("a.csv", "x,y,z\n1.5,2,3\n4.5,5,6\nAll in RAS\n", "Line 4 mentions RAS"),
        ("a.csv", "Coordinate system: scanner\nx,y,z\n1.5,2,3\n4.5,5,6\n", "'scanner', which RegSure does not know"),
        ("a.csv", "x,y,z,space\n1.5,2,3,LPI\n4.5,5,6,LPI\n", "'lpi', which RegSure does not know"),
        ("a.fcsv", "a,1.5,2,3,1,1\nb,4.5,5,6,1,1\n", "whether it is in RAS or LPS"),
    ],
)
def test_an_unknown_coordinate_system_is_asked_for(read, name, text, cause):
    with pytest.raises(InputError, match=f"{cause}.*--moving-coordinates"):
        read(text, name, side="moving")
    written = np.array([[1.5, 2, 3], [4.5, 5, 6]])
    for system, signs in ("LPS", 1), ("RAS", files.FLIP):
        for points in read(text, name, coordinates=system), read(f"# CoordinateSystem = {system}\n{text}", name):
            assert np.array_equal(points.positions[points.placed], written * signs)


def test_the_users_coordinates_apply_only_where_the_file_states_none(read):
    assert read("x,y,z\n1,2,3\n", coordinates="RAS").positions.tolist() == [[-1, -2, 3]]
    assert read("l,p,s\n1,2,3\n", coordinates="RAS").positions.tolist() == [[1, 2, 3]]
    assert read("Lip and air, ALS study\nSystem: Siemens\nx,y,z\n1,2,3\n").positions.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ('x,y\n"1,234",56\n', [[1234, 56]], [[1.234, 56]]),
        ("x\ty\n1,234\t-2,500\n", [[1234, -2500]], [[1.234, -2.5]]),
        ("x;y\n1.234;5\n56;7\n", [[1.234, 5], [56, 7]], [[1234, 5], [56, 7]]),
        ("x\ty\n1.234\t5\n567\t7\n", [[1.234, 5], [567, 7]], [[1234, 5], [567, 7]]),
        ("x;y\n1.234,5;7,5\n", None, [[1234.5, 7.5]]),
        ('x,y\n"1,234.5",7.5\n', [[1234.5, 7.5]], None),
    ],
)
def test_a_number_that_may_be_grouped_needs_the_decimal_mark(read, text, with_point, with_comma):
    with pytest.raises(InputError, match=r"ine 2.*--decimal-mark"):
        read(text)
    for mark, expected in ("point", with_point), ("comma", with_comma):
        if expected is None:
            with pytest.raises(InputError, match=f"with a decimal {mark}"):
                read(text, decimal_mark=mark)
        else:
            assert read(text, decimal_mark=mark).positions.tolist() == expected


@given(
    arrays(float, (4, 3), elements=st.floats(-3000, 3000)),
    st.sampled_from([("\t", "."), (";", "."), (";", ","), (",", "."), (" ", ".")]),
)
def test_three_decimals_as_programs_write_them_are_read(read, positions, style):
    separator, mark = style
    rows = [[f"{value:.3f}".replace(".", mark) for value in row] for row in positions]
    assert np.allclose(read(files.lines(["xyz", *rows], separator)).positions, positions, rtol=0, atol=1e-3)


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_the_format_is_told_from_the_content(read, text):
    assert np.allclose(read(text).in_unit("mm").positions[:3], POINTS)


@settings(max_examples=300)
@given(
    text=st.sampled_from(TEXTS),
    edits=st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 12),
            st.sampled_from(
                ['"', "\n", ",", ";", "#", "null", "[]", "{}", "1e999", "NaN", "\\ud800", "\0", "²", "true"]
            )
            | st.text(max_size=3),
        ),
        max_size=4,
    ),
)
def test_a_damaged_file_is_read_or_refused(read, text, edits):
    for place, length, insert in edits:
        start = int(place * len(text))
        text = text[:start] + insert + text[start + length :]
    try:
        points = read(text)
    except InputError:
        return
    assert not np.isinf(points.positions).any()
    assert len(points.labels) in (0, len(points.positions))
    assert "".join(points.labels).encode().decode() == "".join(points.labels)


@given(arrays(float, (3, 3), elements=st.floats(-1e9, 1e9)), st.tuples(*[st.text(min_size=1)] * 3))
def test_written_points_come_back(tmp_path, positions, labels):
    positions[1] = np.nan
    write_points(tmp_path / "a.mrk.json", PointList(positions, labels), "nm")
    points = read_points(tmp_path / "a.mrk.json")
    assert np.array_equal(points.positions, positions, equal_nan=True)
    assert (points.labels, points.unit) == (labels, "nm")


@pytest.mark.parametrize(
    ("release", "centers", "radii"),
    [
        (
            "0.1.0",
            [(224.71565, -152.51187, -25.87499), (157.57426, -177.862, 43.32063)],
            [(1.382947, 1.154959, 0.6060677), (1.120801, 1.046057, 0.5940688)],
        ),
        (
            "0.2.0",
            [(-17.95002, -10.04207, -36.82513), (21.75368, 21.39066, 35.91826)],
            [(0.8683182, 0.8219601, 0.8022751), (0.8623863, 0.8265917, 0.7919683)],
        ),
    ],
)
def test_ellipsoids_that_a_release_wrote_open(release, centers, radii):
    path = Path(__file__).parents[1] / f"stored/landmarks/ellipsoids-{release}.mrk.json"
    assert np.allclose(read_points(path).positions, centers)
    stored = json.loads(path.read_text())["markups"][0]["controlPoints"]
    assert np.allclose([Description.parse(point["description"]).radii for point in stored], radii)


def test_the_first_description_format_stays_readable_and_a_newer_one_is_refused():
    text = "RegSure ellipsoid v1: radii 2.5 1.25 1e-05 mm; 95% position; tolerance 2"
    assert Description.parse(text) == Description((2.5, 1.25, 1e-5), "mm", 0.95, "position", 2)
    assert str(Description.parse(text)) == text
    assert Description.parse("the tip of the nose") is None
    assert Description.parse(text.replace("2.5", "nan")) is None
    with pytest.raises(InputError, match="newer RegSure"):
        Description.parse(text.replace("v1", "v2"))
