"""One runtime: a folder as its disk, and mount, PID and network namespaces of its own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
IS_ROOT = os.geteuid() == 0

# The host's programs are lent read-only. Bash stays as PID 1 to reap orphans, until the stand-in closes its input.
BOOT = """
set -e
read -r pid _ < /proc/self/stat
disk=$1; shift
mount --bind "$disk" "$disk"
cd "$disk"
while [ $# -gt 0 ]; do mkdir -p ".$2"; mount --rbind "$1" ".$2"; mount -o remount,bind,ro ".$2"; shift 2; done
for own in usr/local/sbin etc/profile.d; do mount --bind "own/$own" "$own"; done
[ ! -d own/usr/local/share ] || mount --bind own/usr/local/share usr/local/share
mount --rbind /dev dev; mount --rbind /sys sys; mount -t proc proc proc; mount -t tmpfs tmpfs run
pivot_root . mnt; umount -l /mnt; cd /
echo "$pid"
set +e
read -r _
"""

LISTEN = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x49))  # SIOCSIFFLAGS: up
servers = [socket.create_server(("", int(port))) for port in sys.argv[1:]]
socket.send_fds(socket.socket(fileno=0), [b"."], [server.fileno() for server in servers])
"""


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def make_image(disk):
    """A clean runtime's disk. Its `python3` is the one that runs the tests, so the worker's packages are there."""
    for name in (
        "dev",
        "mnt",
        "own/etc/profile.d",
        "own/usr/local/sbin",
        "proc",
        "root",
        "run",
        "sys",
        "tmp",
        "var/tmp",
    ):
        (disk / name).mkdir(parents=True)
    (disk / "tmp").chmod(0o1777)
    (disk / "var/run").symlink_to("/run")
    for name in ("bin", "sbin", "lib", "lib64"):
        (disk / name).symlink_to(f"usr/{name}")
    (disk / "own/etc/profile.d/path.sh").write_text("PATH=/own/bin:$PATH\n")
    write_program(disk / "own/bin/python3", 'exec /opt/tested/bin/python3 "$@"')
    write_program(disk / "own/bin/npm", """[ "$2" = get ] && echo https://npm.mirror.test/ || echo {}""")
    write_program(disk / "opt/runta/runta-runc", "echo 'the injected init hangs' >&2; exit 1")


def link_runtas_runc(disk):
    (disk / "own/usr/local/sbin/runc").unlink(missing_ok=True)
    (disk / "own/usr/local/sbin/runc").symlink_to("/opt/runta/runta-runc")


def copy_disk(source, target):
    subprocess.run(["cp", "-a", "--reflink=auto", source, target], check=True)


class Guest:
    def __init__(self, disk, lent, ports, shares_network):
        """`lent` maps paths inside to the host's folders. `listeners` are open inside, at `ports`."""
        self.disk = disk
        lent = {"/usr": "/usr", "/etc": "/etc", "/opt/tested": sys.prefix, **lent}
        if not Path(sys.base_prefix).is_relative_to("/usr"):
            lent[sys.base_prefix] = sys.base_prefix
        self._namespaces = ["--mount", "--pid", *([] if shares_network else ["--net"])]
        namespaces = [*self._namespaces, "--fork", *([] if IS_ROOT else ["--map-root-user"])]
        mounts = [path for inside, outside in lent.items() for path in (outside, inside)]
        self._init = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-c", BOOT, "boot", disk, *mounts],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
        )
        self.pid = int(self._init.stdout.readline())
        self.listeners = [] if shares_network else self._listen(ports)

    def _listen(self, ports):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-ISc", LISTEN, *map(str, ports)]
            subprocess.run(self._enter("--net") + command, stdin=theirs, check=True)
            return [socket.socket(fileno=descriptor) for descriptor in socket.recv_fds(ours, 1, len(ports) + 1)[1]]

    def _enter(self, *namespaces):
        return ["nsenter", f"--target={self.pid}", *namespaces, *([] if IS_ROOT else ["-U", "--preserve-credentials"])]

    def command(self, *words):
        return [*self._enter(*self._namespaces), "--", *words]

    def power_off(self):
        self._init.communicate()
