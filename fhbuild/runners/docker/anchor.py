"""A try's network: loopback only, with the gateway listening on it.

An empty container holds the network, and all others join it. This machine's own Python runs in there, opens a
listening socket and hands it out to the worker. That takes no image, no bridge, no firewall rule and no root.
"""

import asyncio
import os
import socket
import sys
import tarfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from fhbuild.errors import SetupError
from fhbuild.runners.adapter.compose import MAIN
from fhbuild.runners.adapter.plan import TRY_LABEL
from fhbuild.runners.docker.engine import docker, running
from fhbuild.store.files import log_tail

HOST = "127.0.0.1"
_DOOR = "/fhbuild.sock"
_HAND_OUT = f"""\
import socket, sys
listener = socket.create_server(("{HOST}", int(sys.argv[1])))
worker = socket.socket(socket.AF_UNIX)
worker.connect("{_DOOR}")
socket.send_fds(worker, [b"."], [listener.fileno()])
listener.close()
worker.recv(1)
"""


def anchor_name(name: str) -> str:
    return f"{name}-anchor"


def bind(source: Path | str, target: str, *, writable: bool = False) -> list[str]:
    quoted = str(source).replace('"', '""')
    return ["--mount", f'type=bind,"source={quoted}","target={target}"{"" if writable else ",readonly"}']


def host_python(name: str, options: list[str], code: str) -> list[str]:
    """The words of a `docker run` of `code`, in an empty image of the try's own."""
    image = anchor_name(name)
    docker("import", "--change", f"LABEL {TRY_LABEL}={name}", "-", image, stdin=bytes(tarfile.RECORDSIZE))
    python = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info)).resolve()
    folders = dict.fromkeys(["/usr", "/lib", "/lib64", "/nix", "/etc/ld.so.cache", str(python.parent.parent)])
    mounts = [word for folder in folders if os.path.exists(folder) for word in bind(os.path.realpath(folder), folder)]
    confined = ["--network", "none", "--security-opt", "label=disable", "--log-driver", "none"]
    return ["run", *confined, *mounts, *options, image, str(python), "-I", "-S", "-B", "-c", code]


@asynccontextmanager
async def listener(
    name: str, port: int, services: Iterable[str], scratch: Path, log: Path
) -> AsyncIterator[socket.socket]:
    """A socket that listens on `port` (0 for any) inside the network. `services` are names for its loopback."""
    hosts = [f"--add-host={service}:{HOST}" for service in dict.fromkeys([MAIN, *services])]
    options = ["--name", anchor_name(name), "--hostname", MAIN, *hosts, *bind(scratch / "door", _DOOR)]
    with _door(scratch) as door:
        words = host_python(name, options, _HAND_OUT)
        async with running([*words, str(port)], log) as container:
            accepted = asyncio.create_task(asyncio.get_running_loop().sock_accept(door))
            ended = asyncio.create_task(container.wait())
            try:
                await asyncio.wait([accepted, ended], return_when=asyncio.FIRST_COMPLETED)
            finally:
                has_failed = accepted.cancel()
            if has_failed:
                raise SetupError(
                    f"the trial's network could not be made ({log_tail(log)}); "
                    "the Docker engine must run on this machine, and see its files"
                )
            with accepted.result()[0] as connection:
                connection.setblocking(True)
                yield socket.socket(fileno=socket.recv_fds(connection, 1, 1)[1][0])


def _door(scratch: Path) -> socket.socket:
    door = socket.socket(socket.AF_UNIX)
    folder = os.open(scratch, os.O_PATH)
    try:
        door.bind(f"/proc/self/fd/{folder}/door")  # A socket's path may have only 107 bytes.
    finally:
        os.close(folder)
    door.listen()
    door.setblocking(False)
    return door
