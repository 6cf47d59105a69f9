"""The reviewer's record: from the command, in a report, and on a cohort's page."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import regsure as api
from regsure.errors import InputError
from regsure.jobs.batch import run_batch
from regsure.report.batch_summary import RowResult, write_summary
from regsure.report.review import COLUMNS, ReviewRecord, read_review, read_review_table, review_from
from regsure.samples import make_pair
from regsure.tables import write_table
from Testing.support.browser import HOSTILE, download, opened
from Testing.support.cohorts import read_summary, write_cohort
from Testing.support.command import regsure
from Testing.support.image_files import write_dicom

STORED = Path(__file__).parents[1] / "stored" / "review-1"
RESULT, TIME = "r0123456789abcdef", "2026-01-02T03:04:05.000+00:00"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    manifest, _ = write_cohort(folder, 3)
    manifest.write_text(manifest.read_text().replace("s0-moving.nrrd,fast,yes", "s0-moving.nrrd,fast,no"))
    run_batch(manifest, folder / "out", workers=1)
    return folder


@pytest.fixture
def cohort(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def decisions(page):
    return page.evaluate("Object.fromEntries(rows.map((row) => [row.name, row.review.decision]))")


def test_cohort_is_reviewed_by_keyboard_and_a_rerun_keeps_unchanged_rows(browser, cohort):
    out = cohort / "out"
    first, second, third = (row["name"] for row in read_summary(out))
    with opened(browser, out / "index.html") as page:
        page.keyboard.type("1n")
        page.keyboard.insert_text(HOSTILE)
        page.keyboard.type(" a\narak")  # The first letter goes into the note.
        page.keyboard.type("ju")
        page.reload()
        assert decisions(page) == {first: "accepted", second: "rejected", third: ""}
        assert page.inner_text("#counter") == "1 accepted, 1 rejected, 1 to review"
        download(page, lambda: page.keyboard.press("e"), out / "review.csv")
        with (out / "review.csv").open(encoding="utf-8-sig", newline="") as file:
            exported = [(row["name"], row["decision"], row["level"], row["note"]) for row in csv.DictReader(file)]
        assert exported[:2] == [(first, "accepted", "1", f"'{HOSTILE} a"), (second, "rejected", "", "")]

        manifest = cohort / "cohort.csv"
        manifest.write_text(manifest.read_text().replace(f"{second}-moving.nrrd,fast", f"{second}-moving.nrrd,"))
        run_batch(manifest, out, workers=1)
        page.reload()
        kept = {first: "accepted", second: "", third: ""}
        assert decisions(page) == kept
    assert {row["name"]: row["decision"] for row in read_summary(out)} == kept
    with opened(browser, out / "index.html") as page:  # As on another computer.
        assert decisions(page) == kept
        assert page.locator("tr:has([aria-pressed=true]) textarea").input_value() == f"{HOSTILE} a"


def test_keyboard_crosses_pages_and_passes_over_rows_without_a_result(browser, tmp_path):
    rows = [RowResult(f"{HOSTILE}{n}", "f", "register", "check", result=f"r{n:016x}") for n in range(101)]
    write_summary(tmp_path, tmp_path / "cohort.csv", [RowResult("broken", "f", "register", "error"), *rows])
    with opened(browser, tmp_path / "index.html") as page:
        page.keyboard.press("a")
        page.locator("#rows tr").last.locator("td").nth(2).click()
        page.keyboard.type("ar")
        assert page.inner_text("#position") == "101 to 102 of 102"
        assert page.inner_text("tr.current b") == f"{HOSTILE}100"
        page.check("[name=open]")
        assert page.inner_text("#position") == "1 to 99 of 99"


def test_review_from_the_command_is_in_the_report_and_the_summary(browser, cohort):
    folder = cohort / "out" / "s0"
    assert regsure("review", folder, "rejected").exit_code == 0
    assert regsure("review", folder, "Accepted", "--level", 1, "--note", HOSTILE, "--reviewer", "R1").exit_code == 0
    assert [entry["decision"] for entry in json.loads((folder / "review.json").read_text())] == ["rejected", "accepted"]
    assert run_batch(cohort / "cohort.csv", cohort / "out", workers=1)[0].review.note == HOSTILE
    with opened(browser, folder / "report.html") as page:
        assert page.inner_text("#decision") == "Accepted by R1"
        assert page.input_value("[name=note]") == HOSTILE
        page.select_option("[name=level]", "4")
        page.fill("[name=identity]", HOSTILE)
        saved = download(page, lambda: page.click("[name=save]"), cohort / "saved.html")
        assert page.evaluate("JSON.stringify(localStorage)").count("onerror") == 1  # The note, and not the patient.
    with opened(browser, saved) as page:
        page.emulate_media(media="print")
        printed = page.inner_text("#review")
        assert "Rejected" in printed
        assert "4: Not usable" in printed
        assert printed.count(HOSTILE) == 2

    assert regsure("register", cohort / "s1-fixed.nrrd", cohort / "s1-moving.nrrd", "-o", folder).exit_code == 0
    assert read_review(folder) is None
    assert len(json.loads((folder / "review.json").read_text())) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"level": 4}, "not usable"), ({"level": 7}, "from 0 to 4"), ({"identity": True}, "Neither image")],
)
def test_impossible_review_is_refused(cohort, options, cause):
    with pytest.raises(InputError, match=cause):
        api.review(cohort / "out" / "s0", "accepted", **options)
    assert not (cohort / "out" / "s0" / "review.json").exists()


def test_patient_is_named_only_on_request(tmp_path):
    pair = make_pair(spacing=6)
    for side in "fixed", "moving":
        write_dicom(getattr(pair, side), tmp_path / side, modality="MR", PatientID="P-17", description=f"{side} scan")
    folder = tmp_path / "out"
    assert regsure("register", tmp_path / "fixed", tmp_path / "moving", "--effort", "fast", "-o", folder).exit_code == 0
    for flags in (), ("--identity",):
        assert regsure("review", folder, "accepted", *flags).exit_code == 0
        assert ("P-17" in (folder / "report.html").read_text(encoding="utf-8")) == bool(flags)
    assert "moving scan" in read_review(folder).identity.splitlines()[1]


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"])).map(str.strip), st.sampled_from([None, 0, 3]))
def test_table_gives_back_what_was_typed(tmp_path, note, level):
    write_table(tmp_path / "t.csv", COLUMNS, [("a", "rejected", level, f"-{note}", "R1", TIME, RESULT, 1)])
    assert read_review_table(tmp_path / "t.csv") == {
        RESULT: ReviewRecord("rejected", level, f"-{note}", "R1", "", TIME)
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"Result;Decision\n{RESULT};maybe", "Line 2.*maybe"),
        (f"result,decision,level\n{RESULT},accept,1.5", "Line 2.*from 0 to 4"),
        (f"result,decision,format\n{RESULT},accepted,2", "newer RegSure"),
        ("name,result,decision\na,,accepted", "belongs to no row"),
        ("name,decision\na,accepted", "lacks the columns"),
    ],
)
def test_unclear_table_names_its_cause(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_review_table(tmp_path / "t.csv")


def test_first_format_opens():
    expected = ReviewRecord("accepted", 1, "Good at the tumour", "R1", "", TIME)
    assert review_from(json.loads((STORED / "review.json").read_text())[0]) == expected
    assert read_review_table(STORED / "review.csv") == {RESULT: expected}
