"""A try's transcript: the gateway's own, or the ATIF of a run made elsewhere."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from fhbuild.evidence.atif_reader import read_atif
from fhbuild.evidence.files import Unreadable, opened, read_ends
from fhbuild.evidence.ledger import read_ledger
from fhbuild.evidence.recorded import read_typed
from fhbuild.evidence.runner import part_folders
from fhbuild.evidence.transcript_threads import Prompt, threaded
from fhbuild.protocols.packing import Request, StoredReply, unpack
from fhbuild.protocols.request import CACHED_SETTINGS, tool_schemas
from fhbuild.protocols.table import METERS
from fhbuild.protocols.wire import as_written, content_blocks
from fhbuild.records.ledger import LEDGER, Call, Protocol
from fhbuild.records.results import ScoredRun, ScoredTrial
from fhbuild.records.transcript import CALLS, CHANGES, INSTRUCTION, Changes, Message, ToolSchema, Transcript
from fhbuild.records.tries import TRAJECTORY, TRANSCRIPT
from fhbuild.records.values import Json, as_text, table, tables
from fhbuild.records.variant import Variant
from fhbuild.store.redaction import Redactor

_MAX_BYTES = 1 << 30
_SHOWN_OUTPUT = 16_000
_HARNESS_LOG = "harness.log"
_CONTINUES = "previous_response_id"
_MARKER = "cache_control"
_STORED_CONVERSATIONS = 256


def read_transcript(trial: ScoredTrial) -> Transcript | None:
    """None if it has none that can be read."""
    folder = f"{trial.folder}/{TRANSCRIPT}"
    if os.path.lexists(f"{folder}/{CALLS}") and not os.path.islink(folder):
        return _recorded(Path(folder), trial)
    # In our own tries the agent can write a trajectory, and only the gateway's word is taken.
    if trial.result.calls_source == "ledger" or os.path.lexists(f"{trial.folder}/{LEDGER}"):
        return None
    paths = [path for folder in _agent_folders(trial) if os.path.lexists(path := folder / TRAJECTORY)]
    return read_atif(paths) if paths else None


def redactor_for(variant: Variant, run: ScoredRun | None) -> Redactor:
    """The agent of a run made elsewhere may have had the real key, and printed it. Our own tries are masked already.

    Mask a text before it is quoted: the part of a key that is left in a shortened quote is no longer recognised.
    """
    return Redactor(() if run and run.candidate.run.kind == "fhbuild" else variant.exported_keys().values())


def runner_folder(trial: ScoredTrial) -> Path | None:
    """The runner's own folder of the try, if it wrote a result there."""
    raw, own = trial.result.raw_result_path, trial.result.evidence
    if raw is None or own is None:
        return None
    return trial.folder.joinpath(*PurePosixPath(raw).parts[len(PurePosixPath(own).parts) : -1])


def _agent_folders(trial: ScoredTrial) -> list[Path]:
    folder = runner_folder(trial)
    return part_folders(folder, "agent") if folder else []


def harness_output(trial: ScoredTrial) -> str:
    """What the harness printed; of a long log, its two ends."""
    for log in _logs(trial):
        with suppress(Unreadable):
            return read_ends(log, _SHOWN_OUTPUT)
    return ""


def _logs(trial: ScoredTrial) -> Iterator[Path]:
    for name in trial.files:
        if name.endswith(f"/{_HARNESS_LOG}"):
            yield trial.folder / name.removeprefix(f"{trial.result.evidence}/")
    for folder in _agent_folders(trial):
        yield folder / _HARNESS_LOG
        # Harbor's own agents each print to <name>.txt.
        yield from sorted(set(folder.glob("*.txt")) - {folder / "instruction.txt"})


def _lines(path: Path) -> Iterator[Json]:
    decode = json.JSONDecoder().raw_decode
    with opened(path, _MAX_BYTES) as file:
        for line in file:
            yield decode(line.decode())[0]


def requests(folder: Path) -> Iterator[Request]:
    """Every request of the try in `folder`, as the provider got it but for masked secrets."""
    return (each for each in unpack(_lines(folder / TRANSCRIPT / CALLS)) if isinstance(each, Request))


