"""What an agent changed in its container."""

import base64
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
from fhbuild.gateway.transcript import MAX_DIFFED_BYTES, FileChange
from fhbuild.runners.adapter.plan import TRY_LABEL
from fhbuild.runners.docker.container import Container
from fhbuild.runners.docker.engine import QUICK_SECONDS, attempt

_READ_FILES = f"""\
while IFS= read -rd '' path; do
  if [[ -f $path && ! -L $path ]]; then printf +; head -c {MAX_DIFFED_BYTES + 1} "$path" | base64 -w0; fi; echo
done
"""
_NOT_THE_AGENTS = ("/logs", "/tests", "/solution", harness.PREFIX, harness.INSTRUCTION, mirrors.MIRRORS)


@frozen
class Layer:
    """How a container differs from its image."""

    container: Container
    kinds: dict[str, str]
    """By path: A, C or D, for added, changed or deleted. It has the folders above each change too."""
    uploads: dict[str, Path]
    """The task's files that the runner copied in, by their paths inside."""

    @classmethod
    def read(cls, container: Container, uploads: dict[str, Path]) -> Self | None:
        if (listed := attempt("diff", container.name)) is None:
            return None
        lines = (line for line in listed.split("\n") if line[1:3] == " /" and _is_the_agents(line[2:]))
        return cls(container, {line[2:]: line[0] for line in lines}, uploads)

    @property
    def present(self) -> list[str]:
        return sorted(path for path, kind in self.kinds.items() if kind != "D")

    @property
    def deleted(self) -> list[str]:
        of_image = (path for path, kind in self.kinds.items() if kind == "D")
        return [*of_image, *(path for path in self.uploads if path not in self.kinds)]

    @contextmanager
    def changes(self, since: float, try_name: str) -> Iterator[list[FileChange]]:
        """The files that changed after the time `since`. Their contents can be read until the block ends."""
        with ExitStack() as stack:
            fresh = ["run", "--rm", "--network=none", f"--label={TRY_LABEL}={try_name}", "--entrypoint=bash"]
            in_image = _Reader(stack, [*fresh, "--interactive", "--user=0", self.container.image_id])
            now = _Reader(stack, ["exec", "--interactive", "--user=0", "--workdir=/", self.container.name, "bash"])

            def before(path: str) -> bytes | None:
                return _start_of(self.uploads[path]) if path in self.uploads else in_image.read(path)

            found = [FileChange(path, "deleted", before=partial(before, path)) for path in self.deleted]
            for path, size in self._sizes_of_newer(since):
                if self.kinds[path] == "A" and path not in self.uploads:
                    found.append(FileChange(path, "added", size, after=partial(now.read, path)))
                else:
                    found.append(FileChange(path, "modified", size, partial(before, path), partial(now.read, path)))
            yield found

    def _sizes_of_newer(self, since: float) -> Iterator[tuple[str, int | None]]:
        """Leaves out folders and what is older. A path of which nothing can be learnt stays in."""
        folders = set(map(posixpath.dirname, self.kinds))
        paths = [path for path in self.present if path not in folders]
        listed = paths and self.container.as_root("xargs -0 stat -c '%f %s %.9Z %n'; :", "\0".join(paths).encode())
        known = {}
        for line in (listed or "").split("\n"):
            with suppress(ValueError):
                mode, size, changed, path = line.split(" ", 3)
                known[path] = int(size), float(changed) >= since and not stat.S_ISDIR(int(mode, 16))
        yield from ((path, known[path][0]) for path in paths if path in known and known[path][1])
        yield from ((path, None) for path in paths if path not in known)


def _is_the_agents(path: str) -> bool:
    return not any(f"{path}/".startswith(f"{own}/") for own in _NOT_THE_AGENTS)


def _start_of(path: Path) -> bytes | None:
    if path.is_symlink():
        return None
    with path.open("rb") as file:
        return file.read(MAX_DIFFED_BYTES + 1)


class _Reader:
    """Reads small files through one shell, which starts only if one is asked for."""

    def __init__(self, stack: ExitStack, words: list[str]) -> None:
        self._stack, self._words = stack, words
        self._shell = cache(self._start)

    def _start(self) -> subprocess.Popen[bytes]:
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
