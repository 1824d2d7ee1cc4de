"""Interpreters from conda-forge. They carry their own libraries, so they run in any glibc image."""

import asyncio
import json
import os
import platform
import subprocess
from pathlib import Path

import yaml

from fhbuild.checkpoint.caches import mark_used
from fhbuild.checkpoint.variables import LOGIN
from fhbuild.errors import SetupError
from fhbuild.formatting import one_line
from fhbuild.records.identity import digest
from fhbuild.store.cache import user_cache
from fhbuild.store.content import read_text
from fhbuild.store.files import remove_tree, write_json
from fhbuild.store.locks import lock

CHANNEL = "conda-forge"
_OLDEST_GLIBC = {"python": "2.17", "nodejs": "2.28"}
"""What each is built for upstream. An image's glibc may be far older than this machine's."""


def channel() -> str:
    """By name, unless conda's own settings give a mirror."""
    path = Path(os.environ.get("CONDARC") or Path.home() / ".condarc")
    try:
        settings = dict(yaml.safe_load(read_text(path)) or {}) if path.is_file() else {}
        mirror = dict(settings.get("custom_channels") or {}).get(CHANNEL)
    except yaml.YAMLError, TypeError, ValueError:
        raise SetupError(f"{path} is not a YAML mapping of conda's settings; correct it") from None
    base = mirror or os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    return f"{os.path.expandvars(base).rstrip('/')}/{CHANNEL}" if base else CHANNEL


def create(specs: list[str], folder: Path, log: Path, seen_at: str | None = None) -> list[str]:
    """Installs `specs`, and lists the packages. `seen_at` is where an image will have the folder mounted."""
    import rattler
    from rattler.exceptions import SolverError

    source = channel()

    async def solve() -> list[rattler.RepoDataRecord]:
        if glibc := _OLDEST_GLIBC.get(specs[0].partition("=")[0]) if seen_at else None:
            oldest = rattler.VirtualPackageOverrides(libc=rattler.Override.string(glibc))
            try:
                return await rattler.solve([source], specs, virtual_packages=rattler.VirtualPackage.detect(oldest))
            except SolverError:
                pass  # This version has no build for so old a glibc.
        return await rattler.solve([source], specs, virtual_packages=rattler.VirtualPackage.detect())

    async def install() -> list[str]:
        records, cache = await solve(), user_cache() / "conda"
        mark_used(cache)
        await rattler.install(records, folder, cache, show_progress=False, alternative_target_prefix=seen_at)
        return sorted(f"{record.name.normalized}={record.version}={record.build}" for record in records)

    try:
        packages = asyncio.run(install())
    except Exception as error:  # rattler's errors have no base class of their own.
        cause = LOGIN.sub("", str(error)).replace(LOGIN.sub("", source), CHANNEL)
        with log.open("a") as output:
            print(cause, file=output)
        problem = f"{specs[0]} cannot be installed from {CHANNEL} ({one_line(cause)})"
        raise SetupError(f"{problem}; check harness.toolchain and the network, and see {log}") from None
    remove_tree(folder / "conda-meta")  # Its records have the channel's URL, and so any login.
    return packages


def kept(specs: list[str], seen_at: str, log: Path) -> tuple[Path, list[str]]:
    """A toolchain and its packages. It is fetched once for all of a user's checkpoints, which take copies."""
    home = user_cache() / "toolchains" / digest([specs, seen_at, platform.machine()])[:16]
    receipt = home / "packages.json"
    with lock(home.parent, home.name):
        mark_used(home)
        if not receipt.exists():
            remove_tree(home)
            write_json(receipt, create(specs, home / "files", log, seen_at), durable=True)
    return home / "files", json.loads(receipt.read_bytes())


def copy(specs: list[str], folder: Path, seen_at: str, log: Path) -> list[str]:
    """Puts a toolchain in `folder`, sharing no file with the cache, and lists its packages."""
    files, packages = kept(specs, seen_at, log)
    done = subprocess.run(["cp", "-a", "--", files, folder], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SetupError(f"{specs[0]} cannot be copied ({one_line(done.stderr)}); check the disk")
    return packages
