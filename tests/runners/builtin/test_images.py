"""Images under `local`, pulled and built from a loopback registry. tests/runners/parity compares them with Harbor."""

import json
import os
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.registry import BARE_TAR, BASE_TAR, Registry
from tests.runners.builtin import rig
from tests.runners.builtin.rig import SELECTED, judged, outcomes, write_task

pytestmark = pytest.mark.docker

STAGES = """\
ARG BASE=local/base:1
FROM local/missing:1 AS never-built
FROM local/bare:1 AS maker
RUN <<END
cat >/made <<TEXT
from there import this
TEXT
END
FROM $BASE
COPY --from=maker /made /srv/made
COPY --from=local/app:1 /app/hello /srv/hello
COPY --chown=games:games owned /srv/owned
RUN rm /etc/debian_version && rm -r /etc/apt && mkdir /etc/apt && touch /etc/apt/only
RUN useradd -m -G games dev && install -m 4755 /usr/bin/id /usr/bin/root-id
ENV GREETING="hello there"
WORKDIR /home/dev
USER dev
"""
BUILT = """
test "$(cat /srv/made /srv/hello | xargs)/$(stat -c %U /srv/owned)" = "from there import this hello/games"
test ! -e /etc/debian_version; test "$(ls /etc/apt)" = only
test "$GREETING/$PWD/$HOME/$(id -Gn)/$(root-id -u)" = "hello there//home/dev//home/dev/dev games/0"
echo visible >/dev/stdout; (umask 077; mkdir /logs/agent/own; echo kept >/logs/agent/own/file)
"""
AS_ROOT = """
mkdir -p package/DEBIAN package/usr/bin; cp /bin/true package/usr/bin/installed
printf 'Package: one\\nVersion: 1\\nArchitecture: all\\nMaintainer: a\\nDescription: b\\n' >package/DEBIAN/control
dpkg-deb -b package /tmp/one.deb; apt-get -y install /tmp/one.deb
useradd -m other; mkdir -m 700 /srv/own; chown other /srv/own; su other -c 'touch /srv/own/file'
echo 12 >/etc/debian_version; rm /etc/issue; touch /dev/shm/shared; test $(cat /app/given) = yes
sleep 600 & echo $! >/run/sleep.pid
"""
SEES_ALL = """
installed; test $(stat -c %U /srv/own/file) = other; test -e /dev/shm/shared; test $HOME = /root
grep sleep /proc/$(cat /run/sleep.pid)/comm
"""
ENTRYPOINT = """\
FROM local/base:1
RUN printf '#!/bin/sh\\nsleep 0.5; (exec sleep 601) & touch /up; exec "$@"\\n' >/start && chmod +x /start
ENTRYPOINT ["/start"]
"""
SEPARATE = 'artifacts = ["/srv/out"]\n[verifier]\nenvironment_mode = "separate"\nuser = "games"\n'
WORK = """
rm -r /etc/apt /etc/issue; mkdir /etc/apt; rmdir /srv; ln -s /tmp /srv; echo 10.9.8.7 named >>/etc/hosts
install -m 4750 -o games -g mail /bin/true /usr/bin/own; ln /usr/bin/own /opt/same; mkfifo /pipe; touch -d @1000 /old
"""
WORK_IS_THERE = """
test -z "$(ls /etc/apt)"; test ! -e /etc/issue; test -L /srv; getent hosts named; test -p /pipe
test "$(stat -c '%a %U %G %h' /usr/bin/own)/$(stat -c %Y /old)" = "4750 games mail 2/1000"
"""
LOOKING = """\
FROM local/base:1
RUN test ! -e {home} && test -z "$HOST_CANARY" && ! ls -d /proc/*/root{home} && ! ls -d /proc/*/root/var/lib/containers
RUN ! curl -sm 5 http://127.0.0.1:{unnamed} && curl -sf http://127.0.0.1:{named} >/fetched
"""


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *words):
        pass


def pulled(name):
    return f'[environment]\ndocker_image = "{name}"\n'


def write_tasks(project, registry, named, unnamed):
    def built(name, dockerfile, agent, test=None, settings="", **files):
        write_task(project, name, agent, test, settings, {"environment/Dockerfile": dockerfile, **files})

    built("stages", STAGES, BUILT, **{"environment/owned": "text"})
    given = {"environment/given": "yes"}
    write_task(project, "root", f"set -ex{AS_ROOT}", judged(SEES_ALL), pulled("local/app:1"), given)
    write_task(project, "plain-http", "test -e /app/hello", settings=pulled(f"{registry.address}/local/app:1"))
    survivors = judged("test -e /was-up; pgrep -f 'slee[p] 601'; pgrep -f 'slee[p] 602' && exit 1; true")
    built("entrypoint", ENTRYPOINT, "cp /up /was-up; sleep 602", survivors, "[agent]\ntimeout_sec = 2\n")
    verifier = {"tests/Dockerfile": "FROM local/bare:1\nCOPY test.sh /tests/\nRUN mkdir /srv/out && touch /srv/out/old"}
    handed = judged('test "$(ls /srv/out)/$(id -un)" = new/games; test ! -e /private; test ! -e /usr/bin/git')
    built("separate", "FROM local/base:1", "mkdir /srv/out; touch /srv/out/new /private", handed, SEPARATE, **verifier)
    looking = LOOKING.format(home=project.folder.parent, named=named, unnamed=unnamed)
    built("looking", looking, "grep hello /fetched")
    built("packages", "ARG FH_IMAGE\nFROM ${FH_IMAGE}\nRUN touch /usr/bin/own\nUSER games", "test -e /usr/bin/own")
    built("bad-build", "FROM local/base:1\nRUN exit 7", "true")
    write_task(project, "bad-name", settings=pulled("local/missing:1"))
    write_task(project, "no-bash", settings=pulled("local/tiny:1"))
    write_task(project, "kept", f"set -ex{WORK}", judged("false"), pulled("local/base:1"))
    write_task(project, "on-the-host", "test -e /run/fh-tools")


