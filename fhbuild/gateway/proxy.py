"""The allowlist proxy. A connection carries one CONNECT tunnel or one request for an absolute URL."""

import asyncio
import base64
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from http import HTTPStatus

from attrs import frozen
from yarl import URL

from fhbuild.gateway.journal import Journal
from fhbuild.gateway.policy import HostPolicy, is_on_this_machine, outer_proxy
from fhbuild.records.ledger import HostRequest, Phase
from fhbuild.records.tries import now

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CONNECT_SECONDS = 30.0
CHUNK_BYTES = 1 << 16
DROPPED_HEADERS = {"host", "connection", "keep-alive", "proxy-authorization", "proxy-connection"}


class Denied(Exception):
    def __init__(self, status: int, message: str) -> None:
        body = f"fhbuild: {message}\n".encode()
        challenge = 'Proxy-Authenticate: Basic realm="fhbuild"\r\n' if status == 407 else ""
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{challenge}Content-Type: text/plain\r\n"
        self.response = f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body


@frozen
class Asked:
    method: str
    url: URL
    host: str
    port: int
    version: str
    headers: list[tuple[str, str]]

    @classmethod
    async def read(cls, reader: asyncio.StreamReader) -> "Asked":
        try:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
            method, target, version = first.split(" ")
            url = URL(f"https://{target}" if method == "CONNECT" else target, encoded=True)
            host = (url.raw_host or "").lower().removesuffix(".").encode("idna").decode()
            if url.scheme not in ("http", "https") or not url.port or not 0 < len(host) < 256 or not host.isprintable():
                raise ValueError(target)
        except (ValueError, EOFError, asyncio.LimitOverrunError):
            raise Denied(400, "the proxy takes CONNECT host:port, or a request for an http URL") from None
        headers = [(name, value.strip()) for name, _, value in (line.partition(":") for line in lines)]
        return cls(method, url, host, url.port, version, headers)

    def header(self, wanted: str) -> str:
        return next((value for name, value in self.headers if name.lower() == wanted), "")

    def forwarded(self, proxy: URL | None) -> bytes:
        """The head to send on. Closing makes the client ask again for its next URL, which may be on another host."""
        authority = self.url.raw_authority.rpartition("@")[2]
        target = f"{self.url.scheme}://{authority}{self.url.raw_path_qs}" if proxy else self.url.raw_path_qs
        kept = [f"{name}: {value}" for name, value in self.headers if name.lower() not in DROPPED_HEADERS]
        lines = [f"{self.method} {target} {self.version}", f"Host: {authority}", *kept, "Connection: close"]
        return _head(lines, proxy)


class Proxy:
    def __init__(
        self,
        policy: HostPolicy,
        log: Journal,
        phase: Callable[[], Phase],
        dial_gateway: Callable[[], Awaitable[Streams]],
    ) -> None:
        self.login = f"fh:{secrets.token_hex(16)}"
        self.own_addresses: set[tuple[str, int]] = set()
        self._policy, self._log, self._phase, self._dial_gateway = policy, log, phase, dial_gateway

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            try:
                asked = await Asked.read(reader)
                # A client that ignores NO_PROXY asks the proxy for the model routes.
                is_own = (asked.host, asked.port) in self.own_addresses
                far_reader, far_writer = await (self._reenter(asked) if is_own else self._open(asked, writer))
            except Denied as denied:
                writer.write(denied.response)
                await _discard(reader, writer)
                return

            def may_go_on(data: bytes) -> bool:
                allowed = self._policy.allows(self._phase(), asked.host, asked.port)
                return is_own or (allowed and not self._policy.greets_provider(data))

            with closing(far_writer):
                sending = asyncio.create_task(_pump(reader, far_writer, may_go_on))
                try:
                    writer.write(await _opening(asked, far_reader))
                    await _pump(far_reader, writer, may_go_on)
                finally:
                    sending.cancel()

    async def _reenter(self, asked: Asked) -> Streams:
        reader, writer = await self._dial_gateway()
        if asked.method != "CONNECT":
            writer.write(asked.forwarded(None))
        return reader, writer

    async def _open(self, asked: Asked, client: asyncio.StreamWriter) -> Streams:
        self._check_login(asked, client)
        phase, host, port = self._phase(), asked.host, asked.port
        allowed = self._policy.allows(phase, host, port)
        # Only an allowed name is looked up: a lookup is itself a way out.
        addresses = await _resolve(host, port) if allowed else []
        allowed = allowed and all(self._policy.allows_address(host, port, each) for each in (host, *addresses))
        self._log.append_some(
            (phase, allowed), HostRequest(at=now(), phase=phase, host=host, port=port, allowed=allowed)
        )
        if not allowed:
            raise Denied(403, f"{host}:{port} is not allowed in the {phase} phase; see egress.hosts and the task")
        try:
            return await _dial(asked, addresses)
        except (OSError, EOFError, asyncio.LimitOverrunError) as error:
            raise Denied(502, f"{host}:{port} cannot be reached ({error or 'timed out'})") from None

    def _check_login(self, asked: Asked, client: asyncio.StreamWriter) -> None:
        """Loopback and Unix sockets are the sandbox's own; a bridge is shared with other trials."""
        local = client.get_extra_info("sockname")
        if isinstance(local, tuple) and not is_on_this_machine(local[0]):
            offered = asked.header("proxy-authorization").rpartition(" ")[2]
            if not secrets.compare_digest(offered.encode(), base64.b64encode(self.login.encode())):
                raise Denied(407, "the proxy needs the login in $HTTPS_PROXY")


