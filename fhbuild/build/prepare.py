"""All that comes before the first trial: checks, checkpoints and run folders."""

import math
import os
import re
import sys
from collections.abc import Mapping
from pkgutil import resolve_name

from fhbuild import __version__
from fhbuild.build.session import Session
from fhbuild.build.staleness import nearest_run, why_checkpoint, why_trials
from fhbuild.errors import ConfigError
from fhbuild.formatting import listed, needing_docker, plural
from fhbuild.harness import harness_config_of
from fhbuild.records.identity import checkpoint_key, conditions_key, work_conditions_key
from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import now
from fhbuild.records.variant import Variant
from fhbuild.runtimes.pool import secret_of
from fhbuild.runtimes.protocol import Runtime
from fhbuild.schedule.checks import CheckResults
from fhbuild.store.locks import lock
from fhbuild.store.runs import (
    RUN,
    EgressPolicy,
    RunRecord,
    open_state,
    read_run_record,
    series_key,
    write_git_rules,
    write_run,
)
from fhbuild.store.source import revision_of
from fhbuild.store.source_changes import remember

_NEEDED_AFTER_TRIALS = ("fhbuild.normalize", "fhbuild.report.publish")
_DOWNLOAD = re.compile(rb"(?m)^[^#\n]*\b(apt-get install|uvx|(uv|pip3?|npm) (install|add) (?!.*--(no-index|offline)))")


def validate(session: Session, manifests: Mapping[Variant, Manifest], *, will_launch: bool) -> None:
    """Refuse whatever can be refused before anything is built or spent, and say why anything is paid for again."""
    for variant in session.asked_for if session.settings.control is not None else ():
        resolve_name("fhbuild.compare.controls:check_control")(variant)
    for variant, manifest in manifests.items():
        check_named_secrets(manifest)
        if not (will_launch and session.agenda.needs_no_model(variant)):
            _check_key(manifest, session.runtimes.of(variant))
    if will_launch and (refused := session.agenda.refused_tasks()):
        _leave_out(session, refused)
    if will_launch and manifests and not session.settings.until:  # It may well end sooner.
        _check_budget(session)
    secret_names = {
        name for each in manifests.values() for name in (each.provider.secret_name, *each.secret_names) if name
    }
    for variant, manifest in manifests.items():
        runtime = session.runtimes.of(variant)
        if will_launch:
            open_state(session.settings.out)
            runtime.warm_up(secret_names)
        runtime.check(manifest, secret_of(manifest))
    open_state(session.settings.out)
    for variant, manifest in manifests.items() if will_launch else ():
        _announce(session, variant, manifest)
    if will_launch and (warning := closed_network(session)):
        print(f"WARNING: {warning}", file=sys.stderr)


def _leave_out(session: Session, causes: Mapping[str, str]) -> None:
    if len(session.agenda.refused) == sum(map(len, session.agenda.states.values())):
        raise ConfigError(needing_docker(causes))
    print(f"WARNING: {plural(len(causes), 'task')} will not run: {needing_docker(causes)}", file=sys.stderr)


def closed_network(session: Session) -> str | None:
    """What to say of verifiers that download, where egress allows no host: they would fail whatever the agent did."""
    names = set()
    for trial in {trial.task: trial for trial in session.agenda.to_launch}.values():
        egress, script = trial.manifest.egress, trial.task.path and trial.task.path / "tests/test.sh"
        is_closed = egress.mode == "allowlist" and not (egress.hosts or egress.registries)
        if is_closed and script and script.is_file() and _DOWNLOAD.search(script.read_bytes()):
            names.add(trial.task.name)
    if not names:
        return None
    return f"egress allows no host, and the verifier downloads in {listed(sorted(names))}; add egress=benchmark"


def _announce(session: Session, variant: Variant, manifest: Manifest) -> None:
    """For paid trials of a harness that has been run here before."""
    if not manifest.provider.is_rehearsal and session.agenda.launches_of(variant) and nearest_run(variant, manifest):
        session.display.say(f"{variant.folder.name}: paying for {'; '.join(why_trials(session, variant))}")
        for reason in why_checkpoint(session, variant):
            session.display.say(f"  checkpoint: {reason}")


def _check_key(manifest: Manifest, runtime: Runtime) -> None:
    provider, key = manifest.provider, secret_of(manifest)
    if provider.secret_name and key is None and not runtime.stores_keys:
        raise ConfigError(f"{provider.secret_name} is not set, and provider={provider.name} needs it; export the key")


def check_named_secrets(manifest: Manifest) -> None:
    for name in manifest.secret_names:
        if not os.environ.get(name):
            raise ConfigError(f"{name} is not set, and harness.secrets or verifier.secrets names it; export it")


