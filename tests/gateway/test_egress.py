"""Real clients in a real namespace. Every connection that the gateway makes is to a server of the test's own."""

import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fhbuild.gateway.egress.packets import Attempt, Question
from fhbuild.gateway.policy import THIS_MACHINE, HostPolicy
from fhbuild.records.ledger import EGRESS_LOG, HostRequest
from fhbuild.records.manifest import Egress
from fhbuild.records.task import AgentPhase, Environment, Task, VerifierPhase
from fhbuild.sandbox.network import GATEWAY, RESOLV_CONF
from tests.gateway.rig import running, worker_spec
from tests.provider import Provider, Raw

OPEN = Egress(mode="open")
LITERAL = "192.0.2.7"
"""Reserved for documentation. The `names` fixture turns it to loopback, or a test's proxy is asked for it."""
PAGE = 400_000
CLIENT = """
import fcntl, http.client, json, socket, struct, sys
fcntl.ioctl(own := socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # Brings the loopback up.
def fetch(host, port):
    connection = http.client.HTTPConnection(host, port, timeout=30)
    try:
        connection.connect()
    except socket.gaierror:
        return "no name"
    except ConnectionRefusedError:
        return "refused"
    try:
        connection.request("POST", "/page?q=%2F", b"form", {"Authorization": "Bearer site"})
        return len(connection.getresponse().read())
    except ConnectionError:
        return "reset"
for line in sys.stdin:
    try:
        print(json.dumps(eval(line)), flush=True)
    except OSError as error:
        print(json.dumps(type(error).__name__), flush=True)
"""


