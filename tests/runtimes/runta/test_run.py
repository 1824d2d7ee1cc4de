"""From nothing to a report through the real SDK, and what is refused before any runtime is made."""

import copy
import json
import os

import pytest

from tests.provider import KEY
from tests.runtimes.runta_standin.faults import Faults

WITHOUT_LINUX = """import os, sys
sys.modules["pyroute2"] = None
linux = ("O_PATH", "pipe2", "sched_getaffinity", "memfd_create", "getxattr", "unshare", "setns", "CLONE_")
for name in [name for name in vars(os) if name.startswith(linux)]:
    delattr(os, name)
os.process_cpu_count = os.cpu_count
"""


@pytest.mark.long
def test_a_run_gets_through_every_passing_fault_at_once(tenancy):
    runta, project = tenancy.runta, tenancy.project
    tenancy.set_up(tasks=2)
    others = [runta.add_others(f"fh-theirs-{index}", vcpus=4) for index in range(5)]
    untouched = copy.deepcopy(others)
    drops = ["setup.sh", "fhbuild.worker start", "fhbuild.worker poll", "fhbuild.worker seal", "evidence.tar.gz"]
    runta.faults = Faults(
        create_times_out=2, ready_after_seconds=0.6, drop_socket_on=drops, cut_archive=1, corrupt_archive=1, page_size=2
    )

    project.write("mac/sitecustomize.py", WITHOUT_LINUX)
    egress = ["egress.hosts=[Example.org:8443]", "egress.registries=[npm]"]

    tenancy.run("report", "jobs=auto", *egress, env=tenancy.env | {"PYTHONPATH": "mac"})

    tenancy.assert_sound(trials=2)
    assert runta.faults == Faults(ready_after_seconds=0.6, page_size=2), "a fault was never met"
    assert list(runta.runtimes.values()) == untouched
    assert runta.peak[0] <= 28
    builder, *restored = runta.created
    assert len(restored) == 2
    assert builder["resources"]["requests"] == {"vcpus": 4, "memory_mib": 8192, "disk_gib": 50}
    for runtime in restored:
        hosts = ["127.0.0.1", "example.org", "npm.mirror.test"]
        assert runtime["egress_policy"] == {"mode": "allowlist", "allowed_hosts": hosts}
        assert runtime["idle_policy"] == {"mode": "disabled"}
    assert runta.secrets["MOONSHOT_API_KEY"]["value"] == KEY

    [variant] = project.variants()
    assert (variant / "report" / "index.html").is_file()
    costs = [cell["cost_first_cold_usd"] for cell in project.candidate()["task_details"]]
    assert costs == pytest.approx([(1000 * 3.00 + 100 * 15.00) / 1e6] * 2)
    manifest = json.loads((variant / "trials/tiny-t00/manifest.json").read_text())
    assert (manifest["cpus"], manifest["memory_mib"], manifest["disk_size_gib"]) == (4, 8192, 50)
    assert (manifest["system_runc_workaround"], manifest["runc_path"]) == (1, os.path.realpath("/usr/bin/runc"))

    runta.faults.is_down = True
    [plan] = project.json("plan", *tenancy.words, *egress, "attempts=2")
    assert (plan["trials_reused"], plan["trials_to_run"]) == (2, 2)


@pytest.mark.parametrize(
    ("words", "env", "advice"),
    [
        ([], {"MOONSHOT_API_KEY": ""}, "MOONSHOT_API_KEY is neither set nor stored"),
        ([], {"RUNTA_TOKEN": "", "RUNTA_CONFIG": "absent.toml"}, "export RUNTA_TOKEN"),
        ([], {"RUNTA_TOKEN": "wrong"}, "export a valid RUNTA_TOKEN"),
        (["runtime.cpus=32"], {}, "does not fit under the quota"),
        (["runtime.endpoint=127.0.0.1:9"], {}, "add the scheme"),
    ],
)
@pytest.mark.long
def test_what_cannot_work_is_refused_before_any_runtime_is_made(tenancy, words, env, advice):
    tenancy.set_up()
    assert advice in tenancy.project.refusal("checkpoint", *tenancy.words, *words, env=tenancy.env | env)
    assert tenancy.runta.created == []


def test_without_the_sdk_a_plan_works_and_a_run_names_the_extra(project):
    project.write("hide/sitecustomize.py", "import sys; sys.modules['runta'] = None")
    env = {"PYTHONPATH": str(project.folder / "hide")}
    assert project.json("plan", "runtime=runta", "jobs=auto", env=env)[0]["trials_to_run"] == 10
    assert 'pip install ".[runta]"' in project.refusal("report", "runtime=runta", env=env)
