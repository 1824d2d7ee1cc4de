"""Names the files of a source or a task that differ from an earlier run's. The listings are in no id."""

import json
from contextlib import suppress
from pathlib import Path

from fhbuild.errors import FhbuildError
from fhbuild.records.identity import digest
from fhbuild.records.manifest import Manifest, Source, TaskRef
from fhbuild.store.content import digests, task_digests
from fhbuild.store.files import write_atomically
from fhbuild.store.source import listing_of


def _place(state: Path, sha256: str) -> Path:
    return state / "listings" / f"{sha256}.json"


def _listing(state: Path, content: Source | TaskRef) -> dict[str, str] | None:
    """Each file's digest, as it was remembered or else as it is now. None if neither is of this content."""
    with suppress(OSError, ValueError):
        return dict(json.loads(_place(state, content.sha256).read_bytes()))
    with suppress(OSError, FhbuildError):
        if content.path is not None:
            found = digests(listing_of(content)) if isinstance(content, Source) else task_digests(content.path)
            if digest(found) == content.sha256:
                return {name: digest(value)[:16] for name, value in found.items()}
    return None


def remember(state: Path, manifest: Manifest) -> None:
    """Keeps the listings of a run's source and tasks, for `changed_files` after a later edit."""
    for content in (manifest.harness.source, *manifest.tasks):
        is_new = content and content.path and not _place(state, content.sha256).exists()
        if content and is_new and (listing := _listing(state, content)) is not None:
            write_atomically(_place(state, content.sha256), json.dumps(listing))


def changed_files(state: Path, before: Source | TaskRef, now: Source | TaskRef) -> list[str]:
    """Such as "agent.py" and "notes.txt (added)". Empty if the earlier listing was not kept."""
    old, new = _listing(state, before), _listing(state, now)
    if old is None or new is None:
        return []
    names = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return [f"{name} (added)" if name not in old else name if name in new else f"{name} (removed)" for name in names]
