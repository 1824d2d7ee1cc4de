"""`shell`: the user in the agent's place, in one task's sandbox. Nothing that happens there is kept or scored."""

import signal
import sys

from attrs import evolve

from fhbuild.build import prepare
from fhbuild.build.session import Invocation
from fhbuild.errors import ConfigError
from fhbuild.formatting import listed
from fhbuild.records.manifest import Manifest, Provider
from fhbuild.records.tries import Orders
from fhbuild.runtimes.pool import secrets_of
from fhbuild.runtimes.protocol import Runtime
from fhbuild.schedule.pending import Pending
from fhbuild.schedule.trials import PlannedTrial, planned_trials
from fhbuild.store.runs import open_state
from fhbuild.store.tries import kept_work, read_try


def shell(invocation: Invocation) -> None:
    session, [variant, *others] = invocation.session, invocation.variants
    manifest = variant.manifest
    if others or manifest is None or manifest.runtime.kind == "runta":
        raise ConfigError(
            "shell opens one variant's task on this machine; give one value a key, and runtime=local or docker"
        )
    if len(manifest.tasks) > 1:
        names = listed([task.name for task in manifest.tasks])
        raise ConfigError(
            f"shell opens one task, and {len(manifest.tasks)} are selected; add tasks.only=NAME ({names})"
        )
    trial = planned_trials(variant)[-1]
    runtime, state = session.runtimes.get(manifest.runtime.kind), open_state(session.settings.out)
    prepare.check_named_secrets(manifest)
    runtime.check(manifest, None)
    prepare.build_checkpoint(session, variant, manifest)
    runtime.prepare_tasks(manifest, manifest.tasks, session.display.say)
    record = read_try(session.agenda.shared.valid_try(trial) or trial.folder)
    source = (record.source_try or record.name) if record and not session.settings.fresh else None
    source = source if source and kept_work(state, source).exists() else None
    files = "as the agent left them" if source else "as the agent finds them"
    print(
        f"{trial.task.id}, with its files {files}. Model calls are rehearsed; `exit` discards everything.",
        file=sys.stderr,
    )
    _open(runtime, trial, manifest, source)


def _open(runtime: Runtime, trial: PlannedTrial, manifest: Manifest, source: str | None) -> None:
    spec = Pending.new(trial, runtime.allowed_hosts(manifest)).spec
    spec = evolve(
        spec,
        record=evolve(spec.record, source_try=source),
        manifest=evolve(spec.manifest, provider=Provider(name="rehearsal", model=manifest.provider.wire_model)),
        purpose="shell",
        keeps_transcript=False,
    )
    before = signal.signal(signal.SIGINT, lambda *_: None)  # It is meant for the command in the shell.
    try:
        runtime.launch(spec, Orders(), secrets_of(spec.manifest))
    finally:
        signal.signal(signal.SIGINT, before)
        runtime.remove(spec)
