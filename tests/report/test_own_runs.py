"""Reports of our own runs, and the overview of a sweep."""

import json
import shutil

import pytest
from attrs import evolve

from fhbuild.report.glossary import MEANINGS
from fhbuild.report.publish import overview
from fhbuild.store.files import write_json
from fhbuild.store.scores import read_candidate
from tests import tiny
from tests.conftest import Project
from tests.report.pages import Page, assert_links_resolve, stored_sweep

DENIED = "The model called http_request, and was denied"


def pages_of(project):
    paths = [*project.folder.glob("runs/*/report/**/*.*"), *project.folder.glob("runs/overview/**/*.*")]
    return {path.relative_to(project.folder): path.read_text() for path in paths}


def copy_of(alignment, folder):
    shutil.copytree(alignment.folder, folder, ignore=shutil.ignore_patterns(".state", "report", "overview"))
    return Project(folder)


def test_a_sweep_shows_the_gap_and_its_cause(alignment):
    page = Page(alignment.folder / "runs/overview/index.html")
    assert page.row("harness", "my-harness 1")[1].startswith("100.0% · 3/3")
    assert page.row("harness", "my-harness-strict")[1].startswith("33.3% · 1/3")
    assert "tool removed: http_request" in page.text and "on_error: continue → stop" in page.text
    for task in ("starter/close-ticket", "starter/query-inventory"):
        assert page.row("harness", task)[1:] == ["1/1 → 0/1", f"Side by side · {DENIED}"]
    assert page.rows["verdicts"][1][2].startswith("Not distinguishable · 0 wins, 2 losses · p 0.50")
    assert page.rows["verdicts"][1][4] == "Unmatched · same conditions"


def test_a_run_alone_shows_its_denied_calls(alignment):
    page = Page(alignment.strict / "report/index.html")
    assert page.row("tasks", "starter/close-ticket")[1] == f"failure · {DENIED}"
    assert "Tools on the wire are as declared" in page.text and "What changed" not in page.text
    assert DENIED in list(Page(alignment.strict / "report/trials/starter-close-ticket.html").steps.values())[-1]
    assert "denied" not in Page(alignment.permissive / "report/index.html").text


def test_a_rehearsal_says_so_everywhere_and_stays_apart_from_the_baselines(alignment, tmp_path):
    assert all(
        "Rehearsal, no model" in text
        for path, text in pages_of(alignment).items()
        if path.suffix in (".html", ".md", ".svg")
    )
    project = copy_of(alignment, tmp_path / "copy")
    project.run("report", "harness=my-harness-strict", "tasks=alignment", "control=my-harness", "display_rank=true")
    page = Page(project.folder / "runs" / alignment.strict.name / "report/index.html")
    assert len(page.rows["comparison"]) == 13 and "Not compared with this run" in page.text
    assert "point candidate" not in page.path.read_text() and "Provisional" not in page.text
    assert "tool removed: http_request" in page.text and "Unmatched" in page.text
    assert page.row("control", "starter/close-ticket")[2] == f"Side by side · {DENIED}"


def test_a_rebuild_elsewhere_gives_the_same_bytes_and_no_machine_path(alignment, tmp_path):
    project = copy_of(alignment, tmp_path / "é #2")
    project.run("report", *alignment.words, env={"PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo"})
    assert pages_of(project) == pages_of(alignment)
    assert not [path for path, text in pages_of(alignment).items() if str(alignment.folder) in text]
    for folder in [project.folder / "runs/overview", *project.folder.glob("runs/*/report")]:
        assert_links_resolve(folder)


@pytest.mark.long
def test_attempts_replicates_and_earlier_tries_disclose_themselves(project):
    words = ["report", *tiny.set_up(project, 1), "attempts=2", "replicate=1,2"]
    project.run(*words)
    first, second = project.variants()
    (first / "trials/tiny-t00/ledger.jsonl").unlink()  # With no usage, the try is invalid.
    (first / "trials/tiny-t00/trial.json").unlink()
    project.run(*words)
    page = Page(first / "report/index.html")
    assert page.row("reproducibility", second.name)[1] == "100.0% · 1/1 · all attempts: 2/2 · 100.0%"
    assert page.row("reproducibility", "tiny/t00")[1] == "invalid"
    assert page.row("grid", "t00") == ["t00", "✓", "✓"]
    assert all(
        text in page.text
        for text in ("1 of 2 replicates", "tiny task · replicate=", "Earlier tries: 1", "All 2 attempts 2/2 · 100.0%")
    )
    assert "harness" not in page.ids
    assert_links_resolve(first / "report")
    assert "replicate=2" in Page(project.folder / "runs/overview/index.html").text


def test_a_wide_overview_stays_short_and_keeps_every_verdict(tmp_path, candidate):
    page = Page(overview(stored_sweep(tmp_path, candidate, harnesses=22, models=2, tasks=62, attempts=2)))
    assert [len(page.rows[name]) for name in ("matrix", "variants", "verdicts")] == [23, 47, 32]
    verdicts = [pair["verdict"] for pair in json.loads((page.path.parent / "verdicts.json").read_text())]
    assert len(verdicts) == verdicts[0]["comparisons"] == 44 * 43 // 2
    assert "(Holm)" in page.rows["verdicts"][1][2]


def test_a_rehearsal_is_not_charted_with_real_runs(tmp_path, candidate):
    variants = stored_sweep(tmp_path, candidate, harnesses=13, models=1, tasks=9, attempts=1)
    write_json(variants[0].folder / "candidate.json", evolve(read_candidate(variants[0].folder), rehearsal=True))
    page = Page(overview(variants))
    chart = (page.path.parent / "chart.svg").read_text()
    assert "harness-1" in chart and "harness-0 " not in chart
    assert page.rows["variants"][-2][0].startswith("Rehearsal, no model")
    assert "12 not compared" in page.text


def test_a_label_that_shares_its_cell_or_marks_a_step_is_explained_in_print(alignment):
    assert MEANINGS["Findings"] in Page(alignment.folder / "runs/overview/index.html").words
    assert MEANINGS["Denied"] in Page(alignment.strict / "report/trials/starter-close-ticket.html").words
