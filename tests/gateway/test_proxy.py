"""Every connection here is to a server of the test's own; other addresses are only put to the policy."""

import base64
import http.client
import socket
from urllib.parse import urlsplit

import pytest

from fhbuild.gateway.policy import HostPolicy
from fhbuild.records.manifest import Egress
from fhbuild.records.task import AgentPhase, Environment, Task, VerifierPhase
from tests.gateway.rig import running, worker_spec
from tests.provider import Provider, Raw

OPEN = Egress(mode="open")


@pytest.fixture
def site():
    with Provider(key="site", reply=lambda request: Raw([b"page" * 100_000])) as site:
        yield site


@pytest.fixture
def names(monkeypatch):
    """Every name under .test is this machine, and no other resolves. Yields the names that were looked up."""
    looked_up, resolve = [], socket.getaddrinfo

    def getaddrinfo(host, *words, **options):
        looked_up.append(host)
        if host == "127.0.0.1" or host.endswith(".test"):
            return resolve("127.0.0.1", *words, **options)
        raise socket.gaierror(host)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return looked_up


def fetch(rig, host, port, tunnel, *, path="/page?q=%2F", proxy_headers=None, key="site", body=b"form"):
    connection = http.client.HTTPConnection("127.0.0.1", rig.port, timeout=30)
    headers = {"Authorization": f"Bearer {key}"}
    try:
        if tunnel:
            connection.set_tunnel(host, port, proxy_headers)
            connection.request("POST", path, body, headers)
        else:
            connection.request("POST", f"http://{host}:{port}{path}", body, headers | (proxy_headers or {}))
        response = connection.getresponse()
        return response.status, response.read()
    except OSError as error:
        return int(str(error).removeprefix("Tunnel connection failed: ")[:3]), b""
    finally:
        connection.close()


