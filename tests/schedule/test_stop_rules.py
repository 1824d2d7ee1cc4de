"""What halts a run and what does not, and what the terminal then says."""

import json
import time
from pathlib import Path

import pytest
from attrs import evolve

from fhbuild.evidence.recorded import blank
from fhbuild.records.convert import json_line
from fhbuild.records.ledger import LEDGER, Call
from fhbuild.records.manifest import TaskRef
from fhbuild.records.settings import Settings
from fhbuild.records.tries import Abort
from fhbuild.records.variant import Variant
from fhbuild.schedule.cause import FiledTry
from fhbuild.schedule.stop_rules import StopRules
from fhbuild.schedule.trials import PlannedTrial
from tests import tiny
from tests.gateway.rig import worker_spec
from tests.provider import Provider, error_reply

SERVED = {"outcome": "served", "status": 200}
CRASH = {"exception_type": "NonZeroAgentExitCodeError"}


def rejected(fault, error="HTTP 400: no", status=400):
    return {"outcome": "rejected", "fault": fault, "error": error, "status": status}


class Run:
    """Stop rules that are told of made-up tries, each of a new task unless one is named."""

    def __init__(self, folder, **provider):
        self.folder, self.rules, self.count = folder, StopRules(), 0
        self.manifest = manifest = worker_spec("http://127.0.0.1:9/v1", provider=provider).manifest
        self.variant = Variant(
            id="v",
            folder=folder,
            evidence=folder,
            benchmark=manifest.benchmark,
            settings=Settings(out=Path(folder)),
            manifest=manifest,
        )

    def trial(self, task, attempt=1):
        task = TaskRef(id=f"test/{task}", sha256="")
        return PlannedTrial(variant=self.variant, manifest=self.manifest, conditions="", task=task, attempt=attempt)

    def end(self, *calls, abort=None, log=None, task=None, was_retry=False, detail=None, has_started=True):
        self.count += 1
        folder = self.folder / str(self.count)
        (folder / "jobs/j/t/agent").mkdir(parents=True)
        (folder / "jobs/j/t/agent/harness.log").write_text(log or "")
        lines = [json_line(Call(id=number, started_at="", **call)) for number, call in enumerate(calls)]
        (folder / LEDGER).write_text("".join(f"{line}\n" for line in lines))
        result = evolve(
            blank("test/task"),
            status="failure" if SERVED in calls and not abort else "infra_invalid",
            abort=abort and Abort(kind=abort, detail=detail or f"because of the {abort}"),
            harness_exception=CRASH if log else None,
            agent_execution_started=has_started,
        )
        trial = self.trial(task, self.count) if task else self.trial(self.count)
        self.rules.take_in(trial, FiledTry(folder, result), was_retry=was_retry)
        return trial

    @property
    def is_halted(self):
        return self.rules.forbids(self.trial("next"))


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


@pytest.mark.parametrize(
    ("abort", "fault"), [("provider", "lasting"), ("disk", None), ("budget", None), ("stopped", None)]
)
def test_what_no_other_trial_could_escape_halts_at_once(run, abort, fault):
    run.end(SERVED, rejected(fault), abort=abort)
    assert run.is_halted and f"because of the {abort}" in run.rules.reasons[0]


@pytest.mark.parametrize(("fault", "abort"), [("passing", "provider"), ("overflow", None), ("moderation", None)])
@pytest.mark.parametrize("earlier", [(), (SERVED,)])
def test_a_temporary_refusal_or_one_of_a_prompt_never_halts(run, earlier, fault, abort):
    trials = [run.end(*earlier, rejected(fault), abort=abort, log="HTTPError") for _ in range(6)]
    assert not run.is_halted and all(map(run.rules.forbids, trials))


