"""A provider that goes quiet, and agents that only make it look so."""

import threading
import time

import pytest

from tests.gateway.rig import running, sse, wait_until
from tests.provider import Raw, error_reply

TEXT = {"choices": [{"delta": {"content": "word"}}]}
END = {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
KEEP_ALIVES = {
    "chat": [b": keep-alive\n\n", b"\n", *sse({"choices": [{"delta": {"role": "assistant", "content": ""}}]})],
    "responses": sse({"type": "response.created", "response": {}}, {"type": "response.in_progress", "response": {}}),
    "messages": sse({"type": "message_start", "message": {"usage": {"input_tokens": 5}}}, {"type": "ping"}),
}


@pytest.fixture
def go_on(provider):
    event = threading.Event()
    yield event
    event.set()


def end_agent(rig, *, timed_out):
    async def end():
        rig.gateway.relay.end_agent_phase(timed_out=timed_out)
        rig.gateway.phase = "verifier"

    rig.await_(end())


@pytest.mark.parametrize("protocol", KEEP_ALIVES)
def test_keep_alives_are_not_life(rig, provider, go_on, protocol):
    def queueing():
        while not go_on.wait(0.01):
            yield from KEEP_ALIVES[protocol]

    provider.reply = lambda request: Raw(queueing())
    rig.gateway.relay.begin_agent_phase(0.2)

    with rig.open(protocol, stream=True):
        wait_until(lambda: rig.aborts)

    assert (rig.abort_kinds, "half the agent's limit" in rig.aborts[0].detail) == (["provider"], True)


@pytest.mark.parametrize(("output_tokens", "aborts"), [(3, ["provider"]), (50_000, [])])
def test_a_late_unstreamed_answer_is_a_stall_unless_the_model_was_writing(rig, provider, output_tokens, aborts):
    body = b'{"choices": [{"message": {"content": "ok"}}], "usage": {"prompt_tokens": 7, "completion_tokens": %d}}'
    pieces = [b"\n", lambda: time.sleep(0.1), b"\n", body % output_tokens]
    provider.reply = lambda request: Raw(pieces, content_type="application/json")
    rig.gateway.relay.begin_agent_phase(0.1)

    rig.ask()

    assert rig.abort_kinds == aborts


@pytest.mark.parametrize("ending", [sse(END, "[DONE]"), sse({"error": {"code": 402}}), []])
def test_what_becomes_of_a_call_after_an_ordinary_timeout_is_nothing_to_the_agent(rig, provider, go_on, ending):
    provider.reply = lambda request: Raw([go_on.wait, *ending])
    began = time.monotonic()
    with rig.open(stream=True):
        end_agent(rig, timed_out=True)
    longer_than_the_agent_waited = time.monotonic() - began + 0.02
    rig.gateway.relay.begin_agent_phase(2 * longer_than_the_agent_waited)
    threading.Timer(longer_than_the_agent_waited, go_on.set).start()
    rig.end()

    assert rig.aborts == []


@pytest.mark.parametrize("is_answered", [False, True])
def test_a_silence_that_the_harness_gave_up_on_is_seen_out(rig, provider, go_on, monkeypatch, is_answered):
    monkeypatch.setattr("fhbuild.gateway.relay.DRAIN_SECONDS", 0.01)
    monkeypatch.setattr("fhbuild.gateway.relay.SLOWEST_WATCH_SECONDS", 0.01)
    monkeypatch.setattr("fhbuild.gateway.health.NOTICED_WAIT_SECONDS", 0)
    provider.reply = lambda request: Raw([go_on.wait, *sse(END, "[DONE]")])
    rig.open(stream=True).close()
    end_agent(rig, timed_out=False)
    if is_answered:
        threading.Timer(0.1, go_on.set).start()
    else:
        rig.gateway.relay.begin_agent_phase(0.4)
    rig.end()

    assert (rig.calls[0].outcome, rig.abort_kinds) == (("served", []) if is_answered else ("cut", ["provider"]))


def test_a_call_that_the_harness_gave_up_and_repeated_is_forgotten(provider, go_on, tmp_path):
    provider.reply = lambda request: Raw([go_on.wait]) if request.number == 1 else None
    with running(tmp_path, provider.base_url) as rig:
        rig.open(stream=True).close()
        rig.ask(stream=True)
        rig.gateway.relay.begin_agent_phase(0.02)
        time.sleep(0.05)
        end_agent(rig, timed_out=False)
        assert rig.aborts == []


def test_a_harness_that_stops_reading_does_not_hold_the_provider_up(rig, provider):
    long = {"choices": [{"delta": {"content": "x" * 2**20}}]}
    provider.reply = lambda request: Raw(sse(*[long] * 16, END, "[DONE]"))

    with rig.open(stream=True):
        wait_until(lambda: rig.calls[0].outcome == "served")


def test_a_retry_that_is_being_answered_makes_up_for_a_failure(rig, provider, go_on):
    provider.reply = lambda request: error_reply(500) if request.number == 1 else Raw([*sse(TEXT), go_on.wait])
    rig.ask(stream=True)
    with rig.open(stream=True) as response:
        response.read(5)
        end_agent(rig, timed_out=True)

    assert rig.aborts == []


def test_a_served_side_call_does_not_make_up_for_a_failed_turn(rig, provider):
    provider.fail(500, times=1)
    rig.ask()
    rig.ask(tools=[])
    end_agent(rig, timed_out=False)

    assert rig.abort_kinds == ["provider"]
