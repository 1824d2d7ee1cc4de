"""A Docker engine of our own, in network and mount namespaces with no route out. It needs root and .ci/install-docker.

with Engine() as engine:
    project.env |= engine.env
    project.run("checkpoint", *engine.overrides)  # Outside, as it may download.
    with engine.inside(), Provider() as provider:
        project.run("report", *engine.overrides, *provider.overrides, env=provider.env)
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TOOLS = Path(os.environ.get("FHBUILD_DOCKER_TOOLS") or CACHE / "fhbuild-docker-tests")
BASE_IMAGE = "local/base:1"
"""bash, coreutils, git, curl and python3."""
BARE_IMAGE = "local/bare:1"
"""Neither Python nor Node."""
# containerd writes to /opt/containerd. The rest of /opt stays in view, as Python may be there.
_START = """
mount -t tmpfs tmpfs /run
mkdir /run/opt; mount --bind /opt /run/opt; mount -t tmpfs tmpfs /opt
find /run/opt -mindepth 1 -maxdepth 1 ! -name containerd -exec ln -s {} /opt \\;
ip link set lo up
exec dockerd "$@"
"""


class Engine:
    overrides = ("runtime=docker", f"++runtime.image={BASE_IMAGE}", "++runtime.stop_grace_seconds=0")

    def __enter__(self):
        assert (TOOLS / "bare.tar").exists(), "run .ci/install-docker first"
        self.home = Path(tempfile.mkdtemp(prefix="fh-dockerd-"))  # Short, as it holds sockets.
        self.env = {"DOCKER_HOST": f"unix://{self.home}/docker.sock", "DOCKER_CONFIG": str(self.home / "cli")}
        (self.home / "cli/cli-plugins").mkdir(parents=True)
        (self.home / "cli/cli-plugins/docker-compose").symlink_to(TOOLS / "docker-compose")
        self._daemon = self._start()
        try:
            self._wait_until_ready()
            self.docker("import", TOOLS / "base.tar", BASE_IMAGE)
            self.docker("import", TOOLS / "bare.tar", BARE_IMAGE)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _start(self):
        settings = {
            "data-root": str(self.home / "data"),
            "exec-root": str(self.home / "exec"),
            "pidfile": str(self.home / "dockerd.pid"),
            "hosts": [self.env["DOCKER_HOST"]],
            "cgroup-parent": f"/{self.home.name}",
            "registry-mirrors": ["http://127.0.0.1:5000"],  # For tests/registry.py, inside this network.
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
        }
        if " 20." in subprocess.check_output(["dockerd", "--version"], text=True):
            settings["deprecated-key-path"] = str(self.home / "key.json")  # Else it writes under /etc.
        (self.home / "daemon.json").write_text(json.dumps(settings))
        command = ["unshare", "--net", "--mount", "--propagation", "private", "sh", "-ec", _START, "sh"]
        with (self.home / "dockerd.log").open("wb") as log:
            return subprocess.Popen(
                [*command, "--config-file", self.home / "daemon.json"],
                stdout=log,
                stderr=log,
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            )

    def _wait_until_ready(self):
        deadline = time.monotonic() + 120
        while not self.docker("ps", check=False):
            assert self._daemon.poll() is None, (self.home / "dockerd.log").read_text()
            assert time.monotonic() < deadline, "dockerd did not start"
            time.sleep(0.2)

    def __exit__(self, *error):
        if containers := self.docker("ps", "-aq", check=False).split():
            self.docker("rm", "-f", *containers, check=False)
        self._daemon.terminate()
        self._daemon.wait()
        for pattern in (self.home.name, f"*/{self.home.name}"):
            for group in Path("/sys/fs/cgroup").glob(pattern):
                with suppress(OSError):
                    group.rmdir()
        shutil.rmtree(self.home, ignore_errors=True)

    def docker(self, *words, check=True):
        result = subprocess.run(["docker", *words], env={**os.environ, **self.env}, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stderr
        return result.stdout

    def contents(self):
        """Everything that the engine holds; compare two of these to find a leak."""
        kinds = {"container": ["--all"], "image": ["--all"], "network": [], "volume": []}
        return {kind: sorted(self.docker(kind, "ls", "-q", *more).split()) for kind, more in kinds.items()}

    @contextmanager
    def inside(self):
        """The sockets, threads and processes that this thread makes meanwhile are in the engine's network."""
        with open("/proc/thread-self/ns/net") as outer, open(f"/proc/{self._daemon.pid}/ns/net") as inner:
            _join(inner)
            try:
                yield
            finally:
                _join(outer)


def _join(namespace):
    os.setns(namespace, os.CLONE_NEWNET)


@pytest.fixture(scope="session")
def engine():
    with Engine() as running:
        yield running