def _check_budget(session: Session) -> None:
    usd, limit = session.scheduler.estimate(session.agenda.to_launch).usd, session.settings.budget.usd
    if usd and usd.expected > limit:
        raise ConfigError(
            f"{len(session.agenda.to_launch)} trials are expected to cost ${usd.expected:.2f} (${usd.low:.2f} to "
            f"${usd.high:.2f}), over budget.usd={limit:g}; to run them add budget.usd={math.ceil(usd.expected * 2)}"
        )


def build_checkpoint(session: Session, variant: Variant, manifest: Manifest) -> None:
    key, runtime = checkpoint_key(manifest), session.runtimes.of(variant)
    with lock(session.state, f"checkpoint-{key}"):
        if not runtime.has_checkpoint(manifest):
            session.display.say(f"checkpoint {key}: building {manifest.harness.name} {manifest.harness.version}")
            log = session.state / "logs" / f"checkpoint-{key}.log"
            log.parent.mkdir(exist_ok=True)
            runtime.build_checkpoint(manifest, secret_of(manifest), log)


def prepare_tasks(session: Session, *, will_score: bool) -> None:
    """Make what the tasks run on, such as their images."""
    for variant in session.variants:
        trials = (*session.agenda.launches_of(variant), *session.agenda.regrades_of(variant))
        tasks = list(dict.fromkeys(trial.task for trial in trials))
        if tasks and variant.manifest:
            session.runtimes.of(variant).prepare_tasks(variant.manifest, tasks, session.display.say)
    if will_score and session.agenda.to_launch:
        for module in _NEEDED_AFTER_TRIALS:  # Now, while the first worker is still starting.
            resolve_name(module)


def open_runs(session: Session, to_run: Mapping[Variant, Manifest]) -> None:
    """Give each variant its folder. One that is to run must still have the hosts that its earlier trials had."""
    checks = CheckResults(session.settings.out)
    for variant in session.variants:
        if variant.manifest and (variant in to_run or not (variant.folder / RUN).exists()):
            _open_run(session, variant, variant.manifest, will_run=variant in to_run)
        write_git_rules(variant.folder)
        checks.file_with(variant)


def _open_run(session: Session, variant: Variant, manifest: Manifest, *, will_run: bool) -> None:
    folders = session.agenda.shared.folders(manifest.harness.name, conditions_key(manifest))
    earlier = [record for run in folders if (run / "trials").is_dir() and (record := read_run_record(run))]
    if will_run or not earlier:
        hosts = session.scheduler.hosts[variant] = session.runtimes.of(variant).allowed_hosts(manifest)
        for record in earlier:
            _check_hosts(hosts, record, manifest)
    else:
        hosts = earlier[0].egress_policy.allowed_hosts
    if will_run:
        remember(session.state, manifest)
    own = read_run_record(variant.folder)
    if own is None or (own.egress_policy.allowed_hosts != hosts and not (variant.folder / "trials").is_dir()):
        write_run(variant.folder, manifest, run_record(variant, manifest, hosts))


def _check_hosts(hosts: tuple[str, ...], earlier: RunRecord, manifest: Manifest) -> None:
    before = earlier.egress_policy.allowed_hosts
    changed_hosts = resolve_name("fhbuild.checkpoint.registries:changed_hosts") if before != hosts else None
    if difference := changed_hosts and changed_hosts(manifest.egress, before, hosts):
        raise ConfigError(
            f"the allowed hosts differ from those of {earlier.run_id} ({' '.join(difference)}); restore the package "
            f"clients' settings, or start a new run with replicate={manifest.replicate + 1}"
        )


def run_record(variant: Variant, manifest: Manifest, hosts: tuple[str, ...]) -> RunRecord:
    harness = manifest.harness
    pinned = (harness.commit, False) if harness.commit else (None, None)
    commit, is_dirty = (revision_of(harness.source) if harness.source else None) or pinned
    dimensions = harness_config_of(harness)
    return RunRecord(
        run_id=variant.folder.name,
        checkpoint=checkpoint_key(manifest),
        harness=manifest.harness.name,
        model=manifest.provider.model,
        provider=manifest.provider.name,
        cmd_template=manifest.runtime.runner_command or "",
        timeout_seconds=manifest.limits.agent_timeout_seconds,
        started_at=f"{now()[:19]}Z",
        egress_policy=EgressPolicy(mode=manifest.egress.mode, allowed_hosts=hosts),
        variant_id=variant.id,
        conditions_key=conditions_key(manifest),
        series_key=series_key(manifest),
        work_conditions_key=work_conditions_key(manifest),
        rehearsal=manifest.provider.is_rehearsal,
        harness_config=dimensions.to_dict() if dimensions else None,
        source_commit=commit,
        is_source_dirty=is_dirty,
        fhbuild_version=__version__,
    )
