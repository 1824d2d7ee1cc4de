"""Figures and foreign text as they appear in a terminal."""

import json
import os
from pathlib import Path

from fhbuild.records.convert import unstructure


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
    return f"{minutes // 60}h {minutes % 60:02}m"


def printable(text: str) -> str:
    """One line, with no escape sequence left for the terminal to obey."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def print_json(value: object) -> None:
    print(json.dumps(unstructure(value)))
