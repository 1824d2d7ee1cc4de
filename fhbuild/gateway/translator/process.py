"""LiteLLM's process: installed on first use, cut off from the network, and ended with its try."""

import asyncio
import secrets
import socket
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from fhbuild.checkpoint.runners import QUIET, pinned_environment
from fhbuild.errors import SetupError
from fhbuild.gateway.translator.serve import NO_NAMESPACE
from fhbuild.gateway.upstream import Reply
from fhbuild.sandbox.ids import namespace_advice
from fhbuild.store.cache import user_cache
from fhbuild.store.files import log_tail

VERSION = "1.106.2"
START_SECONDS = 600.0
_NAME = f"litellm-{VERSION}"
_HERE = Path(__file__).parent

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def install() -> Path:
    """LiteLLM's own Python."""
    log = user_cache() / "runners" / f"{_NAME}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    return pinned_environment(
        _NAME,
        f"litellm[proxy]=={VERSION}",
        _HERE / f"{_NAME}.txt",
        log,
        warm_up=("-I", "-c", "import litellm.proxy.proxy_server"),
    )


class LiteLLM:
    """`way_out` gets every request that it makes."""

    def __init__(self, model: str, log: Path, way_out: Handler) -> None:
        self._model, self._log, self._way_out = model, log, way_out
        self._key = f"sk-{secrets.token_hex(24)}"
        self._stack = AsyncExitStack()

    async def start(self) -> None:
        """Returns once it serves."""
        python = await asyncio.to_thread(install)
        address = f"\0fhbuild-translator-{secrets.token_hex(16)}"
        line = await self._spawn(python, address)
        self._session = await self._stack.enter_async_context(
            aiohttp.ClientSession(
                "http://translator",
                connector=aiohttp.UnixConnector(address, limit=0),
                headers={"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"},
                timeout=aiohttp.ClientTimeout(),
            )
        )
        try:
            async with asyncio.timeout(START_SECONDS):
                await self._serve_way_out(line)
                async with self._session.get("/health/liveliness", raise_for_status=True):
                    return
        except aiohttp.ClientError, OSError, ValueError:
            if await self.has_ended() and self._process.returncode == NO_NAMESPACE:
                raise SetupError(f"the translator needs a network namespace of its own; {namespace_advice()}") from None
            raise SetupError(f"the translator did not start ({log_tail(self._log)}); see {self._log.name}") from None

    async def _spawn(self, python: Path, address: str) -> socket.socket:
        line, far = socket.socketpair()
        self._stack.enter_context(line)
        variables = QUIET | {
            "CONFIG_FILE_PATH": str(_HERE / "litellm.yaml"),
            "FH_MODEL": self._model,
            "LITELLM_MASTER_KEY": self._key,
            "LITELLM_LOG": "CRITICAL",  # Its errors quote prompts, and reach the ledger anyway.
            "LITELLM_DONT_SHOW_FEEDBACK_BOX": "true",
        }
        with far, socket.socket(socket.AF_UNIX) as front, self._log.open("ab") as log:
            front.bind(address)
            front.listen(1024)
            descriptors = [front.fileno(), far.fileno()]
            self._process = await asyncio.create_subprocess_exec(
                *map(str, (python, "-I", _HERE / "serve.py", *descriptors)),
                cwd="/",
                env=variables,
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )
        self._stack.push_async_callback(self._kill)
        return line

    async def _serve_way_out(self, line: socket.socket) -> None:
        _, [descriptor], _, _ = await asyncio.to_thread(socket.recv_fds, line, 1, 1, socket.MSG_CMSG_CLOEXEC)
        protocol = web.Server(self._way_out, access_log=None)
        server = await asyncio.get_running_loop().create_server(protocol, sock=socket.socket(fileno=descriptor))
        self._stack.callback(server.close)

    @asynccontextmanager
    async def post(self, path: str, body: bytes) -> AsyncIterator[Reply]:
        async with self._session.post(path, data=body) as response:
            headers = [("Content-Type", response.headers.get("Content-Type", "application/json"))]
            yield Reply(response.status, headers, response.content_type, response.content.iter_any())

    async def has_ended(self) -> bool:
        """For when a connection to it has just broken: its exit comes a moment later."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), 0.5)
        return self._process.returncode is not None

    async def _kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()

    async def close(self) -> None:
        await self._stack.aclose()
