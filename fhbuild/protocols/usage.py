"""Token counts as providers and proxies spell them, checked against each other.

A new spelling is one more word in the tables below. Case and underscores do not matter, nor how deep it is nested.
"""

from collections.abc import Iterator

from attrs import frozen

from fhbuild.records.ledger import Protocol, Usage
from fhbuild.records.values import Json, count

_TOP_LEVEL = {
    "prompt": "prompt_tokens prompt_token_count",
    "input": "input_tokens",
    "output": "completion_tokens output_tokens candidates_token_count",
    "total": "total_tokens total_token_count",
}
_ANYWHERE = {
    "read": """cached_tokens cache_read_tokens cached_read_tokens cached_input_tokens input_cached_tokens cache_read
        prompt_cache_hit_tokens cache_hit_tokens num_cached_tokens cached_content_token_count cached_prompt_tokens
        prompt_cached_tokens cached_prompt_text_tokens""",
    "written": """cache_write_tokens cached_write_tokens cache_creation_tokens cached_creation_tokens cache_write
        created_cache_tokens cache_creation prompt_cache_write_tokens""",
    # Anthropic's and Bedrock's, beside which `input_tokens` is only the fresh part.
    "read beside input": "cache_read_input_tokens cache_read_input_token_count",
    "written beside input": "cache_creation_input_tokens cache_write_input_tokens cache_write_input_token_count",
    "written for 5m": "ephemeral_5m_input_tokens claude_cache_creation_5_m_tokens cached_write_tokens_5m",
    "written for 1h": "ephemeral_1h_input_tokens claude_cache_creation_1_h_tokens cached_write_tokens_1h",
    "missed": "prompt_cache_miss_tokens cache_miss_tokens uncached_tokens no_cache_tokens",
    "reasoning": "reasoning_tokens thinking_tokens thoughts_token_count reasoning_output_tokens reasoning",
}


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


_NESTED_MEANINGS = {_plain(name): meaning for meaning, names in _ANYWHERE.items() for name in names.split()}
_MEANINGS = _NESTED_MEANINGS | {_plain(name): each for each, names in _TOP_LEVEL.items() for name in names.split()}


@frozen
class Reading:
    usage: Usage | None
    problem: str | None = None
    """Why the counts do not add up. `usage` is then None."""


class _Contradiction(Exception):
    pass


def read_usage(raw: Json, protocol: Protocol | None = None) -> Reading:
    """`protocol` is None for a log that does not say how its calls were made."""
    try:
        return Reading(_reconciled(_Counts(raw), protocol))
    except _Contradiction as contradiction:
        return Reading(None, str(contradiction))


def _leaves(raw: Json, depth: int = 0) -> Iterator[tuple[str, str | None, object]]:
    """Each value with its name and, if it is known, its meaning."""
    for name, value in raw.items():
        if isinstance(value, dict):
            if depth < 3 and "cost" not in name.lower():
                yield from _leaves(value, depth + 1)
        elif value is not None:
            yield name, (_NESTED_MEANINGS if depth else _MEANINGS).get(_plain(name)), value


class _Counts:
    def __init__(self, raw: Json) -> None:
        self._known: dict[str, dict[int, str]] = {}
        self.unknown_cache_counts: dict[int, str] = {}
        for name, meaning, value in _leaves(raw):
            found = count(value)
            if meaning and found is None:
                raise _Contradiction(f"{name} is not a count")
            if meaning and found is not None:
                self._known.setdefault(meaning, {})[found] = name
            elif found and "cache" in name.lower() and "token" in name.lower():
                self.unknown_cache_counts[found] = name[:80]

    def of(self, *meanings: str) -> int | None:
        """Proxies pad with zeros the spellings that they do not use, so any other value outranks a zero."""
        stated = {value: name for meaning in meanings for value, name in self._known.get(meaning, {}).items()}
        if len(positive := [value for value in stated if value]) > 1:
            raise _Contradiction(" but ".join(f"{stated[value]} is {value}" for value in positive))
        return max(stated, default=None)


