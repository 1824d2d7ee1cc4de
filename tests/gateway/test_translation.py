"""A provider that serves only chat. The slow tests use the real LiteLLM, which the first of them installs."""

import http.client
import json
import os
import shutil
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from fhbuild.gateway.translator.process import install
from fhbuild.records.convert import unstructure
from fhbuild.records.ledger import Usage
from tests import tiny
from tests.docker_engine import engine  # noqa: F401
from tests.gateway.rig import running, sse, wait_until
from tests.provider import KEY, USAGE, Provider, Raw, error_reply

CHAT_ONLY = {"protocols": ("chat",)}
GEMINI = "/v1beta/models/gemini-flash:generateContent"
HELLO = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}


def only_chat(request):
    return None if request.path == "/v1/chat/completions" else error_reply(404)


def ask_gemini(rig, path=GEMINI, **fields):
    headers = {"x-api-key": "", "x-goog-api-key": rig.env["FH_API_KEY"]}
    return rig.ask(path=path, raw=json.dumps(HELLO | fields).encode(), headers=headers)


def ledger(trial):
    lines = map(json.loads, (trial / "ledger.jsonl").read_text().splitlines())
    return [call for call in {line["id"]: line for line in lines}.values() if call["refusal"] != "path"]


def translators(under):
    """The ids of those whose log is under that folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        log = os.path.realpath(process / "fd/2") if os.path.exists(process / "fd/2") else ""
        if log.startswith(str(under)) and log.endswith("translator.log"):
            found.append(int(process.name))
    return found


def test_a_run_that_needs_no_translation_installs_and_starts_nothing(project, provider, tmp_path):
    words = [*tiny.set_up(project, tasks=1), *provider.overrides, "provider.protocols=[chat]"]
    project.run("trials", *words, env=provider.env | {"XDG_CACHE_HOME": str(tmp_path / "cache")})

    [trial] = project.folder.glob("runs/*/trials/*")
    assert json.loads((trial / "completion.json").read_text())["translator"] is None
    assert [*tmp_path.glob("cache/**/litellm*"), *trial.glob("translator.log")] == []


def test_what_cannot_be_translated_is_refused_before_anything_starts(provider, tmp_path):
    with running(tmp_path, provider.base_url, provider=CHAT_ONLY) as rig:
        rig.ask("responses", tools=[{"type": "web_search"}])
        rig.ask("responses", previous_response_id="resp_1")
        rig.ask("messages", model="claude-9")
        ask_gemini(rig, tools=[{"googleSearch": {}}])
        rig.ask(path=f"{GEMINI}?key=wrong", headers={"x-api-key": ""})

        assert [call.refusal for call in rig.calls] == ["server_tool", "body", "model", "server_tool", "key"]
        assert rig.gateway.relay.clock.paused_seconds == 0


@pytest.mark.parametrize("was_served", [False, True])
def test_a_translator_that_cannot_be_installed_spoils_only_a_try_that_has_not_begun(
    rig, monkeypatch, tmp_path, was_served
):
    (tmp_path / "cache").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if was_served:
        rig.ask()

    assert ask_gemini(rig)[0] == 400
    rig.end()

    assert rig.abort_kinds == ([] if was_served else ["setup"])
    assert "the translator cannot be started" in rig.gateway.observations[0].detail


@pytest.mark.harnesses
def test_the_meter_the_key_and_every_refusal_stay_with_the_gateway(provider, tmp_path):
    install()
    with running(tmp_path, provider.base_url, provider=CHAT_ONLY | {"reasoning_effort": "max"}) as rig:
        orders = {"api_base": provider.base_url, "mock_response": "Made up", "extra_headers": {"x-own": "1"}}
        status, body = rig.ask("messages", max_tokens=9, headers={"x-session-affinity": "s1"}, **orders)
        assert (status, json.loads(body)["content"][-1]["input"]) == (200, {"command": "true"})
        assert b"response.completed" in rig.ask("responses", stream=True)[1]
        assert b"candidates" in ask_gemini(rig, GEMINI.replace(":g", ":streamG") + "?alt=sse")[1]

        assert [(call.protocol, call.usage) for call in rig.calls] == [("chat", USAGE)] * 3
        assert [call.translated_from for call in rig.calls] == ["messages", "responses", "gemini"]
        assert {(each.body["model"], each.body["reasoning_effort"]) for each in provider.requests} == {
            ("kimi-k3", "max")
        }
        assert provider.requests[0].headers["x-session-affinity"] == "s1"

        [pid] = translators(tmp_path)
        assert KEY.encode() not in Path(f"/proc/{pid}/environ").read_bytes() + Path(f"/proc/{pid}/cmdline").read_bytes()
        assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
        assert len(Path(f"/proc/{pid}/net/route").read_text().splitlines()) <= 1

        busy = Raw([b'{"error": {"message": "Slow down"}}'], 429, "application/json", {"Retry-After": "7"})
        provider.reply = lambda request: busy
        for protocol in ("messages", "responses"):
            with rig.open(protocol, stream=True, max_tokens=9) as reply:
                assert (reply.status, reply.headers["Retry-After"], reply.read()) == (429, "7", busy.pieces[0])
        assert ask_gemini(rig, GEMINI.replace(":g", ":streamG"))[0] == 429
        assert len(provider.requests) == 6

        image = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}
        results = [{"functionResponse": {"name": "read", "response": {}, "parts": [image]}}, image, {"text": "See"}]
        turns = [{"role": "model", "parts": [{"functionCall": {"name": "read"}}]}, {"role": "user", "parts": results}]
        ask_gemini(rig, contents=turns, systemInstruction={"parts": [{"text": "One"}, {"text": "Two"}]})
        system, _, result, shown = provider.requests[-1].body["messages"]
        assert (system["content"], result["role"]) == ("One\n\nTwo", "tool")
        assert [part["type"] for part in shown["content"]] == ["image_url", "image_url", "text"]

        assert rig.ask("messages", max_tokens=9, messages=7)[0] == 400
        assert (rig.calls[-1].fault, rig.aborts) == ("request", [])

        os.kill(pid, signal.SIGKILL)
        assert (ask_gemini(rig)[0], rig.abort_kinds) == (502, ["worker_died"])


@pytest.mark.harnesses
def test_a_reply_that_fails_midway_is_the_provider_s_failure_and_is_not_passed_off_as_whole(provider, tmp_path):
    install()
    half, error = {"choices": [{"index": 0, "delta": {"content": "Half"}}]}, {"error": {"message": "Overloaded"}}
    with running(tmp_path, provider.base_url, provider=CHAT_ONLY) as rig:
        for reply in (Raw(sse(half)), Raw(sse(half), cut=True), Raw(sse(half, error, "[DONE]")), Raw(sse(error))):
            provider.reply = lambda request, reply=reply: reply
            for protocol in ("messages", "responses"):
                with suppress(http.client.HTTPException, ConnectionError):
                    assert rig.ask(protocol, stream=True, max_tokens=9)[0] == 502
        rig.end()

    assert ([call.fault for call in rig.calls], rig.abort_kinds) == (["passing"] * 8, ["provider"])
    assert translators(tmp_path) == []


@pytest.mark.harnesses
def test_the_translator_starts_off_the_agent_s_clock_and_dies_with_a_killed_worker(project, provider):
    install()
    words = [*tiny.set_up(project, tasks=1), *provider.overrides, "provider.protocols=[chat]"]
    project.write(
        "agent/agent.py",
        tiny.AGENT.replace("/chat/completions", "/messages").replace('"user": ', '"max_tokens": 9, "user": '),
    )
    project.run("trials", *words, "limits.agent_timeout_seconds=4", env=provider.env)

    [trial] = project.folder.glob("runs/*/trials/*")
    result, completion = (json.loads((trial / name).read_text()) for name in ("trial.json", "completion.json"))
    assert (result["status"], result["harness_exception"], completion["translator"]) == (
        "success",
        None,
        "litellm 1.106.2",
    )
    assert result["duration_seconds"] <= completion["duration_seconds"] - completion["paused_seconds"]

    with project.start("trials", *words, env=provider.env) as command:
        wait_until(lambda: translators(project.folder))
        command.kill()
    [worker] = project.folder.glob("runs/.state/**/worker.pid")
    os.kill(int(worker.read_text()), signal.SIGKILL)
    wait_until(lambda: not translators(project.folder))


def distinct_usage(request):
    n = request.number
    return Usage(
        input_tokens=5000 + n, cached_tokens=700 + n, cache_write_tokens=0, output_tokens=90 + n, reasoning_tokens=n
    )


@pytest.mark.parametrize(
    "runtime", [pytest.param("local", marks=pytest.mark.harnesses), pytest.param("docker", marks=pytest.mark.docker)]
)
def test_codex_claude_code_and_gemini_cli_pass_on_chat_alone(project, request, runtime):
    install()
    request.addfinalizer(lambda: shutil.rmtree(project.folder / "runs/.state/checkpoints", ignore_errors=True))
    words = ["harness=codex,claude-code,gemini-cli", "tasks.only=[starter/fix-median]", "provider=baseten"]
    project.env["BASETEN_API_KEY"] = KEY
    with ExitStack() as stack:
        if runtime == "docker":
            docker = request.getfixturevalue("engine")
            project.env |= docker.env
            words += docker.overrides
            project.run("checkpoint", *words)
            stack.enter_context(docker.inside())
        provider = stack.enter_context(Provider(usage=distinct_usage, reply=only_chat))
        project.run("trials", *words, f"provider.base_url={provider.base_url}")

    trials = sorted(project.folder.glob("runs/*/trials/*"))
    assert [json.loads((trial / "trial.json").read_text())["status"] for trial in trials] == ["success"] * 3
    assert [{call["translated_from"] for call in ledger(trial)} for trial in trials] == [
        {"messages"},
        {"responses"},
        {"gemini"},
    ]
    metered = sorted(
        (call["usage"] for trial in trials for call in ledger(trial)), key=lambda usage: usage["input_tokens"]
    )
    assert metered == [unstructure(served.usage) for served in provider.requests]
