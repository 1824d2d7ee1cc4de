"""A provider's request rules: any model's name, one effort, one output cap."""

import pytest

from tests.gateway.rig import running

RULES = {"any_model": True, "reasoning_effort": "max", "max_output_tokens": 131072}


@pytest.fixture
def ruled(provider, tmp_path):
    with running(tmp_path, provider.base_url, provider=RULES) as rig:
        yield rig


@pytest.mark.parametrize(
    ("caps", "sent"),
    [
        ({}, 131072),
        ({"max_tokens": 1023}, 1023),
        ({"max_tokens": 1024}, 131072),
        ({"max_tokens": 500_000}, 131072),
        ({"max_tokens": "100"}, 131072),
        ({"max_completion_tokens": 64, "max_tokens": 4096}, 64),
        ({"max_completion_tokens": 4096, "max_tokens": 64}, 131072),
    ],
)
def test_a_chat_call_gets_the_model_the_effort_and_the_cap(ruled, provider, caps, sent):
    own = {"model": "gpt-9", "models": ["gpt-10"], "thinking": {"type": "disabled"}, "reasoning_effort": "low"}
    assert ruled.ask(**own, **caps)[0] == 200

    [request], [call] = provider.requests, ruled.calls
    settings = {name: value for name, value in request.body.items() if name not in ("messages", "tools")}
    assert settings == {"model": "kimi-k3", "reasoning_effort": "max", "max_tokens": sent}
    assert (call.model, call.thinking, call.max_output_tokens) == ("kimi-k3", {"reasoning_effort": "max"}, sent)


def test_the_other_protocols_get_them_in_their_own_spelling(ruled, provider):
    ruled.ask("responses", reasoning={"effort": "low", "summary": "auto"})
    ruled.ask("messages", max_tokens=32000, thinking={"type": "disabled"})

    responses, messages = (request.body for request in provider.requests)
    assert (responses["reasoning"], responses["max_output_tokens"]) == ({"effort": "max", "summary": "auto"}, 131072)
    assert (messages["output_config"], messages["max_tokens"]) == ({"effort": "max"}, 131072)
    assert messages["thinking"] == {"type": "adaptive"}
