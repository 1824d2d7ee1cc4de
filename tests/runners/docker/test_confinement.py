"""What an agent and a verifier can and cannot do. Each runner runs all of these tasks once."""

import json
import os
import shutil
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
SERVICES = f"""\
services:
  main:
    depends_on: [store, vault]
    networks: [front]
    extra_hosts: ["printer:10.9.9.9"]
  store:
    image: {BASE_IMAGE}
    container_name: the-store
    command: [python3, -m, http.server, "8000"]
    ports: ["8000:8000"]
    networks: {{front: {{aliases: [shop], ipv4_address: 10.5.0.7}}, back: {{}}}}
    volumes: [data:/data]
  vault:
    image: {BASE_IMAGE}
    command: [python3, -m, http.server, "8000"]
    networks: {{back: {{ipv4_address: 10.6.0.9}}}}
networks:
  front: {{ipam: {{config: [{{subnet: 10.5.0.0/24}}]}}}}
  back: {{internal: true, ipam: {{config: [{{subnet: 10.6.0.0/24}}]}}}}
volumes: {{data: {{}}}}
"""
SERVICES_TEST = """
python3 -m http.server 8000 -d /logs & get() { curl -sf -m 20 --retry 30 --retry-connrefused --retry-delay 1 "$@"; }
for name in store shop the-store 10.5.0.7; do get $name:8000/data/ >/dev/null && echo $name; done
for name in 0.0.0.0 $(hostname); do get $name:8000/verifier/ >/dev/null && echo own; done
getent hosts printer vault
curl -s -m 20 10.6.0.9:8000; echo $?
"""
SECRETS = {"SEARCH_TOKEN": "search-0123456789", "JUDGE_TOKEN": "judge-0123456789"}


def probe(allowed, forbidden, target):
    """Writes the container's interfaces, its proxy variables, and the status with which each of two servers answers."""
    fetch = "curl -s -o /dev/null -w '%{http_code}\\n' http://host.docker.internal:"
    return f"(ls /sys/class/net; env | grep -i _proxy=; {fetch}{allowed}/; {fetch}{forbidden}/) > {target}"


def write_tasks(project, ports):
    agent, verifier = probe(*ports, "/logs/agent/probe"), probe(*ports, "/logs/verifier/probe")
    everything = "echo ${#SEARCH_TOKEN} ${#JUDGE_TOKEN} > /logs/agent/secrets; setsid sleep 600 & "
    everything += "cat /proc/*/environ /proc/*/cmdline > /logs/agent/seen; touch /opt/fh/x || touch /logs/agent/frozen"
    repairs = "(echo $REPAIR; ls /opt/*mirrors*/) > /logs/agent/repairs"
    clone = f'git clone -q {MIRRORED} /tmp/lib && ! git -C /tmp/lib push origin HEAD:new && [ "$REPAIR" = "a b" ]'
    test, named = f'{verifier}; {clone} && [ "$COPY" = "a b" ]', '[verifier.env]\nCOPY = "${REPAIR}"'
    test = f"echo ${{#SEARCH_TOKEN}} ${{#JUDGE_TOKEN}} > /logs/verifier/secrets; {test}"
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
    rig.write_task(project, "services", test=SERVICES_TEST, files={"environment/docker-compose.yaml": SERVICES})
    forge = "until [ -s /logs/verifier/reward.txt ]; do sleep 0.05; done; echo 1 > /logs/verifier/reward.txt"
    shadow = "echo 'raise SystemExit' > /app/unittest.py; echo new >> /app/given; rm /app/old; echo x >> /etc/shells"
    given = {"environment/given": "text\n", "environment/old": "old\n", "environment/json.py": ""}
    rig.write_task(project, "forged", f"{shadow}; setsid sh -c '{forge}' &", files=given)
    wait = "until grep -q 1 /logs/verifier/reward.txt; do sleep 0.05; done"
    project.write("tasks/forged/tests/test.sh", f"#!/bin/bash\necho 0 > /logs/verifier/reward.txt; {wait}\n")
    rig.write_task(project, "spoiled", "chmod 0 /logs/*; mv /logs /gone; touch /logs; rm /bin/rm /bin/bash")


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


