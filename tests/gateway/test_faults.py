"""Whose fault an error is."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.gateway.faults import ProviderError
from tests.gateway import wordings

LASTING = wordings.NO_MONEY + wordings.BAD_KEY + wordings.NO_MODEL
KINDS = {
    "lasting": LASTING,
    "passing": wordings.TEMPORARY,
    "denied": wordings.DENIED,
    "overflow": wordings.OVERFLOW,
    "moderation": wordings.MODERATION,
    "request": wordings.BAD_REQUEST,
}
SHAPES = [
    lambda message: json.dumps({"error": {"type": "invalid_request_error", "message": message}}),
    lambda message: json.dumps([{"error": {"status": "INVALID_ARGUMENT", "message": message}}]),
    lambda message: json.dumps({"code": "permission-denied", "error": message}),
    lambda message: json.dumps({"detail": message}),
    lambda message: json.dumps({"error": {"message": "Provider returned error", "metadata": {"raw": message}}}),
    lambda message: f"<html><h1>{message}</h1>",
]


def fault(status, body, sent="Hello", **facts):
    return ProviderError(status, body, {"messages": [{"content": sent}]}).fault(
        "kimi-k3", **{"was_served": True} | facts
    )


def test_each_wording_is_known_in_every_shape():
    cases = [(kind, *case, shape) for kind, known in KINDS.items() for case in known for shape in SHAPES]
    assert [(kind, text) for kind, status, text, shape in cases if fault(status, shape(text)) != kind] == []


def test_money_and_a_lost_model_are_the_provider_s_under_any_status():
    statuses = (200, 400, 401, 402, 403, 404, 409, 413, 422, 429, 500, 503)
    cases = [(status, text) for _, text in LASTING for status in statuses]
    assert [case for case in cases if fault(case[0], SHAPES[0](case[1])) != "lasting"] == []


def test_an_unknown_refusal_about_the_account_or_the_model_alone_is_the_provider_s():
    assert {fault(400, SHAPES[0](text)) for text in wordings.UNHEARD_OF} == {"lasting"}


def test_the_agent_s_own_words_in_an_error_decide_nothing():
    texts = (
        [text for known in KINDS.values() for _, text in known] + wordings.UNHEARD_OF + ["billing", "model_not_found"]
    )
    cases = [(echo, text) for echo in wordings.ECHOES for text in texts]
    assert [(echo, text) for echo, text in cases if fault(400, SHAPES[0](echo.format(text)), text) != "request"] == []
    returned = {"detail": [{"msg": "Field required", "input": {"message": "Insufficient Balance"}}]}
    assert fault(422, json.dumps(returned), "Insufficient Balance") == "request"


@pytest.mark.parametrize("task", ["Print 'insufficient balance' when the credit balance is too low.", None])
def test_a_task_about_money_does_not_hide_a_refusal_for_money(task):
    assert {fault(400, SHAPES[0](text), task or text) for _, text in wordings.NO_MONEY} == {"lasting"}


@pytest.mark.parametrize(
    ("status", "facts", "expected"),
    [
        (402, {}, "lasting"),
        (402, {"has_retry_after": True}, "passing"),
        (403, {}, "denied"),
        (404, {}, "lasting"),
        (404, {"was_served": False}, "request"),
        (400, {}, "request"),
        (200, {}, "passing"),
    ],
)
def test_where_the_words_say_nothing_the_status_decides(status, facts, expected):
    assert fault(status, '{"error": {"message": "Nein."}}', **facts) == expected


KEYS = st.sampled_from(["error", "message", "code", "detail", "type"])
JSON = st.recursive(
    st.none() | st.integers() | st.text(), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8
)


@given(st.integers(200, 599), JSON)
def test_any_error_has_a_fault(status, error):
    assert fault(status, error) in KINDS