@pytest.fixture
def site():
    with Provider(key="site", reply=lambda request: Raw([b"p" * PAGE])) as site:
        yield site


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Every name under .test is this machine, and no other resolves. Yields the names that were looked up."""
    looked_up, resolve = [], socket.getaddrinfo

    def getaddrinfo(host, *words, **options):
        looked_up.append(host)
        if host in ("127.0.0.1", "localhost", LITERAL) or host.endswith(".test"):
            return resolve("127.0.0.1", *words, **options)
        raise socket.gaierror(host)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return looked_up


@contextmanager
def trial(folder, base_url=None, **conditions):
    """A gateway, and a function that evaluates Python in a namespace behind it."""
    (folder / "resolv.conf").write_text(RESOLV_CONF)
    enter = f'mount --bind {folder}/resolv.conf /etc/resolv.conf; exec "$@"'
    command = ["unshare", "-Urnm", "sh", "-ec", enter, "sh", sys.executable, "-ISc", CLIENT]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client,
        running(folder, base_url, **conditions) as rig,
    ):

        def inside(expression):
            print(expression, file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        inside("0")
        with open(f"/proc/{client.pid}/ns/net") as namespace:
            rig.await_(rig.gateway.attach(namespace.fileno()))
        yield rig, inside


@contextmanager
def serving(handle):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(ConnectionError):
                handle(self.rfile, self.wfile)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def echo(reader, writer):
    writer.write(b"hello ")
    while data := reader.read1():
        writer.write(data)
    writer.write(b" bye")


def logged(rig):
    return [(each.host, each.port, each.allowed) for each in rig.lines(EGRESS_LOG, HostRequest)]


def test_an_allowed_name_is_reached_and_any_other_is_refused_with_no_look_up(site, names, tmp_path):
    with trial(tmp_path, allowed_hosts=[f"site.test:{site.port}"]) as (rig, inside):
        assert inside(f"fetch('Site.Test.', {site.port})") == PAGE
        assert inside(f"fetch('other.test', {site.port})") == "no name"
        assert inside("fetch('site.test', 81)") == "refused"
        assert inside(f"fetch('{LITERAL}', {site.port})") == "refused"
    assert [(request.path, request.raw) for request in site.requests] == [("/page?q=%2F", b"form")]
    assert logged(rig) == [
        ("site.test", site.port, True),
        ("other.test", None, False),
        ("site.test", 81, False),
        (LITERAL, site.port, False),
    ]
    assert "other.test" not in names and LITERAL not in names


def test_a_raw_socket_behaves_as_on_any_network(site, tmp_path):
    with socket.socket() as closed, serving(echo) as port:
        closed.bind(("127.0.0.1", 0))
        with trial(tmp_path, allowed_hosts=["site.test", "gone.invalid", LITERAL]) as (rig, inside):
            assert inside(f"(s := socket.create_connection(('site.test', {port}))).recv(6).decode()") == "hello "
            assert inside("[s.sendall(b'x'), s.shutdown(socket.SHUT_WR), s.makefile().read()][2]") == "x bye"
            assert inside(f"fetch('{LITERAL}', {site.port})") == PAGE
            assert inside(f"fetch('site.test', {closed.getsockname()[1]})") == "refused"
            assert inside("fetch('gone.invalid', 443)") == "no name"
            assert inside("socket.getaddrinfo('site.test', 1, socket.AF_INET6)") == "gaierror"
            service = b"id\1\0\0\1" + bytes(6) + b"\5_http\4_tcp\4site\4test\0\0\x21\0\1"  # As apt asks.
            ask = f"(d := socket.socket(type=socket.SOCK_DGRAM)).sendto({service!r}, ('{GATEWAY}', 53))"
            assert inside(f"[{ask}, d.recv(512)[3] & 15][1]") == 3
            assert all(allowed for _, allowed in rig.hosts)
            datagram = "(u := socket.socket(type=socket.SOCK_DGRAM)).connect(('site.test', 443))"
            assert inside(f"[{datagram}, u.settimeout(30), u.send(b'odd'), u.recv(1)]") == "ConnectionRefusedError"


def test_a_task_keeps_its_own_ports_and_addresses(tmp_path):
    with trial(tmp_path) as (rig, inside):
        inside("len(own := [socket.create_server(('0.0.0.0', port)) for port in (53, 80, 443)])")
        for host in ("0.0.0.0", "localhost", "172.30.0.2"):
            assert inside(f"socket.create_connection(('{host}', 80)).getpeername()[1]") == 80
    assert rig.hosts == []


def test_many_connections_at_once_each_reach_their_own_port(tmp_path):
    with (
        serving(lambda _, writer: writer.write(b"a")) as first,
        serving(lambda _, writer: writer.write(b"b")) as second,
        trial(tmp_path, allowed_hosts=["site.test"]) as (_, inside),
    ):
        pool = "__import__('concurrent.futures').futures.ThreadPoolExecutor(20)"
        ask = "lambda port: socket.create_connection(('site.test', port), 30).recv(1).decode()"
        assert inside(f"''.join({pool}.map({ask}, [{first}, {second}] * 20))") == "ab" * 20


def test_connections_past_the_limit_wait_until_there_is_room(tmp_path, monkeypatch):
    monkeypatch.setattr("fhbuild.gateway.egress.router.MAX_OPEN", 2)
    with serving(echo) as port, trial(tmp_path, allowed_hosts=[LITERAL]) as (_, inside):
        inside(f"len(held := [socket.create_connection(('{LITERAL}', {port})) for _ in 'ab'])")
        assert inside(f"socket.create_connection(('{LITERAL}', {port}), 0.1)") == "TimeoutError"
        inside("[each.close() for each in held]")
        assert inside(f"socket.create_connection(('{LITERAL}', {port}), 30).recv(5).decode()") == "hello"


def test_a_phase_with_no_network_ends_what_was_open(tmp_path):
    task = {"verifier": VerifierPhase(network_mode="no-network")}
    with serving(echo) as port, trial(tmp_path, allowed_hosts=["site.test"], task=task) as (rig, inside):
        address = inside(f"[(s := socket.create_connection(('site.test', {port}))).recv(6), s.getpeername()[0]][1]")
        rig.gateway.phase = "verifier"
        assert inside("[s.sendall(b'x'), len(s.recv(1))]") == "ConnectionResetError"
        assert inside(f"[fetch('site.test', {port}), fetch('{address}', {port})]") == ["no name", "refused"]


@pytest.mark.parametrize("policy", [{"egress": OPEN}, {"allowed_hosts": ["*.test"]}])
def test_a_wide_policy_does_not_reach_this_machine(site, tmp_path, policy):
    with trial(tmp_path, **policy) as (_, inside):
        hosts = ("site.test", "127.0.0.1", THIS_MACHINE)
        assert inside(f"[fetch(host, {site.port}) for host in {hosts}]") == ["refused", "refused", "no name"]
    assert site.requests == []


def test_this_machine_is_reached_by_name_and_its_provider_never(site, provider, tmp_path):
    hosts = ("127.0.0.1", "alias.test", f"localhost:{site.port}", f"127.0.0.1:{provider.port}")
    with trial(tmp_path, provider.base_url, allowed_hosts=hosts, egress=Egress(hosts=hosts)) as (_, inside):
        ways = ("127.0.0.1", "localhost", "alias.test", THIS_MACHINE)
        assert inside(f"[fetch(host, {site.port}) for host in {ways}]") == [PAGE] * 4
        assert inside(f"[fetch(host, {provider.port}) for host in {ways}]") == ["refused"] * 4
    assert provider.requests == []


def test_a_kernel_with_no_nftables_serves_the_ports_that_are_named(site, tmp_path, monkeypatch):
    async def fail():
        raise OSError

    monkeypatch.setattr("fhbuild.sandbox.network_wiring._turn_to_listener", fail)
    with trial(tmp_path, allowed_hosts=[f"site.test:{site.port}"]) as (_, inside):
        assert inside(f"fetch('site.test', {site.port})") == PAGE
        assert inside(f"socket.create_connection(('{LITERAL}', {site.port})).recv(1)") == "ConnectionResetError"


def test_this_machine_s_own_proxy_carries_tunnels_and_plain_requests(tmp_path, monkeypatch):
    heads = []

    def outer(reader, writer):
        heads.append([line.decode().strip() for line in iter(reader.readline, b"\r\n")])
        if heads[-1][0].startswith("CONNECT far.example:"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            echo(reader, writer)
        elif heads[-1][0].startswith("POST"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n" + reader.read(4))
        else:
            writer.write(b"HTTP/1.1 403 No\r\n\r\n")

    with serving(outer) as port, trial(tmp_path, allowed_hosts=["*.example"]) as (_, inside):
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://me:word@127.0.0.1:{port}")
        assert inside("socket.create_connection(('far.example', 443)).recv(6).decode()") == "hello "
        assert inside("[fetch('far.example', 80), fetch('barred.example', 443)]") == [4, "refused"]
        git = "(s := socket.create_connection(('far.example', 9418))).send(b'x')"
        assert inside(f"[{git}, s.makefile().read(7)][1]") == "hello x"
    assert [head[0].rpartition(" ")[0] for head in heads] == [
        "CONNECT far.example:443",
        "POST http://far.example/page?q=%2F",
        "CONNECT barred.example:443",
        "CONNECT far.example:9418",
    ]
    assert all("Proxy-Authorization: Basic bWU6d29yZA==" in head for head in heads)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.binary(max_size=80), st.integers(0x40, 0x4F), st.sampled_from([6, 17]))
def test_no_packet_breaks_the_readers(tail, first, protocol):
    if question := Question.read(b"id\1\0\0\1" + bytes(6) + tail):
        assert question.name.isprintable() and question.answer("198.18.0.2").startswith(b"id")
    if attempt := Attempt.read(bytes([first, *bytes(8), protocol, *bytes(10)]) + tail):
        assert len(attempt.refusal()) >= 40


def test_model_calls_go_through_this_machine_s_own_proxy(provider, names, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{provider.port}")
    with running(tmp_path, "http://provider.invalid/v1") as rig:
        assert rig.ask()[0] == 200
    assert provider.requests[0].path == "http://provider.invalid/v1/chat/completions"


def policy(tmp_path, task=None, **conditions):
    spec = worker_spec("https://api.provider.example/v1", **conditions)
    return HostPolicy(spec.manifest, spec.record.allowed_hosts, Task(id="test/task", folder=tmp_path, **(task or {})))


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


def test_each_step_s_own_network_mode_comes_before_the_task_s(tmp_path):
    steps = (
        {"name": "open", "agent": {"network_mode": "public"}},
        {"name": "apart", "verifier": {"environment": {"network_mode": "allowlist", "allowed_hosts": ["b"]}}},
        {"name": "plain"},
    )
    rules = policy(tmp_path, {"environment": Environment(network_mode="no-network"), "steps": steps}, egress=OPEN)
    reachable = []
    for _ in steps:
        rules.begin_step()
        reachable += ["".join(host for host in "ab" if rules.allows(each, host, 443)) for each in ("agent", "verifier")]
    assert reachable == ["ab", "", "", "b", "", ""]


def test_apt_s_hosts_come_from_the_image_and_never_name_this_machine(tmp_path):
    sources = "deb http://me:word@Apt.Example:81/debian x main\n# deb http://old.example x\nURIs: http://localhost:2375"
    with_apt, without = policy(tmp_path, egress=Egress(registries=("apt",))), policy(tmp_path)
    with_apt.allow_apt(sources)
    without.allow_apt(sources)
    assert with_apt.allows("agent", "apt.example", 81) and not without.allows("agent", "apt.example", 81)
    assert not with_apt.allows("agent", "old.example", 80) and not with_apt.lent_ports()
    assert not with_apt.allows_address("apt.example", 81, "127.0.0.1")