@pytest.fixture(scope="module", params=rig.USERS)
def run(request):
    with (
        rig.project_of(request.param) as project,
        Registry() as registry,
        ThreadingHTTPServer(("127.0.0.1", 0), Hello) as named,
        ThreadingHTTPServer(("127.0.0.1", 0), Hello) as unnamed,
    ):
        for server in (named, unnamed):
            threading.Thread(target=server.serve_forever, daemon=True).start()
        digest = registry.add("local/app:1", BASE_TAR, {"app/hello": "hello\n"}, WorkingDir="/app")
        registry.add("local/tiny:1", {"bin/busybox": ""})
        registry.add("library/python:3.12-bookworm", BARE_TAR)
        project.env |= registry.env | {"HOST_CANARY": "host-canary"}
        write_tasks(project, registry, named.server_port, unnamed.server_port)
        words = (*SELECTED, f"egress.hosts=['127.0.0.1:{named.server_port}']", "jobs=3")
        output = project.run("trials", *words, check=False, umask=0o077)
        yield project, words, output.stdout + output.stderr, registry, digest
        for server in (named, unnamed):
            server.shutdown()


@pytest.mark.parametrize("name", ["stages", "root", "plain-http", "entrypoint", "separate", "looking", "packages"])
def test_a_task_passes_on_its_image(run, name):
    project, _, output, *_ = run
    assert outcomes(project)[name].reward == 1, output


def test_each_try_records_what_it_ran_on(run):
    project, *_, digest = run
    found = {name: outcome.read("../../../completion.json") for name, outcome in outcomes(project).items()}
    assert (found["root"]["root_fs"], found["root"]["image_digests"]) == ("image", [f"local/app@{digest}"])
    assert [each.partition("@")[0] for each in found["separate"]["image_digests"]] == [
        "environment/Dockerfile",
        "tests/Dockerfile",
    ]
    assert (found["on-the-host"]["root_fs"], found["on-the-host"]["image_digests"]) == ("host", [])
    assert found["on-the-host"]["host_programs"] and not found["root"]["host_programs"]


def test_another_users_private_logs_are_kept_and_its_scratch_is_removed(run):
    assert (outcomes(run[0])["stages"].folder / "agent/own/file").read_text() == "kept\n"
    assert not list(run[0].folder.glob("runs/.state/workers/*"))


def test_changes_to_the_images_files_are_listed(run):
    listed = json.dumps(outcomes(run[0])["root"].read("../../../transcript/changes.json"))
    assert all(part in listed for part in ('"/etc/issue", "change": "deleted"', "/srv/own/file", "+12"))
    assert "/app/given" not in listed


@pytest.mark.parametrize(
    "cause",
    [
        'local/bad-build\'s environment/Dockerfile cannot be built (building at STEP "RUN exit 7"',
        "the image local/missing:1 cannot be pulled",
        "the image local/tiny:1 has no bash",
    ],
)
def test_an_image_at_fault_is_named(run, cause):
    assert cause in run[2]


def test_kept_work_is_graded_again_and_a_terminal_opens_on_it(run):
    project, words = run[0], (*run[1], "tasks.only=[local/kept]")
    project.write("tasks/kept/tests/test.sh", judged(WORK_IS_THERE))
    assert project.json("plan", *words)[0]["trials_to_regrade"] == 1
    assert "1/1 passed" in project.run("report", *words).stdout
    near, far = os.openpty()
    with project.start("shell", *words, stdin=far, stdout=far, stderr=far) as shell:
        os.close(far)
        seen = b""
        while b"bash-" not in seen:
            seen += os.read(near, 4096)
        os.write(near, b"[[ $- == *m* ]] && stat -c '%U has %n' /usr/bin/own; exit\n")
        with suppress(OSError):
            while chunk := os.read(near, 4096):
                seen += chunk
    os.close(near)
    assert (shell.returncode, b"games has /usr/bin/own" in seen) == (0, True), seen


def test_an_image_is_made_once_and_pruned_when_no_run_needs_it(run):
    project, words, _, registry, _ = run
    images = project.folder.parent / "cache/fhbuild/images"
    pulls, finished = registry.pulls("local/base"), ("out=other", "tasks.only=[local/separate]")
    assert "image " not in project.run("trials", *words, *finished).stdout
    assert registry.pulls("local/base") == pulls
    assert "removed image" not in project.run("prune", *words).stdout  # That run has invalid trials left.
    subprocess.run(["rm", "-r", *project.folder.glob("runs/script-*")], check=True)
    assert "removed image local/app:1" in project.run("prune").stdout
    assert len(list(images.glob("storage/overlay/*/diff"))) == 3  # Of the images that the other workspace uses.
    assert project.run("trials", *words, *finished, "replicate=2").returncode == 0
    project.run("prune", "out=other")
    assert not (images / "storage").exists()
