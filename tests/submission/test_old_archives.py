"""Archives that fhbuild 0.1.0 exported. Never make them again: add a folder for each release."""

import shutil
from importlib import metadata

import pytest

from fhbuild.errors import EvidenceError
from fhbuild.submission.contents import code_digest
from fhbuild.submission.figures import changed_figures
from fhbuild.submission.verify import verify
from tests import tiny
from tests.conftest import ROOT, Project
from tests.scoring.runs import write
from tests.submission.archives import contents, exported, named, repacked

OLD = ROOT / "tests/stored/archives-0.1.0"


def test_an_old_archive_verifies(project):
    said = project.run("verify", f"evidence={OLD / 'own.tar.gz'}").stdout

    assert "1/2 passed" in said and "checked by checksum" in said and "Corrected" not in said


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (
            "corrected",
            (
                "2/2 passed",
                "counts from success to failure",
                "hangs from infra_invalid to failure",
                "rules: 1/3 passed",
            ),
        ),
        ("imported", ("Corrected rule: a DSH compaction is a call", "$0.0234 per pass")),
    ],
)
def test_a_corrected_rule_is_named_with_what_it_changes(capsys, name, words):
    verify(OLD / f"{name}.tar.gz")

    said = capsys.readouterr().out
    assert [each for each in words if each not in said] == []


@pytest.mark.parametrize(
    ("name", "ending", "old", "new", "complaint"),
    [
        ("own", "/candidate.json", b'"successful": 1', b'"successful": 2', "successful is 2, but the evidence gives 1"),
        ("own", "/candidate.json", b'"comparable": false', b'"comparable": true', "comparable is true"),
        ("own", "/candidate.json", b'"status": "failure"', b'"status": "success"', "status is"),
        ("own", "/trial.json", b'"turns": 1', b'"turns": null', "turns is null"),
        ("own", "/audit.json", b'"passes_low": 1', b'"passes_low": 2', "passes_low is 2"),
        ("own", "fd-evals-run.json", b'"passed_tasks": 1', b'"passed_tasks": 2', "passed_tasks is 2"),
        ("own", "tasks.csv", b"failure", b"success", "tasks.csv"),
        ("own", "REPORT.md", b"**50.0%", b"**90.0%", "Pass rate is 90.0"),
        ("corrected", "/candidate.json", b'"completed": 2', b'"completed": 3', "completed is 3"),
        ("corrected", "hangs/trial.json", b'"turns": 1', b'"turns": 2', "turns is 2"),
        ("corrected", "hangs/trial.json", b'"success": false', b'"success": true', "but the evidence gives"),
        ("imported", "/candidate.json", b'"mean_input_tokens": 1200', b'"mean_input_tokens": 200', "mean_input"),
    ],
)
def test_one_changed_figure_fails_though_the_checksums_are_made_again(tmp_path, name, ending, old, new, complaint):
    archive = OLD / f"{name}.tar.gz"
    files = contents(archive)
    changed = named(files, ending)
    assert old in files[changed]
    files[changed] = files[changed].replace(old, new, 1)

    with pytest.raises(EvidenceError, match=complaint):
        verify(repacked(archive, files, tmp_path, with_new_sums=True))


def test_a_changed_page_fails_by_its_checksum(tmp_path):
    files = contents(OLD / "own.tar.gz")
    files[named(files, "report/index.html")] += b" "

    with pytest.raises(EvidenceError, match=r"index\.html was changed"):
        verify(repacked(OLD / "own.tar.gz", files, tmp_path, with_new_sums=False))


def test_a_stored_run_that_evidence_names_is_exported_under_its_own_id(tmp_path, capsys, monkeypatch):
    project = Project(tmp_path)
    stored = shutil.copytree(ROOT / "tests/stored/format-1/runs/stored-6269fa192b00", tmp_path / "elsewhere")

    archive = exported(project, f"evidence={stored}")

    assert archive.name == "stored-6269fa192b00.tar.gz"
    verify(archive)
    monkeypatch.setattr("fhbuild.submission.verify.code_digest", lambda: "a later release")
    verify(archive)
    assert capsys.readouterr().out.count("(6269fa192b00): 1/2 passed") == 2


def test_an_old_archive_that_merged_two_models_says_so(capsys):
    verify(OLD / "two-models.tar.gz")

    assert "Corrected rule: two models never merge into one result, and it has m1, m2" in capsys.readouterr().out


@pytest.mark.parametrize(("claim", "differences"), [(64.28, 0), (64.26, 0), (64.29, 1)])
def test_a_rounded_sum_may_fall_either_way_as_pythons_add_floats_differently(tmp_path, claim, differences):
    def delta(folder, cents):
        document = {"summary": {"current_cost_cents": cents}, "task_deltas": [{"current_cost_cents": cents}]}
        return write(tmp_path / folder / "fd-evals-delta.json", document)

    found = [each.split(".")[0] for each in changed_figures(delta("claimed", claim), delta("made", 64.27))]

    assert found == ["summary"] * differences + ["task_deltas"]


@pytest.mark.parametrize("library", ["pygal", "msgspec"])
def test_the_same_code_on_another_library_is_not_held_to_the_same_bytes(monkeypatch, library):
    before, version = code_digest(), metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "99" if name == library else version(name))

    assert code_digest.__wrapped__() != before


@pytest.mark.parametrize("override", ["benchmark.results=null", "benchmark.prices.models.k3.output=9"])
@pytest.mark.long
def test_a_run_that_changed_the_default_benchmark_keeps_its_id_too(project, override):
    project.run("normalize", *tiny.set_up(project, 1), override)
    [run] = project.variants()

    archive = exported(project, f"evidence={run}", "out=elsewhere")
    rescored = exported(project, f"evidence={run}", "out=elsewhere", "benchmark.model=another")

    assert archive.name == f"{run.name}.tar.gz" != rescored.name
    verify(archive)
