"""Projects whose commands reach the test engine, and tasks that the tiny harness carries out word for word."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests import tiny
from tests.conftest import Project
from tests.provider import Provider

RUN = "python3 -S $FH_SOURCE/agent.py"
REWARD = "echo $((1 - $?)) > /logs/verifier/reward.txt"


def project_in(folder, engine):
    project = Project(folder)
    project.env |= engine.env
    tiny.write_harness(project)
    # The image's own Python saves each checkpoint a download.
    project.write("conf/harness/tiny.yaml", f'name: tiny\nversion: "1.0"\nsource: agent\nrun: {RUN}\n')
    return project


def write_task(project, name, command="true", test="true", *, settings="", files=None, folder="tasks"):
    """It passes if `test` succeeds. `settings` continues the [environment] table."""
    tiny.write_task(project, name, command, folder)
    home = f"{folder}/{name}"
    project.write(f"{home}/task.toml", f'[task]\nname = "tiny/{name}"\n[environment]\nmemory_mb = 512\n{settings}\n')
    project.write(f"{home}/tests/test.sh", f"#!/bin/bash\n{test}\n{REWARD}\n")
    for path, text in (files or {}).items():
        project.write(f"{home}/{path}", text)


def commit_all(folder):
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Change"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@dataclass
class Outcome:
    folder: Path

    def __getitem__(self, key):
        return json.loads((self.folder / "trial.json").read_text())[key]

    def path(self, name):
        """A file of the runner's trial folder."""
        [found] = self.folder.glob(f"jobs/*/*/{name}")
        return found

    def text(self, name):
        return self.path(name).read_text()

    @property
    def exception(self):
        return (json.loads(self.text("result.json"))["exception_info"] or {}).get("exception_type")

    @property
    def completion(self):
        return json.loads((self.folder / "completion.json").read_text())


def outcomes(project, out="runs"):
    records = project.folder.glob(f"{out}/*/trials/*/try.json")
    return {json.loads(path.read_text())["task_id"].partition("/")[2]: Outcome(path.parent) for path in records}


def run(project, engine, *words, target="trials", out="runs", check=True, **provider_options):
    """A command against a paid provider on loopback. It must leave the engine as it found it."""
    words = [*engine.overrides, *words, f"out={out}"]
    project.run("checkpoint", *words)
    before = engine.contents()
    with engine.inside(), Provider(**provider_options) as provider:
        project.run(target, *words, *provider.overrides, "jobs=2", env=provider.env, check=check)
    assert engine.contents() == before
    return outcomes(project, out)
