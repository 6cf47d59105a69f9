from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from regsure import InputError
from regsure.jobs.batching.manifest import folder_names, read_manifest
from regsure.jobs.job import JOB_NAMES, job_class, job_from_request
from regsure.jobs.register import RegisterJob
from regsure.jobs.settings import settings_of


@pytest.fixture
def read(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in "a.nii", "scans/b é.nii":
        (tmp_path / name).touch()

    def read(text):
        (tmp_path / "cohort.csv").write_text(text, encoding="utf-8", newline="")
        return read_manifest(tmp_path / "cohort.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "name,fixed,moving,model,tolerance_mm,modalities\n007,a.nii,scans/b é.nii,affine,2.5,CT;MR",
        "\ufeffName;Fixed;Moving;Model;Tolerance (mm);Modalities\r\n"
        "007;a.nii;scans\\b é.nii;Affine;2,5;ct mr\r\n;;;\r\n",
        "Our cohort, 2026\n\n\tNAME\tjob\tmoving\tfixed\t--tolerance-mm\tmodel\tmodalities\tnotes\t#age\tinput\n"
        '0\t007\tRegister\t scans/b é.nii \t./a.nii\t2.50\tAFFINE\t"CT, MR"\tmoved\t61\tNA\n# s2 withdrew\n',
    ],
)
def test_manifest_as_spreadsheets_save_it(tmp_path, read, text):
    (entry,) = read(text)
    assert (entry.name, entry.folder) == ("007", "007")
    assert entry.job == RegisterJob(
        fixed=tmp_path / "a.nii",
        moving=tmp_path / "scans/b é.nii",
        model="affine",
        tolerance_mm=2.5,
        modalities=("CT", "MR"),
    )


def test_copied_path_and_series_from_pandas(tmp_path, read):
    (entry,) = read('fixed,moving,fixed_series,moving_series\n"""scans\\b é.nii""",a.nii,5.0,5.10\n')
    assert (entry.job.fixed, entry.job.fixed_series) == (tmp_path / "scans/b é.nii", "5")
    assert entry.job.moving_series == "5.10"


def test_every_bad_row_is_named_at_once(read):
    rows = [
        ("a,,a.nii,a.nii", None),
        ("b,,a.nii,gone.nii", "no file"),
        ("c,,a.nii,", "'moving' is missing"),
        ("a,,a.nii,a.nii", "also on line 2"),
        ("d,align,a.nii,a.nii", "Unknown job"),
        ("e,,a.nii,a.nii,bendy", "Unknown model"),
        ("f,,a.nii,a.nii,,1.5", "whole number"),
        ("g,,a.nii,a.nii,,,a.nii", "no option 'input'"),
        ("h,,a.nii,a.nii,,,,stray", "no column heading"),
    ]
    with pytest.raises(InputError) as caught:
        read("name,job,fixed,moving,model,seed,input\n" + "\n".join(row for row, _ in rows))
    for line, (message, (_, cause)) in enumerate(zip(str(caught.value).splitlines()[1:], rows[1:], strict=True), 3):
        assert f"line {line}:" in message
        assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("fixed,moving,modle\na.nii,a.nii,affine", "Did you mean 'model'"),
        ("fixed,moving,Fixed\n", "twice"),
        ("a.nii,a.nii", "no header"),
        ("", "no header"),
        ("fixed,moving\n", "0 rows"),
    ],
)
def test_bad_header(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_list_of_numbers_with_a_decimal_comma():
    setting = settings_of(job_class("sequence"))["spacing"]
    assert {setting.convert(text) for text in ("0,5;2", "0,5 2", "0.5,2", "0.5, 2")} == {(0.5, 2.0)}
    with pytest.raises(InputError, match="one number or two"):
        setting.convert("1,5")


@pytest.mark.parametrize(
    ("name", "text", "choice"),
    [("fill", "-1,024", "-1024 or -1.024"), ("anchor", "1,000", "1000 or 1"), ("anchor", "2.000", "2000 or 2")],
)
def test_a_number_that_may_have_a_thousands_separator_is_refused(name, text, choice):
    settings = settings_of(job_class("sequence"))
    with pytest.raises(InputError, match=rf"Write {choice}\.$"):
        settings[name].convert(text)
    assert [settings["fill"].convert(clear) for clear in ("0,125", "1,25", "1.125")] == [0.125, 1.25, 1.125]


NAMES = st.text("aAé\u0301./\\ :~-\0=", min_size=1, max_size=4) | st.sampled_from(["CON", "Index.html", "字" * 300])


@given(st.lists(NAMES, unique=True, min_size=1))
def test_folders_are_distinct_and_stay_inside(names):
    folders = folder_names(names)
    assert len({folder.casefold() for folder in folders}) == len(names)
    for folder in folders:
        assert folder[0] not in ".- "
        assert folder.casefold() not in ("con", "index.html")
        assert set(folder).isdisjoint("/\\:\0")
        assert len(folder.encode()) < 255


CELLS = st.sampled_from(["", "a.nii", "-1", "1e999", "1;2", "~nobody", "\0", '"', "x" * 300, "off", "sequence", ";"])


@given(st.sampled_from(sorted(settings_of(RegisterJob))), st.lists(CELLS, min_size=1, max_size=3))
def test_any_cell_is_read_or_refused(read, column, cells):
    with suppress(InputError):
        (entry,) = read(f"fixed,moving,{column},job\na.nii,a.nii,{','.join(cells)}")
        assert job_from_request(entry.job.request()) == entry.job


@pytest.mark.parametrize("name", JOB_NAMES)
def test_every_job_explains_its_settings(name):
    assert job_class(name).name == name
    assert all(setting.help.endswith(".") for setting in settings_of(job_class(name)).values())
