"""A request in a protocol that the provider does not serve, and how much of it LiteLLM gets to see."""

import json
from urllib.parse import quote

from attrs import frozen

from fhbuild.protocols.request import ModelRequest, Refusal
from fhbuild.records.ledger import ForeignProtocol
from fhbuild.records.manifest import Provider
from fhbuild.records.values import Json, as_text, table, tables

TICKET_HEADER = "x-fhbuild-ticket"

# LiteLLM takes orders from a body, such as an address to call or a reply to fake, so it gets only the protocol's own.
_SHARED = ("tools", "tool_choice", "stream", "temperature", "top_p")
_FIELDS: dict[ForeignProtocol, tuple[str, ...]] = {
    "responses": (
        *_SHARED,
        *("input", "instructions", "max_output_tokens", "parallel_tool_calls", "prompt_cache_key"),
        *("reasoning", "text", "user"),
    ),
    "messages": (
        *_SHARED,
        *("messages", "system", "max_tokens", "stop_sequences", "top_k", "thinking", "output_config", "output_format"),
    ),
    "gemini": ("contents", "systemInstruction", "system_instruction", "tools", "toolConfig", "generationConfig"),
}
_STORED_STATE = ("previous_response_id", "conversation", "cachedContent")
_GEMINI_CLIENT_TOOLS = {"functionDeclarations", "function_declarations"}


@frozen
class ForeignRequest:
    protocol: ForeignProtocol
    request: ModelRequest
    """For Gemini, with `model` and `stream` put into the body, where the other protocols have them."""

    @classmethod
    def of_gemini(cls, raw: bytes, model: str, *, is_streamed: bool) -> ForeignRequest:
        body = ModelRequest.parse("chat", raw).body | {"model": model, "stream": is_streamed}
        return cls("gemini", ModelRequest("chat", raw, body))

    def stand_in(self) -> ForeignRequest:
        """The smallest request of the same kind."""
        said = {"role": "user", "content": "Hi"}
        body: Json = {"messages": [said], "input": [said], "contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
        body |= {"max_tokens": 16, "stream": self.request.body.get("stream") is True}
        return ForeignRequest(self.protocol, ModelRequest(self.request.protocol, b"", body))

    def check(self, provider: Provider) -> None:
        """Refuse what translation would lose without a word."""
        body = self.request.body
        if stored := next((name for name in _STORED_STATE if body.get(name)), None):
            raise Refusal("body", 400, f"{stored} cannot be translated to chat; send the whole conversation")
        kinds = {kind for tool in tables(body.get("tools")) for kind in tool} if self.protocol == "gemini" else set()
        if (hosted := sorted(kinds - _GEMINI_CLIENT_TOOLS)) and not provider.allow_server_tools:
            raise Refusal("server_tool", 400, f"{hosted[0][:80]} runs at Google, which this trial does not call")

    def for_litellm(self, model: str, ticket: str) -> tuple[str, bytes]:
        """The path and the body. LiteLLM puts the ticket on the chat call that it makes of them."""
        given = self.request.body
        body: Json = {name: given[name] for name in _FIELDS[self.protocol] if name in given}
        body |= {"model": model, "extra_headers": {TICKET_HEADER: ticket}}
        path = f"/v1/{self.protocol}"
        if self.protocol == "gemini":
            body |= _gemini_as_litellm_reads_it(body)
            method = "streamGenerateContent?alt=sse" if given["stream"] else "generateContent"
            path = f"/v1beta/models/{quote(model)}:{method}"
        return path, json.dumps(body).encode()


def _gemini_as_litellm_reads_it(body: Json) -> Json:
    """The same conversation, arranged so that LiteLLM loses none of it.

    It reads images under one spelling and not inside a tool's result, keeps only the first part of a system prompt,
    and puts a turn's other parts before its tool results, which chat servers reject.
    """
    contents = []
    for content in tables(body.get("contents")):
        if content.get("role", "user") != "user":
            contents.append(content)
            continue
        parts = tables(content.get("parts"))
        results = [part for part in parts if "functionResponse" in part]
        others = [inner for result in results for inner in tables(table(result, "functionResponse").get("parts"))]
        others += [part for part in parts if "functionResponse" not in part]
        contents += [{"role": "user", "parts": each} for each in (results, list(map(_respelled, others))) if each]
    system = tables(table(body.get("systemInstruction") or body.get("system_instruction")).get("parts"))
    text = "\n\n".join(as_text(part.get("text")) for part in system)
    return {"contents": contents} | ({"systemInstruction": {"parts": [{"text": text}]}} if system else {})


def _respelled(part: Json) -> Json:
    data = table(part, "inlineData")
    return {"inline_data": {"mime_type": data.get("mimeType"), "data": data.get("data")}} if data else part


def as_plain_chat(translated: Json, model: str) -> Json:
    """LiteLLM's chat request for the real model, less its own copy of the reasoning, which strict servers reject."""
    messages = [
        {name: value for name, value in message.items() if name != "thinking_blocks"}
        for message in tables(translated.get("messages"))
    ]
    return translated | {"model": model, "messages": messages}
