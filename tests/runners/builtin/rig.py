"""Tasks whose instruction is a script, a harness that runs it, and readers for what comes out."""

import json
import os
import shlex
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from attrs import frozen

from fhbuild.sandbox.ids import remove_with_ids
from tests.conftest import BIN, ROOT, Project

# One metered call makes a trial valid. The script's path exists only in a sandbox, so it can run nowhere else.
RUN = r"""
body='{"model": "'$FH_MODEL'", "messages": []}' address=${FH_MESSAGES_BASE_URL#*//}
head="POST /v1/chat/completions HTTP/1.0\r\nAuthorization: Bearer $FH_API_KEY\r\nContent-Length: ${#body}\r\n\r\n"
{ printf "$head$body" >&0; cat >/dev/null; } <>/dev/tcp/${address/:/\/}
exec bash $FH_INSTRUCTION
"""
SELECTED = ("harness=script", "tasks.path=tasks")
NOBODY = 65534
USERS = ["ourselves", "nobody"] if os.geteuid() == 0 else ["ourselves"]
SUBORDINATE_IDS = "nobody:3000000:65536\n"
# Inside a user namespace of its own, which may hold no further one.
WITHOUT_NAMESPACES = """unshare -r sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"' sh"""


def judged(condition):
    return f"#!/bin/bash\n(\nset -ex\n{condition}\n)\necho $(($? == 0)) >/logs/verifier/reward.txt\n"


def write_harness(project, **settings):
    harness = {"name": "script", "version": "1", "run": RUN, **settings}
    project.write("conf/harness/script.yaml", json.dumps(harness).replace("${", "\\\\${"))


def write_task(project, name, agent="true", test=None, settings="", files=None):
    """With no test, it passes if every line of `agent` succeeds."""
    if test is None:
        agent, test = f"set -ex\n{agent}\ntouch /tmp/done", judged("test -e /tmp/done")
    own = {"task.toml": settings, "instruction.md": agent, "tests/test.sh": test, "solution/solve.sh": "true"}
    for path, text in (own | (files or {})).items():
        project.write(f"tasks/{name}/{path}", text)
    (project.folder / "tasks" / name / "environment").mkdir(exist_ok=True)
    if not (project.folder / "conf/harness/script.yaml").exists():
        write_harness(project)


@frozen
class Outcome:
    folder: Path
    """The runner's folder of the trial."""

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    @property
    def reward(self):
        return (self.read("result.json")["verifier_result"] or {"rewards": {}})["rewards"].get("reward")

    @property
    def exception(self):
        return (self.read("result.json")["exception_info"] or {}).get("exception_type")

    @property
    def limits(self):
        return self.read("../../../completion.json")["limits_enforced"]

    def __repr__(self):
        logs = (self.folder / name for name in ("trial.log", "agent/harness.log", "verifier/test-stdout.txt"))
        return "".join(log.read_text(errors="replace")[-400:] for log in logs if log.exists())


def outcomes(project, variant="*"):
    folders = project.folder.glob(f"runs/{variant}/trials/*/jobs/*/*/")
    return {folder.name.partition("__")[0]: Outcome(folder) for folder in folders}


def processes_named(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [int(path.parent.name)] if marker.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class WrappedProject(Project):
    """Its commands run in a mount namespace of their own, after `setup`, and through `wrapper`."""

    def __init__(self, folder, setup, wrapper=""):
        super().__init__(folder)
        self.program = folder.parent / f"{folder.name}-fhbuild"
        script = shlex.quote(f'given=$(umask); umask 022\n{setup}\numask $given; exec {wrapper} {BIN}/fhbuild "$@"')
        user = "--map-root-user" if os.geteuid() else ""
        self.program.write_text(f'#!/bin/sh\nexec unshare {user} --mount sh -ec {script} sh "$@"\n')
        self.program.chmod(0o755)

    def start(self, *words, **options):
        return super().start(*words, program=self.program, **options)


def nobodys_project(home, subordinate_ids=SUBORDINATE_IDS):
    """For root. Python and this checkout may lie in folders that only root can enter, so those are opened."""
    (home / "subids").write_text(subordinate_ids)
    setup = [f"mount --bind {home}/subids /etc/{name}" for name in ("subuid", "subgid")]
    pythons = (Path(sys.base_prefix), Path(sys.prefix))  # pyenv's may be a link, which a venv goes through.
    needed = sorted({*pythons, *(path.resolve() for path in pythons), ROOT})
    closed = {path: [each for each in path.parents if not each.stat().st_mode & 0o001] for path in needed}
    for index, path in enumerate(path for path in needed if closed[path]):
        setup.insert(0, f"mkdir -p {home}/kept/{index}; mount --bind {path} {home}/kept/{index}")
        setup.append(f"mountpoint -q {closed[path][-1]}/opened || opened {closed[path][-1]}")
        setup.append(f"mkdir -p {path}; mount --bind {home}/kept/{index} {path}")
    setup.insert(0, 'opened() { mount -t tmpfs none "$1"; mkdir "$1/opened"; mount -t tmpfs none "$1/opened"; }')
    home.chmod(0o755)
    for name in ("project", "cache"):
        (home / name).mkdir()
        os.chown(home / name, NOBODY, NOBODY)
    wrapper = f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups"
    project = WrappedProject(home / "project", "\n".join(setup), wrapper)
    project.env |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
    return project


@contextmanager
def project_of(user):
    """A project of "ourselves" or of "nobody", in a home of its own, with an empty cache."""
    home = Path(tempfile.mkdtemp(prefix="fh-test-"))
    project = nobodys_project(home) if user == "nobody" else Project(home / "project")
    project.env |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
    try:
        yield project
    finally:
        remove_with_ids(home)
