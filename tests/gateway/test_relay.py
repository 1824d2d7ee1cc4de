import gzip
import http.client
import json
import socket
import threading

import pytest

from fhbuild.records.ledger import LEDGER, Call
from tests.gateway.rig import PATHS, running, sse, wait_until
from tests.provider import KEY, USAGE, USD_PER_CALL, Provider, Raw, error_reply

TEXT = {"choices": [{"delta": {"content": "word " * 600}}]}
END = {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PATHS)
def test_each_protocol_is_metered(rig, protocol, stream):
    status, _ = rig.ask(protocol, stream=stream, max_tokens=99, thinking={"type": "disabled"})

    [call] = rig.calls
    assert (status, call.outcome, call.protocol, call.stream, call.usage) == (200, "served", protocol, stream, USAGE)
    assert (call.tools_offered, call.max_output_tokens) == (("bash",), 99)
    assert call.thinking == {"thinking": {"type": "disabled"}}
    assert [tool.name for tool in call.tool_calls] == ["bash"]
    assert (rig.gateway.turns, rig.gateway.spending.usd) == (1, pytest.approx(USD_PER_CALL))


def test_only_the_key_is_changed_on_the_way_up(rig, provider):
    raw = '{ "model":"kimi-k3",\n"messages":[{"role":"user","content":"café"}], "prompt_cache_key":"k" }'.encode()
    headers = {"x-api-key": rig.env["FH_API_KEY"], "x-session-affinity": "s1", "Accept-Encoding": "gzip, zstd"}

    rig.ask("messages", path="/v1/messages?beta=true&api_key=bad&x=%2F", raw=raw, headers=headers)

    [request] = provider.requests
    assert (request.path, request.raw) == ("/v1/messages?beta=true&x=%2F", raw)
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert (request.headers["x-session-affinity"], request.headers["accept-encoding"]) == ("s1", "identity")
    assert rig.env["FH_API_KEY"] not in str(request.headers)


def test_a_stream_is_relayed_as_it_arrives_and_is_in_the_ledger_before_it_ends(rig, provider):
    go_on, pieces = threading.Event(), [b": keep-alive\n\n", *sse(TEXT, END, "[DONE]")]
    provider.reply = lambda request: Raw([*pieces[:2], go_on.wait, *pieces[2:]], headers={"X-Generation-Id": "g1"})

    with rig.open(stream=True) as response:
        start = response.read(len(pieces[0] + pieces[1]))
        assert [call.outcome for call in rig.calls] == ["pending"]
        go_on.set()
        assert start + response.read() == b"".join(pieces)

    assert response.headers["X-Generation-Id"] == "g1"
    assert [call.outcome for call in rig.lines(LEDGER, Call)] == ["pending", "served"]


def test_compressed_bodies_are_read_both_ways(rig, provider):
    reply = gzip.compress(json.dumps(END).encode())
    provider.reply = lambda request: Raw([reply], content_type="application/json", headers={"Content-Encoding": "gzip"})

    _, body = rig.ask(raw=gzip.compress(b'{"model": "kimi-k3"}'), headers={"Content-Encoding": "gzip"})

    assert (json.loads(body), rig.calls[0].usage.input_tokens) == (END, 7)


def test_a_call_that_outlives_the_harness_is_still_priced(rig, provider):
    go_on = threading.Event()
    provider.reply = lambda request: Raw([*sse(TEXT), go_on.wait, *sse(*[TEXT] * 200, END, "[DONE]")])

    rig.open(stream=True).close()
    threading.Timer(0.1, go_on.set).start()
    rig.end()

    [call] = rig.calls
    assert (call.outcome, call.usage.output_tokens, rig.aborts) == ("served", 3, [])


def test_stopping_a_trial_cuts_its_calls_and_estimates_them(rig, provider):
    go_on = threading.Event()
    provider.reply = lambda request: Raw([*sse(TEXT), go_on.wait])

    with rig.open(stream=True) as response:
        response.read(len(sse(TEXT)[0]))
        rig.end("agent")
    go_on.set()

    [call] = rig.calls
    assert (call.outcome, call.usage, rig.aborts) == ("cut", None, [])
    assert rig.gateway.spending.usd > 1000 * 15 / 1e6