def _head(lines: list[str], proxy: URL | None) -> bytes:
    if proxy and proxy.user:
        login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
        lines = [*lines, f"Proxy-Authorization: Basic {login}"]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


async def _resolve(host: str, port: int) -> list[str]:
    """Empty when it fails: behind a proxy, this machine may resolve no outside name."""
    with suppress(OSError):
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        return [str(entry[4][0]) for entry in found]
    return []


async def _dial(asked: Asked, addresses: list[str]) -> Streams:
    proxy = outer_proxy(asked.url)
    if proxy:
        reader, writer = await _connect([proxy.host or ""], proxy.port or 80, proxy)
    else:
        # By the addresses that were checked, since a second lookup could give others.
        reader, writer = await _connect(addresses, asked.port, None if asked.method == "CONNECT" else asked.url)
    if asked.method != "CONNECT":
        writer.write(asked.forwarded(proxy))
    elif proxy:
        authority = f"[{asked.host}]:{asked.port}" if ":" in asked.host else f"{asked.host}:{asked.port}"
        writer.write(_head([f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"], proxy))
        answer = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), CONNECT_SECONDS)
        if answer.split()[1:2] != [b"200"]:
            writer.close()
            raise OSError(f"this machine's proxy answered {answer.splitlines()[0].decode('latin-1')}")
    return reader, writer


async def _connect(addresses: list[str], port: int, url: URL | None) -> Streams:
    """With TLS if `url` asks for it."""
    name = url.raw_host if url and url.scheme == "https" else None
    problem = OSError("its name does not resolve")
    for address in addresses:
        try:
            opening = asyncio.open_connection(address, port, ssl=bool(name) or None, server_hostname=name)
            return await asyncio.wait_for(opening, CONNECT_SECONDS)
        except OSError as error:
            problem = error
    raise problem


async def _opening(asked: Asked, far_reader: asyncio.StreamReader) -> bytes:
    if asked.method == "CONNECT":
        return b"HTTP/1.1 200 Connection established\r\n\r\n"
    # Some servers close without saying so, and the client would lose its next request.
    with suppress(EOFError, asyncio.LimitOverrunError):
        return await far_reader.readuntil(b"\n") + b"Connection: close\r\n"
    return b""


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, may_go_on: Callable[[bytes], bool]) -> None:
    with suppress(OSError):
        while (data := await reader.read(CHUNK_BYTES)) and may_go_on(data):
            writer.write(data)
            await writer.drain()
        if not data and writer.can_write_eof():
            writer.write_eof()
            return
    writer.close()


async def _discard(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Closing on unread input resets the connection, and the client would never see why it was refused."""
    writer.write_eof()
    async with asyncio.timeout(1):
        while await reader.read(CHUNK_BYTES):
            pass
