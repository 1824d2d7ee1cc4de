"""The list of files that an agent changed, with a diff of the small text ones."""

import difflib
import re
from collections.abc import Callable, Iterable

from attrs import frozen

from fhbuild.records.transcript import Change, ChangedFile, Changes, shared_length
from fhbuild.store.redaction import Redactor

MAX_DIFFED_BYTES = 64 << 10
MAX_DIFFS = 200
MAX_LISTED = 2000
_MAX_MATCHED_LINES = 2000
"""Matching lines can take quadratic time, so two longer files are shown from their first difference to their last."""
_INCIDENTAL = re.compile(
    r"^/(usr|var|lib\w*|bin|sbin|run|tmp)/|/(\.\w+|__pycache__|node_modules|site-packages|target)/|\.pyc$"
)
"""What tools leave behind comes after what the agent wrote."""


@frozen
class FileChange:
    """As a runner finds it. The contents are asked for only if they will be shown; None is not a regular file."""

    path: str
    change: Change
    size: int | None = None
    before: Callable[[], bytes | None] = lambda: None
    after: Callable[[], bytes | None] = lambda: None


def described(found: Iterable[FileChange], redactor: Redactor) -> Changes:
    files = sorted(found, key=lambda file: (_INCIDENTAL.search(file.path) is not None, file.path))
    listed = tuple(
        ChangedFile(
            path=redactor.text(file.path),
            change=file.change,
            size=file.size,
            diff=_diff(file, redactor) if number < MAX_DIFFS and (file.size or 0) <= MAX_DIFFED_BYTES else None,
        )
        for number, file in enumerate(files[:MAX_LISTED])
    )
    return Changes(files=listed, unlisted=len(files) - len(listed))


def _diff(file: FileChange, redactor: Redactor) -> str | None:
    before = [] if file.change == "added" else _lines(file.before, redactor)
    after = [] if file.change == "deleted" else _lines(file.after, redactor)
    if before is None or after is None:
        return None
    if min(len(before), len(after)) <= _MAX_MATCHED_LINES:
        return "\n".join(list(difflib.unified_diff(before, after, lineterm=""))[2:]) or None
    start = shared_length(before, after)
    end = shared_length(before[start:][::-1], after[start:][::-1])
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    header = f"@@ -{start + 1},{len(old)} +{start + 1},{len(new)} @@"
    return "\n".join([header, *(f"-{line}" for line in old), *(f"+{line}" for line in new)]) if old or new else None


def _lines(read: Callable[[], bytes | None], redactor: Redactor) -> list[str] | None:
    """Masked before it is split, since a secret may have several lines."""
    try:
        content = read()
        if content is None or len(content) > MAX_DIFFED_BYTES or b"\0" in content:
            return None
        return redactor.redacted(content).decode().splitlines()
    except OSError, UnicodeDecodeError:
        return None
