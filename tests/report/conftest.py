import pytest

from tests.conftest import Project
from tests.report.pages import full_run
from tests.report.troubled import run_them


@pytest.fixture(scope="package")
def run(tmp_path_factory):
    return full_run(tmp_path_factory.mktemp("full") / "été #1 (50%) & co")


@pytest.fixture(scope="package")
def candidate(run):
    return run.scored().candidate


@pytest.fixture(scope="package")
def alignment(tmp_path_factory):
    """The execution-alignment failure, rehearsed."""
    project = Project(tmp_path_factory.mktemp("alignment"))
    project.words = ["harness=my-harness,my-harness-strict", "tasks=alignment"]
    project.run("report", *project.words, program="doit")
    project.permissive, project.strict = sorted(project.variants(), key=lambda folder: "strict" in folder.name)
    return project


@pytest.fixture(scope="package")
def troubled(tmp_path_factory):
    """A harness that is sound, crashes, gives up, loops, and has a clock in its prompt."""
    project = Project(tmp_path_factory.mktemp("troubled"))
    project.runs = run_them(project)
    return project
