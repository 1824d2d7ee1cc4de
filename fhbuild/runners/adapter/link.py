"""The adapter's line to the worker: the plan comes down it, and requests go up."""

import asyncio
import json
import os
import signal
import socket
import threading
from functools import cache
from queue import SimpleQueue
from typing import Any

from fhbuild.runners.adapter.plan import LINK_VARIABLE, AdapterPlan

_socket = socket.socket(fileno=int(os.environ[LINK_VARIABLE]))
_replies: SimpleQueue[bytes] = SimpleQueue()
_turn = threading.Lock()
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


async def ask(request: str, *arguments: object) -> Any:
    """Calls the method of that name of the worker's `Attendant`."""
    return await asyncio.to_thread(_exchange, [request, *arguments])


def _exchange(message: list[object]) -> Any:
    with _turn:  # In a thread, so that a caller that is cancelled leaves no reply for the next one.
        _socket.sendall(json.dumps(message).encode() + b"\n")
        return json.loads(_replies.get())


async def enter(name: str) -> None:
    """Returns once the gateway applies that phase's rules."""
    global phase
    phase = name
    await ask("enter", name)
