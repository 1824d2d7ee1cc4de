"""The `docker` command, which knows the user's context and logins."""

import asyncio
import os
import subprocess
import sys
import tarfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from fhbuild.errors import SetupError
from fhbuild.formatting import last_line
from fhbuild.runners.adapter.plan import TRY_LABEL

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
    return result.stdout.decode(errors="replace").strip()


def attempt(*words: str, stdin: bytes = b"") -> str | None:
    with suppress(SetupError):
        return docker(*words, stdin=stdin)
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


def bind(source: Path | str, target: str, *, writable: bool = False) -> list[str]:
    quoted = os.path.realpath(source).replace('"', '""')
    return ["--mount", f'type=bind,"source={quoted}","target={target}"{"" if writable else ",readonly"}']


def empty_image(name: str) -> str:
    """Make an image with no files, which is removed with the try of that name."""
    docker("import", "--change", f"LABEL {TRY_LABEL}={name}", "-", f"{name}-empty", stdin=bytes(tarfile.RECORDSIZE))
    return f"{name}-empty"


def host_python(image: str, options: list[str], code: str) -> list[str]:
    """The words of a `docker run` of `code` by this machine's own Python, in an empty image and with no network."""
    python = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info)).resolve()
    folders = dict.fromkeys(["/usr", "/lib", "/lib64", "/nix", "/etc/ld.so.cache", str(python.parent.parent)])
    mounts = [word for folder in folders if os.path.exists(folder) for word in bind(folder, folder)]
    confined = ["--network", "none", "--security-opt", "label=disable", "--log-driver", "none"]
    return ["run", *confined, *mounts, *options, image, str(python), "-I", "-S", "-B", "-c", code]
