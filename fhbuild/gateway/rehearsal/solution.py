"""The shell commands that carry a solution into the sandbox and run it as Harbor's oracle does."""

import base64
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Literal

from attrs import frozen

from fhbuild.errors import ConfigError

MAX_COMMAND_CHARACTERS = 100_000
"""Linux refuses an argument of more than 128 KiB, and harnesses pass a command as one."""
PIECE_BYTES = 72_000
MAX_SOLUTION_BYTES = 8 << 20
FOLDER = PurePosixPath("/solution")
"""For an agent that is not root, the runner makes it, open to all."""
_STATE = FOLDER / ".rehearsal"

# solve.sh runs in a process group of its own and has no parent among the tool's processes, so a harness that ends
# a slow command ends only the wait for it. The first wait is for the end of a pipe, which costs a quick one no time.
_PLAY = f"""\
state={_STATE}
is_running() {{
  [ ! -e $state/status ] && read -r _ _ kind _ 2>/dev/null <"/proc/$(<$state/pid)/stat" && [ "$kind" != Z ]
}}
case $1 in
solve)
  echo $$ >$state/pid
  (. $state/env; {FOLDER}/solve.sh) >$state/log 2>&1
  echo $? >$state/status
  exit ;;
start)
  rm -f $state/status
  : "$(bash -c 'set -m; bash "$0" solve &' "$0" </dev/null 2>/dev/null)" ;;
*)
  if is_running; then
    echo "[rehearsal $2: running]"
    [ "$1" = look ] && exit
    while is_running; do sleep 1; done
  else
    echo "[rehearsal $2: ended]"
  fi ;;
esac
cat $state/log
echo "[rehearsal $2: ended]"
read -r status 2>/dev/null <$state/status
exit "${{status:-1}}"
"""

Verb = Literal["start", "wait", "look"]
"""`start` and `wait` return when solve.sh ends, and `look` at once."""


@frozen
class CopyCommand:
    """A command that writes files in the sandbox."""

    command: str
    carried: int = 0
    """How many of its characters are the solution's content."""


def play_command(verb: Verb, call: int) -> str:
    """The call's number tells its output from that of earlier calls."""
    return f"bash {_STATE}/play {verb} {call}"


def shown_state(history: str, call: int) -> Literal["ended", "running"] | None:
    """What that call printed of solve.sh, if the harness has shown it."""
    if f"[rehearsal {call}: ended]" in history:
        return "ended"
    return "running" if f"[rehearsal {call}: running]" in history else None


def copies_of(solution: Path, env: Mapping[str, str]) -> tuple[CopyCommand, ...]:
    """The sandbox cannot see the solution, so commands carry its files. None do if it has no solve.sh."""
    if not (solution / "solve.sh").is_file():
        return ()
    return tuple(_batches([*_player(env), *_files(solution)]))


def _player(env: Mapping[str, str]) -> Iterator[CopyCommand]:
    variables = {"DEBIAN_FRONTEND": "noninteractive", **env}
    exports = shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])
    yield CopyCommand(f"mkdir -p {_STATE}")
    for name, text in (("play", _PLAY), ("env", exports)):
        yield from (CopyCommand(copy.command) for copy in _pieces(text.encode(), _STATE / name))


def _files(solution: Path) -> Iterator[CopyCommand]:
    paths = sorted(solution.rglob("*"))
    if sum(path.stat().st_size for path in paths if path.is_file()) > MAX_SOLUTION_BYTES:
        raise ConfigError(
            f"{solution} is over {MAX_SOLUTION_BYTES >> 20} MiB, too much to play; have solve.sh make its data"
        )
    for path in paths:
        target, is_script = FOLDER / path.relative_to(solution).as_posix(), path == solution / "solve.sh"
        name = shlex.quote(str(target))
        if path.is_dir():
            yield CopyCommand(f"mkdir -p {name}")
        elif path.is_file():
            yield from _pieces(_unix_text(path) if is_script else path.read_bytes(), target)
            if is_script or path.stat().st_mode & 0o100:
                yield CopyCommand(f"chmod +x {name}")


def _unix_text(path: Path) -> bytes:
    return path.read_text(encoding="utf-8-sig", errors="surrogateescape").encode(errors="surrogateescape")


def _pieces(content: bytes, target: PurePosixPath) -> Iterator[CopyCommand]:
    for start in range(0, len(content) or 1, PIECE_BYTES):
        piece = base64.b64encode(content[start : start + PIECE_BYTES]).decode()
        yield CopyCommand(f"echo {piece} | base64 -d {'>>' if start else '>'} {shlex.quote(str(target))}", len(piece))


def _batches(copies: list[CopyCommand]) -> Iterator[CopyCommand]:
    batch = copies[0]
    for copy in copies[1:]:
        if len(batch.command) + len(copy.command) > MAX_COMMAND_CHARACTERS:
            yield batch
            batch = copy
        else:
            batch = CopyCommand(f"{batch.command} && {copy.command}", batch.carried + copy.carried)
    yield batch
