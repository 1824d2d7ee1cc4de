"""The steps of someone else's ATIF trajectory, with those that continue it and its sub-agents'."""

import os
from collections.abc import Sequence
from pathlib import Path

from attrs import define, evolve, field

from fhbuild.evidence.files import Unreadable, members
from fhbuild.protocols.request import tool_schemas
from fhbuild.protocols.usage import read_usage
from fhbuild.protocols.wire import as_written, call_block, parts_of
from fhbuild.records.transcript import Block, Message, Purpose, Step, ToolSchema, Transcript
from fhbuild.records.values import Json, as_text, count, table, tables, text

_MOST_FILES = 1000
_LISTS = ("steps", "subagent_trajectories")
_ASIDES: dict[str, Purpose] = {"side": "side", "compaction": "compaction"}


def read_atif(paths: Sequence[Path]) -> Transcript | None:
    """`paths` are those of a task's steps, each a conversation of its own."""
    reader = _Reader()
    for path in paths:
        reader.read_file(path, reader.new_thread("main"))
    if not reader.steps:
        return None
    opening = [message.text for message in reader.steps[0].told if message.role == "user"]
    instruction = opening[-1] if opening else None
    return Transcript(source="atif", steps=tuple(reader.steps), instruction=instruction, is_partial=reader.is_partial)


@define
class _Thread:
    number: int
    purpose: Purpose
    system: str = ""
    tools: tuple[ToolSchema, ...] = ()
    kept: int = 0
    added: list[Message] = field(factory=list)
    told: list[Message] = field(factory=list)
    is_compacted: bool = False

    def restart(self) -> None:
        self.is_compacted = self.is_compacted or self.kept > 0
        self.kept, self.added = 0, []


