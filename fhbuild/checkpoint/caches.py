"""The downloads in the user's cache that spare a later build, and that no checkpoint or trial depends on."""

import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from fhbuild.formatting import plural
from fhbuild.store.cache import user_cache
from fhbuild.store.files import remove_tree

UNUSED_DAYS = 30
_FOLDERS = ("conda", "downloads/*", "toolchains/*")


def mark_used(folder: Path) -> None:
    """Keep one of them from `prune`, which goes by a folder's time. Call it before the folder is read."""
    with suppress(FileNotFoundError):
        os.utime(folder)


def prune() -> list[str]:
    """Remove those that no build of any workspace has used for UNUSED_DAYS, and describe them."""
    cache, oldest, count = user_cache(), time.time() - UNUSED_DAYS * 86400, 0
    for folder in [path for pattern in _FOLDERS for path in cache.glob(pattern) if path.name != "locks"]:
        with suppress(OSError):  # Another command has just removed it.
            if folder.stat().st_mtime < oldest:
                # Renamed first: a build would take half a toolchain for a whole one.
                folder.rename(cache / f"pruned-{secrets.token_hex(4)}")
                count += 1
    for folder in cache.glob("pruned-*"):
        remove_tree(folder)
    return [f"{plural(count, 'download cache')} that no build had used for {UNUSED_DAYS} days"] if count else []
