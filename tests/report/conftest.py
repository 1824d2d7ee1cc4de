import pytest

from tests.conftest import Project
from tests.report.pages import full_run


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
