"""The gateway's own connections to other hosts, made directly or through this machine's proxy."""

import asyncio
import base64
import re
import socket
from contextlib import suppress

from attrs import frozen
from yarl import URL

from fhbuild.gateway.policy import outer_proxy, tls_settings

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CONNECT_SECONDS = 30.0
CHUNK_BYTES = 1 << 18
_FIRST_WORDS_SECONDS = 2.0
_MAX_HEAD_BYTES = 1 << 16
_REQUEST_LINE = re.compile(rb"[A-Z]+ /\S* HTTP/1\.[01]\r\n")
_DROPPED_HEADERS = {"host", "connection", "keep-alive", "proxy-authorization", "proxy-connection"}


async def resolve(host: str) -> list[str]:
    """Empty when it fails: behind a proxy, this machine may resolve no outside name."""
    with suppress(OSError, UnicodeError):
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return [str(entry[4][0]) for entry in found]
    return []


@frozen
class Destination:
    host: str
    port: int
    addresses: list[str]
    """As they were checked; a second look-up could give others."""

    def proxy(self, scheme: str) -> URL | None:
        return outer_proxy(URL.build(scheme=scheme, authority=f"{self.host}:{self.port}", encoded=True))

    @property
    def depends_on_protocol(self) -> bool:
        """Proxies take plain HTTP in a form of its own, and many refuse a tunnel for it."""
        return self.port != 443 and self.proxy("http") is not None

    async def dial(self) -> Streams:
        proxy = None if self.port == 80 else self.proxy("https")
        if proxy is None:
            return await _connect(self.addresses, self.port)
        reader, writer = await _connect_to_proxy(proxy)
        try:
            writer.write(_head([f"CONNECT {self.host}:{self.port} HTTP/1.1", f"Host: {self.host}:{self.port}"], proxy))
            answer = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), CONNECT_SECONDS)
            if answer.split()[1:2] != [b"200"]:
                raise ConnectionRefusedError
        except BaseException:
            writer.close()
            raise
        return reader, writer

    async def dial_for(self, client: Streams) -> tuple[Streams, bytes]:
        """The connection that suits what the client says first, and what must be sent on it in place of those words."""
        said = await _first_words(client[0])
        proxy = self.proxy("http")
        if not (proxy and _REQUEST_LINE.match(said) and b"\r\n\r\n" in said):
            return await self.dial(), said
        head, _, body = said.partition(b"\r\n\r\n")
        first, *headers = head.decode("latin-1").split("\r\n")
        authority = self.host if self.port == 80 else f"{self.host}:{self.port}"
        kept = [header for header in headers if header.partition(":")[0].lower() not in _DROPPED_HEADERS]
        # One request a connection, as the proxy would send a second one to any host that it named.
        lines = [first.replace(" /", f" http://{authority}/", 1), f"Host: {authority}", *kept, "Connection: close"]
        return await _connect_to_proxy(proxy), _head(lines, proxy) + body


async def _first_words(reader: asyncio.StreamReader) -> bytes:
    """The whole head of an HTTP request. In some protocols the server speaks first, and this is empty."""
    said = b""
    with suppress(TimeoutError):
        said = await asyncio.wait_for(reader.read(_MAX_HEAD_BYTES), _FIRST_WORDS_SECONDS)
    while _REQUEST_LINE.match(said) and b"\r\n\r\n" not in said and len(said) < _MAX_HEAD_BYTES:
        if not (more := await reader.read(_MAX_HEAD_BYTES)):
            break
        said += more
    return said


def _head(lines: list[str], proxy: URL) -> bytes:
    if proxy.user:
        login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
        lines = [*lines, f"Proxy-Authorization: Basic {login}"]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


async def _connect_to_proxy(proxy: URL) -> Streams:
    return await _connect([proxy.host or ""], proxy.port or 80, has_tls=proxy.scheme == "https")


async def _connect(addresses: list[str], port: int, *, has_tls: bool = False) -> Streams:
    problem = OSError("its name does not resolve")
    for address in addresses:
        try:
            opening = asyncio.open_connection(address, port, ssl=tls_settings() if has_tls else None, limit=CHUNK_BYTES)
            return await asyncio.wait_for(opening, CONNECT_SECONDS)
        except OSError as error:
            problem = error
    raise problem


def is_behind_proxy(host: str) -> bool:
    """Then only that proxy knows whether the host exists."""
    return any(Destination(host, port, []).proxy(scheme) for scheme, port in (("https", 443), ("http", 80)))