def _recorded(folder: Path, trial: ScoredTrial) -> Transcript:
    calls = trial.calls
    with suppress(Unreadable):
        calls = calls or read_ledger(trial.folder / LEDGER).calls
    ledger = {call.id: call for call in calls}
    reader, is_partial = _Reader(), False

    def events() -> Iterator[Prompt | StoredReply]:
        nonlocal is_partial
        try:
            for each in unpack(_lines(folder / CALLS), reader.convert):
                yield reader.prompt(each, ledger.get(each.call)) if isinstance(each, Request) else reader.replied(each)
        except ValueError, RecursionError, Unreadable:
            is_partial = True

    steps = threaded(events())
    instruction = changes = None
    with suppress(Unreadable):
        instruction = read_ends(folder / INSTRUCTION, 4 << 20)
    with suppress(Unreadable):
        changes = read_typed(folder / CHANGES, Changes)
    return Transcript(source="gateway", steps=steps, instruction=instruction, changes=changes, is_partial=is_partial)


def _has_marker(part: Json) -> bool:
    return bool(part.get(_MARKER)) or any(map(_has_marker, tables(part.get("content"))))


class _Reader:
    """Gives equal parts one identity, so that requests compare quickly and share their memory."""

    def __init__(self) -> None:
        self._messages: dict[Message, Message] = {}
        self._asked: dict[int, list[Message]] = {}
        self._stored: dict[str, list[Message]] = {}
        """The latest conversations that a provider holds, by the id of their last reply."""
        self._marked: list[Message] = []
        """Those of the request being read that have a cache marker, and were not sent with it before."""
        self._system = cache(self._joined_system)
        self._tools = cache(self._joined_tools)

    def convert(self, protocol: Protocol, field: str | None, item: Any) -> Any:
        if field in ("tools", "functions"):
            return tool_schemas(item)
        if field == _CONTINUES:
            return as_text(item)
        if field in ("system", "instructions"):
            message = Message("system", tuple(content_blocks(item)))
        elif field in (None, "messages", "input"):
            message = METERS[protocol].read_item(item if isinstance(item, dict) else {"content": item})
            if protocol == "messages" and _has_marker(table(item)):
                self._marked.append(message)
        else:
            return as_written(item) if field in CACHED_SETTINGS else None
        return self._messages.setdefault(message, message)

    def prompt(self, request: Request, call: Call | None) -> Prompt:
        lists = {name: value if isinstance(value, list) else [value] for name, value in request.body.items()}
        history = lists.get("messages") or lists.get("input") or []
        if request.protocol == "responses":
            stored = self._stored.get(str(request.body.get(_CONTINUES)))
            self._asked[request.call] = history = stored + history if stored else history
        start = next((index for index, message in enumerate(history) if message.role != "system"), len(history))
        marked, self._marked = self._marked, []
        if _MARKER in request.body:  # On the request itself, it stands for one on the last message.
            marked += history[-1:]
        return Prompt(
            call=request.call,
            system=self._system(*lists.get("system", ()), *lists.get("instructions", ()), *history[:start]),
            tools=self._tools(*lists.get("tools", ()), *lists.get("functions", ())),
            settings={name: str(request.body[name]) for name in lists if name in CACHED_SETTINGS},
            history=history[start:],
            marked=marked if request.protocol == "messages" else None,
            ledger=call,
        )

    def replied(self, reply: StoredReply) -> StoredReply:
        asked = self._asked.pop(reply.call, [])
        if reply.id:
            self._stored[str(reply.id)] = asked + reply.items
            if len(self._stored) > _STORED_CONVERSATIONS:
                del self._stored[next(iter(self._stored))]
        return reply

    @staticmethod
    def _joined_system(*messages: Message) -> str:
        return "\n\n".join(message.text for message in messages if message.text)

    @staticmethod
    def _joined_tools(*groups: tuple[ToolSchema, ...]) -> tuple[ToolSchema, ...]:
        return tuple(tool for group in groups for tool in group)
