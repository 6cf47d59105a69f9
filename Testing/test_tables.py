import csv
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from regsure import InputError
from regsure.tables import MAX_TEXT_BYTES, parse_number, parse_table, read_table, write_table


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2.5\n3.5,4\n",
        "1,5;-2,5\r\n3,5;4\r\n",
        "1,5\t-2,5\r3,5\t4",
        "\n\n1.5, -2.5,,\n,,,\n 3.5 , 4\n",
        '"1,5","-2,5"\n"3,5",4',
        "1.5   \N{MINUS SIGN}2.5\n  3.5 4e0",
        "sep=;\n1,5;-2,5\n3,5;4",
    ],
)
def test_ways_of_saving_give_the_same_numbers(text):
    assert [list(map(parse_number, row.cells)) for row in parse_table(text).rows] == [[1.5, -2.5], [3.5, 4]]


def test_headings_decide_between_separators():
    table = parse_table("Name,Modalities\na,CT;MR\nb,CT;US\n", columns={"name", "modalities"})
    assert table.rows[2] == (3, ["b", "CT;US"])


@pytest.mark.parametrize("cell", ["", "nan", "inf", "1e999", "1,234.5", "1_000", "3 mm"])
def test_what_is_no_number(cell):
    assert parse_number(cell) is None


def test_other_encodings_and_huge_files_are_refused(tmp_path):
    (path := tmp_path / "table.csv").write_text("é,b", encoding="utf-16")
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_table(path)
    with path.open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        read_table(path)


@given(st.text(' =+-@\t\n\r",;aé1', max_size=8), st.floats(allow_nan=False))
def test_text_never_becomes_a_formula_and_numbers_stay_numbers(tmp_path, text, number):
    write_table(tmp_path / "out.csv", ["text", "number"], [[text, number]])
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        _, (found_text, found_number) = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert found_text in (text, f"'{text}")
    assert not found_text.lstrip().startswith(tuple("=+-@"))
    assert found_number == number


@given(st.text("\"',;|\t \r\n\0#sep=a1", max_size=40))
def test_any_text_is_split_or_refused(text):
    with suppress(InputError):
        assert all(row.cells[-1] for row in parse_table(text).rows)
