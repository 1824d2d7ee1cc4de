"""Looking into a running container: what its image has, and what an agent changed."""

import base64
import json
import posixpath
import stat
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Self

from attrs import frozen

from fhbuild.checkpoint import harness, mirrors
from fhbuild.gateway.policy import APT_SOURCES
from fhbuild.gateway.transcript import MAX_DIFFED_BYTES, FileChange
from fhbuild.runners.adapter.plan import TRY_LABEL
from fhbuild.runners.docker.engine import QUICK_SECONDS, attempt
from fhbuild.runners.inspection import BASH_PATHS, GLIBC_PATHS

PRINT_APT_SOURCES = f"cd /; cat {' '.join(APT_SOURCES)} 2>/dev/null; :"
_SURVEY = f"""\
for path in {" ".join([*BASH_PATHS, *GLIBC_PATHS])}; do [ ! -e $path ] || printf '%s ' $path; done; echo .
{PRINT_APT_SOURCES}
"""
_READ_FILES = f"""\
while IFS= read -rd '' path; do
  if [[ -f $path && ! -L $path ]]; then printf +; head -c {MAX_DIFFED_BYTES + 1} "$path" | base64 -w0; fi; echo
done
"""
_NOT_THE_AGENTS = ("/logs", "/tests", "/solution", harness.PREFIX, harness.INSTRUCTION, mirrors.MIRRORS)


@frozen
class Container:
    name: str
    image: str
    image_id: str
    user: str
    workdir: str
    variables: dict[str, str]
    storage: Path
    """The engine's own folder."""
    has_no_shell: bool
    """Then it could not start."""

    @classmethod
    def find(cls, name: str) -> Self | None:
        if (found := attempt("container", "inspect", name)) is None:
            return None
        [details] = json.loads(found)
        settings, error = details["Config"], details["State"]["Error"]
        variables = dict(pair.partition("=")[::2] for pair in settings["Env"] or ())
        return cls(
            name=name,
            image=settings["Image"],
            image_id=details["Image"],
            user=settings["User"],
            workdir=settings["WorkingDir"] or "/",
            variables=variables,
            storage=Path(details["ResolvConfPath"].partition("/containers/")[0] or "/"),
            has_no_shell='"sh": executable file not found' in error,
        )

    def as_root(self, script: str, stdin: bytes = b"") -> str | None:
        return attempt("exec", "--interactive", "--user=0", "--workdir=/", self.name, "sh", "-c", script, stdin=stdin)

    def survey(self) -> tuple[list[str], str] | None:
        """Which of the programs that a trial needs are there, and the text of apt's sources."""
        found = "" if self.has_no_shell else self.as_root(_SURVEY)
        if found is None:
            return None
        paths, _, sources = found.partition("\n")
        return paths.split(), sources

    @contextmanager
    def changes(self, since: float, uploads: dict[str, Path], try_name: str) -> Iterator[list[FileChange]]:
        """What differs from the image and from the files that the runner uploaded. Contents are read in the block."""
        lines = (attempt("diff", self.name) or "").split("\n")
        kinds = {line[2:]: line[0] for line in lines if line[1:3] == " /" and _is_the_agents(line[2:])}
        folders = set(map(posixpath.dirname, kinds))
        present = [path for path, kind in kinds.items() if kind != "D" and path not in folders]
        with ExitStack() as stack:
            fresh = ["run", "--rm", "--network=none", f"--label={TRY_LABEL}={try_name}", "--entrypoint=bash"]
            in_image = _Reader(stack, [*fresh, "--interactive", "--user=0", self.image_id])
            now = _Reader(stack, ["exec", "--interactive", "--user=0", "--workdir=/", self.name, "bash"])

            def before(path: str) -> bytes | None:
                if path not in uploads:
                    return in_image.read(path)
                with suppress(OSError), uploads[path].open("rb") as file:
                    return None if uploads[path].is_symlink() else file.read(MAX_DIFFED_BYTES + 1)
                return None

            gone = [path for path, kind in kinds.items() if kind == "D"]
            gone += [path for path in uploads if kinds and path not in kinds]
            found = [FileChange(path, "deleted", before=partial(before, path)) for path in gone]
            for path, size in self._sizes_of_newer(present, since):
                if kinds.get(path) == "A" and path not in uploads:
                    found.append(FileChange(path, "added", size, after=partial(now.read, path)))
                else:
                    found.append(FileChange(path, "modified", size, partial(before, path), partial(now.read, path)))
            yield found

    def _sizes_of_newer(self, paths: list[str], since: float) -> Iterator[tuple[str, int | None]]:
        """Leaves out folders and what is older than the agent. A path of which nothing can be learnt stays in."""
        listed = self.as_root("xargs -0 stat -c '%f %s %.9Z %n'; :", "\0".join(paths).encode()) if paths else None
        known = {}
        for line in (listed or "").split("\n"):
            with suppress(ValueError):
                mode, size, changed, path = line.split(" ", 3)
                known[path] = int(size), float(changed) >= since and not stat.S_ISDIR(int(mode, 16))
        yield from ((path, known[path][0]) for path in paths if path in known and known[path][1])
        yield from ((path, None) for path in paths if path not in known)


def bytes_written(try_name: str) -> int:
    """By all of a try's containers, over their images."""
    names = (attempt("container", "ls", "--quiet", "--filter", f"label={TRY_LABEL}={try_name}") or "").split()
    sizes = names and attempt("container", "inspect", "--size", "--format", "{{.SizeRw}}", *names)
    return sum(int(size) for size in (sizes or "").split() if size.isdecimal())


def _is_the_agents(path: str) -> bool:
    return not any(f"{path}/".startswith(f"{own}/") for own in _NOT_THE_AGENTS)


class _Reader:
    """Reads small files through one shell, which starts only if one is asked for."""

    def __init__(self, stack: ExitStack, words: list[str]) -> None:
        self._stack, self._words = stack, words
        self._shell = cache(self._start)

    def _start(self) -> "subprocess.Popen[bytes]":
        command = ["timeout", str(QUICK_SECONDS), "docker", *self._words, "-c", _READ_FILES]
        pipes = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self._stack.enter_context(pipes)

    def read(self, path: str) -> bytes | None:
        shell = self._shell()
        assert shell.stdin and shell.stdout
        with suppress(OSError, ValueError):
            shell.stdin.write(path.encode() + b"\0")
            line = b""
            while not line.endswith(b"\n") and len(line) < 2 * MAX_DIFFED_BYTES:
                line += shell.stdout.read(1 << 16) or b"!\n"
            return base64.b64decode(line[1:-1], validate=True) if line.startswith(b"+") else None
        return None
