"""OpenAI's Chat Completions."""

import json
from collections.abc import Iterator

from fhbuild.protocols.meter import Meter, openai_usage
from fhbuild.protocols.wire import Turn, rendered_usage
from fhbuild.records.ledger import Usage
from fhbuild.records.values import Json, table, tables


class ChatMeter(Meter):
    def _read(self, event: Json) -> None:
        for choice in tables(event.get("choices")):
            self._read_usage(choice.get("usage"))
            self._read_error(choice.get("error"))
            if choice.get("finish_reason") == "error":
                self._read_error(self.error or "the reply ended with finish_reason error")
            elif choice.get("finish_reason"):
                self.complete = True
            message = table(choice.get("delta") or choice.get("message"))
            self._count(message)
            for call in tables(message.get("tool_calls")):
                function = table(call.get("function"))
                position = (choice.get("index"), call.get("index", call.get("id", len(self._calls))))
                self._read_tool_call(position, function.get("name"), call.get("id"), function.get("arguments"))
        self._read_usage(event.get("usage"))

    def _normalized(self) -> Usage:
        return openai_usage(self.raw_usage, "prompt_tokens", "completion_tokens")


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
