"""What the protocols have in common: the content of a message, and a turn to be rendered."""

import json

from attrs import field, frozen

from fhbuild.records.ledger import Usage
from fhbuild.records.transcript import Block, Role
from fhbuild.records.values import Json, as_text, table, text

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


@frozen(kw_only=True)
class Turn:
    """Either text or one tool call."""

    number: int
    usage: Usage
    text: str = ""
    tool: str | None = None
    arguments: Json = field(factory=dict)

    @property
    def call_id(self) -> str:
        return f"call_{self.number:06}"


def role_of(item: Json) -> Role:
    return _ROLES.get(as_text(item.get("role")), "user")


def as_written(value: object) -> str:
    """Text as it is, and anything else as JSON. A cache marker is left out, since it is no part of the content."""
    if isinstance(value, dict) and "cache_control" in value:
        value = {name: item for name, item in value.items() if name != "cache_control"}
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def parts_of(content: object) -> list[Json]:
    """Content as a list, whether it came as one or as plain text."""
    parts = content if isinstance(content, list) else [content]
    return [part if isinstance(part, dict) else {"text": as_written(part)} for part in parts if part not in (None, "")]


def content_block(part: Json) -> Block:
    """A part that is text or an image. Any other is kept as its JSON."""
    for name in ("text", "refusal"):
        if isinstance(part.get(name), str):
            return Block("text", part[name])
    source = table(part, "source")
    url = text(part.get("image_url")) or text(table(part, "image_url").get("url")) or text(source.get("url"))
    if part.get("type") == "image" and text(source.get("data")):
        url = f"data:{as_text(source.get('media_type'))};base64,{source['data']}"
    return Block("image", images=(url,)) if url else Block("other", as_written(part))


def content_blocks(content: object) -> list[Block]:
    if content and isinstance(content, str):
        return [Block("text", content)]
    return [content_block(part) for part in parts_of(content)]


def result_block(content: object, call_id: object, *, is_error: bool = False) -> Block:
    if isinstance(content, str):
        return Block("tool_result", content, call_id=text(call_id), is_error=is_error)
    blocks = content_blocks(content)
    return Block(
        "tool_result",
        "\n".join(block.text for block in blocks if block.text),
        call_id=text(call_id),
        is_error=is_error,
        images=tuple(image for block in blocks for image in block.images),
    )


def call_block(name: object, arguments: object, call_id: object) -> Block:
    written = "" if arguments is None else as_written(arguments)
    return Block("tool_call", written, tool=as_text(name), call_id=text(call_id))
