"""The gateway and the example harness, through the commands that users type."""

import json
import subprocess

import pytest

from tests.provider import KEY, Provider


def trials(variant):
    return {path.parent.name: json.loads(path.read_text()) for path in variant.glob("trials/*/trial.json")}


def test_the_provider_gets_the_key_and_the_sandbox_only_a_stub(project):
    look = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n' | sort -u | grep -e sk- -e KEY"
    with Provider(commands=[look]) as provider:
        project.run(
            "report", "harness=my-harness", "tasks.limit=1", *provider.overrides, env=provider.env, program="doit"
        )

    seen_in_sandbox = provider.requests[-1].body["messages"][-1]["content"]
    assert "FH_API_KEY=fh-stub-" in seen_in_sandbox and KEY not in seen_in_sandbox
    assert [request.headers["authorization"] for request in provider.requests] == [f"Bearer {KEY}"] * 2
    files = [path for path in (project.folder / "runs").rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []

    [trial] = trials(*project.variants()).values()
    # Two calls of 600 fresh, 400 cached and 100 output tokens; first-cold prices the first call's 400 as fresh.
    assert trial["turns"] == 2
    assert trial["cost_usd"] == pytest.approx((1200 * 3.00 + 800 * 0.30 + 200 * 15.00) / 1e6)
    assert trial["cost_first_cold_usd"] == pytest.approx((1600 * 3.00 + 400 * 0.30 + 200 * 15.00) / 1e6)


@pytest.mark.long
def test_a_provider_s_certificate_is_checked_against_this_machine_s_settings(project, tmp_path):
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -keyout key -out ca -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)

    with Provider().use_tls(tmp_path / "ca", tmp_path / "key") as provider:
        command = ["trials", "tasks.limit=1", "harness.state_recovery.max_retries=0", *provider.overrides]
        untrusted = project.run(*command, env=provider.env, check=False)
        assert "Certificate" in untrusted.stdout + untrusted.stderr and provider.requests == []
        project.run(*command, env=provider.env | {"SSL_CERT_FILE": str(tmp_path / "ca")})

    assert provider.served


@pytest.mark.long
def test_exhausted_credit_pauses_a_run_and_the_same_command_completes_it(project):
    with Provider() as provider:
        command = ["trials", "tasks.limit=3", "jobs=1", *provider.overrides]
        provider.fail(402, from_call=3)
        paused = project.run(*command, env=provider.env, check=False)
        [variant] = project.folder.glob("runs/my-harness-*")

        assert paused.returncode != 0 and "402" in paused.stdout + paused.stderr
        assert len(provider.requests) == 3
        assert {trial["status"] for trial in trials(variant).values()} <= {"success", "infra_invalid"}

        provider.recover()
        provider.fail(500, times=1)
        project.run(*command, env=provider.env)

    assert [trial["status"] for trial in trials(variant).values()] == ["success"] * 3
    assert len(list(variant.glob("attempts/*/*/try.json"))) == 1


def test_a_harness_that_gives_up_in_an_outage_has_not_failed_the_task(project):
    with Provider() as provider:
        provider.fail(503, from_call=2)
        no_retries = "harness.state_recovery.max_retries=0"
        project.run("trials", "tasks.limit=1", no_retries, *provider.overrides, env=provider.env, check=False)

    [variant] = project.folder.glob("runs/my-harness-*")
    [completion] = variant.glob("trials/*/completion.json")
    assert [trial["status"] for trial in trials(variant).values()] == ["infra_invalid"]
    assert json.loads(completion.read_text())["abort"]["kind"] == "provider"


def test_the_strict_harness_loses_the_tasks_that_need_the_tool_it_denies(project):
    project.run("trials", "harness=my-harness,my-harness-strict", "tasks=alignment")

    [strict] = project.folder.glob("runs/my-harness-strict-*")
    [permissive] = set(project.folder.glob("runs/my-harness-*")) - {strict}
    assert [trial["status"] for trial in trials(permissive).values()] == ["success"] * 3
    assert sorted(trial["status"] for trial in trials(strict).values()) == ["failure", "failure", "success"]
    assert sum("http_request is denied" in log.read_text() for log in strict.rglob("harness.log")) == 2
