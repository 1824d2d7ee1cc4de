"""Finding out from the pages alone why a harness failed, or what made it dear."""

import shutil
import subprocess

import pytest

from fhbuild.config.load import Loader
from fhbuild.config.variants import variants_of
from fhbuild.report import publish
from tests.report.pages import Page, assert_links_resolve, reported
from tests.report.troubled import SECRET


def index(troubled, mode):
    return Page(troubled.runs[mode] / "report/index.html")


def trial(troubled, mode):
    return Page(troubled.runs[mode] / "report/trials/demo-mend.html")


@pytest.mark.parametrize(
    ("mode", "finding", "quote"),
    [
        ("crash", "The harness crashed before its first call", "No module named 'a_module_that_is_missing'"),
        ("give-up", "The model gave up", "I cannot find where the canary lives"),
        ("loop", "The same step ran 7 times", "cat /app/canary.conf"),
    ],
)
def test_a_failed_row_gives_its_first_finding_and_its_page_the_quote(troubled, mode, finding, quote):
    assert finding in index(troubled, mode).row("tasks", "demo/mend")[1]
    assert quote in trial(troubled, mode).row("findings", finding)[1]


def test_a_crash_s_traceback_is_on_its_page(troubled):
    assert "Traceback (most recent call last)" in trial(troubled, "crash").text


def test_a_clock_in_the_prompt_is_on_the_first_screen_and_shown_at_each_call(troubled):
    first_screen = index(troubled, "clock").text.partition(" Result ")[0]
    assert "The system prompt changes on every call about $" in first_screen
    said = trial(troubled, "clock").steps["call-2"]
    assert "Cache break" in said and [line[:13] for line in said if line.startswith(("-", "+"))] == [
        "- The time is",
        "+ The time is",
    ]


def test_a_sound_run_has_nothing_to_explain_but_its_spend(troubled):
    page = index(troubled, "sound")
    assert "No findings" in page.text and "No cache break" in page.text
    assert page.rows["spend"][1][0] == "System prompt" and "Estimated split" in page.text


def test_a_trial_s_page_tells_the_whole_story(troubled):
    page = trial(troubled, "sound")
    said = page.steps["call-1"]
    assert said[2:8] == [
        "Reasoning",
        "Where is the canary?",
        "Calls shell",
        "command: echo first canary",
        "Result of shell",
        "first canary",
    ]
    assert said[-1] == "\n".join(f"canary line {number}" for number in range(1, 401))
    for part in (
        "Rule 150: keep",
        "Mend the canary",
        "running echo first",
        "/app/done · added",
        "+mended <b>canary</b>",
    ):
        assert part in page.text
    assert "b" not in page.tags
    assert {"../trials/demo-mend@2.html", "../index.html#tasks"} < set(page.links)


def test_the_overview_splits_the_cost_gap_and_sets_a_lost_task_beside_its_pass(troubled):
    page = Page(troubled.folder / "runs/overview/index.html")
    rows = page.rows["harness"]
    assert ["harness.env.MODE", "sound", "give-up"] in rows
    assert ["demo/mend", "2/2 → 0/2", "Side by side · The model gave up"] in rows
    assert [row[3][0] for row in rows if row[0] in ("In all", "Of which lost to cache breaks")][-2:] == ["+", "+"]
    assert page.row("grid", "mend")[1:3] == ["✓ · ✓", "✗ · ✗"]
    assert page.rows["grid"][0][2] == "acme 1.0 · harness.env.MODE=give-up"
    both = Page(page.path.parent / next(link for link in page.links if "+vs-" in link))
    assert "mended" in " ".join(both.steps["baseline-call-2"]) and "I give up" in " ".join(both.steps["current-call-2"])
    assert "baseline-call-1" not in both.steps
    assert_links_resolve(troubled.folder / "runs")


def test_only_pages_that_git_ignores_quote_a_transcript(troubled, tmp_path):
    for name, folder in {"overview": troubled.folder / "runs/overview", **troubled.runs}.items():
        shutil.copytree(folder, tmp_path / name, ignore=shutil.ignore_patterns("jobs", "transcript", "trajectory.json"))
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    kept = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=tmp_path, text=True).split()
    pages = [name for name in kept if "report/" in name or name.startswith("overview/")]
    assert len(pages) == 6 * 4 and not [name for name in pages if SECRET in (tmp_path / name).read_text()]


def test_without_trial_pages_no_link_is_dead(troubled, tmp_path, monkeypatch):
    shutil.copytree(troubled.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("report", ".state"))
    monkeypatch.chdir(tmp_path / "copy")
    [variant] = variants_of([*troubled.words, "harness.env.MODE=loop", "attempts=2"], Loader(tmp_path / "copy"))
    page = Page(publish.report(variant, with_trial_pages=False))
    assert not (page.path.parent / "trials").exists() and page.broken_links() == []
    assert page.row("tasks", "demo/mend")[1] == "failure"


def test_the_workspace_s_index_links_every_run_and_draws_a_harness_over_time(troubled, monkeypatch):
    monkeypatch.chdir(troubled.folder)
    page = Page(publish.index(variants_of(troubled.words, Loader(troubled.folder))))
    assert {f"{folder.name}/report/index.html" for folder in troubled.runs.values()} < set(page.links)
    assert "MODE=crash" in page.rows["runs"][-1][0] and page.broken_links() == []
    assert page.path.read_text().count("<circle") == 4 + 2  # Four have a pass rate, and two a cost per pass.


def test_two_stored_runs_are_named_and_compared_by_their_manifests(troubled, tmp_path):
    page = reported(troubled.runs["loop"], tmp_path, f"control='{troubled.runs['sound']}'")
    assert ["harness.env.MODE", "sound", "loop"] in page.rows["control"]
    assert "against acme 1.0 · harness.env.MODE=sound" in page.text and str(troubled.folder) not in page.text
    assert_links_resolve(page.path.parent)