def test_a_broken_stream_is_broken_for_the_harness_too(rig, provider):
    provider.reply = lambda request: Raw(sse(TEXT), cut=True)

    with pytest.raises(http.client.IncompleteRead):
        rig.ask(stream=True)

    assert [(call.outcome, call.usage) for call in rig.calls] == [("cut", None)]


@pytest.mark.parametrize(
    ("options", "status", "refusal"),
    [
        ({"model": "gpt-9"}, 400, "model"),
        ({"model": None}, 400, "model"),
        ({"models": ["kimi-k3", "gpt-9"]}, 400, "model"),
        ({"raw": b'{"model": "gpt-9", "model": "kimi-k3"}'}, 400, "body"),
        ({"raw": b"[]"}, 400, "body"),
        ({"raw": b"[" * 100_000}, 400, "body"),
        ({"raw": b'{"model": "kimi-k3", "user": %b}' % (b'{"a":' * 40_000 + b"1" + b"}" * 40_000)}, 400, "body"),
        ({"path": "/v1/files"}, 404, "path"),
        ({"path": "/v1/messages/count_tokens"}, 404, "path"),
        ({"path": "/v1/responses", "method": "GET"}, 404, "path"),
        ({"path": "/v1/responses", "method": "GET", "headers": {"Upgrade": "websocket"}}, 426, "path"),
        ({"headers": {"Authorization": "Bearer stub"}}, 401, "key"),
        ({"tools": [{"type": "web_search"}]}, 400, "server_tool"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, 400, "server_tool"),
        ({"tools": [{"type": "builtin_function", "function": {"name": "$web_search"}}]}, 400, "server_tool"),
        ({"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}, 400, "server_tool"),
        ({"web_search_options": {}}, 400, "server_tool"),
        ({"plugins": [{"id": "web"}]}, 400, "server_tool"),
    ],
)
def test_refused_calls_never_reach_the_provider(rig, provider, options, status, refusal):
    answer, body = rig.ask(**options)

    assert (answer, provider.requests, rig.aborts, rig.gateway.spending.usd) == (status, [], [], 0)
    assert json.loads(body)["error"]["message"].startswith("fhbuild: ")
    assert [(call.outcome, call.refusal) for call in rig.calls] == [("refused", refusal)]


def test_an_oversized_body_is_refused(rig, monkeypatch):
    monkeypatch.setattr("fhbuild.gateway.admission.MAX_REQUEST_BYTES", 1000)
    assert rig.ask(user="x" * 1000)[0] == 413


@pytest.mark.parametrize("phase", ["setup", "verifier"])
def test_the_model_serves_only_the_agent_phase(rig, phase):
    rig.gateway.phase = phase
    assert (rig.ask()[0], rig.calls[0].refusal) == (400, "phase")


def test_server_tools_can_be_allowed_and_are_then_on_record(provider, tmp_path):
    with running(tmp_path, provider.base_url, provider={"allow_server_tools": True}) as rig:
        assert rig.ask("responses", tools=[{"type": "web_search"}])[0] == 200
        assert rig.calls[0].tools_offered == ("web_search",)


@pytest.mark.parametrize("options", [None, {"include_usage": False, "other": 1}, {"include_usage": True}])
def test_usage_is_asked_for_and_reaches_only_a_harness_that_asked(rig, provider, options):
    usage = {"choices": [], "usage": END["usage"]}
    provider.reply = lambda request: Raw(sse(TEXT, usage, "[DONE]"))

    _, body = rig.ask(stream=True, user="caf\xe9 \ud83d", **({"stream_options": options} if options else {}))

    [request], was_asked = provider.requests, options == {"include_usage": True}
    assert request.body["stream_options"] == (options or {}) | {"include_usage": True}
    assert request.body["user"] == "caf\xe9 \ud83d"
    assert body == b"".join(sse(TEXT, usage, "[DONE]") if was_asked else sse(TEXT, "[DONE]"))
    assert rig.calls[0].usage.output_tokens == 3


def test_a_provider_that_rejects_the_usage_option_is_asked_without_it(rig, provider):
    unknown = error_reply(422, message="stream_options: Extra inputs are not permitted")
    provider.reply = lambda request: unknown if "stream_options" in request.body else None

    assert [rig.ask(stream=True)[0] for _ in range(2)] == [200, 200]
    rig.end()

    assert [call.outcome for call in rig.calls] == ["rejected", "served", "served"]
    assert (rig.aborts, rig.gateway.observations) == ([], [])


def test_an_error_that_only_quotes_the_usage_option_does_not_end_the_asking(rig, provider):
    provider.reply = lambda request: error_reply(400, message=f"bad role in {request.raw.decode()}")
    assert rig.ask(stream=True)[0] == 400
    provider.reply = None

    assert rig.ask(stream=True)[0] == 200
    assert provider.requests[-1].body["stream_options"] == {"include_usage": True}


def echoes_of_the_key():
    [event] = sse({"error": {"code": 401, "message": f"bad key {KEY}"}})
    middle = event.index(KEY.encode()) + 9
    yield error_reply(401, message=f"Incorrect API key: {KEY}")
    yield Raw([f"<html>{KEY}".encode()], 500, "text/html", {"X-Seen": f"Bearer {KEY}"})
    yield Raw([event[:middle], lambda: threading.Event().wait(0.05), event[middle:]])


@pytest.mark.parametrize("reply", list(echoes_of_the_key()))
def test_an_echoed_key_reaches_neither_the_harness_nor_the_evidence(rig, provider, reply):
    provider.reply = lambda request: reply

    with rig.open(stream=True) as response:
        seen = f"{response.headers}{response.read()}"
    rig.end()

    assert "[redacted]" in seen
    assert KEY not in f"{seen}{(rig.folder / LEDGER).read_text()}{rig.aborts}{rig.env}"


def test_a_placeholder_key_does_not_garble_answers(tmp_path):
    with (
        Provider(commands=["echo dummy"], key="dummy") as provider,
        running(tmp_path, provider.base_url, secret="dummy\n") as rig,
    ):
        assert b"echo dummy" in rig.ask()[1]


def test_the_key_follows_no_redirect(rig, provider):
    with Provider() as elsewhere:
        provider.reply = lambda request: Raw([], 307, headers={"Location": f"{elsewhere.base_url}/chat/completions"})
        status, _ = rig.ask()

    assert (status, elsewhere.requests, rig.abort_kinds) == (502, [], ["provider"])
    assert "provider.base_url" in rig.aborts[0].detail


def test_a_ledger_that_cannot_be_written_stops_the_trial_before_it_spends(rig, provider):
    (rig.folder / LEDGER).unlink()
    (rig.folder / LEDGER).mkdir()

    assert (rig.ask()[0], provider.requests, rig.abort_kinds) == (400, [], ["worker_died"])


def test_a_unix_socket_is_served_too(rig, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("unix") / "s")
    rig.await_(rig.gateway.serve(socket.create_server(path, family=socket.AF_UNIX)))

    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        client.sendall(b"HEAD /api/hello HTTP/1.1\r\nHost: gateway\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 404")


def test_a_harness_killed_while_sending_costs_nothing(rig, provider):
    with socket.create_connection(("127.0.0.1", rig.port)) as client:
        head = f"POST /v1/messages HTTP/1.1\r\nHost: g\r\nx-api-key: {rig.env['FH_API_KEY']}\r\nContent-Length: 99\r\n"
        client.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 100")

    wait_until(lambda: rig.calls)
    assert (rig.calls[0].refusal, provider.requests) == ("body", [])


def test_each_try_has_its_own_stub(rig, tmp_path):
    with running(tmp_path / "other") as other:
        assert other.env["FH_API_KEY"] != rig.env["FH_API_KEY"]
        assert (other.calls, other.hosts) == ([], [])
