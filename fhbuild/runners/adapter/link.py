"""The adapter's line to the worker: the plan comes down it, and each phase goes up."""

import asyncio
import json
import os
import signal
import socket
import threading
from functools import cache
from queue import SimpleQueue

from fhbuild.runners.adapter.plan import LINK_VARIABLE, AdapterPlan

_socket = socket.socket(fileno=int(os.environ[LINK_VARIABLE]))
_replies: SimpleQueue[bytes] = SimpleQueue()
phase = "restore"


def _listen() -> None:
    try:
        for line in _socket.makefile("rb"):
            _replies.put(line)
    finally:
        os.killpg(0, signal.SIGKILL)  # The worker is dead; a runner left behind would go on making containers.


threading.Thread(target=_listen, daemon=True).start()


@cache
def plan() -> AdapterPlan:
    """Waits until the worker has the images and the network ready."""
    return AdapterPlan(**json.loads(_replies.get()))


async def enter(name: str) -> None:
    """Returns once the gateway applies that phase's rules."""
    global phase
    _socket.sendall(f"{name}\n".encode())
    await asyncio.to_thread(_replies.get)
    phase = name