def _reconciled(counts: _Counts, protocol: Protocol | None) -> Usage | None:
    read, written = counts.of("read", "read beside input"), counts.of("written", "written beside input")
    written = written or (counts.of("written for 5m") or 0) + (counts.of("written for 1h") or 0) or written
    output, reasoning, total = counts.of("output"), counts.of("reasoning"), counts.of("total")
    prompt, other, missed = counts.of("prompt"), counts.of("input"), counts.of("missed")
    stated = prompt or (prompt if other is None else other)
    if read is None and stated and missed is not None:
        read = max(0, stated - missed - (written or 0))
    cached = (read or 0) + (written or 0)
    if not (stated or cached or output):
        return None

    whole = stated
    if stated is not None:
        is_spelled_apart = counts.of("read beside input") or counts.of("written beside input")
        if not prompt and is_spelled_apart and protocol in ("messages", None):
            whole = stated + cached
            if output is not None and total == stated + output:
                total = None  # Messages has no total, and LiteLLM adds one that leaves the cache out.
        elif not prompt and protocol == "messages" and cached and not total:
            raise _Contradiction("input_tokens may or may not include cache counts that are spelled as OpenAI's")
    if whole is not None and output is not None and total:
        outside = (0, cached, written or 0) if whole == stated else (0, -cached)
        whole, output, reasoning = _fitted(whole, output, reasoning, total, outside)

    if whole is not None:
        _check_input(whole, read or 0, written or 0, counts)
    if output is not None and (reasoning or 0) > output:
        raise _Contradiction(f"{reasoning} reasoning tokens are more than the {output} of output")
    return Usage(
        input_tokens=whole,
        cached_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
        reasoning_tokens=reasoning,
    )


def _fitted(
    stated: int, output: int, reasoning: int | None, total: int, outside: tuple[int, ...]
) -> tuple[int, int, int | None]:
    """Input, output and reasoning as the total implies them. `outside` is what the input may have left out."""
    for more_input in outside:
        for more_output in (0, reasoning or 0):
            if stated + more_input + output + more_output == total:
                return stated + more_input, output + more_output, reasoning
    if reasoning is None and (surplus := total - stated - output) > 0:
        return stated, output + surplus, surplus  # Gemini's compatible endpoint shows reasoning only in the total.
    raise _Contradiction(f"{stated} tokens of input and {output} of output do not make the total of {total}")


def _check_input(whole: int, read: int, written: int, counts: _Counts) -> None:
    fresh = whole - read - written
    if not whole:
        raise _Contradiction("it counts no input")
    if fresh < 0:
        raise _Contradiction(f"{read + written} tokens of cache reads and writes are more than the {whole} of input")
    for meaning, allowed in (("input", (whole, fresh)), ("missed", (whole - read, fresh))):
        if (value := counts.of(meaning)) and value not in (*allowed, whole - written):
            raise _Contradiction(f"{value} {meaning} tokens do not fit {whole} of input with {read} read from cache")
    for value, name in counts.unknown_cache_counts.items():
        if value not in (read, written, fresh, read + written):
            raise _Contradiction(f"{name} is {value}, a cache count of unknown meaning")


def merged(known: Json, update: Json) -> Json:
    """A stream repeats and refines its usage: each field's latest value stands, and nothing is added up.

    A count does not fall to zero, unless the same event moves the input to the cache's counts.
    """
    is_recounted = any(
        (count(update.get(name)) or 0) > (count(known.get(name)) or 0)
        for name in ("cache_read_input_tokens", "cache_creation_input_tokens")
    )
    result = dict(known)
    for name, value in update.items():
        if isinstance(value, dict):
            result[name] = merged(earlier if isinstance(earlier := known.get(name), dict) else {}, value)
        elif value is not None and (value != 0 or name not in known or (is_recounted and name == "input_tokens")):
            result[name] = value
    return result


def rendered_usage(usage: Usage, input_key: str, output_key: str) -> Json:
    """In OpenAI's spelling."""
    return {
        input_key: usage.input_tokens,
        f"{input_key}_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
        output_key: usage.output_tokens,
        f"{output_key}_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": (usage.input_tokens or 0) + (usage.output_tokens or 0),
    }
