"""A command's output, kept up to a limit. The sandbox gets a pipe, never a file of the host's."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

CHUNK_BYTES = 1 << 16
CUT = b"\n[fhbuild: the rest is cut, at limits.log_mb]\n"


class Output:
    def __init__(self, pipe: int, log: Path, limit: int) -> None:
        self._pipe, self._room = pipe, limit
        log.parent.mkdir(parents=True, exist_ok=True)
        self._file = log.open("ab", buffering=0)
        os.set_blocking(pipe, False)
        asyncio.get_running_loop().add_reader(pipe, self._copy)

    def _copy(self) -> bool:
        try:
            chunk = os.read(self._pipe, CHUNK_BYTES)
        except BlockingIOError:
            return False
        if not chunk:
            self._close()
        elif self._room >= 0:
            kept, self._room = chunk[: self._room], self._room - len(chunk)
            with suppress(OSError):  # On a full disk the command must still get rid of its output.
                self._file.write(kept + CUT if self._room < 0 else kept)
        return bool(chunk)

    def finish(self) -> None:
        """Once every writer is dead."""
        while not self._file.closed and self._copy():
            pass
        self._close()

    def _close(self) -> None:
        if not self._file.closed:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._file.close()
