"""What reruns, counted."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess

import pytest

from tests import tiny
from tests.conftest import Project


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("built"))
    words = [*tiny.set_up(project, tasks=10), "tasks.limit=3", "harness.install_script=install.sh"]
    project.write("install.sh", "true\n")
    project.write(
        "conf/harness/tiny.yaml", 'name: tiny\nversion: "1"\nsource: agent\nrun: python3 -S $FH_SOURCE/agent.py\n'
    )
    project.run("report", *words, program="doit")
    return project, words


class Rerun:
    """A copy of the built workspace, in another folder."""

    def __init__(self, project, words):
        self.project, self.words = project, words
        [self.first] = project.variants()

    def __call__(self, *more, program="fhbuild"):
        """Returns how many trials and checkpoints were made, and whether the id is new. Checks `plan` against that."""
        project = self.project
        tries, checkpoints, evidence = tiny.tries(project), self.checkpoints(), tiny.evidence(project)
        plans = project.json("plan", *self.words, *more)
        self.why = json.dumps([plan["stale"] for plan in plans])
        project.run("report", *self.words, *more, program=program)
        made = len(tiny.tries(project) - tries)
        assert sum(plan["trials_to_run"] for plan in plans) == made
        assert evidence.items() <= tiny.evidence(project).items()
        return made, len(self.checkpoints() - checkpoints), not self.first.name.endswith(plans[-1]["variant_id"])

    def checkpoints(self):
        return set(self.project.folder.glob("runs/.state/checkpoints/*/manifest.json"))


@pytest.fixture
def rerun(built, tmp_path):
    subprocess.run(["cp", "-a", built[0].folder, tmp_path / "moved"], check=True)
    return Rerun(Project(tmp_path / "moved"), built[1])


def times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_the_same_command_does_nothing_even_with_comments_and_in_another_folder(rerun):
    harness = rerun.project.folder / "conf/harness/tiny.yaml"
    harness.write_text("# A comment\n" + "".join(reversed(harness.read_text().splitlines(keepends=True))))
    before = times(rerun.first)
    assert rerun(program="doit") == (0, 0, False)
    assert (rerun.why, times(rerun.first)) == ("[{}]", before)


def test_a_new_label_redraws_the_report(rerun):
    assert rerun("label=Swarm, réchauffé") == (0, 0, False)
    assert "label changed" in rerun.why
    assert "Swarm, réchauffé" in (rerun.first / "report/index.html").read_text()
    assert rerun.project.candidate()["successful"] == 3


def test_new_prices_rescore_shared_evidence_that_is_stored_once(rerun):
    assert rerun("benchmark.prices.models.k3.output=150") == (0, 0, True)
    [second] = set(rerun.project.variants()) - {rerun.first}
    old, new = (folder / "trials/tiny-t00" for folder in (rerun.first, second))
    assert (old / "ledger.jsonl").samefile(new / "ledger.jsonl")
    costs = [json.loads((folder / "trial.json").read_text())["cost_usd"] for folder in (old, new)]
    assert costs[0] < costs[1]


@pytest.mark.long
def test_a_grown_subset_runs_only_the_new_tasks(rerun):
    assert rerun("tasks.limit=10") == (7, 0, True)
    assert "7 trials: new in the task subset" in rerun.why


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("provider.model=kimi-k3-turbo", "provider.model changed"),
        ("egress.hosts=[example.com]", "egress.hosts changed"),
        ("limits.agent_timeout_seconds=99", "limits.agent_timeout_seconds changed"),
    ],
)
@pytest.mark.long
def test_a_new_condition_reruns_every_trial(rerun, override, reason):
    assert rerun(override) == (3, 0, True)
    assert f"3 trials: {reason}" in rerun.why


@pytest.mark.parametrize(("name", "reason"), [("install.sh", "harness.install"), ("agent/agent.py", "harness.source")])
@pytest.mark.long
def test_an_edited_install_or_source_rebuilds_the_checkpoint(rerun, name, reason):
    with (rerun.project.folder / name).open("a") as file:
        file.write("# edited\n")
    assert rerun() == (3, 1, True)
    assert f'"checkpoint": ["{reason} changed"]' in rerun.why


def test_an_edited_task_reruns_alone(rerun):
    tiny.write_task(rerun.project, "t01", "true")
    assert rerun() == (1, 0, True)
    assert "the task tiny/t01 changed" in rerun.why


@pytest.mark.long
def test_attempts_add_trials_and_a_sweep_builds_a_shared_trial_once(rerun):
    assert rerun("attempts=2", "benchmark.prices.models.k3.output=1,2") == (3, 0, True)
    assert (rerun.project.folder / "runs/overview/index.html").exists()


@pytest.mark.long
def test_doits_own_commands_cost_nothing(rerun):
    project = rerun.project
    evidence = tiny.evidence(project)
    for words in (["-a", "report"], ["forget"], ["list", "--all", "-s"], ["clean"]):
        project.run(*words, *rerun.words, program="doit")
    assert not (rerun.first / "report").exists()
    assert rerun(program="doit") == (0, 0, False)
    assert tiny.evidence(project) == evidence
    assert (rerun.first / "report/index.html").exists()


def test_editing_or_deleting_a_derived_file_buys_no_second_try(rerun):
    record = rerun.first / "trials/tiny-t00/trial.json"
    original = record.read_text()
    record.write_text(original.replace('"status": "success"', '"status": "infra_invalid"'))
    (rerun.first / "trials/tiny-t01/trial.json").unlink()
    assert rerun() == (0, 0, False)
    assert record.read_text() == original


def test_a_clone_of_the_committed_runs_needs_no_trial_and_no_checkpoint(rerun, tmp_path):
    source = rerun.project.folder
    rerun.project.write(".gitignore", "*.log\n*.jsonl\n")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "core.autocrlf=input"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "runs"], ["clone", "-q", ".", tmp_path / "clone"]):
        subprocess.run([*git, *words], cwd=source, check=True)
    clone = Rerun(Project(tmp_path / "clone"), rerun.words)
    assert not (clone.project.folder / "runs/.state").exists()
    assert clone() == (0, 0, False)
    whole = tiny.evidence(rerun.project)
    public = {
        key: content for key, content in whole.items() if not re.match(r"transcript/|trajectory|jobs/.*/agent/", key[1])
    }
    assert tiny.evidence(clone.project) == public != whole


def test_prune_keeps_evidence_and_the_checkpoints_of_unfinished_runs(rerun):
    project = rerun.project
    evidence = tiny.evidence(project)
    shutil.move(rerun.first / "trials/tiny-t00", project.folder / "aside")
    assert "Nothing to prune" in project.run("prune").stdout
    shutil.move(project.folder / "aside", rerun.first / "trials/tiny-t00")
    assert "removed checkpoint" in project.run("prune").stdout
    assert (rerun.checkpoints(), tiny.evidence(project)) == (set(), evidence)


def test_a_harness_whose_source_is_the_project_keeps_its_id(project):
    words = [*tiny.set_up(project, tasks=1), "harness.source=.", "harness.run=$FH_PYTHON $FH_SOURCE/agent/agent.py"]
    project.run("report", *words)
    project.write("conf/harness/other.yaml", "")
    assert project.json("plan", *words)[0]["stale"] == {}


def test_a_terminal_gets_the_live_table(rerun):
    screen, terminal = pty.openpty()
    tiny.write_task(rerun.project, "t00", "sleep 1; touch /app/done")
    with rerun.project.start(
        "report", *rerun.words, stdout=terminal, env={"TERM": "xterm", "COLUMNS": "100"}
    ) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    assert process.returncode == 0
    assert all(word in shown.decode() for word in ("phase", "turns", "1 running", "report/index.html"))


def stale_stages(rerun, *more):
    listing = rerun.project.run("list", "-s", *rerun.words, *more, program="doit").stdout
    marks = {line.split()[1]: line[0] for line in listing.splitlines()}
    return [stage for stage in ("checkpoint", "trials", "normalize", "report") if marks[stage] != "U"]


@pytest.mark.long
def test_doit_lists_exactly_the_stale_stages_and_says_why(rerun):
    assert stale_stages(rerun) == []
    assert "up-to-date" in rerun.project.run("info", "report", *rerun.words, program="doit").stdout
    assert stale_stages(rerun, "display_rank=true") == ["report"]
    assert stale_stages(rerun, "label=other") == ["normalize", "report"]
    tiny.write_task(rerun.project, "t01", "true")
    assert stale_stages(rerun) == ["trials", "normalize", "report"]
    why = rerun.project.run("info", "trials", *rerun.words, program="doit", check=False).stdout
    assert "the task tiny/t01 changed" in why and "no dependencies" not in why
    rerun.project.write("install.sh", "true; true\n")
    assert stale_stages(rerun) == ["checkpoint", "trials", "normalize", "report"]
    assert rerun.project.variants() == [rerun.first]