class _Reader:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.is_partial = False
        self._threads = 0
        self._files: set[Path] = set()
        self._sidechains: dict[str, _Thread] = {}

    def new_thread(self, purpose: Purpose) -> _Thread:
        self._threads += 1
        return _Thread(self._threads - 1, purpose)

    def read_file(self, path: Path, thread: _Thread) -> None:
        if path in self._files or len(self._files) > _MOST_FILES:
            return
        self._files.add(path)
        document: Json = {name: [] for name in _LISTS}
        try:
            for name, value in members(path):
                if name in _LISTS:
                    document[name].append(value)
                else:
                    document[name] = value
        except Unreadable:
            self.is_partial = True
        try:
            self._read(document, path.parent, thread)
        except RecursionError:
            self.is_partial = True

    def _follow(self, reference: object, folder: Path, thread: _Thread) -> None:
        """Only within the folder, and through no link."""
        path = folder / as_text(reference).removeprefix("/logs/agent/")
        # `isfile` goes first, since it alone takes a name that no file can have.
        if os.path.isfile(path) and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
            self.read_file(path, thread)

    def _read(self, document: Json, folder: Path, thread: _Thread) -> None:
        definitions = tables(table(document, "agent").get("tool_definitions"))
        thread.tools = thread.tools or tuple(tool for each in definitions for tool in tool_schemas(each))
        for step in tables(document.get("steps")):
            results = tables(table(step, "observation").get("results"))
            self._read_step(step, results, self._sidechain(table(step, "extra")) or thread)
            for reference in (each for result in results for each in tables(result.get("subagent_trajectory_ref"))):
                if path := text(reference.get("trajectory_path")):
                    self._follow(path, folder, self.new_thread("compaction" if "summar" in path else "subagent"))
        for inner in tables(document.get("subagent_trajectories")):
            purpose = _ASIDES.get(as_text(table(inner, "extra").get("purpose")), "subagent")
            self._read(inner, folder, self.new_thread(purpose))
        if following := text(document.get("continued_trajectory_ref")):
            thread.restart()
            self._follow(following, folder, thread)

    def _sidechain(self, extra: Json) -> _Thread | None:
        """Claude Code's sub-agents have their steps among the main ones."""
        if extra.get("is_sidechain") is not True:
            return None
        if (name := as_text(extra.get("agent_id"))) not in self._sidechains:
            self._sidechains[name] = self.new_thread("subagent")
        return self._sidechains[name]

    def _read_step(self, step: Json, results: list[Json], thread: _Thread) -> None:
        said, source = _text(step.get("message")), step.get("source")
        if table(step, "extra", "context_management").get("boundary") == "replace":
            thread.restart()
        if source == "agent":
            self._read_turn(step, said, results, thread)
        elif source == "system" and not (thread.kept or thread.added or thread.is_compacted):
            thread.system = f"{thread.system}\n\n{said}" if thread.system else said
        elif said != thread.system or source != "system":
            texts = [said, *(_text(result.get("content")) for result in results)]
            blocks = tuple(Block("text", each) for each in texts if each)
            thread.added.append(message := Message("system" if source == "system" else "user", blocks))
            if not step.get("is_copied_context"):
                thread.told.append(message)

    def _read_turn(self, step: Json, said: str, results: list[Json], thread: _Thread) -> None:
        calls = [
            call_block(call.get("function_name"), call.get("arguments"), call.get("tool_call_id"))
            for call in tables(step.get("tool_calls"))
        ]
        spoken = (Block("reasoning", as_text(step.get("reasoning_content"))), Block("text", said))
        reply = (*(block for block in spoken if block.text), *calls)
        answers = [_result(result) for result in results]
        paired, rest = _paired(calls, answers)
        if not step.get("is_copied_context") and (count(step.get("llm_call_count")) != 0 or calls):
            metrics = table(step, "metrics")
            counts = {name: value for name, value in metrics.items() if name.endswith("_tokens")}
            usage = read_usage(counts | {"extra": table(metrics, "extra")}).usage or read_usage(counts).usage
            self.steps.append(
                Step(
                    call=len(self.steps) + 1,
                    thread=thread.number,
                    purpose=thread.purpose,
                    system=thread.system,
                    tools=thread.tools,
                    kept=thread.kept,
                    added=tuple(thread.added),
                    is_compacted=thread.is_compacted,
                    told=tuple(thread.told),
                    reply=reply,
                    results=tuple(paired),
                    stop="length" if table(step, "extra").get("stop_reason") in ("length", "max_tokens") else None,
                    usage=usage,
                    started_at=text(step.get("timestamp")),
                )
            )
            thread.kept, thread.added, thread.is_compacted = thread.kept + len(thread.added), [], False
            thread.told = [Message("tool", tuple(rest))] if rest else []
        thread.added += [Message("assistant", reply), Message("tool", (*filter(None, paired), *rest))]


def _text(content: object) -> str:
    """An image is a file beside the trajectory, and is only named."""
    parts = parts_of(content)
    return "\n".join(as_written(part["text"]) if part.get("text") else f"[{part.get('type')}]" for part in parts)


def _result(result: Json) -> Block:
    extra = table(result, "extra")
    is_error = extra.get("is_error") is True or extra.get("tool_result_is_error") is True
    return Block("tool_result", _text(result.get("content")), None, text(result.get("source_call_id")), is_error)


def _paired(calls: list[Block], answers: list[Block]) -> tuple[list[Block | None], list[Block]]:
    """Each call's result, and the results left over. Those that name no call go by order, or to the last call."""
    if len(calls) == len(answers) and not any(answer.call_id for answer in answers):
        return [evolve(answer, call_id=call.call_id) for call, answer in zip(calls, answers, strict=True)], []
    by_id = {answer.call_id: answer for answer in reversed(answers)}
    paired = [by_id.pop(call.call_id, None) for call in calls]
    if paired and paired[-1] is None and None in by_id:
        answer = by_id[None]
        answers = [each for each in answers if each is not answer]
        paired[-1] = evolve(answer, call_id=calls[-1].call_id)
    taken = set(map(id, paired))
    return paired, [answer for answer in answers if id(answer) not in taken]
