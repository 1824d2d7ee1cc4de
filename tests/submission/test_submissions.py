"""`export` and `verify`."""

import csv
import gzip
import hashlib
import json
import os
import shutil
from datetime import datetime

import pytest

from fhbuild.errors import EvidenceError
from fhbuild.store.redaction import Redactor
from fhbuild.submission.verify import verify
from tests import tiny
from tests.conftest import Project
from tests.scoring.runs import TASKS, Run, fingerprint, raised, write
from tests.submission.archives import contents, exported, named, repacked

KEY = "sk-canary/0123456789abcdef"
FAKE = "sk-a-tasks-own-made-up-secret"


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("own"))
    return exported(project, *tiny.set_up(project, 2), "attempts=2")


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("imported"))
    run = Run(tmp_path_factory.mktemp("elsewhere"))
    trial = run.add(exception_info=raised(f"401 for {KEY}"), output=f"assert {FAKE} is gone, with 1 dummy\n")
    write(trial / "agent/env.json", json.dumps({"key": KEY}).replace("/", "\\/"))
    write(run.cell() / "evidence.tar.gz", gzip.compress(KEY.encode()))
    (trial / "agent/link").symlink_to(write(project.folder / "private", "not evidence"))
    os.utime(trial / "verifier/reward.txt", (datetime.fromisoformat("2026-09-01T10:00:30Z").timestamp(),) * 2)
    run.add(TASKS[1], reward=0)
    write(run.folder / "manifest.yaml", "kind: another program's")
    before = fingerprint(run.folder)
    words = (f"evidence={run.folder}", "label='=1+2'", "provider=moonshot", "provider.secret_name=ACME_LOGIN")
    archive = exported(project, *words, env={"ACME_LOGIN": KEY, "A_API_KEY": "1", "B_API_KEY": "dummy"})
    assert fingerprint(run.folder) == before
    return archive


def test_a_stranger_verifies_an_archive_and_is_left_no_file(own, project):
    output = project.run("verify", f"evidence={own}").stdout

    assert "2/2 passed" in output and "Rehearsal, no model" in output
    assert own.with_name(f"{own.name}.sha256").read_text().split()[0] in output
    assert list(project.folder.iterdir()) == []


def test_an_archive_has_the_workspaces_own_figures(own):
    files = contents(own)

    [run] = own.parent.parent.glob("*/candidate.json")
    assert files[named(files, "/candidate.json")] == run.read_bytes()
    for part in ("manifest.yaml", "ledger.jsonl", "/audit.json", "report/index.html", "deviations.json"):
        assert named(files, part)
    rows = list(csv.DictReader(files["tasks.csv"].decode("utf-8-sig").splitlines()))
    assert [(row["attempt"], row["status"]) for row in rows] == [(attempt, "success") for attempt in "1122"]


def test_an_imported_runs_key_reaches_no_score_page_or_terminal(project, tmp_path):
    run = Run(tmp_path / "elsewhere")
    run.add(exception_info=raised(f"401 for {KEY}"), output=f"the key is {KEY}\n")

    def leaks(**env):
        said = project.run("report", f"evidence={run.folder}", env=env).stdout
        written = [path.read_text() for path in project.folder.rglob("*") if path.is_file()]
        return [text for text in (said, *written) if "0123456789abcdef" in text]

    assert leaks()
    assert not leaks(ACME_API_KEY=KEY)


def test_only_configured_keys_are_masked_and_json_stays_json(imported, capsys):
    files = contents(imported)

    assert not [name for name, data in files.items() if b"0123456789abcdef" in data or b"not evidence" in data]
    assert json.loads(files[named(files, "env.json")])["key"].startswith("[redacted]")
    assert files[named(files, "test-stdout.txt")].decode() == f"assert {FAKE} is gone, with 1 dummy\n"
    assert "early_reward" in files[named(files, "/audit.json")].decode()
    assert files["tasks.csv"].decode().splitlines()[1].startswith("'=1+2,")
    verify(imported)
    output = capsys.readouterr().out
    assert "1/2 passed" in output and "evidence.tar.gz: left out" in output and "env.json: a key was masked" in output


