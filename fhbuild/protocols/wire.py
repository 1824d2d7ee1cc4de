"""One model turn as each protocol puts it on the wire, streamed or whole."""

from attrs import field, frozen

from fhbuild.records.ledger import Usage
from fhbuild.records.values import Json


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


def rendered_usage(usage: Usage, input_key: str, output_key: str) -> Json:
    return {
        input_key: usage.input_tokens,
        f"{input_key}_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
        output_key: usage.output_tokens,
        f"{output_key}_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": (usage.input_tokens or 0) + (usage.output_tokens or 0),
    }
