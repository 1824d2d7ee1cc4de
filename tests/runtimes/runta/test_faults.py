"""Faults that a single command cannot simply wait out."""

import json
import subprocess

import pytest

from tests import tiny
from tests.provider import KEY
from tests.schedule.crashes import POINTS, soak

pytestmark = pytest.mark.soak


def finish(process):
    output = "".join(process.communicate(timeout=600))
    assert "Traceback" not in output
    return process.returncode, output


def test_a_failed_build_keeps_its_runtime_and_the_next_one_starts_clean(tenancy):
    runta = tenancy.runta
    tenancy.set_up()
    failing = "harness.install='echo no such package; exit 3'"
    assert "is kept" in tenancy.failure("checkpoint", failing)
    assert any("no such package" in log.read_text() for log in tenancy.project.folder.glob("runs/.state/logs/*"))
    [broken] = runta.live()

    runta.faults.failed_checkpoint = 1
    assert "snapshot_failed" in tenancy.failure("normalize")
    [kept] = runta.live()
    assert kept != broken
    assert runta.shell(kept, "test -s /work/manifest.json").returncode == 0

    tenancy.run("normalize", env=runta.env)  # The key is stored by now.
    tenancy.assert_sound(trials=1)


def test_a_checkpoint_that_was_deleted_is_built_again_and_a_slow_one_is_waited_for_again(tenancy):
    runta = tenancy.runta
    tenancy.set_up()
    tenancy.run("checkpoint")
    runta.checkpoints.clear()
    runta.faults.checkpoint_after_seconds = 3
    output = tenancy.failure("checkpoint", "runtime.checkpoint_timeout_seconds=0.01")
    assert "runtime.checkpoint_timeout_seconds" in output
    assert runta.live() == [runta.created[1]["display_name"]]
    tenancy.run("checkpoint")
    assert (len(runta.created), len(runta.checkpoints), runta.live()) == (2, 1, [])


def test_two_workspaces_wait_for_an_exhausted_quota_and_never_fill_it(tenancy):
    runta = tenancy.runta
    tenancy.set_up(tasks=2)
    runta.faults.page_size = 1
    runta.add_others("stays", vcpus=20)
    leaves = runta.add_others("leaves", memory_mib=57344 - 1024)
    asked = []
    runta.on_request = lambda request: request.path == "/v2/runtimes" and asked.append(request.method)
    with tenancy.start("normalize", "jobs=auto") as one, tenancy.start("normalize", "jobs=auto", "out=two") as two:
        try:
            assert all("waiting for room" in process.stderr.readline() for process in (one, two))
            assert "POST" not in asked
        finally:
            runta.faults.refuses_quota = 4
            del runta.runtimes[leaves["id"]]
        assert [finish(process)[0] for process in (one, two)] == [0, 0]
    assert (len(tenancy.provider.requests), runta.live(), tenancy.breaches) == (4, [], [])
    assert runta.peak[0] == 28 and runta.faults.refuses_quota == 0
    assert {runtime["resources"]["requests"]["vcpus"] for runtime in runta.created} == {4}


def test_evidence_outlasts_an_outage_another_token_and_damaged_copies(tenancy):
    runta = tenancy.runta
    tenancy.set_up()
    tenancy.provider.reply = lambda request: setattr(runta.faults, "is_down", True)
    assert "run the command again" in tenancy.failure("normalize", "runtime.transport_attempts=1")
    runta.faults.is_down = False
    [retained] = runta.live()

    with type(runta)(runta.folder / "other") as other:
        assert "another Runta token or endpoint" in tenancy.failure("normalize", env=tenancy.env | other.env)
        assert other.created == []

    runta.faults.corrupt_archive = 100
    assert "arrived damaged" in tenancy.failure("normalize")
    assert runta.live() == [retained]

    runta.faults.corrupt_archive = 0
    tenancy.run("normalize")
    tenancy.assert_sound(trials=1)
    assert tiny.tries(tenancy.project) == {retained}


def test_a_runtime_that_crashes_vanishes_or_never_starts_gives_an_invalid_try_and_a_retry(tenancy):
    runta, provider = tenancy.runta, tenancy.provider
    tenancy.set_up(tasks=3)
    tenancy.run("checkpoint")
    runta.faults.broken_restore = 1
    mishaps = {2: runta.crash, 4: runta.destroy}
    provider.reply = lambda request: request.number in mishaps and mishaps[request.number](*runta.live())
    tenancy.run("normalize")
    assert tenancy.project.candidate()["successful"] == 3
    assert sorted(abort["kind"] for abort in tenancy.aborts()) == ["setup", "worker_died", "worker_died"]
    assert len(list(tenancy.project.folder.glob("runs/*/attempts/*/*/ledger.jsonl"))) == 1, "the crashed disk's"
    assert (len(provider.requests), runta.live(), tenancy.breaches) == (5, [], [])