def test_a_key_is_masked_wherever_a_block_ends(tmp_path):
    for offset in (1, len(KEY) // 2, len(KEY), len(KEY) + 1):
        source = write(tmp_path / "log", "x" * (2**20 - offset) + KEY + "y")
        Redactor([KEY]).copy(source, tmp_path / str(offset))
        assert (tmp_path / str(offset)).read_text().lstrip("x") == "[redacted]".ljust(len(KEY), "*") + "y"


@pytest.mark.parametrize(
    ("which", "ending", "old", "new", "complaint"),
    [
        ("own", "ledger.jsonl", b'"served"', b'"served" ', "ledger.jsonl was changed"),
        ("own", "verifier/reward.txt", b"1", b"0", "reward.txt was changed"),
        ("own", "manifest.yaml", b"replicate: 1", b"replicate: 2", "manifest.yaml was changed"),
        ("own", "/candidate.json", b'"successful": 2', b'"successful": 3', "successful is 3, but the evidence gives 2"),
        ("own", "/trial.json", b'"reward": 1.0', b'"reward": 0.5', "reward is 0.5, but the evidence gives 1.0"),
        ("imported", "test-stdout.txt", b"gone", b"Gone", "test-stdout.txt was changed"),
        ("imported", "REPORT.md", b"50.0%", b"90.0%", "REPORT.md.*90.0%"),
        ("imported", "tasks.csv", b"failure", b"success", "tasks.csv"),
        ("imported", "submission.json", b'"output": 15.0', b'"output": 1.0', "but the evidence gives"),
        ("imported", "submission.json", b'"control": null', b'"control": "/"', "not the archive's own"),
    ],
)
def test_a_change_is_named_though_the_checksum_list_is_made_again(
    request, tmp_path, which, ending, old, new, complaint
):
    archive = request.getfixturevalue(which)
    files = contents(archive)
    name = named(files, ending)
    assert old in files[name]
    files[name] = files[name].replace(old, new, 1)

    with pytest.raises(EvidenceError, match=complaint):
        verify(repacked(archive, files, tmp_path, with_new_sums=True))


@pytest.mark.parametrize("which", ["own", "imported"])
def test_changed_evidence_is_caught_though_every_copy_of_its_checksum_is_replaced(request, tmp_path, which):
    archive = request.getfixturevalue(which)
    files = contents(archive)
    name = named(files, "completion.json")
    old, new = (hashlib.sha256(data).hexdigest().encode() for data in (files[name], files[name] + b" "))
    files[name] += b" "
    files["submission.json"] = files["submission.json"].replace(old, new)

    with pytest.raises(EvidenceError, match="after it was collected" if which == "own" else "tasks.csv"):
        verify(repacked(archive, files, tmp_path, with_new_sums=True))


def test_added_and_removed_files_fail_the_command(own, project):
    files = contents(own) | {"report.html": b"30/30"}
    del files[named(files, "egress.jsonl")]

    result = project.run("verify", f"evidence={repacked(own, files, project.folder, with_new_sums=False)}", check=False)

    assert result.returncode != 0
    assert "report.html was added" in result.stderr and "egress.jsonl was removed" in result.stderr


def test_a_damaged_archive_is_refused(own, tmp_path):
    data = own.read_bytes()
    for damaged in (data[: len(data) // 2], data[:-6] + bytes([data[-6] ^ 1]) + data[-5:], b"text"):
        with pytest.raises(EvidenceError, match="fresh"):
            verify(write(tmp_path / "damaged.tar.gz", damaged))


@pytest.mark.long
def test_every_kind_of_control_travels_with_the_archive(project, tmp_path):
    words = tiny.set_up(project, 2)
    tiny.write_harness(project, "other")
    Run(tmp_path).add("mine/task")
    project.run("trials", *words, "harness=other")
    [other] = project.folder.glob("runs/other-*")

    for control in ("other", other.name.rpartition("-")[2], tmp_path / "run", "published/codex"):
        archive = exported(project, *words, f"control={control}", "export_transcripts=true")
        report = f"runs/{archive.name.removesuffix('.tar.gz')}/report/REPORT.md"
        assert contents(archive)[report] == (project.folder / report).read_bytes()
        verify(archive.rename(tmp_path / archive.name))


def test_evidence_that_changed_in_the_workspace_is_not_exported(project):
    words = tiny.set_up(project, 1)
    project.run("trials", *words)
    write(next(project.folder.glob("runs/*/trials/*/egress.jsonl")), "edited")

    result = project.run("export", *words, check=False)

    assert result.returncode != 0 and "egress.jsonl was changed" in result.stderr
    assert not list(project.folder.glob("runs/exports/*"))


@pytest.mark.long
def test_what_was_said_is_exported_only_when_asked_for(project):
    words = tiny.set_up(project, 1, "echo A_PRIVATE_PROMPT; touch /app/done")

    def quoting(*more):
        archive = exported(project, *words, *more)
        verify(archive)
        return {name.rpartition("/")[2] for name, data in contents(archive).items() if b"A_PRIVATE_PROMPT" in data}

    assert quoting() == set()
    assert quoting("export_transcripts=true") >= {"calls.jsonl", "trajectory.json", "harness.log"}

    [trial] = project.folder.glob("runs/*/trials/*")
    shutil.rmtree(trial / "transcript")
    (trial / "trajectory.json").unlink()
    assert quoting() == set()
    assert len(tiny.tries(project)) == 1


def test_a_named_secret_is_masked_in_an_export(project):
    words = [*tiny.set_up(project, 1, "echo short-one; touch /app/done"), "verifier.secrets=[LOGIN]"]
    project.run("trials", *words, env={"LOGIN": "an-earlier-value"})

    files = contents(exported(project, *words, "export_transcripts=true", env={"LOGIN": "short-one"}))

    assert files[named(files, "harness.log")] == b"[redacted\n"
    assert not [name for name, data in files.items() if b"short-one" in data]
