"""What an agent and a verifier can and cannot do. Each runner runs all of these tasks once."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.docker_engine import BASE_IMAGE
from tests.provider import KEY
from tests.runners.docker import rig
from tests.schedule.crashes import assert_no_key

pytestmark = pytest.mark.docker
MIRRORED = "https://git.example/lib.git"
SIDECAR = f"""\
services:
  main:
    depends_on: [store]
  store:
    image: {BASE_IMAGE}
    command: [python3, -m, http.server, "8000"]
    ports: ["8000:8000"]
    networks: [back]
    volumes: [data:/data]
networks: {{back: {{}}}}
volumes: {{data: {{}}}}
"""


def probe(allowed, forbidden, target):
    """Writes the container's interfaces, and the status with which each of two servers answers through the proxy."""
    fetch = "curl -s -o /dev/null -w '%{http_code}\\n' --noproxy '' -x $http_proxy http://127.0.0.1:"
    return f"(ls /sys/class/net; {fetch}{allowed}/; {fetch}{forbidden}/) > {target}"


def write_tasks(project, ports):
    agent, verifier = probe(*ports, "/logs/agent/probe"), probe(*ports, "/logs/verifier/probe")
    everything = "cat /proc/*/environ /proc/*/cmdline > /logs/agent/seen; touch /opt/fh/x || touch /logs/agent/frozen"
    repairs = "(echo $REPAIR; ls /opt/*mirrors*/) > /logs/agent/repairs"
    clone = f'git clone -q {MIRRORED} /tmp/lib && ! git -C /tmp/lib push origin HEAD:new && [ "$REPAIR" = "a b" ]'
    test, named = f'{verifier}; {clone} && [ "$COPY" = "a b" ]', '[verifier.env]\nCOPY = "${REPAIR}"'
    rig.write_task(project, "public", f"{agent}; {everything}; {repairs}", test, settings=named)
    apart = 'network_mode = "no-network"\n[verifier]\nenvironment_mode = "separate"\n[verifier.environment]'
    rig.write_task(
        project, "apart", f"{agent}; touch /app/left", f"{verifier}; [ ! -e /app/left ] && {clone}", settings=apart
    )
    plant = "echo '{\"reward\": 1}' > /logs/verifier/reward.json; echo 1 > /logs/verifier/reward.txt"
    rig.write_task(
        project, "planted", f"{plant}; mkdir /tests; touch /tests/conftest.py; exit 3", "test -e /tests/conftest.py"
    )
    late = (
        "setsid sh -c 'until [ -e /tmp/testing ]; do sleep 0.05; done; touch /app/done' & touch /app/began; sleep 600"
    )
    slow = "[agent]\ntimeout_sec = 6"
    rig.write_task(project, "late", late, "ls /app; touch /tmp/testing; sleep 1; test -e /app/done", settings=slow)
    stuck = "[verifier]\ntimeout_sec = 6"
    rig.write_task(project, "stuck", test="echo ran >> /logs/verifier/runs; sleep 600", settings=stuck)
    reach = "curl -sf --retry 30 --retry-connrefused --retry-delay 1 http://store:8000/sys/class/net/ | grep -c href"
    rig.write_task(project, "sidecar", test=f"[ $({reach}) = 1 ]", files={"environment/docker-compose.yaml": SIDECAR})


@pytest.fixture(scope="module")
def ports(engine, tmp_path_factory):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path_factory.mktemp("site"))
    with engine.inside():
        servers = [ThreadingHTTPServer(("127.0.0.1", 0), handler) for _ in range(2)]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    yield [server.server_port for server in servers]
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="module", params=["harbor", "pier"])
def trials(request, engine, ports, tmp_path_factory):
    project = rig.project_in(tmp_path_factory.mktemp(request.param), engine)
    write_tasks(project, ports)
    commit = rig.commit_all(project.write("lib/code", "text").parent)
    project.write("gitconfig", f'[url "{project.folder}/lib"]\ninsteadOf = {MIRRORED}\n')
    project.env["GIT_CONFIG_GLOBAL"] = str(project.folder / "gitconfig")
    verifier = {"env": {"REPAIR": "a b"}, "mirrors": [{"url": MIRRORED, "commit": commit}]}
    project.write("conf/config.yaml", json.dumps({"verifier": verifier}))
    words = [
        "harness=tiny",
        "tasks.path=tasks",
        f"runtime.runner={request.param}",
        f"egress.hosts=['127.0.0.1:{ports[0]}']",
    ]
    found = rig.run(project, engine, *words, check=False)
    assert_no_key(project.folder)
    return found


def test_the_only_way_out_is_the_allowlist(trials):
    assert trials["public"].text("agent/probe").split() == ["lo", "200", "403"]
    assert trials["public"].text("verifier/probe").split() == ["lo", "200", "403"]


def test_a_no_network_task_reaches_the_model_alone_and_its_separate_verifier_has_its_own_mode(trials):
    assert trials["apart"].text("agent/probe").split() == ["lo", "403", "403"]
    assert trials["apart"].text("verifier/probe").split() == ["lo", "200", "403"]
    assert (trials["apart"]["status"], trials["apart"]["turns"]) == ("success", 1)


def test_the_container_has_a_stub_and_a_frozen_install(trials):
    seen = trials["public"].text("agent/seen")
    assert "FH_API_KEY=" in seen
    assert KEY not in seen
    assert trials["public"].path("agent/frozen").exists()


def test_repairs_are_the_verifiers_alone(trials):
    assert trials["public"]["status"] == "success"
    assert trials["public"].text("agent/repairs").strip() == ""


def test_what_an_agent_plants_is_set_aside(trials):
    assert (trials["planted"]["status"], trials["planted"]["reward"]) == ("failure", 0)
    assert trials["planted"].text("planted/reward.txt") == "1\n"


def test_an_answer_after_the_limit_does_not_count(trials):
    assert "began" in trials["late"].text("verifier/test-stdout.txt")
    assert (trials["late"]["status"], trials["late"].exception) == ("failure", "AgentTimeoutError")


def test_a_verifier_that_times_out_is_not_repeated(trials):
    assert trials["stuck"].exception == "VerifierTimeoutError"
    assert trials["stuck"].text("verifier/runs") == "ran\n"


def test_a_tasks_own_services_are_reached_by_name_and_confined_too(trials):
    assert trials["sidecar"]["status"] == "success"
