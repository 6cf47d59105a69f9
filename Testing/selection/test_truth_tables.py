"""A table of true points is read as it is meant, or refused."""

import pytest

from regsure import InputError
from regsure.selection.training.manifest import read_known_pairs


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "image.nii").touch()
        (tmp_path / "truth.csv").write_text(text)
        (tmp_path / "pairs.csv").write_text("fixed,moving,truth\nimage.nii,image.nii,truth.csv\n")
        return read_known_pairs(tmp_path / "pairs.csv")[0]

    return read


def test_decimal_commas(read):
    assert read("fx;fy;mx;my\n1,234;2,5;3;4\n").fixed_points.tolist() == [[1.234, 2.5, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('fx,fy,mx,my\n"1,234",2,3,4\n', "thousands"),
        ("fixed R,fixed A,moving R,moving A\n1,2,3,4\n", "not RAS"),
        ("# CoordinateSystem = RAS\n1,2,3,4\n", "not RAS"),
    ],
)
def test_what_would_be_misread_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
