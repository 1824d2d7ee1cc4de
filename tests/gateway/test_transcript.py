import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.analysis.trial import explain_trial
from fhbuild.evidence.atif import atif_document
from fhbuild.evidence.transcript import read_transcript, requests
from fhbuild.gateway.transcript import FileChange, Recorder
from fhbuild.protocols.packing import Packer, unpack
from fhbuild.protocols.request import ModelRequest
from fhbuild.records.results import ScoredTrial, TrialResult
from fhbuild.store.redaction import Redactor
from tests.gateway.rig import PRICES, sse, wait_until
from tests.protocols.test_meter import metered
from tests.provider import Raw

SECRET = "named-secret-0123456789"
PNG = "data:image/png;base64,iVBORw0KGgo="


def transcript_in(folder):
    return read_transcript(ScoredTrial(result=TrialResult(id="t", status="failure"), folder=folder))


def record(folder, bodies, *, keeps=True, reply="ok"):
    async def calls():
        for number, body in enumerate(bodies, 1):
            recorder.sent(number, ModelRequest("chat", b"", body))
            pieces = [{"choices": [{"delta": {"content": piece}}]} for piece in (reply[:9], reply[9:])]
            recorder.ended(number, metered("chat", sse(*pieces, "[DONE]")))
            await asyncio.sleep(0)

    recorder = Recorder(folder, Redactor([SECRET]), f"Use {SECRET}.", keeps=keeps)
    asyncio.run(calls())
    recorder.close()
    return recorder


def growing(calls, system=lambda number: "Be brief."):
    history = []
    for number in range(calls):
        history = [*history, {"role": "user", "content": f"{number} " * 500}]
        yield {"messages": [{"role": "system", "content": system(number)}, *history]}


texts = st.lists(st.sampled_from(["$0", "a" * 450, "b" * 90, "é\ud800", "\n"]), max_size=4).map("".join)
values = st.recursive(
    st.sampled_from([None, True, 1, 1.0]) | texts,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=8,
)


@given(st.lists(values, min_size=1, max_size=6), st.lists(st.lists(st.integers(0, 5)), max_size=14))
def test_any_requests_are_rebuilt_exactly(pool, picks):
    bodies = [{"messages": [pool[at % len(pool)] for at in each], "x": pool[len(each) % len(pool)]} for each in picks]
    packer = Packer(lambda value: value)
    packed = b"".join(packer.request(number, "chat", body) for number, body in enumerate(bodies))

    rebuilt = unpack(json.loads(line.decode()) for line in packed.split(b"\n") if line)

    assert [json.dumps(each.body) for each in rebuilt] == [json.dumps(body) for body in bodies]


def test_size_follows_the_conversation_even_with_a_clock_in_a_long_prompt(tmp_path):
    bodies = list(growing(100, lambda number: f"{'rule ' * 4000}It is {number}. {'more ' * 4000}"))
    record(tmp_path, bodies)

    assert (tmp_path / "transcript/calls.jsonl").stat().st_size < 1.3 * len(json.dumps(bodies[-1]))
    assert [each.body for each in requests(tmp_path)] == bodies


def test_a_secret_is_masked_everywhere_even_when_streamed_in_pieces(tmp_path):
    recorder = record(tmp_path, growing(2, lambda number: f"{'x' * 500} {number} {SECRET}"), reply=SECRET)
    recorder.record_changes([FileChange(f"/app/{SECRET}", "added", 30, after=SECRET.encode)])

    assert [SECRET[9:] in path.read_text() for path in (tmp_path / "transcript").iterdir()] == [False] * 3
    assert transcript_in(tmp_path).steps[0].reply[0].text.startswith("[redacted]")


def test_nothing_is_written_when_transcripts_are_off(tmp_path):
    record(tmp_path, growing(2), keeps=False).record_changes([FileChange("/app/a", "added")])

    assert list(tmp_path.iterdir()) == []


def test_past_its_limit_or_cut_by_a_kill_the_transcript_keeps_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr("fhbuild.gateway.transcript.recorder.MAX_BYTES", 6000)
    record(tmp_path, growing(20))
    path = tmp_path / "transcript/calls.jsonl"
    whole, full = path.read_bytes(), transcript_in(tmp_path)
    assert full.is_partial and 3 < len(full.steps) < 7
    with pytest.raises(ValueError, match="ends early"):
        list(requests(tmp_path))

    for size in range(0, len(whole), 211):
        path.write_bytes(whole[:size])
        steps = transcript_in(tmp_path).steps
        assert [step.added for step in steps] == [step.added for step in full.steps[: len(steps)]]


def test_a_request_is_on_the_disk_while_its_reply_is_awaited(rig, provider):
    provider.reply = lambda request: Raw([lambda: wait_until(lambda: transcript_in(rig.folder).steps), *sse("[DONE]")])

    assert rig.ask(stream=True)[0] == 200
    assert transcript_in(rig.folder).steps[0].told[0].text == "Hello"


def chat_call(index, **fields):
    return {"choices": [{"delta": {"tool_calls": [{"index": index, **fields}]}}]}


