"""OpenAI's Chat Completions."""

import json
import re
from collections.abc import Iterator

from fhbuild.protocols.meter import MAX_DOCUMENT_BYTES, Meter, joined
from fhbuild.protocols.usage import rendered_usage
from fhbuild.protocols.wire import Turn, as_written, call_block, content_blocks, parts_of, result_block, role_of
from fhbuild.records.transcript import Block, Message, Stop
from fhbuild.records.values import Json, as_text, table, tables, text

_STOPS: dict[str, Stop] = {"length": "length", "content_filter": "filtered"}
_FAILURES = ("error", "insufficient_system_resource", "network_error", "abort")
"""The reasons by which OpenRouter, DeepSeek, Z.ai and vLLM say that they cut a reply short."""
_EVENT_END = re.compile(rb"\r?\n\r?\n")


def read_item(item: Json) -> Message:
    role = role_of(item)
    if role == "tool":
        return Message(role, (result_block(item.get("content"), item.get("tool_call_id")),))
    thought = text(item.get("reasoning_content")) or text(item.get("reasoning")) or _detailed_reasoning(item)
    blocks = [Block("reasoning", thought)] if thought else []
    for name in ("content", "refusal", "images"):
        if name in item:
            blocks += content_blocks(item[name])
    for call in _calls(item):
        function = table(call.get("function") or call.get("custom"))
        blocks.append(
            call_block(function.get("name"), function.get("arguments", function.get("input")), call.get("id"))
        )
    return Message(role, tuple(blocks))


def _detailed_reasoning(item: Json) -> str:
    if "reasoning_details" not in item:
        return ""
    return "".join(as_text(each.get("text") or each.get("summary")) for each in tables(item["reasoning_details"]))


def _calls(item: Json) -> list[Json]:
    return [{"function": item["function_call"]}] if item.get("function_call") else tables(item.get("tool_calls"))


class ChatMeter(Meter):
    protocol = "chat"
    read_item = staticmethod(read_item)

    def __init__(self, streamed: bool) -> None:
        super().__init__(streamed)
        self._messages: dict[str, Json] = {}
        self._open_calls: dict[str, Json] = {}

    def _read(self, event: Json) -> None:
        for choice in tables(event.get("choices")):
            self._read_usage(choice.get("usage"))
            self._read_error(choice.get("error"))
            if (reason := choice.get("finish_reason")) in _FAILURES:
                self._read_error(self.error or f"the reply ended with finish_reason {reason}")
            elif reason:
                self.complete, self.stop = True, _STOPS.get(str(reason), "end")
            # Some providers repeat the whole message beside a stream's last, empty delta.
            whole = None if self._streamed and self.characters else choice.get("message")
            self._read_delta(str(choice.get("index") or 0), table(choice.get("delta") or whole))
        self._read_usage(table(event, "x_groq").get("usage"))
        self._read_usage(event.get("usage"))
        if event.get("usage") and "cache_n" in table(event, "timings"):  # llama.cpp
            self._read_usage({"cached_tokens": event["timings"]["cache_n"]})

    def _read_delta(self, choice: str, delta: Json) -> None:
        message = self._messages.setdefault(choice, {"role": "assistant", "tool_calls": [], "images": []})
        message["images"] += tables(delta.get("images"))
        for part in parts_of(delta.get("content")):
            self._append(message, "content", part.get("text"))
            for thought in parts_of(part.get("thinking")):  # Mistral
                self._append(message, "reasoning_content", thought.get("text"))
        self._append(message, "refusal", delta.get("refusal"))
        thought_text = delta.get("reasoning_content") or delta.get("reasoning") or _detailed_reasoning(delta)
        self._append(message, "reasoning_content", thought_text)
        for piece in _calls(delta):
            function, position = table(piece.get("function") or piece.get("custom")), f"{choice} {piece.get('index')}"
            call, call_id = self._open_calls.get(position), text(piece.get("id"))
            # Some providers give parallel calls no index, or all the same one.
            is_another = call and function.get("name") and call["id"] and call_id not in (None, call["id"])
            if call is None or is_another or not self._streamed:
                call = self._open_calls[position] = {"id": None, "type": "function", "function": {"name": ""}}
                message["tool_calls"].append(call)
            call["id"] = call["id"] or call_id
            if not call["function"]["name"]:
                self._append(call["function"], "name", function.get("name"))
            arguments = function.get("arguments", function.get("input"))
            self._append(call["function"], "arguments", None if arguments is None else as_written(arguments))

    def reply(self) -> list[Json]:
        items = []
        for message in self._messages.values():
            calls = [call | {"function": joined(call["function"])} for call in message["tool_calls"]]
            item = {name: value for name, value in (joined(message) | {"tool_calls": calls}).items() if value}
            if len(item) > 1:
                items.append(item)
        return items


def asking_for_usage(body: Json) -> Json | None:
    """The body with `stream_options.include_usage`. None if it is not streamed, or has already asked."""
    options = table(body, "stream_options")
    if body.get("stream") is not True or options.get("include_usage") is True:
        return None
    return body | {"stream_options": options | {"include_usage": True}}


class UsageEventFilter:
    """Keeps the event that has only usage from a harness that did not ask for it. All else passes unchanged."""

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        searched = max(0, len(self._held) - 3)
        self._held += chunk
        passed, start = [], 0
        for end in [match.end() for match in _EVENT_END.finditer(self._held, searched)]:
            if not _is_only_usage(event := bytes(self._held[start:end])):
                passed.append(event)
            start = end
        del self._held[:start]
        if len(self._held) > MAX_DOCUMENT_BYTES:
            passed.append(self.finish())
        return b"".join(passed)

    def finish(self) -> bytes:
        rest, self._held = bytes(self._held), bytearray()
        return b"" if _is_only_usage(rest) else rest


def _is_only_usage(event: bytes) -> bool:
    if b'_tokens"' not in event:
        return False
    try:
        data = table(json.loads(b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))))
    except ValueError, RecursionError:
        return False
    return bool(data.get("usage")) and not data.get("choices") and not data.get("error")


def completion(turn: Turn) -> Json:
    message: Json = {"role": "assistant", "content": turn.text or None}
    if turn.tool:
        function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
        message["tool_calls"] = [{"index": 0, "id": turn.call_id, "type": "function", "function": function}]
    return {
        "id": f"chatcmpl-{turn.number}",
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if turn.tool else "stop"}],
        "usage": rendered_usage(turn.usage, "prompt_tokens", "completion_tokens"),
    }


def completion_events(reply: Json, request: Json) -> Iterator[Json]:
    chunk = reply | {"object": "chat.completion.chunk", "usage": None}
    [choice] = reply["choices"]
    yield chunk | {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]}
    last = chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    match request:
        case {"stream_options": {"include_usage": True}}:
            yield last
            yield chunk | {"choices": [], "usage": reply["usage"]}
        case _:
            # Unasked, as the real providers send it; such a client may not expect a chunk with no choice.
            yield last | {"usage": reply["usage"]}
