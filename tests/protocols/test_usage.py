import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.protocols.chat import UsageEventFilter
from fhbuild.protocols.usage import read_usage
from tests.gateway.rig import sse
from tests.protocols.test_meter import metered, said, split

CHAT = {"prompt_tokens": 1000, "completion_tokens": 100}
FRESH = {"input_tokens": 300, "output_tokens": 100}
ANTHROPIC = {"cache_read_input_tokens": 500, "cache_creation_input_tokens": 200}


def billed(usage):
    return usage.input_tokens, usage.cached_tokens or 0, usage.cache_write_tokens or 0, usage.output_tokens


def details(**counts):
    return {"prompt_tokens_details": counts}


@pytest.mark.parametrize(
    ("protocol", "raw"),
    [
        ("chat", CHAT | details(cached_tokens=500, cache_write_tokens=200)),
        ("chat", CHAT | details(cached_tokens=500, cache_creation_tokens=200) | ANTHROPIC),
        ("chat", CHAT | details(cached_tokens=0, cached_creation_tokens=0) | ANTHROPIC | {"input_tokens": 0}),
        ("chat", CHAT | details(cached_read_tokens=500, cached_write_tokens=200)),
        ("chat", CHAT | details(cached_tokens=500, cache_creation={"ephemeral_5m_input_tokens": 200})),
        ("chat", CHAT | {"prompt_cache_hit_tokens": 500, "prompt_cache_miss_tokens": 500, "cacheWriteTokens": 200}),
        ("chat", CHAT | {"num_cached_tokens": "500", "cache_write_tokens": 200.0, "cost_details": {"cache_read": 0.1}}),
        ("chat", CHAT | ANTHROPIC | {"prompt_tokens": 300, "total_tokens": 1100}),
        ("chat", CHAT | ANTHROPIC | {"prompt_tokens": 800, "total_tokens": 1100}),
        ("chat", CHAT | ANTHROPIC | {"completion_tokens": 10, "total_tokens": 1100}),
        ("chat", CHAT | ANTHROPIC | {"completion_tokens": 10, "reasoning_tokens": 90, "total_tokens": 1100}),
        ("chat", CHAT | ANTHROPIC | {"reasoning_tokens": 90, "total_tokens": 1100}),
        ("responses", FRESH | {"input_tokens": 1000, "input_tokens_details": ANTHROPIC}),
        ("messages", FRESH | ANTHROPIC),
        ("messages", FRESH | ANTHROPIC | {"total_tokens": 400}),
        ("messages", FRESH | ANTHROPIC | CHAT | {"cached_tokens": 500, "total_tokens": 1100}),
        (None, {"inputTokens": 300, "outputTokens": 100, "cacheReadInputTokens": 500, "cacheWriteInputTokens": 200}),
    ],
)
def test_one_bill_in_many_spellings(protocol, raw):
    assert billed(read_usage(raw, protocol).usage) == (1000, 500, 200, 100)


@pytest.mark.parametrize(
    ("raw", "problem"),
    [
        (CHAT | {"cached_tokens": 1001}, "more than the 1000 of input"),
        (CHAT | {"total_tokens": 900}, "do not make the total of 900"),
        (CHAT | {"total_tokens": 5000, "reasoning_tokens": 30}, "do not make the total of 5000"),
        (CHAT | {"total_tokens": 1100, "reasoning_tokens": 300}, "more than the 100 of output"),
        (CHAT | {"cached_tokens": 400, "cache_read_input_tokens": 500}, "cached_tokens is 400 but"),
        (CHAT | {"prompt_cache_hit_tokens": 400, "prompt_cache_miss_tokens": 100}, "100 missed tokens"),
        (CHAT | {"warm_cache_tokens": 400}, "warm_cache_tokens is 400"),
        (CHAT | {"cached_tokens": -1}, "cached_tokens is not a count"),
        (CHAT | {"prompt_tokens": 0}, "no input"),
        (CHAT | {"completion_tokens": 0}, "no output"),
    ],
)
def test_what_does_not_add_up_is_unknown(raw, problem):
    meter = metered("chat", sse({"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}], "usage": raw}))

    assert meter.usage is None
    assert problem in meter.usage_problem


@pytest.mark.parametrize(("last", "expected"), [(0, (1000, 400, 0, 9)), (1000, (1000, 1000, 0, 9))])
def test_a_streamed_count_falls_to_zero_only_when_the_cache_takes_it(last, expected):
    events = sse(
        {"type": "message_start", "message": {"usage": {"input_tokens": 600, "cache_read_input_tokens": 400}}},
        {"type": "message_delta", "usage": {"input_tokens": 0, "cache_read_input_tokens": last, "output_tokens": 9}},
        {"type": "message_stop"},
    )
    assert billed(metered("messages", events).usage) == expected


@given(st.lists(st.integers(0, 500)), st.sampled_from([b"\n", b"\r\n"]))
def test_only_the_usage_event_is_kept_from_a_harness(cuts, newline):
    text, last, usage = sse({"choices": [{}]}, {"choices": [{}], "usage": CHAT}, {"choices": [], "usage": CHAT})
    events = UsageEventFilter()
    stream = (b": wait\n\n" + text + last + usage + b"data: [DONE]\n").replace(b"\n", newline)

    passed = b"".join([*map(events.feed, split(stream, cuts)), events.finish()])

    assert passed == stream.replace(usage.replace(b"\n", newline), b"")


def test_a_built_in_tool_is_called_by_the_name_under_which_it_is_offered():
    item = {"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}}
    [block] = said(metered("responses", sse({"type": "response.output_item.done", "item": item})))

    assert (block.tool, block.text) == ("local_shell", '{"command": ["ls"]}')
