import json
import shutil
import subprocess

import jsonschema
import pytest
import yaml

from fhbuild.config.files import BUILT_IN, PACKAGE
from tests import tiny
from tests.conftest import ROOT, Project
from tests.provider import Provider

SHARED = "tools_available: [{name: shell}, {name: web}]\n"


def git(project, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *words], cwd=project.folder, check=True, capture_output=True).stdout


def commit(project):
    git(project, "init", "-b", "main")
    git(project, "add", ".")
    git(project, "commit", "-m", "Start")


def section(text, heading):
    return text.partition(f"### {heading}\n")[2].partition("\n###")[0]


@pytest.mark.long
def test_a_change_to_a_shared_default_is_priced_from_the_stored_runs(project):
    words = tiny.set_up(project, 2)
    project.write("conf/harness/tiny.yaml", tiny.HARNESS.format(name="tiny") + SHARED)
    project.write("conf/harness/child.yaml", "defaults: [tiny, _self_]\nname: child\n")
    with Provider(commands=["true"]) as provider:
        project.run("normalize", *words, *provider.overrides, env=provider.env)
    commit(project)
    [old] = project.json("manifest", "harness=child")
    project.write("conf/harness/tiny.yaml", tiny.HARNESS.format(name="tiny") + SHARED.replace(", {name: web}", ""))
    [new] = project.json("manifest", "harness=child")
    status = git(project, "status", "--porcelain")

    text = project.run("review", "base=main").stdout
    child = section(text, "`harness=child`")
    assert f"`{old['variant_id']}` → `{new['variant_id']}`" in child and "2 changed" in text
    assert "tool removed: web" in child and "Trials invalidated: 10 of 10" in child and "Stored" not in child
    assert "2 valid trials, about $0.0068" in section(text, "`harness=tiny`")
    assert (git(project, "status", "--porcelain"), len(tiny.tries(project))) == (status, 2)


@pytest.mark.long
def test_an_edit_that_reaches_no_trial_invalidates_none(project):
    words = tiny.set_up(project, 2)
    project.run("trials", *words)
    commit(project)
    project.write("tasks/t00/README.md", "What this task is for.\n")
    project.write("tasks/t01/instruction.md", "Something else.\n")

    own = section(project.run("review", "base=main", words[1]).stdout, "`harness=tiny`")

    assert "invalidated: 1 of 2" in own and "To run: 1 trial," in own and "1 valid trial," in own
    assert project.json("plan", *words)[0]["trials_to_run"] == 1


def test_an_experiment_that_leaves_the_protocol_loses_comparability(project):
    protocol = (BUILT_IN / "experiment/frontier-v1.yaml").read_text()
    project.write("conf/experiment/nightly.yaml", protocol)
    commit(project)
    hostile = {"run": "a `b` | <img src=x>\n# c\n@team"}
    project.write(
        "conf/experiment/nightly.yaml", protocol + yaml.dump({"provider": {"model": "m"}, "harness": hostile})
    )
    project.write("conf/harness/broken.yaml", 'name: broken\nversion: "1"\nrnu: agent\n')
    result = project.run("review", "base=main", check=False)
    nightly = section(result.stdout, "`experiment=nightly`")
    assert "the model is not the benchmark's" in nightly and "no longer match in provider.model" in nightly
    assert "`` a `b` | <img src=x> # c @team ``" in nightly and "To run: 30 trials, about $" in nightly
    assert result.returncode and "did you mean run?" in section(result.stdout, "Invalid")


@pytest.mark.packaging
def test_edits_to_the_built_in_files_are_seen_in_a_checkout(project):
    for folder in (PACKAGE, ROOT / "conf"):
        shutil.copytree(folder, project.folder / folder.name, ignore=shutil.ignore_patterns("__pycache__"))
    commit(project)
    project.write("conf/runtime/runta.yaml", "kind: runta\ncpus: 2\n")
    project.write("fhbuild/bundled/starter/fix-median/instruction.md", "Something else.\n")
    text = project.run("review", "base=main", env={"PYTHONPATH": str(project.folder)}).stdout
    assert "`runtime.cpus`: `4` → `2`" in section(text, "`experiment=frontier-v1`")
    assert "Trials invalidated: 1 of 10" in section(text, "`harness=my-harness`")


def test_a_base_that_cannot_be_found_is_refused(project):
    assert "needs a git repository" in project.refusal("review", "base=main")
    project.write("notes.txt", "")
    commit(project)
    assert "base=--all is not a revision" in project.refusal("review", "base=--all")


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    found = json.loads(Project(tmp_path_factory.mktemp("schema")).run("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(found)
    return jsonschema.Draft202012Validator(found)


def test_the_schema_accepts_every_built_in_file(schema):
    paths = sorted(BUILT_IN.rglob("*.yaml"))
    assert len(paths) > 30
    for path in paths:
        group = "experiment" if path.parent == BUILT_IN else path.parent.name
        for validator in (schema, schema.evolve(schema=schema.schema["$defs"][group])):
            validator.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    "wrong",
    [{"instal": "x"}, {"version": 1.1}, {"source": {}}, {"tracing": {"rate": 1}}, {"tools_available": [{}]}],
)
def test_the_schema_refuses_a_wrong_harness(schema, wrong):
    right = {"name": "acme", "version": "1", "run": "acme", "source": "agent", "install_script": "install.sh"}
    assert schema.is_valid(right) and not schema.is_valid(right | wrong)