@pytest.mark.parametrize("tunnel", [True, False])
class TestRequests:
    def test_an_allowed_host_is_reached(self, site, names, tmp_path, tunnel):
        with running(tmp_path, allowed_hosts=["site.test"]) as rig:
            assert fetch(rig, "Site.Test", site.port, tunnel) == (200, b"page" * 100_000)
        assert [(request.path, request.raw) for request in site.requests] == [("/page?q=%2F", b"form")]
        assert rig.hosts == [("site.test", True)]

    def test_another_is_refused_without_a_lookup(self, site, names, tmp_path, tunnel):
        with running(tmp_path, allowed_hosts=["site.test"]) as rig:
            assert fetch(rig, "other.test", site.port, tunnel)[0] == 403
        assert (rig.hosts, rig.aborts, site.requests) == ([("other.test", False)], [], [])
        assert "other.test" not in names

    @pytest.mark.parametrize("policy", [{"egress": OPEN}, {"allowed_hosts": ["*.test"]}])
    def test_a_wide_policy_does_not_reach_this_machine(self, site, names, tmp_path, tunnel, policy):
        with running(tmp_path, **policy) as rig:
            assert [fetch(rig, host, site.port, tunnel)[0] for host in ("site.test", "127.0.0.1")] == [403, 403]
        assert site.requests == []

    def test_the_provider_is_never_reached_unmetered(self, site, provider, names, tmp_path, tunnel):
        hosts = ("127.0.0.1", "alias.test")
        with running(tmp_path, provider.base_url, allowed_hosts=hosts, egress=Egress(hosts=hosts)) as rig:
            assert [fetch(rig, host, provider.port, tunnel)[0] for host in hosts] == [403, 403]
            assert fetch(rig, "127.0.0.1", site.port, tunnel)[0] == 200

    def test_a_client_that_ignores_no_proxy_still_reaches_the_model(self, rig, tunnel):
        call = {"path": "/v1/chat/completions", "key": rig.env["FH_API_KEY"], "body": b'{"model": "kimi-k3"}'}
        assert fetch(rig, "127.0.0.1", rig.port, tunnel, **call)[0] == 200
        assert (rig.gateway.turns, rig.hosts) == (1, [])

    def test_an_allowed_host_that_is_down_is_not_a_refusal(self, names, tmp_path, tunnel):
        with running(tmp_path, allowed_hosts=["gone.invalid"]) as rig:
            assert (fetch(rig, "gone.invalid", 443, tunnel)[0], rig.hosts) == (502, [("gone.invalid", True)])

    def test_a_shared_network_needs_the_login(self, site, names, tmp_path, tunnel, monkeypatch):
        monkeypatch.setattr("fhbuild.gateway.proxy.is_on_this_machine", lambda host: False)
        with running(tmp_path, allowed_hosts=["site.test"]) as rig:
            login = urlsplit(rig.gateway.proxy_environment("bridge", rig.port)["HTTPS_PROXY"]).netloc.partition("@")[0]
            headers = {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
            assert fetch(rig, "site.test", site.port, tunnel)[0] == 407
            assert fetch(rig, "site.test", site.port, tunnel, proxy_headers=headers)[0] == 200
        assert "proxy-authorization" not in site.requests[0].headers

    def test_this_machine_s_own_proxy_is_used(self, site, names, tmp_path, tunnel, monkeypatch):
        # The outer proxy is a second gateway, which alone knows where far.example is.
        with running(tmp_path / "outer", allowed_hosts=["far.example"]) as outer:
            lookups = iter([[], ["127.0.0.1"]])

            async def resolve(host, port):
                return next(lookups)

            proxies = iter([outer.env["HTTP_PROXY"], ""])
            monkeypatch.setattr("fhbuild.gateway.proxy._resolve", resolve)
            monkeypatch.setattr(
                "fhbuild.gateway.policy.getproxies_environment",
                lambda: dict.fromkeys(["http", "https"], next(proxies)),
            )
            with running(tmp_path, allowed_hosts=["far.example"]) as rig:
                assert fetch(rig, "far.example", site.port, tunnel)[0] == 200
            assert outer.hosts == [("far.example", True)]


def test_a_reused_connection_is_judged_again_for_each_host(site, names, tmp_path):
    statuses = []
    with running(tmp_path, allowed_hosts=["site.test"]) as rig:
        connection = http.client.HTTPConnection("127.0.0.1", rig.port, timeout=30)
        for host in ("site.test", "other.test"):
            connection.request("POST", f"http://{host}:{site.port}/", headers={"Authorization": "Bearer site"})
            with connection.getresponse() as response:
                response.read()
            statuses.append(response.status)
    assert statuses == [200, 403]


def test_model_calls_go_through_this_machine_s_own_proxy(provider, names, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{provider.port}")
    with running(tmp_path, "http://provider.invalid/v1") as rig:
        assert rig.ask()[0] == 200
    assert provider.requests[0].path == "http://provider.invalid/v1/chat/completions"


@pytest.mark.parametrize(
    "line", [b"nonsense", b"CONNECT a:b HTTP/1.1", b"GET ftp://a/ HTTP/1.1", b"GET http:// HTTP/1.1"]
)
def test_a_malformed_request_gets_an_answer(rig, line):
    with socket.create_connection(("127.0.0.1", rig.port)) as client:
        client.sendall(line + b"\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 400")


def policy(tmp_path, task=None, **conditions):
    spec = worker_spec("https://api.provider.example/v1", **conditions)
    return HostPolicy(spec, Task(id="test/task", folder=tmp_path, **(task or {})))


def test_patterns(tmp_path):
    allows = policy(tmp_path, allowed_hosts=["*.CDN.example", "git.example:8443", "*.provider.example"]).allows
    assert allows("agent", "a.b.cdn.example", 443) and allows("agent", "git.example", 8443)
    for host in ("cdn.example", "evilcdn.example", "a.cdn.example.evil", "git.example", "api.provider.example"):
        assert not allows("agent", host, 443)


def test_open_egress_stops_at_this_machine_and_the_provider(tmp_path):
    wide = policy(tmp_path, egress=OPEN)
    assert wide.allows_address("any.example", 80, "192.0.2.1")
    for address in ("127.0.0.2", "::1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.0.7", "fe80::1"):
        assert not wide.allows_address("any.example", 80, address)
    assert not wide.allows("agent", "api.provider.example", 443)
    assert wide.greets_provider(b"\x16\x03\x01...\x00\x14api.provider.example...")
    assert not wide.greets_provider(b"\x16\x03\x01...\x00\x0bany.example...")


@pytest.mark.parametrize(
    ("task", "agent", "verifier"),
    [
        ({}, "ab", "ab"),
        ({"environment": Environment(allow_internet=False)}, "", ""),
        ({"agent": AgentPhase(network_mode="no-network")}, "", "ab"),
        ({"agent": AgentPhase(network_mode="allowlist", allowed_hosts=("a", "c"))}, "a", "ab"),
        ({"verifier": VerifierPhase(environment=Environment(network_mode="no-network"))}, "ab", ""),
    ],
)
def test_a_task_narrows_the_policy_by_phase_and_never_widens_it(tmp_path, task, agent, verifier):
    allows = policy(tmp_path, task, allowed_hosts=["a", "b"]).allows
    reachable = ["".join(host for host in "abc" if allows(phase, host, 443)) for phase in ("agent", "verifier")]
    assert reachable == [agent, verifier]
