"""Money, and a provider that fails."""

import socket
import threading
import time

import pytest

from fhbuild.records.manifest import Limits
from tests.gateway.rig import running, sse
from tests.provider import USD_PER_CALL, Raw, error_reply

LASTING = [
    *(("chat", error_reply(status)) for status in (401, 402, 412)),
    ("chat", error_reply(429, "exceeded_current_quota_error")),
    ("chat", Raw(sse({"error": {"code": 402, "message": "no credit"}}, "[DONE]"))),
    ("chat", Raw([b'{"error": {"code": "402", "message": "no credit"}}'], content_type="application/json")),
    ("responses", Raw(sse({"type": "response.failed", "response": {"error": {"code": "insufficient_quota"}}}))),
    ("messages", Raw(sse({"type": "error", "error": {"type": "billing_error"}}))),
]
PASSING = [
    ("chat", error_reply(429, "rate_limit_reached_error")),
    ("chat", error_reply(500)),
    ("chat", error_reply(403)),
    ("chat", Raw([b'{"error": {"message": "Later."}}'], 402, "application/json", {"Retry-After": "120"})),
    ("chat", Raw([b"<html>Gateway Timeout</html>"], 504, "text/html")),
    ("chat", Raw(sse({"choices": [{"finish_reason": "error"}], "error": {"code": 502}}, "[DONE]"))),
    ("responses", Raw(sse({"type": "error", "code": "server_error"}))),
    ("messages", error_reply(529, "overloaded_error")),
    ("messages", Raw(sse({"type": "error", "error": {"type": "overloaded_error"}}))),
]


@pytest.mark.parametrize(("protocol", "reply"), LASTING)
def test_a_refusal_for_credit_or_credentials_aborts_at_once(rig, provider, protocol, reply):
    provider.reply = lambda request: reply

    rig.ask(protocol, stream=True)
    assert rig.abort_kinds == ["provider"]
    rig.ask(protocol)
    rig.end()

    assert [(call.outcome, call.refusal) for call in rig.calls] == [("rejected", None), ("refused", "ended")]
    assert (rig.abort_kinds, rig.gateway.spending.usd) == (["provider"], 0)


@pytest.mark.parametrize("recovers", [True, False])
@pytest.mark.parametrize(("protocol", "reply"), PASSING)
def test_a_passing_failure_counts_only_if_the_harness_ends_on_it(rig, provider, protocol, reply, recovers):
    provider.reply = lambda request: reply if request.number == 2 else None

    statuses = [rig.ask(protocol, stream=True)[0] for _ in range(2 + recovers)]
    assert (statuses[1], rig.aborts) == (reply.status, [])
    rig.end()

    assert rig.abort_kinds == ([] if recovers else ["provider"])
    assert (rig.gateway.turns, rig.gateway.spending.usd) == (1 + recovers, pytest.approx((1 + recovers) * USD_PER_CALL))


@pytest.mark.parametrize(
    "reply", [error_reply(400), error_reply(404), Raw(sse({"error": {"code": "context_length_exceeded"}}))]
)
def test_the_harness_s_own_mistake_is_no_abort(rig, provider, reply):
    provider.reply = lambda request: reply
    rig.ask(stream=True)
    rig.end()
    assert (rig.calls[0].outcome, rig.aborts) == ("rejected", [])
    assert [(seen.kind, seen.detail) for seen in rig.gateway.observations] == [("rejection", rig.calls[0].error)]


@pytest.mark.parametrize(
    "reply", [Raw(sse("[DONE]")), Raw([b'{"choices": []}'], content_type="application/json"), Raw([b"<html>Sign in"])]
)
def test_a_reply_with_nothing_in_it_is_the_provider_s_failure(rig, provider, reply):
    provider.reply = lambda request: reply
    rig.ask(stream=True)
    rig.end()
    assert (rig.calls[0].outcome, rig.abort_kinds) == ("cut", ["provider"])


def test_an_unreachable_provider_aborts_after_the_outage_limit(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with running(tmp_path, url, provider={"outage_seconds": 0.05}) as rig:
            assert (rig.ask()[0], rig.aborts) == (502, [])
            time.sleep(0.06)
            rig.ask()
            assert (rig.abort_kinds, rig.gateway.spending.usd) == (["provider"], 0)


def test_a_time_limit_spent_waiting_for_a_silent_provider_is_an_outage(provider, tmp_path, monkeypatch):
    monkeypatch.setattr("fhbuild.gateway.relay.DRAIN_SECONDS", 0.1)
    go_on = threading.Event()
    provider.reply = lambda request: Raw([go_on.wait])

    with running(tmp_path, provider.base_url, provider={"outage_seconds": 0.05}) as rig:
        rig.open(stream=True).close()
        rig.end()
    go_on.set()

    assert (rig.calls[0].outcome, rig.abort_kinds) == ("cut", ["provider"])


def test_the_cap_ends_a_trial_at_the_call_that_reaches_it(provider, tmp_path):
    with running(tmp_path, provider.base_url, limits=Limits(trial_usd=2.5 * USD_PER_CALL)) as rig:
        assert [rig.ask(stream=True)[0] for _ in range(4)] == [200, 200, 200, 400]
        assert rig.abort_kinds == ["cap"]


def test_an_unpriced_model_counts_for_more_than_a_priced_one(provider, tmp_path):
    with running(tmp_path, provider.base_url, provider={"model": "unheard-of"}) as rig:
        rig.ask()
        assert rig.gateway.spending.usd > USD_PER_CALL


def test_a_call_without_usage_is_unknown_in_the_ledger_and_estimated_in_the_budget(rig, provider):
    provider.reply = lambda request: Raw(sse({"choices": [{"delta": {}, "finish_reason": "stop"}]}, "[DONE]"))

    rig.ask(stream=True, user="word" * 100_000)

    assert (rig.calls[0].outcome, rig.calls[0].usage) == ("served", None)
    assert rig.gateway.spending.usd > 100_000 * 3 / 1e6