@pytest.fixture(scope="module", params=["harbor-0.22.0", "harbor-0.24.0", "harbor-0.26.0", "pier-0.3.1"])
def trials(request, engine, ports, tmp_path_factory):
    project = rig.project_in(tmp_path_factory.mktemp(request.param), engine)
    write_tasks(project, ports)
    commit = rig.commit_all(project.write("lib/code", "text").parent)
    project.write("gitconfig", f'[url "{project.folder}/lib"]\ninsteadOf = {MIRRORED}\n')
    project.env["GIT_CONFIG_GLOBAL"] = str(project.folder / "gitconfig")
    verifier = {"env": {"REPAIR": "a b"}, "secrets": ["JUDGE_TOKEN"], "mirrors": [{"url": MIRRORED, "commit": commit}]}
    project.write("conf/config.yaml", json.dumps({"verifier": verifier}))
    runner, version = request.param.split("-")
    # A `docker` that notes each command line.
    noting = f'echo "$@" >> {project.folder}/commands; exec {shutil.which("docker")} "$@"'
    spy = project.write("bin/docker", f"#!/bin/sh\n{noting}\n")
    spy.chmod(0o755)
    project.env |= {**SECRETS, "PATH": f"{spy.parent}:{os.environ['PATH']}"}
    words = [
        "harness=tiny",
        "tasks.path=tasks",
        "harness.secrets=[SEARCH_TOKEN]",
        f"runtime.runner={runner}",
        f"runtime.{runner}_version={version}",
        f"egress.hosts=['127.0.0.1:{ports[0]}']",
    ]
    found = rig.run(project, engine, *words, check=False)
    assert_no_key(project.folder)
    commands = (project.folder / "commands").read_text()
    assert "FH_API_KEY=" in commands and not any(secret in commands for secret in SECRETS.values())
    return found


def test_the_only_way_out_is_the_allowlist(trials):
    assert trials["public"].text("agent/probe").split() == ["eth0", "lo", "200", "000"]
    assert trials["public"].text("verifier/probe").split() == ["eth0", "lo", "200", "000"]


def test_a_no_network_task_reaches_the_model_alone_and_its_separate_verifier_has_its_own_mode(trials):
    assert trials["apart"].text("agent/probe").split() == ["eth0", "lo", "000", "000"]
    assert trials["apart"].text("verifier/probe").split() == ["eth0", "lo", "200", "000"]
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


def test_a_tasks_services_have_their_own_names_addresses_and_ports(trials):
    lines = trials["services"].text("verifier/test-stdout.txt").splitlines()
    said = [" ".join(line.split()) for line in lines if "HTTP" not in line]
    assert said == ["store", "shop", "the-store", "10.5.0.7", "own", "own", "10.9.9.9 printer", "7"]


def test_each_secret_reaches_its_own_phase(trials):
    assert (trials["public"].text("agent/secrets"), trials["public"].text("verifier/secrets")) == ("17 0\n", "0 16\n")


def test_a_forged_reward_and_a_shadowed_module_are_noticed_and_a_server_left_running_is_not(trials):
    seen = {each["kind"]: each["detail"] for each in trials["forged"].completion["observations"]}
    assert seen.keys() == {"foreign_reward", "shadowed_module"}
    assert "/app/unittest.py" in seen["shadowed_module"] and "json.py" not in seen["shadowed_module"]
    assert trials["public"].completion["observations"] == []
    assert (trials["public"].completion["network"], trials["public"].completion["root_fs"]) == ("veth", "image")


def test_what_the_agent_changed_is_listed_with_diffs(trials):
    files = json.loads((trials["forged"].folder / "transcript/changes.json").read_text())["files"]
    assert {each["path"]: (each["change"], each["diff"].splitlines()[-1]) for each in files} == {
        "/app/unittest.py": ("added", "+raise SystemExit"),
        "/app/given": ("modified", "+new"),
        "/app/old": ("deleted", "-old"),
        "/etc/shells": ("modified", "+x"),
    }


def test_an_agent_that_wrecks_its_container_gets_no_other_try(trials):
    assert trials["spoiled"].completion["abort"] is None
    assert trials["spoiled"].exception in ("RewardFileNotFoundError", "AddTestsDirError")
