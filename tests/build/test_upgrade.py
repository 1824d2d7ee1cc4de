"""A workspace of the first release."""

import shutil

from tests.conftest import ROOT, Project


def test_plan_names_the_tries_that_ran_under_the_older_conditions(tmp_path):
    workspace = Project(shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "clone"))
    [own], [sharing] = (workspace.json("plan", "experiment=stored", more) for more in ("attempts=2", "attempts=1"))
    assert own["older_tries"] == ["tiny-fails", "tiny-passes", "tiny-fails@2", "tiny-passes@2"]
    assert sharing["older_tries"] == ["tiny-fails", "tiny-passes"]
    assert "replicate=2 runs them again" in workspace.run("plan", "experiment=stored").stdout
    assert workspace.json("plan", "experiment=stored", "replicate=2")[0]["older_tries"] == []
