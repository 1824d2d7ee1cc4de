"""Before a benchmark is paid for, one probe for each runner proves the paths that its trials depend on."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from attrs import evolve

from fhbuild.build.session import Session
from fhbuild.config.files import BUNDLED
from fhbuild.errors import SetupError
from fhbuild.formatting import shown
from fhbuild.records.manifest import TaskRef
from fhbuild.records.tries import COMPLETION, Completion
from fhbuild.schedule.cause import cause_of
from fhbuild.schedule.lifecycle import run_trial
from fhbuild.schedule.trials import PlannedTrial
from fhbuild.scoring.trial import score_trial
from fhbuild.store.content import task_digest
from fhbuild.store.files import read_record

PROBE = BUNDLED / "probes" / "preflight"
_BROKEN = "BROKEN: "


def _probe(session: Session, like: PlannedTrial) -> PlannedTrial:
    """Its id takes the suite of `like`, and with that the same runner."""
    manifest = like.manifest
    provider_host = manifest.provider.host
    hosts = [host for host in session.scheduler.hosts[like.variant] if "*" not in host and host != provider_host]
    asked = {
        "FH_PROBE_ALLOWLIST": "yes" if manifest.egress.mode == "allowlist" else "",
        "FH_PROBE_HOSTS": " ".join(hosts),
        "FH_PROBE_MIRRORS": " ".join(mirror.url for mirror in manifest.verifier.mirrors),
    }
    return evolve(
        like,
        manifest=evolve(manifest, verifier=evolve(manifest.verifier, env=manifest.verifier.env | asked)),
        task=TaskRef(id=f"{like.task.suite}/fhbuild-preflight", sha256=task_digest(PROBE), path=PROBE),
        attempt=1,
        home="preflight",
    )


def _problems(probe: PlannedTrial, folder: Path) -> Iterator[str]:
    if not folder.is_dir():
        yield "the probe was not started"
        return
    if abort := read_record(folder / COMPLETION, Completion).abort:
        yield f"{abort.kind}: {abort.detail}"
        return
    result = score_trial(folder, probe.variant.benchmark)
    if not result.turns:
        yield f"metering: no call was served: {cause_of(folder, result)}"
    elif result.input_tokens is None:
        yield "metering: the provider's replies carried no usage, so no cost could be known"
    lines = (line for log in folder.glob("jobs/*/*/verifier/test-stdout.txt") for line in _lines(log))
    yield from (line.removeprefix(_BROKEN) for line in lines if line.startswith(_BROKEN))
    if result.status != "success":
        yield "verifier: the probe did not pass"


def _lines(log: Path) -> list[str]:
    return log.read_text(encoding="utf-8", errors="replace").splitlines()


def _has_passed(probe: PlannedTrial, folder: Path) -> bool:
    return not any(_problems(probe, folder))


def preflight(session: Session, is_asked_for: bool) -> None:
    """Unasked, it covers only paid trials of the benchmark's own tasks. A probe that has passed is not run again."""
    if is_asked_for:
        trials = [trial for states in session.agenda.states.values() for trial in states]
    else:
        trials = [
            trial
            for trial in session.agenda.to_launch
            if trial.is_paid and trial.task.id in trial.variant.benchmark.task_ids
        ]
    by_runner = {(trial.variant, trial.manifest.runner_of(trial.task)): trial for trial in trials}
    for (variant, runner), like in by_runner.items():
        suites = (task for task in like.manifest.tasks if like.manifest.runner_of(task) == runner)
        probe = _probe(session, evolve(like, task=next(suites)))
        run_trial(session.scheduler, probe, partial(_has_passed, probe))
        if problem := next(_problems(probe, probe.folder), None):
            cause = "; ".join(session.scheduler.stop_rules.reasons) or problem
            raise SetupError(f"preflight failed, so no trial was started. {cause} (see {shown(probe.folder)})")
        session.scheduler.settled.discard(probe)
        session.display.say(f"preflight passed: {variant.folder.name} under the {runner} runner")
