"""`executor=ray` on a real two-node cluster."""

import json
import os
import signal
import threading
import time
from contextlib import ExitStack

import pytest

from fhbuild.runners.builtin.images.cache import ImageCache
from fhbuild.runners.builtin.images.supply import ImageSupply
from fhbuild.store.cache import user_cache
from tests import tiny
from tests.docker_engine import Engine
from tests.provider import KEY, Provider
from tests.registry import Registry
from tests.runners.builtin import rig
from tests.runtimes.ray_cluster import Cluster
from tests.schedule.crashes import assert_no_key

TASKS = 4
RUN_IN_IMAGE = "run: python3 $FH_SOURCE/agent.py\n"
OUTCOME = ("id", "status", "success", "turns", "cost_first_cold_usd", "input_tokens")


@pytest.fixture
def cluster(project, tmp_path):
    with Cluster(tmp_path / "cluster", project) as running:
        yield running


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline and process.poll() is None, process.stdout.read()
        time.sleep(0.05)


def set_up_sweep(project):
    _, tasks = tiny.set_up(project, TASKS)
    project.write("conf/harness/twice.yaml", tiny.HARNESS.format(name="twice") + 'env: {CALLS: "2"}\n')
    return ["fhbuild", "report", "harness=tiny,twice", tasks]


def outcomes(out):
    trials = {path.relative_to(out): json.loads(path.read_text()) for path in out.glob("*/trials/*/trial.json")}
    return {path: [trial[key] for key in OUTCOME] for path, trial in trials.items()}


def cluster_state(cluster):
    """Its live reservations, and all that Ray has on record about jobs, actors and tasks."""
    script = """if True:
        import json, sys, ray
        ray.init(sys.argv[1], logging_level="ERROR")
        held = [group["name"] for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]
        state = ray._private.state.state._connect_and_get_accessor()
        tables = [state.get_job_table(), state.get_actor_table(None, None), state.get_task_events()]
        print(json.dumps([held, repr(tables)]))
    """
    return json.loads(cluster.run("python", "-c", script, cluster.address).splitlines()[-1])


@pytest.mark.ray
def test_a_sweep_gives_the_results_of_one_machine_when_a_node_and_then_the_controller_are_killed(project, cluster):
    head, second = cluster.nodes
    with cluster.in_network(lambda: Provider(commands=[])) as provider:
        sweep = [*set_up_sweep(project), *provider.overrides]
        cluster.run(*sweep, "out=alone", env=provider.env)
        provider.requests.clear()

        may_answer = threading.Event()
        provider.reply = lambda request: may_answer.wait(300) and None
        with cluster.on_head(*sweep, *cluster.overrides, env=provider.env) as controller:
            wait_for(lambda: len(provider.requests) == 4, controller)
            surviving, lost = head.tries(), second.tries()
            assert (len(surviving), len(lost)) == (2, 2), "each node has two CPUs"
            second.kill()
            wait_for(lambda: tiny.tries(project) == set(lost), controller)
            os.killpg(controller.pid, signal.SIGKILL)
        may_answer.set()
        cluster.run(*sweep, *cluster.overrides, env=provider.env)

    assert len(outcomes(project.folder / "alone")) == 2 * TASKS
    assert outcomes(project.folder / "runs") == outcomes(project.folder / "alone")
    assert set(surviving) < tiny.tries(project)
    invalid = [json.loads(path.read_text()) for path in project.folder.glob("runs/*/attempts/*/*/completion.json")]
    assert [completion["abort"]["kind"] for completion in invalid] == ["worker_died"] * 2
    assert len(provider.requests) == 3 * TASKS + len(lost), "only the lost tries were paid for twice"
    held, records = cluster_state(cluster)
    assert (held, head.tries()) == ([], [])
    assert "launch" in records and KEY not in records
    assert_no_key(project.folder.parent)


