import asyncio
import json
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.gateway.rehearsal import Rehearsal
from fhbuild.protocols.request import ModelRequest
from fhbuild.protocols.table import METERS, render
from fhbuild.protocols.wire import Turn
from fhbuild.records.convert import structure, unstructure
from fhbuild.records.ledger import Call, ToolCall, Usage
from fhbuild.store.redaction import Redactor
from tests.gateway.rig import sse

COUNTS = {"prompt_tokens": 100, "completion_tokens": 9}
STOP = {"delta": {}, "finish_reason": "stop"}
CACHED = Usage(input_tokens=100, cached_tokens=60, output_tokens=9)
protocols = st.sampled_from(list(METERS))


def metered(protocol, pieces, streamed=True):
    meter = METERS[protocol](streamed)
    for piece in pieces:
        meter.feed(piece)
    meter.finish()
    return meter


def said(meter):
    return [block for item in meter.reply() for block in meter.read_item(item).blocks]


def split(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)])]


@pytest.mark.parametrize(
    ("protocol", "events", "usage"),
    [
        pytest.param(
            "chat", [{"choices": [STOP | {"usage": COUNTS | {"cached_tokens": 60}}]}], CACHED, id="flat, in the choice"
        ),
        pytest.param(
            "chat",
            [
                {"choices": [STOP | {"usage": COUNTS | {"cached_tokens": 60}}]},
                {"choices": [], "usage": COUNTS | {"prompt_tokens_details": {"cached_tokens": 60}}},
            ],
            CACHED,
            id="twice, and not added",
        ),
        pytest.param(
            "chat",
            [
                {
                    "usage": {
                        "prompt_tokens": 100,
                        "completion_tokens": 1,
                        "prompt_tokens_details": {"cached_tokens": 60},
                    }
                },
                {"choices": [STOP], "usage": {"completion_tokens": 9, "prompt_tokens_details": None}},
            ],
            CACHED,
            id="null keeps the earlier value",
        ),
        pytest.param("chat", [{"choices": [STOP], "usage": None}], None, id="none"),
        pytest.param(
            "responses", [{"type": "response.completed", "response": {"usage": None}}], None, id="null at the end"
        ),
        pytest.param(
            "responses",
            [{"type": "response.incomplete", "response": {"usage": {"input_tokens": 100, "output_tokens": 9}}}],
            Usage(input_tokens=100, output_tokens=9),
            id="out of tokens",
        ),
        pytest.param(
            "messages",
            [
                {"type": "message_start", "message": {"usage": {"input_tokens": 0, "output_tokens": 0}}},
                {
                    "type": "message_delta",
                    "usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 9},
                },
                {"type": "message_stop"},
            ],
            CACHED,
            id="zeros first",
        ),
        pytest.param(
            "messages",
            [{"type": "message_start", "message": {"usage": {"input_tokens": 40, "output_tokens": 1}}}],
            Usage(input_tokens=40),
            id="cut, so the output is unknown",
        ),
        pytest.param(
            "messages",
            [{"type": "message_start", "message": {"usage": {"input_tokens": 0, "output_tokens": 0}}}],
            None,
            id="cut after zeros",
        ),
    ],
)
def test_usage_as_providers_send_it(protocol, events, usage):
    assert metered(protocol, sse(*events)).usage == usage


def test_parallel_tool_calls_are_put_together_from_their_pieces():
    def piece(index, **function):
        return {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": index, "function": function}]}}]}

    events = [piece(0, name="a", arguments='{"x'), piece(1, name="b"), piece(0, arguments='": 1}')]
    meter = metered("chat", sse(*events))

    assert [(block.tool, block.text) for block in said(meter)] == [("a", '{"x": 1}'), ("b", "")]
    assert meter.tool_calls == (ToolCall(name="a"), ToolCall(name="b"))


@given(
    protocols,
    st.booleans(),
    st.lists(st.integers(1, 10**7), min_size=5, max_size=5),
    st.text(max_size=20),
    st.lists(st.integers(0, 5000)),
    st.sampled_from([b"\n", b"\r\n"]),
)
def test_a_reply_reads_the_same_however_it_is_split(protocol, stream, counts, command, cuts, newline):
    fresh, read, written, spoken, thought = counts
    usage = Usage(
        input_tokens=fresh + read + written,
        cached_tokens=read,
        cache_write_tokens=written,
        output_tokens=spoken + thought,
        reasoning_tokens=thought,
    )
    _, pieces = render(protocol, {"stream": stream}, Turn(number=1, usage=usage, tool="sh", arguments={"c": command}))

    meter = metered(protocol, split(b"".join(pieces).replace(b"\n", newline), cuts), stream)

    assert (meter.usage, meter.complete, meter.error) == (usage, True, None)
    assert [(block.tool, json.loads(block.text)) for block in said(meter)] == [("sh", {"c": command})]


FIELDS = (
    "choices delta message usage error type tool_calls function name arguments index content response output item "
    "input input_tokens prompt_tokens tools messages role call_id parameters properties required namespace command"
)
WORDS = st.sampled_from(FIELDS.split())
shapes = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
    max_leaves=15,
)


@given(protocols, st.booleans(), st.dictionaries(WORDS, shapes, max_size=6))
def test_json_of_any_shape_gives_a_readable_ledger_line(tmp_path_factory, protocol, streamed, document):
    raw = json.dumps(document).encode()
    request = ModelRequest.parse(protocol, raw)
    meter = metered(protocol, sse(document) if streamed else [raw], streamed)
    read = {"usage": meter.usage, "raw_usage": meter.raw_usage, "tool_calls": meter.tool_calls}

    call = Call(id=1, started_at="", outcome="served", **request.facts(), **read)

    assert structure(json.loads(json.dumps(unstructure(call), allow_nan=False)), Call) == call
    assert Rehearsal(tmp_path_factory.getbasetemp()).answer(protocol, request.body, request.tools)[1]


def test_memory_does_not_grow_with_a_stream_past_the_limit(monkeypatch):
    monkeypatch.setattr("fhbuild.protocols.meter.MAX_REPLY_CHARACTERS", 50_000)
    call = {"index": 0, "function": {"name": "write", "arguments": "x" * 1000}}
    [piece] = sse({"choices": [{"delta": {"content": "x" * 1000, "tool_calls": [call]}}]})

    tracemalloc.start()
    meter = metered("chat", (piece for _ in range(2000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert meter.characters == 4_000_000 + len("write")
    assert peak < 200_000


@given(st.lists(st.sampled_from(["sk-sk/1", "sk-sk\\/1", "sk-", "s", "/1", " "])), st.lists(st.integers(0, 99)))
def test_a_key_is_redacted_wherever_the_chunks_break(parts, cuts):
    text = "".join(parts)

    async def chunks():
        for chunk in split(text.encode(), cuts):
            yield chunk

    async def redacted():
        return b"".join([chunk async for chunk in Redactor(["sk-sk/1"], 4).stream(chunks())]).decode()

    assert asyncio.run(redacted()) == text.replace("sk-sk/1", "[redacted]").replace("sk-sk\\/1", "[redacted]")
