"""Stored runs open whole, under the same ids. Never regenerate `stored/`: add a folder for a new format."""

import json
import shutil

import pytest

from tests import tiny
from tests.conftest import ROOT, Project

VARIANT = "stored-6269fa192b00"


@pytest.fixture
def workspace(tmp_path):
    """Two tasks, two attempts each, and a try that the provider refused. It has no key and no `.state`, as a clone."""
    return Project(shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "clone"))


def holds(current, stored):
    """A later release may add keys."""
    if isinstance(stored, dict):
        return all(key in current and holds(current[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(current) == len(stored) and all(map(holds, current, stored, strict=True))
    return current == (pytest.approx(stored) if isinstance(stored, float) else stored)


def test_a_stored_run_keeps_its_id_and_its_scores_and_nothing_reruns(workspace):
    stored, evidence = workspace.candidate(), tiny.evidence(workspace)
    assert (stored["successful"], len(stored["later_attempts"]), len(stored["earlier_tries"])) == (1, 2, 1)
    for derived in [*workspace.folder.glob("runs/*/candidate.json"), *workspace.folder.glob("runs/**/trial.json")]:
        derived.unlink()

    assert "0 trials run, 4 reused" in workspace.run("export", "experiment=stored").stdout

    assert [variant.name for variant in workspace.variants()] == [VARIANT]
    assert holds(workspace.candidate(), stored)
    assert tiny.evidence(workspace) == evidence
    [archive] = workspace.folder.glob("runs/**/*.tar.gz")
    workspace.run("verify", f"evidence={archive}")


def test_its_trials_are_found_by_their_keys_under_another_variant(workspace):
    [plan] = workspace.json("plan", "experiment=stored", "attempts=3")
    assert (plan["trials_reused"], plan["trials_to_run"]) == (4, 2)


def test_it_is_scored_without_its_configuration(workspace, project):
    project.run("report", f"evidence={workspace.folder / 'runs' / VARIANT}")
    stored = json.loads((workspace.folder / "runs" / VARIANT / "candidate.json").read_text())
    assert holds(project.candidate()["task_details"], stored["task_details"])


@pytest.mark.parametrize(("runtime", "variant_id"), [("runta", "e2101b3e57c5"), ("docker", "1a85c734937c")])
def test_the_published_protocol_keeps_its_ids(workspace, runtime, variant_id):
    [manifest] = workspace.json("manifest", "harness=stored", "experiment=frontier-v1", f"runtime={runtime}")
    assert manifest["variant_id"] == variant_id
