import json
import re

import pytest

from fhbuild.compare.fdevals import delta_report, read_fdevals
from fhbuild.errors import EvidenceError
from tests.scoring.runs import COLD_COST, TASKS, Run


def task(name, passed=True, cost=1.0, **scores):
    scorers = {scorer: {"score": score} for scorer, score in scores.items()}
    return {"task_id": name, "passed": passed, "cost_cents": cost, "scorer_results": scorers}


def file(project, name, tasks):
    return project.write(name, json.dumps({"task_results": tasks}))


def outcomes(project, name, marks):
    return file(project, name, [task(f"t{index}", mark == "1") for index, mark in enumerate(marks)])


def test_the_delta_report_keeps_fd_evals_thresholds(project):
    old = [task("a", s=1.0), task("b", s=0.5), task("c", s=0, t=1), task("d", False, s=1), task("e", s=1), task("gone")]
    new = [task("a", s=0.95), task("b", cost=2, s=0.45), task("c", s=1, t=0), task("d", s=0), task("e", cost=None, t=1)]
    sides = (
        read_fdevals(file(project, "a.json", old), "baseline"),
        read_fdevals(file(project, "b.json", new), "current"),
    )
    report = delta_report(*sides, created_at=None)
    a, b, _, _, e, _ = tasks = report["task_deltas"]
    assert " ".join(each["status"] for each in tasks) == "regressed unchanged unchanged improved unchanged removed"
    assert (a["score_deltas"][0]["delta_percent"], b["cost_delta"]["status"]) == (-5.0, "regressed")
    assert (e["cost_delta"], [score["status"] for score in e["score_deltas"]]) == (None, ["removed", "new"])
    assert [report["summary"][key] for key in ("avg_score_delta", "regression_rate")] == [-0.22, 16.67]


def test_the_published_fixture(project, conformance):
    path = conformance / "data/fd-evals/harness_alignment_failure.json"
    [found] = project.json("compare", f"evidence={path}", f"control={path}")
    assert (found["wins"], found["losses"], found["match"]) == (2, 0, "Unmatched")
    [report] = [json.loads(each.read_text()) for each in project.folder.glob("runs/*/fd-evals-delta.json")]
    expected = re.search(r"^summary +(.*)", (conformance / "reference/harness-dimension.md").read_text(), re.MULTILINE)
    assert json.dumps(report["summary"], separators=",:") == expected[1]
    assert [each["cost_delta"]["cost_delta_percent"] for each in report["task_deltas"][1:]] == [26.67, 23.53]


def test_an_export_serves_both_readers_and_can_be_a_control(project):
    run = Run(project.folder)
    run.add(TASKS[0])
    run.add(TASKS[1], reward=0)
    run.add(TASKS[2], reward=None, calls=None)
    project.run("normalize", "evidence=run")
    [path] = project.folder.glob("runs/*/fd-evals-run.json")
    summary = json.loads(path.read_text())
    assert (summary["total_tasks"], summary["pass_rate"], "harness_config" in summary) == (2, 50, False)
    assert summary["total_cost_cents"] == pytest.approx(200 * COLD_COST)
    assert summary["task_results"][0]["scorer_results"]["verifier"]["score"] == 1
    del summary["task_results"]
    summary["results"][1]["passed"] = True
    (project.folder / "theirs.json").write_text(json.dumps(summary, indent=1), encoding="utf-8-sig", newline="\r\n")
    [found] = project.json("compare", "evidence=run", "control=theirs.json")
    assert (found["wins"], found["losses"], found["paired_tasks"]) == (0, 1, 2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "cannot be read"),
        ('{"results": []}', "no task_results"),
        ('{"results": [{"task_id": "a", "passed": "false"}]}', "true or false"),
        ('{"results": [{"task_id": "a"}, {"task_id": "a"}]}', "2 results for 'a'"),
        ('{"results": [{"task_id": "a"}], "harness_config": {"label": "x"}}', "needs a harness_id"),
    ],
)
def test_a_wrong_file_is_refused(project, text, words):
    with pytest.raises(EvidenceError, match=words):
        read_fdevals(project.write("theirs.json", text), "baseline")


@pytest.mark.parametrize(
    ("marks", "words"), [("000000", "significantly worse"), ("000001", None), ("00000", "compare at least 6")]
)
def test_the_gate_closes_only_on_a_significant_loss(project, marks, words):
    ours, theirs = outcomes(project, "ours.json", marks), outcomes(project, "theirs.json", "111111")
    command = ("compare", f"evidence={ours}", f"control={theirs}", "fail_on=regression")
    if words:
        assert words in project.refusal(*command)
    else:
        assert "Not distinguishable · 0 wins, 5 losses" in project.run(*command).stdout
