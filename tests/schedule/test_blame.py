"""Providers' faults crossed with agents' faults, through the command: each zero gets the right owner."""

import json
import random
import time
from collections import defaultdict

import pytest

from tests import tiny
from tests.gateway import wordings
from tests.gateway.rig import sse
from tests.provider import Provider, Raw, error_reply

LIMIT = 8
AGENT = """\
import json, os, secrets, sys, time, urllib.request

plan, sample, began = json.load(open(os.environ["FH_INSTRUCTION"])), secrets.token_hex(4), time.time()

def call(text="Go on.", headers={}, **fields):
    body = {"model": os.environ["FH_MODEL"], "stream": plan["stream"], "user": f"{plan['name']} {sample}",
            "tools": [{"name": "look", "type": "function"}], "messages": [{"role": "user", "content": text}], **fields}
    headers = {"Authorization": "Bearer " + os.environ["FH_API_KEY"], **headers}
    request = urllib.request.Request(os.environ["FH_BASE_URL"] + plan["path"], json.dumps(body).encode(), headers)
    reply = urllib.request.urlopen(request).read()
    if b'"error"' in reply or b"base_resp" in reply:
        sys.exit(0)

for _ in range(3):
    call()
exec(plan["ending"])
"""
TIMEOUTS = ["time.sleep(99)", f"time.sleep(max(0, began + {LIMIT - 2} - time.time())); call('slow'); time.sleep(99)"]
PROVIDER_WORDS = wordings.NO_MONEY + wordings.BAD_KEY + wordings.NO_MODEL + wordings.TEMPORARY


def agent_fault(rng):
    """Python that ends the agent. The provider rejects a request that tells it how."""
    own_words = rng.choice(PROVIDER_WORDS)[1]
    status, words = rng.choice(wordings.OVERFLOW + wordings.MODERATION + wordings.BAD_REQUEST)
    return rng.choice(
        [
            "raise KeyError('choices')",
            "sys.exit(0)",
            "call(model='another')",
            "call(headers={'OpenAI-Organization': 'nobody'})",
            f"call({own_words!r}, metadata={{'echo': {rng.randrange(len(wordings.ECHOES))}}})",
            f"call(metadata={{'reject': [{status}, {words.encode().hex()!r}]}})",
            *TIMEOUTS,
        ]
    )


def provider_fault(rng, is_streamed):
    status, words = rng.choice(PROVIDER_WORDS)
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": words}}
    kind = "text/event-stream" if is_streamed else "application/json"
    pause = [lambda: time.sleep(0.5)]
    keep_alive = b": queued\n\n" if is_streamed else b"\n"
    return rng.choice(
        [
            error_reply(status, "invalid_request_error", words),
            error_reply(rng.choice([400, 402, 403, 404, 422, 429, 500]), "invalid_request_error", words),
            error_reply(rng.choice([401, 402, 403, 404, 408, 429, 500, 503]), "error", "Nein."),
            Raw(sse(error) if is_streamed else [json.dumps(error).encode()], content_type=kind),
            Raw([json.dumps({"base_resp": {"status_msg": words}}).encode()], content_type="application/json"),
            Raw([keep_alive], content_type=kind, cut=True),
            Raw(pause * (2 * LIMIT + 2), content_type=kind),
            Raw([keep_alive, *pause] * (2 * LIMIT + 2), content_type=kind),
        ]
    )


def answer_to_agent(request):
    body = request.body
    text, asked = body["messages"][0]["content"], body.get("metadata", {})
    if "openai-organization" in request.headers:
        return error_reply(401, "invalid_organization", "No such organization")
    if "echo" in asked:
        return error_reply(400, "invalid_request_error", wordings.ECHOES[asked["echo"]].format(text))
    if "reject" in asked:
        return error_reply(asked["reject"][0], "error", bytes.fromhex(asked["reject"][1]).decode())
    if text == "slow":
        time.sleep(3)
    return None


@pytest.mark.soak
def test_no_provider_fault_is_a_failure_and_no_agent_fault_a_second_sample(project):
    rng, faults, samples = random.Random(0), {}, defaultdict(list)
    names = [f"t{number:02}" for number in range(32)]
    tiny.write_harness(project)
    project.write("agent/agent.py", AGENT)
    for number, name in enumerate(names):
        tiny.write_task(project, name)
        plan = {"name": name, "stream": rng.random() < 0.5, "ending": agent_fault(rng)}
        plan["path"] = rng.choice(["/chat/completions", "/responses", "/messages"])
        project.write(f"tasks/{name}/instruction.md", json.dumps(plan))
        if number % 2:
            faults[name] = rng.randint(1, 3), provider_fault(rng, plan["stream"])

    def reply(request):
        """A provider's fault begins at some call of a task's first sample, and is over by the second."""
        name, sample = request.body["user"].split()
        samples[name].append(sample)
        moment, fault = faults.get(name, (0, None))
        is_due = fault and sample == samples[name][0] and len(samples[name]) >= moment
        return fault if is_due else answer_to_agent(request)

    with Provider(reply=reply) as provider:
        words = [
            "harness=tiny",
            "tasks.path=tasks",
            "jobs=12",
            f"limits.agent_timeout_seconds={LIMIT}",
            "budget.usd=99",
        ]
        commands = (project.run("trials", *words, *provider.overrides, env=provider.env, check=False) for _ in names)
        assert any(command.returncode == 0 for command in commands)

    statuses = {json.loads(path.read_text())["status"] for path in project.folder.glob("runs/*/trials/*/trial.json")}
    assert statuses == {"failure"}
    assert {name: len(set(samples[name])) for name in names} == {name: 2 if name in faults else 1 for name in names}
