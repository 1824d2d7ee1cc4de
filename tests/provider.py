"""A scriptable model provider on loopback, for tests that need a key, a bill or an outage.

    with Provider() as provider:
        project.run("report", *provider.overrides, env=provider.env)

It solves whichever task a request is about, as the rehearsal does, but keeps no state between calls, so any
number of trials and retries can share it.
"""

import json
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fhbuild
from fhbuild.gateway.rehearsal.script import SHELL, read_scripts, shell_call
from fhbuild.gateway.rehearsal.solution import play_command
from fhbuild.gateway.rehearsal.tools import Tool, finish_command, shell_tool
from fhbuild.protocols.request import ModelRequest
from fhbuild.protocols.table import render
from fhbuild.protocols.wire import Turn
from fhbuild.records.ledger import Usage

KEY = "sk-canary-7f3a9c1e5b8d2046"
STARTER = Path(fhbuild.__file__).parent / "bundled" / "starter"
USAGE = Usage(input_tokens=1000, cached_tokens=400, cache_write_tokens=0, output_tokens=100, reasoning_tokens=20)
USD_PER_CALL = (600 * 3.00 + 400 * 0.30 + 100 * 15.00) / 1e6
"""What USAGE costs at Kimi K3's prices."""
PROTOCOLS = {"completions": "chat", "responses": "responses", "messages": "messages"}


@dataclass
class Request:
    number: int
    path: str
    headers: dict
    """With lower-case names."""
    raw: bytes
    status: int | None = None
    usage: Usage | None = None
    """What was served."""

    @property
    def body(self):
        return json.loads(self.raw)


@dataclass
class Raw:
    """A reply, piece by piece. A callable piece is called, to wait for something; `cut` breaks the line at the end."""

    pieces: list
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)
    cut: bool = False


def error_reply(status, kind="api_error", message="the provider is failing"):
    return Raw([json.dumps({"error": {"type": kind, "message": message}}).encode()], status, "application/json")


class Provider:
    """`commands` are played in place of a solution from `tasks`. `usage` is a Usage, or a function of the Request.

    Set `reply` to a function of the Request that returns a Raw, or None for the usual answer.
    """

    def __init__(self, *, commands=None, tasks=STARTER, usage=USAGE, delay=0.0, key=KEY, reply=None):
        self.commands, self.tasks, self.usage, self.delay, self.key, self.reply = (
            commands,
            tasks,
            usage,
            delay,
            key,
            reply,
        )
        self.requests = []
        self._failing = (range(0), None)
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.port = self._server.server_address[1]
        self.base_url = f"http://127.0.0.1:{self.port}/v1"
        self.env = {"MOONSHOT_API_KEY": key}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def use_tls(self, certificate, key):
        """Before the provider is entered."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.base_url = self.base_url.replace("http:", "https:")
        return self

    @property
    def overrides(self):
        return ["provider=moonshot", f"provider.base_url={self.base_url}"]

    def fail(self, status, *, from_call=None, times=10**9, kind="api_error"):
        """Answer `status` from that call, counted from 1 (default: the next), `times` times or until `recover`."""
        first = from_call or len(self.requests) + 1
        self._failing = (range(first, first + times), error_reply(status, kind))

    def recover(self):
        self._failing = (range(0), None)

    @property
    def served(self):
        return [request for request in self.requests if request.usage]

    def answer(self, path, headers, raw):
        with self._lock:
            request = Request(len(self.requests) + 1, path, headers, raw)
            self.requests.append(request)
        time.sleep(self.delay)
        numbers, failure = self._failing
        if headers.get("authorization") != f"Bearer {self.key}":
            reply = error_reply(401, "invalid_authentication_error", "wrong key")
        elif request.number in numbers:
            reply = failure
        else:
            reply = (self.reply and self.reply(request)) or self._solve(request)
        request.status = reply.status
        return reply

    def _solve(self, request):
        asked = ModelRequest.parse(PROTOCOLS[request.path.partition("?")[0].rpartition("/")[2]], request.raw)
        request.usage = self.usage(request) if callable(self.usage) else self.usage
        turn = Turn(number=request.number, usage=request.usage, **self._action(asked))
        content_type, pieces = render(asked.protocol, asked.body, turn)
        return Raw(pieces, content_type=content_type)

    def _action(self, asked):
        tools = [Tool.offered_as(tool) for tool in asked.tools]
        shell = shell_tool(tools)
        history = json.dumps(asked.body.get("messages") or asked.body.get("input"))
        done = sum(history.count(f'"{mark}"') for mark in ("tool_call_id", "tool_use_id", "function_call_output"))
        script = self._script(history, [tool.name for tool in tools]) if shell else []
        if done < len(script) and script[done].tool != SHELL:
            return {"tool": script[done].tool, "arguments": script[done].arguments}
        command = script[done].arguments["command"] if done < len(script) else shell and finish_command(asked.body)
        return {"tool": shell.name, "arguments": shell.running(command)} if command else {"text": "Done."}

    def _script(self, history, offered):
        if self.commands is not None:
            return [shell_call(command) for command in self.commands]
        for instruction in sorted(Path(self.tasks).rglob("instruction.md")):
            if json.dumps(instruction.read_text().strip())[1:-1] in history:
                return _all_calls(read_scripts(instruction.parent)[0], offered)
        return []


def _all_calls(script, offered):
    """Unlike the rehearsal, this never waits for a slow solution."""
    if not script.plays_solve_sh(offered):
        return script.scripted or ()
    *first, last = (copy.command for copy in script.copies)
    return [shell_call(command) for command in (*first, f"{last} && {play_command('start', 0)}")]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.provider.answer(
            self.path, {name.lower(): value for name, value in self.headers.items()}, raw
        )
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": reply.content_type,
            "Transfer-Encoding": "chunked",
            **reply.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in reply.pieces:
            if callable(piece):
                piece()
            else:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.close_connection = self.close_connection or reply.cut
        if not reply.cut:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *words):
        pass