@pytest.mark.parametrize(("fault", "abort"), [("request", None), ("denied", "provider")])
def test_the_same_rejection_halts_in_the_third_task(run, fault, abort):
    def reject(words, **options):
        run.end(
            SERVED, rejected(fault, f"{words} in messages.{run.count} (req_{'ab' * run.count})"), abort=abort, **options
        )

    for _ in range(3):
        reject("extra field", task="one")
    reject("something else")
    reject("extra field")
    assert not run.is_halted
    reject("extra field")
    assert run.is_halted and "extra field" in run.rules.reasons[0]


def test_a_provider_that_stays_down_or_cannot_be_reached_halts(tmp_path):
    down, absent = Run(tmp_path / "down", outage_seconds=0.01), Run(tmp_path / "absent")
    for number in range(5):
        assert not down.is_halted
        down.end(SERVED) if number == 1 else down.end(rejected("passing", status=503), abort="provider")
        time.sleep(0.01)
    for _ in range(3):
        assert not absent.is_halted
        absent.end(rejected("passing", status=None), abort="provider")
    assert down.is_halted and absent.is_halted


@pytest.mark.parametrize(
    ("logs", "halts"),
    [
        ([f"12:0{minute}:07 KeyError: 'choices'" for minute in range(4)], True),
        (["KeyError", "KeyError", "gave up", "KeyError", "KeyError"], False),
        ([None, *["KeyError"] * 5], False),
    ],
)
def test_only_the_same_crash_in_the_first_trials_halts(run, logs, halts):
    for log in logs:
        run.end(SERVED, log=log)
    assert ["KeyError: 'choices'" in reason for reason in run.rules.reasons] == ([True] if halts else [])


def test_a_try_that_the_machine_failed_is_repeated_once(run):
    assert not run.rules.forbids(run.end(abort="worker_died"))
    assert run.rules.forbids(run.end(abort="worker_died", was_retry=True))


def test_broken_environments_halt_only_if_they_break_alike(run):
    for detail in ("no image a", "no image b", "no image c", "no engine", "no engine", "no engine"):
        assert not run.is_halted
        run.end(abort="setup", detail=detail, has_started=False, was_retry=True)
    assert run.is_halted


def test_silent_trials_quote_the_gateway_s_refusal_before_a_probe_s(run):
    wrong_key = {"outcome": "refused", "refusal": "key", "error": "send $FH_API_KEY"}
    for _ in range(3):
        run.end(wrong_key, {"outcome": "refused", "refusal": "path", "error": "no such route"}, log="Bye")
    assert "send $FH_API_KEY" in run.rules.reasons[0]


def test_the_terminal_quotes_a_provider_that_rejects_every_call_and_names_the_key_for_a_missing_route(project):
    words = tiny.set_up(project, tasks=5)
    project.write("agent/agent.py", tiny.AGENT.replace("/chat/completions", "/responses"))
    with Provider(reply=lambda request: error_reply(404, "error", "Cannot POST here")) as provider:
        done = project.run("trials", *words, "jobs=1", *provider.overrides, env=provider.env, check=False)

    assert len(provider.requests) == 3 and done.stdout.count("Cannot POST here") == 3
    assert "Cannot POST here" in done.stderr and "provider.protocols=[chat]" in done.stderr


def test_the_terminal_quotes_the_end_of_a_crashed_harness_s_log(project):
    words = tiny.set_up(project, tasks=1)
    project.write("agent/agent.py", "print('\\x1b[2Jstarting'); import missing_module")
    done = project.run("trials", *words, check=False)

    assert all("No module named 'missing_module'" in output for output in (done.stdout, done.stderr))
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.long
def test_a_task_that_halts_does_not_starve_the_others(project):
    words = tiny.set_up(project, tasks=3)
    with Provider(reply=lambda request: error_reply(402) if b"t00" in request.raw else None) as provider:
        for _ in range(2):
            project.run("trials", *words, "jobs=1", *provider.overrides, env=provider.env, check=False)

    trials = sorted(project.folder.glob("runs/*/trials/*/trial.json"))
    assert [json.loads(path.read_text())["status"] for path in trials] == ["infra_invalid", "success", "success"]
