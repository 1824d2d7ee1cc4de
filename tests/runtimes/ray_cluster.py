"""A two-node Ray cluster in a network namespace of its own, with no disk in common."""

import ctypes
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.conftest import BIN

ADDRESS = "127.0.0.2:6379"
"""Ray swaps 127.0.0.1 for a machine's outward address, so the nodes take the next ones."""
CLONE_NEWNET = 0x40000000
SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
    "RAY_memory_monitor_refresh_ms": "0",
}

# Bash stays as PID 1 until its input closes, and takes all of the node's processes with it.
BOOT = """
set -e
read -r pid _ < /proc/self/stat
mount -t proc proc /proc
ip link set lo up
mount -t tmpfs tmpfs /dev/shm
mount --bind "$1" /mnt
[ -z "$2" ] || mount -t tmpfs tmpfs "$2"
shift 2
"$@" >/mnt/start.log 2>&1
echo "$pid"
read -r _
"""


class Node:
    """`folder` is its disk, also seen at /mnt for the sake of short socket paths. It cannot see `hidden`."""

    def __init__(self, folder, env, *options, network=None, hidden=""):
        self.folder = folder
        folder.mkdir(parents=True)
        join = ["nsenter", f"--net=/proc/{network}/ns/net", "unshare"] if network else ["unshare", "--net"]
        start = [BIN / "ray", "start", "--disable-usage-stats", "--num-cpus=2"]
        start += [f"--memory={2**33}", f"--object-store-memory={2**27}", *options]
        self._init = subprocess.Popen(
            [*join, "--mount", "--pid", "--fork", "bash", "-c", BOOT, "boot", folder, hidden, *start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            env={**env, **SETTINGS, "XDG_CACHE_HOME": str(folder / "cache")},
        )
        line = self._init.stdout.readline()
        assert line, (folder / "start.log").read_text()
        self.pid = int(line)

    def tries(self):
        """Those that have a worker here, or had one and are not yet collected."""
        return sorted(path.parent.name for path in self.folder.glob("cache/fhbuild/cluster/*/*/workers/*/started"))

    def builds(self):
        return sorted(self.folder.glob("cache/fhbuild/cluster/*/*/checkpoints/[!.]*"))

    def kill(self):
        if self._init.returncode is None:
            self._init.communicate()


class Cluster:
    address = ADDRESS
    overrides = ("executor=ray", f"ray_address={ADDRESS}")

    def __init__(self, folder, project):
        self.folder, self.project = folder, project

    def __enter__(self):
        env, hidden = self.project.env, self.project.folder
        leading = ["--head", "--node-ip-address=127.0.0.2", "--include-dashboard=false", "--temp-dir=/mnt/ray"]
        joining = [f"--address={ADDRESS}", "--node-ip-address=127.0.0.3", "--min-worker-port=20000"]
        joining.append("--max-worker-port=20999")
        with ExitStack() as nodes:
            self.head = Node(self.folder / "head", env, *leading)
            nodes.callback(self.head.kill)
            self.nodes = [self.head, Node(self.folder / "second", env, *joining, network=self.head.pid, hidden=hidden)]
            nodes.pop_all()
        return self

    def __exit__(self, *_):
        for node in reversed(self.nodes):
            node.kill()

    def on_head(self, *words, env=None, **options):
        """Start a command in the project's folder on the head node."""
        enter = ["nsenter", f"--target={self.head.pid}", "--net", "--mount", "--pid", "env", "-C", self.project.folder]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
        env = {**self.project.env, **SETTINGS, **(env or {})}
        return subprocess.Popen([*enter, BIN / words[0], *words[1:]], env=env, start_new_session=True, **options)

    def run(self, *words, **options):
        with self.on_head(*words, **options) as process:
            output = process.communicate(timeout=600)[0]
        assert process.returncode == 0 and "Traceback" not in output, output
        return output

    def in_network(self, make):
        """What `make` returns when called in the cluster's network, where its sockets then stay."""

        def enter_and_make():
            with Path(f"/proc/{self.head.pid}/ns/net").open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return make()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_make).result()
