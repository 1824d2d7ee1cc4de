"""The WebSocket over which the SDK runs commands and moves files."""

import asyncio
import base64
from contextlib import suppress
from subprocess import PIPE

from aiohttp import WSMsgType, web

from tests.runtimes.runta_standin.guest import PATH


def _spoiler(words, faults):
    """What happens to this command's output on its way."""
    if words[0] == "tar" and words[-1] == "evidence.tar.gz":
        if faults.take("cut_archive"):
            return lambda data: data[:700]
        if faults.take("corrupt_archive"):
            return lambda data: data.replace(b"\x1f\x8b\x08", b"\x1f\x8b\x09", 1)
    return None


async def _send(socket, kind, data):
    with suppress(ConnectionError):  # A command goes on when nobody listens.
        await socket.send_json({"type": kind, "data_base64": base64.b64encode(data).decode()})


async def _forward(socket, kind, source, spoil=None):
    if spoil:
        await _send(socket, kind, spoil(await source.read()))
    while data := await source.read(2**16):
        await _send(socket, kind, data)


async def _feed(socket, process, on_input_end):
    try:
        async for message in socket:
            frame = message.json() if message.type == WSMsgType.TEXT else {"type": "lost"}
            if frame["type"] == "stdin":
                with suppress(ConnectionError):
                    process.stdin.write(base64.b64decode(frame["data_base64"]))
                    await process.stdin.drain()
            elif frame["type"] == "close_stdin":
                process.stdin.close()
                on_input_end()
    finally:
        process.stdin.close()


async def execute(request, guest, environment, faults, on_command):
    socket = web.WebSocketResponse(max_msg_size=0, compress=False)
    await socket.prepare(request)
    first = await socket.receive()
    if first.type != WSMsgType.TEXT:
        return socket
    start = first.json()
    words = [start["command"], *start["args"]]
    environment = {"PATH": PATH, "HOME": "/root", **environment, **start["env"]}
    process = await asyncio.create_subprocess_exec(
        *guest.command(*words), stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment
    )

    def on_input_end():
        on_command(" ".join(words))
        if faults.take_drop(" ".join(words)):
            request.transport.abort()

    feeding = asyncio.create_task(_feed(socket, process, on_input_end))
    await asyncio.gather(
        _forward(socket, "stdout", process.stdout, _spoiler(words, faults)), _forward(socket, "stderr", process.stderr)
    )
    with suppress(ConnectionError):
        await socket.send_json({"type": "exit", "code": await process.wait()})
    feeding.cancel()
    await asyncio.wait([feeding])
    await socket.close()
    return socket
