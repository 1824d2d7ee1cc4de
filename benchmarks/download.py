"""A large download through the gateway, by a client that is slower than the server at first.

The server and the client are processes of their own, so this one's memory is the gateway's.
"""

import asyncio
import subprocess
import sys
import time
from pathlib import Path

from fhbuild.gateway import Gateway
from fhbuild.gateway.policy import THIS_MACHINE
from fhbuild.records.task import Task
from fhbuild.sandbox.network import RESOLV_CONF
from tests.gateway.rig import worker_spec

MEGABYTES = 1024
SERVER = """
import socket
with socket.create_server(("127.0.0.1", 0)) as listener:
    print(listener.getsockname()[1], flush=True)
    block = bytes(1 << 20)
    while True:
        with listener.accept()[0] as client:
            for _ in range(int(client.recv(20))):
                client.sendall(block)
"""
CLIENT = """
import socket, sys, time
for line in sys.stdin:
    host, port, megabytes, pause = line.split()
    with socket.create_connection((host, int(port))) as server:
        server.sendall(megabytes.encode())
        time.sleep(float(pause))
        buffer = bytearray(1 << 20)
        print(sum(iter(lambda: server.recv_into(buffer), 0)), flush=True)
"""
ENTER = 'mount --bind "$0" /etc/resolv.conf; echo; exec "$@"'


def _resident_mb() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1024


def _start(*words: object) -> subprocess.Popen:
    return subprocess.Popen(list(map(str, words)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


async def _download(client: subprocess.Popen, host: str, port: int, megabytes: int, pause: float = 0) -> tuple:
    """Its seconds, and this process's largest size meanwhile."""
    began, peak = time.perf_counter(), 0.0
    print(host, port, megabytes, pause, file=client.stdin, flush=True)
    answer = asyncio.ensure_future(asyncio.to_thread(client.stdout.readline))
    while not answer.done():
        peak = max(peak, _resident_mb())
        await asyncio.wait([answer], timeout=0.01)
    assert int(answer.result()) == megabytes << 20
    return time.perf_counter() - began - pause, peak


async def _measure(folder: Path, port: int, megabytes: int) -> dict[str, str]:
    gateway = Gateway(worker_spec(allowed_hosts=["localhost"]), Task(id="a/b", folder=folder), folder, None, print)
    (folder / "resolv.conf").write_text(RESOLV_CONF)
    python = (sys.executable, "-ISc", CLIENT)
    with _start("unshare", "-Urnm", "sh", "-ec", ENTER, folder / "resolv.conf", *python) as inside:
        inside.stdout.readline()
        with open(f"/proc/{inside.pid}/ns/net") as namespace:
            await gateway.attach(namespace.fileno())
        _, small = await _download(inside, THIS_MACHINE, port, 1)
        seconds, large = await _download(inside, THIS_MACHINE, port, megabytes, pause=1)
    await gateway.close()
    with _start(*python) as outside:
        direct, _ = await _download(outside, "127.0.0.1", port, megabytes)
    return {
        f"a download of {megabytes} MB": f"{seconds:.2f} s, {megabytes / seconds:.0f} MB/s; direct {direct:.2f} s",
        "the gateway's memory, after 1 MB and at most": f"{small:.0f} MB, {large:.0f} MB",
    }


def measure(folder: Path, megabytes: int = MEGABYTES) -> dict[str, str]:
    with _start(sys.executable, "-ISc", SERVER) as server:
        try:
            return asyncio.run(_measure(folder, int(server.stdout.readline()), megabytes))
        finally:
            server.kill()
