"""Writes that a kill or a full disk cannot leave half done, and typed reads."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from fhbuild.errors import EvidenceError
from fhbuild.formatting import last_line
from fhbuild.records.convert import structure, unstructure


def write_atomically(path: Path, content: str | bytes, *, durable: bool = False) -> None:
    """`durable` also survives a power cut; derived files can do without."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        with partial.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_json(path: Path, value: object, *, durable: bool = False, unless_same: bool = False) -> None:
    """`value` is a record or plain values. `unless_same` spares the file's time, which stamps go by."""
    text = json.dumps(unstructure(value), indent=2, allow_nan=False) + "\n"
    if not (unless_same and path.is_file() and path.read_bytes() == text.encode()):
        write_atomically(path, text, durable=durable)


def is_there(path: Path) -> bool:
    """`Path.exists` says no to any error. Evidence that is taken to be absent is paid for again, or removed."""
    try:
        os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def read_record[T](path: Path, kind: type[T]) -> T:
    """Raises FileNotFoundError for a missing file, which is not the same as an unreadable one."""
    try:
        return structure(json.loads(path.read_bytes()), kind)
    except ValueError as error:
        raise EvidenceError(f"{path} cannot be read ({error}); restore it from a backup or from git") from None


def remove_tree(folder: Path) -> None:
    """Remove a scratch folder, whatever modes or depth a sandbox left in it. Never for evidence."""
    with suppress(OSError, RecursionError):
        shutil.rmtree(folder)
    if os.path.islink(folder):  # chmod would follow it.
        folder.unlink(missing_ok=True)
    elif os.path.lexists(folder):
        subprocess.run(["chmod", "-R", "u+rwX", "--", folder], check=False, capture_output=True)
        subprocess.run(["rm", "-rf", "--", folder], check=False, capture_output=True)


def log_tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2000))
        return last_line(file.read().decode(errors="replace"))
