"""The project as a newcomer gets it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from fhbuild.store.files import remove_tree
from tests import tiny
from tests.conftest import ROOT

pytestmark = pytest.mark.packaging
NOBODY = 65534


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def clone():
    """Of the last commit, where any user can reach it."""
    home = Path(tempfile.mkdtemp(prefix="fh-clone-"))
    run("git", "clone", "-q", ROOT, home / "fhbuild")
    yield home / "fhbuild"
    remove_tree(home)


@pytest.mark.parametrize("is_ordinary", [False, True], ids=["as started", "as an ordinary user"])
def test_the_readmes_first_line_ends_in_a_report(clone, is_ordinary):
    line = re.search(r"^\s*(python3 .*doit report)$", (clone / "README.md").read_text(), re.MULTILINE)[1]
    options = {}
    if is_ordinary and os.geteuid() == 0:
        run("chown", "-R", f"{NOBODY}:{NOBODY}", clone.parent)
        env = os.environ | {"HOME": str(clone.parent), "PATH": f"{Path(sys.executable).resolve().parent}:/usr/bin:/bin"}
        options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": env}
    said = run("sh", "-c", line, cwd=clone, **options)
    assert "10/10 passed" in said
    assert (clone / re.search(r"runs/\S+index.html", said)[0]).is_file()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_fhbuild_works_in_an_empty_folder(clone, project, tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    requirement = f"git+file://{clone}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", clone)
        [requirement] = tmp_path.glob("dist/*.whl")
    run(tmp_path / "venv/bin/pip", "install", "-c", ROOT / "constraints.txt", requirement)
    shutil.rmtree(clone)
    fhbuild = tmp_path / "venv/bin/fhbuild"

    assert "10/10 passed" in run(fhbuild, "report", cwd=project.folder)
    [in_the_checkout] = project.json("manifest")
    assert json.loads((project.variants()[0] / "run.json").read_text())["variant_id"] == in_the_checkout["variant_id"]
    assert "2/2 passed" in run(fhbuild, "report", *tiny.set_up(project, 2), cwd=project.folder)
