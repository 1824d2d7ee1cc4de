"""The `docker` command, which knows the user's context and logins."""

import asyncio
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from fhbuild.errors import SetupError
from fhbuild.formatting import last_line

QUICK_SECONDS = 120


def docker(*words: str, stdin: bytes = b"") -> str:
    """The output of a command that needs no network."""
    try:
        result = subprocess.run(
            ["docker", *words], input=stdin, capture_output=True, timeout=QUICK_SECONDS, check=False
        )
    except FileNotFoundError:
        raise SetupError("`docker` is not on PATH") from None
    except subprocess.TimeoutExpired:
        raise SetupError(f"`docker {words[0]}` gave no answer in {QUICK_SECONDS} s") from None
    if result.returncode:
        raise SetupError(f"`docker {words[0]}` failed: {last_line(result.stderr.decode(errors='replace'))}")
    return result.stdout.decode().strip()


def attempt(*words: str) -> str | None:
    with suppress(SetupError):
        return docker(*words)
    return None


@asynccontextmanager
async def running(words: list[str], log: Path) -> AsyncIterator[asyncio.subprocess.Process]:
    """A long command. It ends with the block, and with this process."""
    with log.open("ab") as output:
        process = await asyncio.create_subprocess_exec(
            "setpriv", "--pdeathsig", "KILL", "docker", *words, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
