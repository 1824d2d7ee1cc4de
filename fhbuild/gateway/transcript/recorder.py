"""Records a try's calls. It never fails a trial, and does its work while no reply is waiting for it."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fhbuild.gateway.transcript.changes import FileChange, described
from fhbuild.protocols.lookups import looked_up
from fhbuild.protocols.meter import Meter
from fhbuild.protocols.packing import FULL, Packer
from fhbuild.protocols.request import ModelRequest
from fhbuild.records.transcript import CALLS, CHANGES, INSTRUCTION
from fhbuild.records.tries import TRANSCRIPT, Observation
from fhbuild.store.files import write_atomically, write_json
from fhbuild.store.redaction import Redactor

MAX_BYTES = 256 << 20
SETTLE_SECONDS = 0.1
"""A request is written this long after it was sent, or when its reply ends if that is sooner."""
_MOST_LOOKUPS = 20


class Recorder:
    """With `keeps` false it writes nothing, and still watches for look-ups, which bear on the audit."""

    def __init__(self, evidence: Path, redactor: Redactor, instruction: str, *, keeps: bool, task_id: str = "") -> None:
        self.keeps = keeps
        self.observations: list[Observation] = []
        self._folder, self._redactor = evidence / TRANSCRIPT, redactor
        self._instruction, self._task_id = instruction, task_id
        self._packer = Packer(redactor.masked)
        self._waiting: list[Callable[[], bytes]] = []
        self._room = MAX_BYTES if keeps else 0
        if keeps:
            with suppress(OSError):
                write_atomically(self._folder / INSTRUCTION, redactor.text(instruction))
                (self._folder / CALLS).touch()

    def sent(self, call: int, request: ModelRequest) -> None:
        if self._room:
            self._waiting.append(partial(self._packer.request, call, request.protocol, request.body))
            asyncio.get_running_loop().call_later(SETTLE_SECONDS, self._write_if_waiting, self._waiting)

    def ended(self, call: int, meter: Meter) -> None:
        self._waiting.append(partial(self._reply, call, meter))
        asyncio.get_running_loop().call_soon(self._write_if_waiting, self._waiting)

    def close(self) -> None:
        self._write_if_waiting(self._waiting)

    def record_changes(self, files: Iterable[FileChange]) -> None:
        if self.keeps:
            with suppress(OSError):
                write_json(self._folder / CHANGES, described(files, self._redactor))

    def _reply(self, call: int, meter: Meter) -> bytes:
        items = meter.reply()
        for block in (block for item in items for block in meter.read_item(item).blocks if block.tool):
            sought = looked_up(block.tool or "", block.text, self._task_id, self._instruction)
            if sought and len(self.observations) < _MOST_LOOKUPS:
                self.observations.append(Observation(kind="looked_up", detail=f"call {call} asked for {sought}"))
        return self._packer.reply(call, items, meter.stop, meter.reply_id) if self._room else b""

    def _write_if_waiting(self, batch: list[Callable[[], bytes]]) -> None:
        """A timer that finds its own batch written leaves the next one to its own time."""
        if batch is not self._waiting:
            return
        self._waiting = []
        for pack in batch:
            try:
                self._append(pack())
            except OSError, ValueError, RecursionError:
                self._stop()

    def _append(self, lines: bytes) -> None:
        if len(lines) >= self._room:
            self._stop()
            return
        with (self._folder / CALLS).open("ab") as file:
            file.write(lines)
        self._room -= len(lines)

    def _stop(self) -> None:
        """Later lines would refer to those that were lost."""
        if self._room:
            self._room = 0
            with suppress(OSError), (self._folder / CALLS).open("ab") as file:
                file.write(FULL)
