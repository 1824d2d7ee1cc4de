"""A real gateway on loopback, run on a thread so that tests can be its plain, blocking clients."""

import asyncio
import http.client
import json
import socket
import threading
import time
from contextlib import contextmanager

from fhbuild.gateway import Gateway
from fhbuild.records.benchmark import Benchmark, PriceTable, Rates
from fhbuild.records.convert import structure
from fhbuild.records.ledger import EGRESS_LOG, LEDGER, Call, HostRequest
from fhbuild.records.manifest import Harness, Manifest, Provider, RuntimeSettings, TaskRef
from fhbuild.records.task import Task
from fhbuild.records.tries import TryRecord, WorkerSpec, now
from tests.provider import KEY

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
PRICES = PriceTable(version="test", models={"kimi-k3": Rates(fresh_input=3, cache_write=3, cache_read=0.3, output=15)})
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
SHELL_TOOLS = {
    "chat": [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}],
    "responses": [{"type": "function", "name": "bash", "parameters": SCHEMA}],
    "messages": [{"name": "bash", "input_schema": SCHEMA}],
}


def worker_spec(base_url=None, *, provider=None, allowed_hosts=(), **conditions):
    """A rehearsal, unless there is a `base_url`."""
    fields = {"name": "custom", "base_url": base_url, "secret_name": "KEY"} if base_url else {"name": "rehearsal"}
    manifest = Manifest(
        harness=Harness(name="test", version="1", run="true"),
        provider=Provider(**{"model": "kimi-k3", **fields, **(provider or {})}),
        runtime=RuntimeSettings(kind="local"),
        tasks=(TaskRef(id="test/task", sha256=""),),
        benchmark=Benchmark(name="test", task_ids=(), prices=PRICES),
        **conditions,
    )
    record = TryRecord(
        name="fh-test",
        trial_key="key",
        task_id="test/task",
        attempt=1,
        checkpoint="checkpoint",
        harness="test",
        model="kimi-k3",
        rehearsal=not base_url,
        allowed_hosts=tuple(allowed_hosts),
        created_at=now(),
    )
    return WorkerSpec(record=record, manifest=manifest)


def sse(*events):
    return [f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode() for event in events]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Rig:
    def __init__(self, folder, spec, task, secret):
        self.folder, self.aborts = folder, []
        self.gateway = Gateway(spec, Task(id="test/task", folder=folder, **task), folder, secret, self.aborts.append)
        self.gateway.phase = "agent"
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        self.await_(self.gateway.serve(listener))
        self.env = self.gateway.environment("127.0.0.1", self.port)

    def await_(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(60)

    def end(self, phase="verifier"):
        self.gateway.phase = phase
        self.await_(self.gateway.close())

    def open(self, protocol="chat", *, path=None, method="POST", headers=None, raw=None, **fields):
        history = {"input" if protocol == "responses" else "messages": [{"role": "user", "content": "Hello"}]}
        body = {"model": self.env["FH_MODEL"], "tools": SHELL_TOOLS[protocol], **history, **fields}
        if headers is None or "x-api-key" not in headers:
            headers = {"Authorization": f"Bearer {self.env['FH_API_KEY']}", **(headers or {})}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {"Content-Type": "application/json", "Connection": "close", **headers}
        connection.request(method, path or PATHS[protocol], raw or json.dumps(body).encode(), headers)
        return connection.getresponse()

    def ask(self, *words, **options):
        with self.open(*words, **options) as response:
            return response.status, response.read()

    def lines(self, name, kind):
        return [structure(json.loads(line), kind) for line in (self.folder / name).read_text().splitlines()]

    @property
    def calls(self):
        return list({call.id: call for call in self.lines(LEDGER, Call)}.values())

    @property
    def hosts(self):
        return [(asked.host, asked.allowed) for asked in self.lines(EGRESS_LOG, HostRequest)]

    @property
    def abort_kinds(self):
        return [abort.kind for abort in self.aborts]


@contextmanager
def running(folder, base_url=None, *, task=None, secret=KEY, **conditions):
    rig = Rig(folder, worker_spec(base_url, **conditions), task or {}, secret)
    try:
        yield rig
    finally:
        rig.end("agent")
        rig.loop.call_soon_threadsafe(rig.loop.stop)
        rig.thread.join()
        rig.loop.close()
