"""Reports of evidence made elsewhere."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from attrs import evolve

from fhbuild.records.convert import unstructure
from fhbuild.records.ledger import HostRequest, ToolCall, ToolResult
from fhbuild.report import view
from fhbuild.report.links import page_name
from fhbuild.report.render.html import page_html
from fhbuild.report.standing import exclusive_solves
from fhbuild.report.view import Passage, Section
from tests.provider import KEY
from tests.report.pages import BASELINES, HOSTILE, UNSOLVED, Page, assert_links_resolve, reported
from tests.scoring.runs import TASKS, Run, atif, call, lines, raised, write


@pytest.fixture(scope="module")
def page(run, tmp_path_factory):
    return reported(run.folder, tmp_path_factory.mktemp("imported"))


def beside(page, name):
    return (page.path.parent / name).read_text()


def trial_page(page, task=TASKS[0]):
    return Page(page.path.parent / "trials" / f"{task.replace('/', '-')}.html")


def test_an_unranked_run_is_last_and_out_of_the_plot(page):
    assert page.rows["comparison"][-1][:2] == ["—", "acme · Unranked · Conditions not matched"]
    assert [row[0] for row in page.rows["comparison"][1:8]] == ["01", "02", "02", "04", "04", "04", "07"]
    assert "point candidate" not in beside(page, "chart.svg") and "Not plotted" in beside(page, "chart.svg")
    assert page.row("comparison", "Codex")[2:6] == ["66.7% · 20/30", "$3.47", "88.0% · 20/20 passes", "6m 43s"]
    assert not {"script", "img"} & page.tags and "harness" not in page.ids
    assert not re.search(r"Methodology|n/a|None|nan", page.text)
    assert page.links[-1] == "https://frontierharness.org/"


def test_display_rank_shows_one_cost_in_chart_card_and_row(run, tmp_path):
    page = reported(run.folder, tmp_path, "display_rank=true", "control=published/codex")
    scores = json.loads(beside(page, "../candidate.json"))
    cost = f"${scores['total_cost_usd'] / 19:.2f}"
    assert page.row("comparison", "acme")[:4] == [
        "02",
        "acme · Provisional · Conditions not matched",
        "63.3% · 19/30",
        cost,
    ]
    assert f"Cost per pass {cost} ${scores['total_cost_usd']:.2f} / 19 passes" in page.text
    assert f"63.3% · {cost} · Provisional" in beside(page, "chart.svg")
    assert f"| Cost per pass | {cost}" in beside(page, "REPORT.md")
    assert not scores["comparable"]
    assert "tasks in general · Exact McNemar · 30 paired tasks" in page.text and "20/30 · 95% CI 49–81%" in page.text


def test_links_resolve_from_any_folder_name(page):
    assert any("%23" in link for link in trial_page(page).links)
    assert_links_resolve(page.path.parent)
    assert set(re.findall(r"\]\((.*?)\)", beside(page, "REPORT.md"))) - set(page.links) == {"chart.svg"}


def test_a_shared_page_holds_no_path_of_this_machine(tmp_path):
    run = Run(tmp_path / "ann_s-machine")
    run.add(exception_info=raised(f"cannot read {run.folder}/x, nor /home/ann/y"))
    page = reported(run.folder, tmp_path / "project")
    shared = "".join(path.read_text() for path in page.path.parent.glob("*.*"))
    assert "cannot read …/x, nor ~/y" in page.text and "s-machine" not in shared
    assert f"trials/{trial_page(page).path.name}#evidence" in page.links
    assert any(link.startswith("../../../ann_s-machine/") for link in reported(run.folder, tmp_path).links)


def test_a_run_that_is_off_the_chart_leads_with_its_own_results(page, run, tmp_path):
    placed = reported(run.folder, tmp_path, "display_rank=true")
    unranked, ranked = (each.path.read_text() for each in (page, placed))
    assert unranked.index('id="result"') < unranked.index('id="chart-chart"')
    assert ranked.index('id="chart-chart"') < ranked.index('id="result"')
    spent = sum(cell["cost_usd"] for cell in json.loads(beside(page, "../candidate.json"))["task_details"])
    assert f"per pass first-cold ${spent:.2f} spent in all 30 trials" in page.text


def test_unmatched_conditions_are_named_and_the_baselines_task_files_disclosed(page):
    assert "Unranked Conditions not matched: no control" in page.text
    assert page.row("conditions", "Egress recorded and equal")[1] == "there is no control"
    assert all("Task files differed" in beside(page, name) for name in ("index.html", "REPORT.md", "chart.svg"))


def test_a_model_with_no_price_is_not_said_to_lack_usage(tmp_path):
    run = Run(tmp_path, model="other")
    run.add(agent_info={"name": "acme", "model_info": {"name": "other"}})
    page = reported(run.folder, tmp_path)
    assert page.row("tasks", TASKS[0])[2] == "Model has no price" and "Usage not recorded" not in page.text


def test_a_timeout_is_marked(tmp_path):
    run = Run(tmp_path)
    run.add(reward=0, exception_info=raised("slow") | {"exception_type": "AgentTimeoutError"})
    page = reported(run.folder, tmp_path)
    assert page.row("tasks", TASKS[0])[1].startswith("failure · timed out")
    assert page.row("grid", TASKS[0].partition("/")[2])[1] == "T"


def test_page_names_differ_where_case_is_ignored():
    folders = ["trials/a", "trials/A", "trials/a b", "trials/a-b", "attempts/a/1", "attempts/a-1", ".", "trials/\udcff"]
    assert len({page_name(folder).lower() for folder in folders}) == len(folders)


def test_the_badge_needs_a_valid_failure_from_every_baseline(page, candidate):
    assert page.row("tasks", UNSOLVED)[1] == "★ Solved · 0/12 baselines passed"
    assert re.search(r"\*\*★ Solved · 0/12 baselines passed\*\* \| \S+ \| \*\*1m 30s\*\*", beside(page, "REPORT.md"))
    assert page.row("grid", "kv-store-grpc")[1:] == ["✓", *"✗" * 12]
    first, *rest = BASELINES
    [cell] = [cell for cell in first.task_details if cell.id == UNSOLVED]
    assert exclusive_solves(candidate, [evolve(first, task_details=(cell,)), *rest]) == {UNSOLVED}
    for cells in ((), (cell, cell), (evolve(cell, status="infra_invalid"),)):
        assert not exclusive_solves(candidate, [evolve(first, task_details=cells), *rest])
    assert not exclusive_solves(candidate, [])


def test_a_subset_with_partial_usage_says_so(tmp_path):
    run = Run(tmp_path)
    run.add(TASKS[0], calls=None)
    run.meter([call((100_000, 50_000, 0)), call(None, "cut")])
    run.add(TASKS[1], calls=None, reward=None)
    page = reported(run.folder, tmp_path)
    assert page.row("tasks", TASKS[0])[2::3] == ["$0.17", "50.0%"]
    assert page.row("tasks", TASKS[1])[2::3] == ["Usage not recorded", "Cache usage not recorded"]
    assert page.row("tasks", TASKS[2])[1:3] == ["missing", "Not run"]
    for label in (
        "Subset 1/30 tasks",
        "Lower bound · cost of 1 task",
        "Unavailable 0/1 passes",
        "Passes could be 1 to 2 of 2",
    ):
        assert label in page.text
    assert json.loads(beside(page, "measurement-notes.json"))["cache"]["passes_without_a_rate"] == [TASKS[0]]
    assert "Why it is invalid" in trial_page(page, TASKS[1]).text
    shutil.rmtree(run.cell(TASKS[0]))
    page = reported(run.folder, tmp_path)
    assert "Pass rate No valid trial" in page.text and "acme · 0.0%" not in page.text
    assert len(list(page.path.parent.glob("trials/*.html"))) == 1


def test_foreign_text_stays_text(tmp_path):
    run = Run(tmp_path, harness=HOSTILE, provider=HOSTILE, harness_config={"harness_id": HOSTILE})
    run.add(record={"title": HOSTILE}, output=HOSTILE, exception_info=raised(HOSTILE))
    run.meter([call((9, 0, 9), tools=(HOSTILE,), tool_calls=(ToolCall(name=HOSTILE, arguments=HOSTILE),))])
    page = reported(run.folder, tmp_path, "display_rank=true")
    shown = "</script><script>alert(1)</script> | ]]> [x](y) \ufffd\ufffd\ufffd & *"
    for each in (page, trial_page(page)):
        assert "script" not in each.tags and each.text.count(shown) >= 4
    assert shown in "".join(ElementTree.fromstring(beside(page, "chart.svg")).itertext())
    markdown = beside(page, "REPORT.md")
    assert "<" not in markdown and "](y)" not in markdown.replace("\\]", "")
    for table in re.findall(r"(?m)(?:^\|.*\n)+", markdown):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1
    assert json.loads(beside(page, "measurement-notes.json"))["label"] == HOSTILE
    for path in page.path.parent.rglob("*.*"):
        assert not re.search(r"[\x00-\x09\x0b-\x1f\u202e]", path.read_text()), path.name


def test_a_long_trial_has_a_short_page_that_keeps_what_went_wrong(tmp_path):
    run = Run(tmp_path)
    run.add(reward=0, calls=None, output="noise\n" * 500_000 + "AssertionError: wrong sum")
    calls = [call((1000, 0, 100), tool_calls=(ToolCall(name="shell", arguments="x" * 500),))] * 5000
    calls[2500] = call(None, "rejected", status=429, error="slow down")
    run.meter(calls)
    hosts = [HostRequest(at="", phase="agent", host=f"h{n}.example", port=443, allowed=False) for n in range(300)]
    write(run.cell() / "egress.jsonl", lines(unstructure(hosts)))
    page = trial_page(reported(run.folder, tmp_path))
    assert page.path.stat().st_size < 300_000 and "call-5000" in page.steps
    [jump] = [link for link in page.links if link.endswith("#call-2501")]
    assert Page(page.path.parent / jump.partition("#")[0]).steps["call-2501"][2:] == [
        "Rejected",
        "429",
        "Error",
        "slow down",
    ]
    assert sum(path.read_text().count("<article") for path in page.path.parent.glob("*.html")) == 5000 + 3
    assert page.row("tools", "shell") == ["shell", "4,999"]
    assert page.row("hosts", "h0.example") == ["h0.example:443", "agent", "1"]
    assert all(text in page.text for text in ("wrong sum", f"${4999 * 0.0045:.2f} observed"))


def test_an_older_ledger_s_results_go_with_their_calls_by_id(tmp_path):
    run = Run(tmp_path)
    run.add(calls=None)
    asked = tuple(ToolCall(name="shell", id=name, arguments=f"ask {name}") for name in "ab")
    answers = tuple(ToolResult(id=name, text=f"answer {name}") for name in "ba")
    run.meter([call((9, 0, 9), tools=("shell",), tool_calls=asked), call((9, 0, 9), tool_results=answers)])
    said = trial_page(reported(run.folder, tmp_path)).steps["call-1"]
    assert said[3::2] == ["ask a", "answer a", "ask b", "answer b"]


def test_an_imported_trajectory_is_told_as_text_and_without_an_exported_key(tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    asked = {"tool_call_id": "a", "function_name": "<i>shell", "arguments": {"command": HOSTILE}}
    results = {"results": [{"source_call_id": "a", "content": f"{KEY}</pre></details><img src=x>" * 100}]}
    step = {"source": "agent", "message": HOSTILE, "tool_calls": [asked], "observation": results}
    run = Run(tmp_path)
    write(run.add() / "agent/trajectory.json", atif([]) | {"steps": [step | {"metrics": {"prompt_tokens": 9}}]})
    page = trial_page(reported(run.folder, tmp_path))
    assert "Calls <i>shell" in page.steps["call-1"] and page.steps["call-1"][-1].count("<img src=x>") == 100
    assert not {"script", "img"} & page.tags and KEY[:10] not in page.path.read_text()


def test_only_a_picture_that_is_in_the_page_is_shown():
    urls = ["data:image/png;base64,AAAA", "https://example.com/a.png", 'data:image/png;base64,A" onerror="x']
    sections = [Section("steps", "Steps", [Passage("Result", "", images=urls)])]
    html = page_html(view.Page(brand="", title="", labels=[], sections=sections))
    assert re.findall(r'<img .*?src="(.*?)"', html) == urls[:1]


def test_a_page_that_is_a_link_is_replaced_and_not_followed(tmp_path):
    run = Run(tmp_path)
    run.add()
    path, other = trial_page(reported(run.folder, tmp_path)).path, write(tmp_path / "other", "mine")
    path.unlink()
    path.symlink_to(other)
    assert trial_page(reported(run.folder, tmp_path)).steps and other.read_text() == "mine"


def test_a_user_s_own_baselines(run, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    rows = [
        f"h{n},{task},{'success' if index <= n else 'failure'},{1 + n % 5}"
        for n in range(22)
        for index, task in enumerate(TASKS)
    ]
    project.write("ours.csv", "\n".join(["harness,task,status,cost_first_cold_usd", *rows]))
    page = reported(run.folder, project.folder, "benchmark.results=ours.csv")
    assert len(page.rows["comparison"]) == len(page.rows["grid"][0]) == 24
    assert "Task files differed" not in page.text
    assert beside(page, "chart.svg").count('class="label"') == 22


def test_without_baselines_the_run_is_plotted_alone(run, tmp_path):
    page = reported(run.folder, tmp_path, "benchmark.results=null")
    assert not {"comparison", "grid"} & page.ids and "Solved" not in page.text
    assert beside(page, "chart.svg").count('class="point') == 1


def test_pdf_without_a_browser_says_what_to_do(run, project):
    project.env["PATH"] = str(project.folder)
    assert "FHBUILD_CHROMIUM" in project.refusal("pdf", f"evidence='{run.folder}'")


def test_the_published_submission(conformance, tmp_path):
    page = reported(conformance / "data/runs/mcode", tmp_path, "display_rank=true")
    assert all(text in page.text for text in ("23/30 passed", "2 checkpoints", "Not plotted: Cost unavailable"))
    assert page.text.count("Solved · 0/12") == 3
    assert_links_resolve(page.path.parent)


def test_every_published_job_folder_has_a_working_report(conformance, tmp_path):
    jobs = [path for path in (conformance / "data/runner-output").iterdir() if path.is_dir() and path.name != "task"]
    assert len(jobs) == 13
    for job in jobs:
        page = reported(job, tmp_path / job.name)
        assert_links_resolve(page.path.parent)
        assert "Outside the benchmark" in page.text


def test_an_undeclared_tool_on_the_wire_is_pointed_out(tmp_path):
    run = Run(tmp_path, harness_config={"harness_id": "acme", "tools_available": [{"name": "read"}, {"name": "grep"}]})
    run.add(calls=None)
    run.meter([call((9, 0, 9), tools=("read", "shell"))])
    assert "Offered, not declared shell Declared, never offered grep" in reported(run.folder, tmp_path).text


@pytest.mark.parametrize("content", [{"name": "acme", "label": "acme", "successful": 1}, 3])
@pytest.mark.long
def test_a_run_that_frontierharness_wrote_under_runs_is_none_of_the_workspaces(project, content):
    run = Run(project.folder)
    run.add()
    theirs = run.folder.rename(write(project.folder / "runs/.keep", "").with_name("2026-09-01-acme"))
    write(theirs / "candidate.json", content)

    project.run("report", f"evidence={theirs}")

    assert len(Page(project.folder / "runs/index.html").rows["runs"]) == 2
    assert len(project.json("ls")) == len(project.json("results")) == 1
