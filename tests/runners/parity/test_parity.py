"""The tasks in tasks/ get the same rewards under plain Harbor's oracle, `docker` and `local`.

Each check in them is a reward of its own. Their image is pulled from a loopback registry, by the engine and by `local`.
"""

import json
import re
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from fhbuild.checkpoint.runners import QUIET
from fhbuild.records.manifest import RUNNER_VERSIONS
from fhbuild.store.cache import user_cache
from tests import tiny
from tests.conftest import BIN, Project
from tests.docker_engine import BARE_IMAGE, TOOLS, Engine
from tests.registry import Registry
from tests.runners.builtin import rig
from tests.runners.parity import internet

pytestmark = pytest.mark.docker
HERE = Path(__file__).parent
IMAGE = "local/clients:1"
ON_DOCKER = ("pulled", "built", "separate", "services")
ON_LOCAL = ("pulled", "built", "separate", "heredoc", "offline")
OFFLINE = {"offline": dict.fromkeys(("no-way-out", "own-loopback", "solved", "verifier-no-way-out", "reward"), 1)}
TRUSTING = ("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "SSL_CERT_FILE")
# apt.test is allowed only because the image's own apt names it.
EGRESS = ("egress=provider-only", "egress.hosts=[files.test]", "++egress.registries=[apt]")
WORDS = ("tasks.path=tasks", "jobs=2", *EGRESS)


@dataclass
class World:
    """An engine, a registry and the stand-in internet, all in one network namespace."""

    engine: Engine
    registry: Registry
    folder: Path

    def run(self, project, *command):
        """In the engine's network, with the stand-in's resolver."""
        inside = Project(project.folder)
        inside.env = project.env | self.engine.env | self.registry.env
        script = f'mount --bind {self.folder}/resolv.conf /etc/resolv.conf; exec "$@"'
        with self.engine.inside():
            return inside.run(
                "--mount", "sh", "-ec", script, "sh", *command, program=shutil.which("unshare"), check=False
            )


def copy_tasks(project, names):
    for name in names:
        shutil.copytree(HERE / "tasks" / name, project.folder / "tasks" / name)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("internet")
    with Engine() as engine, internet.serving(engine, folder), ExitStack() as stack:
        with engine.inside():
            registry = stack.enter_context(Registry(port=5000))
        files = {f"usr/local/bin/{path.name}": path.read_text() for path in (HERE / "bin").iterdir()}
        files["etc/ca.pem"] = (folder / "ca.pem").read_text()
        files["etc/apt/sources.list"] = "deb [trusted=yes] http://apt.test/ ./\n"
        variables = ["FROM_IMAGE=image", *(f"{name}=/etc/ca.pem" for name in TRUSTING)]
        registry.add(IMAGE, TOOLS / "clients.tar", files, Env=variables)
        yield World(engine, registry, folder)


def rewards(folder, pattern):
    """Each task's. What a failed check printed is shown with a failing test."""
    found = {}
    for path in folder.glob(f"{pattern}/result.json"):
        result = json.loads(path.read_text())
        printed = "".join(log.read_text(errors="replace") for log in path.parent.glob("**/*.*") if log.is_file())
        print(result["task_name"], result["exception_info"], *re.findall(r"FAILED [a-z-]+\b.{0,600}", printed, re.S))
        found[result["task_name"].rpartition("/")[2]] = (result["verifier_result"] or {}).get("rewards")
    return found


def rehearse_and_check(world, project, program, *words):
    """The rewards of the rehearsal, and the outcomes that `check` gives."""
    print(world.run(project, program, "trials", *words).stderr)
    rehearsed = rewards(project.folder, "runs/my-harness-*/trials/*/jobs/*/*")
    checked = world.run(project, program, "check", *words, "format=json")
    print(checked.stderr)
    return rehearsed, {(task["solution"], task["untouched"]) for task in json.loads(checked.stdout)["tasks"]}


@pytest.fixture(scope="module")
def on_docker(world, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("docker"))
    copy_tasks(project, ON_DOCKER)
    project.run("checkpoint", *WORDS, *world.engine.overrides, env=world.engine.env)
    return project


@pytest.fixture(scope="module")
def under_harbor(world, on_docker):
    """With the Harbor that the Docker checkpoint has installed, and nothing of ours."""
    harbor = user_cache() / f"runners/harbor-{RUNNER_VERSIONS['harbor']}/venv/bin/harbor"
    on_docker.write("grace.yaml", "services: {main: {stop_grace_period: 0s}}\n")
    quiet = (f"{name}={value}" for name, value in QUIET.items())
    options = ("-p", "tasks", "-a", "oracle", "-o", "jobs", "-n", "2", "-y", "--extra-docker-compose", "grace.yaml")
    print(world.run(on_docker, "env", *quiet, harbor, "run", *options).stderr)
    found = rewards(on_docker.folder, "jobs/*/*")
    assert {name: each and each["reward"] for name, each in found.items()} == dict.fromkeys(ON_DOCKER, 1)
    return found


def test_docker_gives_harbors_rewards(world, on_docker, under_harbor):
    world.engine.docker("rmi", IMAGE)
    copy_tasks(on_docker, OFFLINE)

    rehearsed, checked = rehearse_and_check(world, on_docker, BIN / "fhbuild", *WORDS, *world.engine.overrides)

    assert rehearsed == under_harbor | OFFLINE
    assert checked == {("pass", "fail")}


@pytest.mark.parametrize("user", ["ourselves", "nobody"])
def test_local_gives_harbors_rewards(world, under_harbor, user):
    expected = under_harbor | OFFLINE | {"heredoc": {"here-documents": 1, "solved": 1, "reward": 1}}
    with rig.project_of(user) as project:
        # buildah and the harness's Python are fetched on first use, which no route allows in the engine's network.
        tiny.write_task(project, "first", folder="first")
        project.write("first/first/environment/Dockerfile", f"FROM {BARE_IMAGE}\n")
        with Registry() as outside:
            project.run("trials", "tasks.path=first", env=outside.env)
        copy_tasks(project, ON_LOCAL)

        rehearsed, checked = rehearse_and_check(world, project, getattr(project, "program", BIN / "fhbuild"), *WORDS)

    assert {name: rehearsed[name] for name in ON_LOCAL} == {name: expected[name] for name in ON_LOCAL}
    assert checked == {("pass", "fail")}