def test_nothing_starts_unless_the_policy_reads_back_and_the_key_is_a_stub(tenancy):
    runta = tenancy.runta
    tenancy.set_up()
    runta.faults.exposes_secrets = True
    output = tenancy.failure("normalize")
    assert "is not the stub" in output and KEY not in output
    assert runta.checkpoints == {}

    runta.faults.exposes_secrets = False
    tenancy.run("checkpoint")
    runta.faults.ignores = ("egress_policy",)
    tenancy.failure("normalize")
    assert tenancy.aborts() and all("egress_policy" in abort["detail"] for abort in tenancy.aborts())
    assert (tenancy.provider.requests, runta.live()) == ([], [])


def test_the_controller_can_be_killed_at_every_change_that_it_asks_for(tenancy):
    """Each command is killed as its first new request arrives, so that request takes effect and is never answered."""
    runta, seen, killed = tenancy.runta, set(), []
    tenancy.set_up()
    runta.faults.allows_twins = True

    def kill_if_new(*what):
        if what not in seen:
            seen.add(what)
            process.kill()

    def on_request(request):
        if request.method != "GET":
            kill_if_new(request.method, request.path, request.content_length)

    runta.on_request = on_request
    runta.on_command = lambda name, command: [
        kill_if_new(name, step)
        for step in ("runta-upload", "setup.sh", "worker start", "worker poll", "worker seal", "evidence.tar.gz")
        if step in command
    ]
    while True:
        process = tenancy.start("normalize")
        code, output = finish(process)
        if code != -9:
            break
        killed.append(code)
    assert code == 0, output
    assert len(killed) >= 15
    tenancy.assert_sound(trials=1)
    assert len(tiny.tries(tenancy.project)) == 1


def test_the_controller_can_be_killed_at_random(tenancy):
    project, runta = tenancy.project, tenancy.runta
    soak(project, tenancy.provider, runta.overrides, points=POINTS // 2, seed=4, env=runta.env, leftovers=runta.live)


def test_the_bundled_harness_rehearses_the_starter_tasks_in_seven_slots(project, runta):
    project.run("report", *runta.overrides, "jobs=auto", program="doit", env=runta.env)
    assert project.candidate()["successful"] == 10
    assert (len(runta.created), runta.live(), runta.secrets) == (11, [], {})
    assert runta.peak[0] <= 28


def test_a_private_repository_the_options_an_upgrade_and_pruning(tenancy):
    runta, project = tenancy.runta, tenancy.project
    tenancy.set_up()
    repo = project.folder / "agent"
    for words in (["init", "-q"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "Add"]):
        subprocess.run(["git", *words], cwd=repo, check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=repo, text=True).strip()
    harness = tiny.HARNESS.format(name="tiny").replace("source: agent", f'repo: {repo}\ncommit: "{commit}"')
    project.write("conf/harness/tiny.yaml", harness)
    options = ["runtime.keep_build_runtime=true", "runtime.system_runc=false", "runtime.disk_size_gib=60"]

    tenancy.run("checkpoint", *options)
    [builder] = runta.live()
    manifest = json.loads(runta.shell(builder, "cat /work/manifest.json").stdout)
    assert (manifest["harness_repo"], manifest["harness_commit"]) == (str(repo), commit)
    assert (manifest["system_runc_workaround"], manifest["runc_path"]) == (0, "/opt/runta/runta-runc")
    assert runta.created[-1]["resources"]["requests"]["disk_gib"] == 60

    theirs = runta.add_others(f"{builder}-2")
    tenancy.run("prune", *options, "out=elsewhere")
    assert runta.live() == [builder]
    tenancy.run("prune", *options)
    assert runta.live() == []
    [receipt] = project.folder.glob("runs/.state/runta/checkpoints/*")
    receipt.write_text(json.dumps(json.loads(receipt.read_text()) | {"code": "an earlier release's"}))
    [frozen] = runta.checkpoints
    (runta.folder / frozen / "work/fhbuild/code/fhbuild/worker/main.py").write_text("raise SystemExit('stale')")
    tenancy.run("normalize", *options)
    tenancy.assert_sound(trials=1)
    assert len(runta.created) == 2, "the checkpoint of an unfinished run is kept"
    assert "removed Runta checkpoint" in tenancy.run("prune").stdout
    assert (runta.checkpoints, list(runta.runtimes.values())) == ({}, [theirs])
