"""What the gateway adds to a model call.

The provider, the gateway and the client are three processes. Streams are paced like a model's, and direct and
relayed rounds alternate, so that a busy machine slows both alike.
"""

import asyncio
import json
import multiprocessing
import random
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

import aiohttp
from aiohttp import web

from fhbuild.gateway import Gateway
from fhbuild.records.task import Task
from tests.gateway.rig import sse, worker_spec

STREAMS = 32
EVENTS_A_SECOND = 50
TOOL_RESULT = {"role": "tool", "tool_call_id": "call", "content": "a line of output\n" * 60}
HISTORY = [{"role": "assistant", "content": "Running it."}, TOOL_RESULT] * 40
"""About 50 kB, the size of a real harness's first request."""
[EVENT] = sse({"id": "c", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": "word "}}]})
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}
ENDING = b"".join(sse({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE}, "[DONE]"))


async def _provide(listener: socket.socket, pipe: Connection) -> None:
    async def answer(request: web.BaseRequest) -> web.StreamResponse:
        await request.read()
        writes, events, pause = (float(request.query[name]) for name in ("writes", "events", "pause"))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(int(writes)):
            await response.write(EVENT * int(events))
            await asyncio.sleep(pause)
        await response.write(ENDING)
        return response

    server = await asyncio.get_running_loop().create_server(web.Server(answer, access_log=None), sock=listener)
    pipe.send("no key")
    await server.serve_forever()


async def _relay(listener: socket.socket, pipe: Connection, base_url: str, folder: Path) -> None:
    gateway = Gateway(worker_spec(base_url), Task(id="test/task", folder=folder), folder, "sk-" + "k" * 48, print)
    gateway.phase = "agent"
    await gateway.serve(listener)
    pipe.send(gateway.environment("127.0.0.1", 0)["FH_API_KEY"])
    await asyncio.Event().wait()


class Endpoint:
    def __init__(self, base_url: str, key: str, pid: int) -> None:
        self.base_url, self.pid = base_url, pid
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self._body = json.dumps({"model": "kimi-k3", "stream": True, "messages": HISTORY}).encode()

    async def call(self, session: aiohttp.ClientSession, writes: int = 1, events: int = 1, pause: float = 0) -> float:
        """Seconds to the first byte of the reply's body."""
        url = f"{self.base_url}/chat/completions?writes={writes}&events={events}&pause={pause}"
        began = time.perf_counter()
        async with session.post(url, data=self._body, headers=self._headers, raise_for_status=True) as response:
            await response.content.readany()
            seconds = time.perf_counter() - began
            async for _ in response.content.iter_any():
                pass
        return seconds

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return round(int(status.partition("VmHWM:")[2].split()[0]) / 1024, 1)


@contextmanager
def _serving(serve: Callable, *arguments: object) -> Iterator[Endpoint]:
    ours, theirs = multiprocessing.Pipe()
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        context = multiprocessing.get_context("fork")
        process = context.Process(target=lambda: asyncio.run(serve(listener, theirs, *arguments)))
        process.start()
        theirs.close()
        try:
            yield Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", ours.recv(), process.pid)
        finally:
            process.kill()
            process.join()


async def _first_bytes(endpoint: Endpoint, session: aiohttp.ClientSession, spread: float) -> list[float]:
    """Each client makes calls back to back. With no spread, all of them call in the same instant, once."""

    async def client(number: int) -> list[float]:
        await asyncio.sleep(random.Random(number).uniform(0, spread))
        return [await endpoint.call(session, 20, 1, 1 / EVENTS_A_SECOND) for _ in range(3 if spread else 1)]

    return [seconds for times in await asyncio.gather(*map(client, range(STREAMS))) for seconds in times]


async def _measure(direct: Endpoint, relayed: Endpoint) -> dict[str, float]:
    figures = {}
    async with aiohttp.ClientSession() as session:
        for name, spread in (("first_byte", 0.4), ("burst_first_byte", 0.0)):
            times: dict[Endpoint, list[float]] = {direct: [], relayed: []}
            for endpoint in [direct, relayed] * 5:
                times[endpoint] += await _first_bytes(endpoint, session, spread)
            figures[f"{name}_direct_ms"] = round(median(times[direct]) * 1000, 2)
            figures[f"{name}_added_ms"] = round((median(times[relayed]) - median(times[direct])) * 1000, 2)
        for megabytes in (5, 50):
            await relayed.call(session, megabytes * 10**6 // len(EVENT) // 100, 100)
            figures[f"peak_mib_after_{megabytes}_mb_stream"] = relayed.peak_mib()
        calls = [await relayed.call(session) for _ in range(5000)]
        figures["first_500_of_5000_calls_ms"] = round(median(calls[:500]) * 1000, 2)
        figures["last_500_of_5000_calls_ms"] = round(median(calls[-500:]) * 1000, 2)
        figures["peak_mib_after_5000_calls"] = relayed.peak_mib()
    return figures


def measure() -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory() as folder,
        _serving(_provide) as direct,
        _serving(_relay, direct.base_url, Path(folder)) as relayed,
    ):
        return asyncio.run(_measure(direct, relayed))
