"""Interpreters from conda-forge. They carry their own libraries, so they run in any glibc image."""

import asyncio
import os
from pathlib import Path

import yaml

from fhbuild.checkpoint.variables import LOGIN
from fhbuild.errors import SetupError
from fhbuild.store.cache import user_cache
from fhbuild.store.content import read_text
from fhbuild.store.files import remove_tree

CHANNEL = "conda-forge"


def channel() -> str:
    """By name, unless conda's own settings give a mirror."""
    path = Path(os.environ.get("CONDARC") or Path.home() / ".condarc")
    try:
        settings = dict(yaml.safe_load(read_text(path)) or {}) if path.is_file() else {}
        mirror = dict(settings.get("custom_channels") or {}).get(CHANNEL)
    except (yaml.YAMLError, TypeError, ValueError):
        raise SetupError(f"{path} is not a YAML mapping of conda's settings; correct it") from None
    base = mirror or os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    return f"{os.path.expandvars(base).rstrip('/')}/{CHANNEL}" if base else CHANNEL


def create(specs: list[str], folder: Path, log: Path, seen_at: str | None = None) -> list[str]:
    """Returns the packages. `seen_at` is where the folder will be mounted; then it shares no file with the cache."""
    import rattler

    source = channel()

    async def install() -> list[str]:
        host = rattler.VirtualPackage.detect()
        records = await rattler.solve([source], specs, virtual_packages=host)
        cache = folder.with_name(f".{folder.name}-packages") if seen_at else user_cache() / "conda"
        await rattler.install(records, folder, cache, show_progress=False, alternative_target_prefix=seen_at)
        if seen_at:
            remove_tree(cache)
        return sorted(f"{record.name.normalized}={record.version}={record.build}" for record in records)

    try:
        packages = asyncio.run(install())
    except Exception as error:  # rattler's errors have no base class of their own.
        with log.open("a") as output:
            print(LOGIN.sub("", str(error)).replace(source, CHANNEL), file=output)
        problem = f"{specs[0]} cannot be installed from {CHANNEL}"
        raise SetupError(f"{problem}; check harness.toolchain and the network, and see {log}") from None
    remove_tree(folder / "conda-meta")  # Its records have the channel's URL, and so any login.
    return packages
