"""The two front doors: `fhbuild TARGET [overrides]` anywhere, and `doit` beside a dodo.py."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from fhbuild import __version__
from fhbuild.build.targets import TARGETS, help_for, usage

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_DOIT_COMMANDS = ("run", "list", "info", "clean", "forget")
_DOIT_FLAGS = ("-a", "--always-execute", "--all", "-s", "--status", "-p", "--private")
_REFUSED = 3
"""doit's exit status when nothing was started."""
GC_THRESHOLD = 300_000
"""Nearly all that a command allocates lives to its end, so collecting often, or at exit, only costs time."""


class _Output(io.FileIO):
    """A reader that has left, as `head` does, neither stops the work nor causes an error."""

    def write(self, data: ReadableBuffer) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return memoryview(data).nbytes


def _outlive_the_reader(stream: TextIO) -> TextIO:
    raw = _Output(stream.fileno(), "w", closefd=False)
    is_eager = stream.isatty() or stream is sys.stderr or "PYTHONUNBUFFERED" in os.environ
    return io.TextIOWrapper(io.BufferedWriter(raw), stream.encoding, "replace", line_buffering=is_eager)


def _exit(number: int, _frame: object) -> NoReturn:
    # Workers are detached and every record is whole, so there is nothing to wind down.
    raise SystemExit(128 + number)


def _refuse(line: str) -> NoReturn:
    print(f"ERROR: {line}", file=sys.stderr)
    sys.exit(_REFUSED)


def _namespace(words: Sequence[str], overrides: Sequence[str]) -> dict[str, Any]:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit)
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    from fhbuild.build.command import Command, error_line

    try:
        is_run = not set(words) & {*_DOIT_COMMANDS, "help"} - {"run"}
        return Command([word for word in words if word in TARGETS], overrides, is_run=is_run).namespace()
    except Exception as error:
        if line := error_line(error):
            _refuse(line)
        raise


def dodo() -> dict[str, Any]:
    """The globals of a dodo.py."""
    from doit import doit_cmd

    sys.stdout, sys.stderr = map(_outlive_the_reader, (sys.stdout, sys.stderr))

    # doit keeps every key=value word to itself, and has no public way to list them.
    return _namespace(sys.argv[1:], [f"{key}={value}" for key, value in doit_cmd._CMDLINE_VARS.items()])


def main() -> int:
    sys.stdout, sys.stderr = map(_outlive_the_reader, (sys.stdout, sys.stderr))
    arguments = [word for word in sys.argv[1:] if word]
    if {"-h", "--help", "help"} & set(arguments):
        print("\n\n".join(help_for(word) for word in map(str.lower, arguments) if word in TARGETS) or usage())
        return 0
    if "--version" in arguments:
        print(f"fhbuild {__version__}")
        return 0
    overrides = [word for word in arguments if ("=" in word and word[0] != "-") or word[0] == "~"]
    words = [word.lower() for word in arguments if word not in overrides]
    for word in words:
        if word not in (*TARGETS, *_DOIT_COMMANDS, *_DOIT_FLAGS):
            from fhbuild.records.convert import nearest

            advice = "settings are written key=value" if word[0] == "-" else nearest(word, TARGETS)
            _refuse(f"{word} is not a target; {advice}")
    namespace = _namespace(words, overrides)
    from fhbuild.build.command import run_doit

    return run_doit(namespace, sorted(words, key=lambda word: (word not in _DOIT_COMMANDS, word in TARGETS)))