@pytest.mark.ray
def test_ray_packs_by_memory_and_a_checkpoint_reaches_each_node_once(project, cluster):
    words = ["fhbuild", "normalize", *tiny.set_up(project, TASKS, "sleep 1; touch /app/done"), *cluster.overrides]
    for task in project.folder.glob("tasks/*/task.toml"):
        task.write_text(task.read_text().replace("memory_mb = 256", "memory_mb = 5000"))
    with cluster.on_head(*words) as controller:
        most = 0
        while controller.poll() is None:
            most = max(most, *(len(node.tries()) for node in cluster.nodes))
            time.sleep(0.05)
        assert controller.returncode == 0, controller.stdout.read()
    assert most == 1, "two of 5,000 MB do not fit in 8 GiB"
    assert project.candidate()["successful"] == TASKS
    copies = {build: build.stat().st_ctime_ns for node in cluster.nodes for build in node.builds()}
    assert len(copies) == 2

    cluster.run(*words, "replicate=2")
    assert {build: build.stat().st_ctime_ns for node in cluster.nodes for build in node.builds()} == copies

    assert "from the Ray node" in cluster.run("fhbuild", "prune", *cluster.overrides)
    assert [node.builds() for node in cluster.nodes] == [[], []]


@pytest.mark.docker
def test_docker_trials_run_on_both_nodes(project, tmp_path):
    with Engine() as engine:
        project.env |= engine.env
        words = [*tiny.set_up(project, 4), *engine.overrides]
        project.write("conf/harness/tiny.yaml", tiny.HARNESS.format(name="tiny").split("toolchain")[0] + RUN_IN_IMAGE)
        project.run("checkpoint", *words)
        before = engine.contents()
        with Cluster(tmp_path / "cluster", project) as cluster:
            for node in cluster.nodes:  # The nodes have no way to a package index.
                (node.folder / "cache/fhbuild").mkdir(parents=True)
                (node.folder / "cache/fhbuild/runners").symlink_to(user_cache() / "runners")
            cluster.run("fhbuild", "normalize", *words, *cluster.overrides)
            assert [len(node.builds()) for node in cluster.nodes] == [1, 1]
        assert project.candidate()["successful"] == 4
        assert engine.contents() == before


@pytest.mark.ray
@pytest.mark.parametrize("address", ["127.0.0.1:9", "local"])
def test_an_address_with_no_cluster_is_refused(project, address):
    words = [*tiny.set_up(project, 1), "executor=ray", f"ray_address={address}"]
    assert "ray start --head" in project.refusal("normalize", *words)


def test_without_ray_a_run_names_the_extra(project):
    project.write("hide/sitecustomize.py", "import sys; sys.modules['ray'] = None")
    words = [*tiny.set_up(project, 1), "executor=ray", "ray_address=127.0.0.1:9"]
    assert 'pip install ".[ray]"' in project.refusal("normalize", *words, env={"PYTHONPATH": "hide"})


@pytest.mark.ray
def test_a_node_makes_the_images_of_its_tasks(project, cluster, tmp_path):
    ImageSupply(tmp_path, tmp_path, (), print).install_tools()  # The cluster has no way out to fetch them.
    for node in cluster.nodes:
        (node.folder / "cache/fhbuild/images").mkdir(parents=True)
        (node.folder / "cache/fhbuild/images/tools").symlink_to(ImageCache().tools)
    with ExitStack() as stack:
        registry = cluster.in_network(lambda: stack.enter_context(Registry()))
        dockerfile = f"FROM {registry.address}/local/bare:1\nRUN touch /built"
        rig.write_task(project, "built", "test -e /built", files={"environment/Dockerfile": dockerfile})
        assert "1/1 passed" in cluster.run("fhbuild", "report", *rig.SELECTED, *cluster.overrides)
    pruned = cluster.run("fhbuild", "prune", *rig.SELECTED, *cluster.overrides)
    assert "removed image local/built's environment/Dockerfile from the Ray node" in pruned