def block_delta(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


def tool_use(index, name):
    block = {"type": "tool_use", "id": name, "name": "bash", "input": {}}
    return {"type": "content_block_start", "index": index, "content_block": block}


def output_item(index, **item):
    return {"type": "response.output_item.added", "output_index": index, "item": item}


def output_delta(index, kind, delta):
    return {"type": f"response.{kind}.delta", "output_index": index, "delta": delta}


STREAMS = {
    "chat": [
        *({"choices": [{"delta": {"reasoning_content": piece}}]} for piece in ("Hm", "m.")),
        chat_call(0, id="a", function={"name": "bash", "arguments": '{"n":'}),
        chat_call(0, function={"arguments": " 1}"}),
        chat_call(0, id="b", function={"name": "bash", "arguments": '{"n": 2}'}),
        "[DONE]",
    ],
    "responses": [
        *(output_delta(0, "reasoning_summary_text", piece) for piece in ("Hm", "m.")),
        output_item(1, type="function_call", call_id="a", name="bash", arguments=""),
        *(output_delta(1, "function_call_arguments", piece) for piece in ('{"n":', " 1}")),
        output_item(2, type="function_call", call_id="b", name="bash", arguments='{"n": 2}'),
        {"type": "response.completed", "response": {}},
    ],
    "messages": [
        *(block_delta(0, thinking=piece) for piece in ("Hm", "m.")),
        *(tool_use(1, "a"), block_delta(1, partial_json='{"n":'), block_delta(1, partial_json="1}")),
        *(tool_use(2, "b"), block_delta(2, partial_json='{"n":2}')),
        {"type": "message_stop"},
    ],
}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG.partition(",")[2]}}
RESULTS = {
    "chat": [
        {"role": "tool", "tool_call_id": "b", "content": [{"type": "image_url", "image_url": {"url": PNG}}]},
        {"role": "tool", "tool_call_id": "a", "content": "one"},
    ],
    "responses": [
        {"type": "function_call_output", "call_id": "b", "output": [{"type": "input_image", "image_url": PNG}]},
        {"type": "function_call_output", "call_id": "a", "output": "one"},
    ],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "b", "content": [IMAGE]},
                {"type": "tool_result", "tool_use_id": "a", "content": "one"},
            ],
        }
    ],
}


@pytest.mark.parametrize("protocol", STREAMS)
def test_reasoning_calls_and_images_read_alike_and_results_pair_by_id(rig, provider, protocol):
    provider.reply = lambda request: Raw(sse(*STREAMS[protocol]))
    rig.ask(protocol, stream=True)
    said = metered(protocol, sse(*STREAMS[protocol])).reply()
    history = [{"role": "user", "content": "Hello"}, *said, *RESULTS[protocol]]
    rig.ask(protocol, stream=True, **{"input" if protocol == "responses" else "messages": history})
    rig.end()

    first, second = transcript_in(rig.folder).steps

    assert (first.reply[0].kind, first.reply[0].text) == ("reasoning", "Hmm.")
    assert [(call.text, result.text, result.images) for call, result in first.actions] == [
        ('{"n": 1}', "one", ()),
        ('{"n": 2}', "", (PNG,)),
    ]
    assert (second.thread, second.kept, second.told) == (0, 1, ())


def test_changed_files_have_a_diff_only_if_they_are_small_text(tmp_path):
    record(tmp_path, []).record_changes(
        [
            FileChange("/app/.git/index", "modified", 2, lambda: b"\0a", lambda: b"\0b"),
            FileChange("/app/large", "added", 10**6, after=lambda: pytest.fail("it was read")),
            FileChange("/app/a.py", "modified", 4, lambda: b"a\nb\n", lambda: b"a\nc\n"),
            FileChange("/app/gone", "deleted", before=lambda: b"x\n"),
        ]
    )

    assert [(file.path, file.diff) for file in transcript_in(tmp_path).changes.files] == [
        ("/app/a.py", "@@ -1,2 +1,2 @@\n a\n-b\n+c"),
        ("/app/gone", "@@ -1 +0,0 @@\n-x"),
        ("/app/large", None),
        ("/app/.git/index", None),
    ]


def test_a_conversation_that_the_provider_holds_is_followed_by_its_ids(rig):
    first = json.loads(rig.ask("responses")[1])
    answer = {"type": "function_call_output", "call_id": first["output"][0]["call_id"], "output": "done"}
    rig.ask("responses", previous_response_id=first["id"], input=[answer])
    rig.end()

    first, second = transcript_in(rig.folder).steps

    assert (first.results[0].text, second.thread, second.kept) == ("done", 0, 1)


FIELDS = (
    "choices delta message type tool_calls function name arguments index content response output item input tools "
    "messages role call_id id assistant system tool text thinking tool_use tool_result function_call reasoning "
    "content_block partial_json image source data namespace instructions finish_reason response.x.delta"
)
NAMES = st.sampled_from(FIELDS.split())
shapes = st.recursive(
    st.none() | st.integers(0, 1) | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=6),
    max_leaves=20,
)


@given(st.sampled_from(list(STREAMS)), st.lists(st.dictionaries(NAMES, shapes, max_size=6), max_size=4))
def test_calls_of_any_shape_are_recorded_read_and_explained(tmp_path_factory, protocol, documents):
    folder, packer = tmp_path_factory.mktemp("try"), Packer(lambda value: value)
    (folder / "transcript").mkdir()
    with (folder / "transcript/calls.jsonl").open("wb") as file:
        for number, document in enumerate(documents):
            meter = metered(protocol, sse(*documents[number:]))
            file.write(packer.request(number, protocol, document) + packer.reply(number, meter.reply(), meter.stop))
    trial = ScoredTrial(result=TrialResult(id="t", status="failure", model="kimi-k3"), folder=folder)

    transcript = read_transcript(trial)

    assert (len(transcript.steps), transcript.is_partial) == (len(documents), False)
    assert explain_trial(trial, transcript, PRICES).has_transcript
    assert json.dumps(atif_document(trial, "h", "1", PRICES), allow_nan=False)
