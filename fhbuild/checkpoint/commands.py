"""Putting an install's commands on PATH, and not its interpreters."""

import csv
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fhbuild.checkpoint.harness import OTHER_COMMANDS, OWN_COMMANDS
from fhbuild.checkpoint.toolchain import PREFIX, within
from fhbuild.store.files import remove_tree

_FOLDERS = ("bin", "python/bin", "node/bin")
_TASKS_OWN = re.compile(r"(python|pip|pydoc)[\d.]*|node|npm|npx|corepack|[Aa]ctivate.*|__pycache__")
_NODE_SCRIPT = re.compile(rb"#!\s*/usr/bin/env\s+(?:-S\s+)?node\b([^\r\n]*)")


def listed(prefix: Path) -> set[str]:
    folders = (name for name in _FOLDERS if within(prefix, name) == prefix / name)
    return {f"{name}/{path.name}" for name in folders for path in (prefix / name).glob("*")}


def expose(prefix: Path, of_toolchain: set[str]) -> None:
    dependencies = set(_of_dependencies(prefix))
    remove_tree((prefix / OWN_COMMANDS).parent)
    for folder in (OWN_COMMANDS, OTHER_COMMANDS):
        (prefix / folder).mkdir(parents=True)
    for command in sorted(listed(prefix) - of_toolchain):
        name = PurePosixPath(command).name
        link = prefix / (OTHER_COMMANDS if command in dependencies else OWN_COMMANDS) / name
        if _TASKS_OWN.fullmatch(name) or os.path.lexists(link):
            continue
        options = _node_options(prefix, command)
        if options is None:
            link.symlink_to(f"{PREFIX}/{command}")
        else:
            link.write_text(
                f'#!/bin/sh\nexec {PREFIX}/node/bin/node{options} {shlex.quote(f"{PREFIX}/{command}")} "$@"\n'
            )
            link.chmod(0o755)


def _of_dependencies(prefix: Path) -> Iterator[str]:
    """pip marks the packages that were asked for by name; npm links only those."""
    for record in prefix.glob("python/lib/python3.*/site-packages/*.dist-info/RECORD"):
        if not record.with_name("REQUESTED").exists():
            paths = (row[0] for row in csv.reader(record.read_text(encoding="utf-8").splitlines()) if row)
            yield from (f"python/{path.lstrip('./')}" for path in paths if path.startswith("../../../bin/"))


def _node_options(prefix: Path, command: str) -> str | None:
    """For a script that would look for `node` on PATH, and there find the task's or none."""
    path = within(prefix, command)
    if not (path and path.is_file() and (prefix / "node").is_dir()):
        return None
    with path.open("rb") as file:
        script = _NODE_SCRIPT.match(file.read(256))
    return script[1].decode() if script else None
