"""All that comes before the first trial: checks, checkpoints and run folders."""

import json
import math
import sys
from collections.abc import Mapping

from fhbuild.build.session import Session
from fhbuild.errors import ConfigError
from fhbuild.harness import harness_config_of
from fhbuild.records.convert import portable
from fhbuild.records.identity import checkpoint_key, conditions_key
from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import now
from fhbuild.records.variant import Variant
from fhbuild.runtimes.pool import secret_of
from fhbuild.runtimes.protocol import Runtime
from fhbuild.store.locks import lock
from fhbuild.store.runs import EgressPolicy, RunRecord, open_state, read_run_record, series_key, write_run

SHORTEST_KEY = 12


def warn_of_models(session: Session) -> None:
    warnings: list[str] = []
    for manifest in filter(None, (variant.manifest for variant in session.variants)):
        model, benchmark = manifest.provider.model, manifest.benchmark
        if not benchmark.holds_model(model):
            warnings.append(f"{model} is not {benchmark.model}, so this run is not comparable with the baselines")
        if benchmark.prices.rates_for(model) is None:
            warnings.append(f"benchmark.prices has no rates for {model}, so its costs will be unknown")
    for warning in dict.fromkeys(warnings):
        print(f"WARNING: {warning}", file=sys.stderr)


def check(session: Session, manifests: Mapping[Variant, Manifest], *, will_launch: bool) -> None:
    """Refuse whatever can be refused before anything is built or spent."""
    for variant, manifest in manifests.items():
        _check_key(manifest, session.runtimes.of(variant))
    if will_launch:
        _check_budget(session)
    for variant, manifest in manifests.items():
        runtime = session.runtimes.of(variant)
        if will_launch:
            open_state(session.settings.out)
            runtime.warm_up({name for each in manifests.values() if (name := each.provider.secret_name)})
        runtime.check(manifest, secret_of(manifest))
    open_state(session.settings.out)


def _check_key(manifest: Manifest, runtime: Runtime) -> None:
    provider, key = manifest.provider, secret_of(manifest)
    if provider.secret_name and key is None and not runtime.stores_keys:
        raise ConfigError(f"{provider.secret_name} is not set, and provider={provider.name} needs it; export the key")
    if key and len(key) >= SHORTEST_KEY and key in json.dumps(portable(manifest)):
        raise ConfigError(f"the configuration holds the value of {provider.secret_name}; use $FH_API_KEY in its place")


def _check_budget(session: Session) -> None:
    usd, limit = session.scheduler.estimate(session.agenda.to_launch).usd, session.settings.budget.usd
    if usd and usd.expected > limit:
        raise ConfigError(
            f"{len(session.agenda.to_launch)} trials are expected to cost ${usd.expected:.2f} (${usd.low:.2f} to "
            f"${usd.high:.2f}), over budget.usd={limit:g}; to run them add budget.usd={math.ceil(usd.expected * 2)}"
        )


def has_checkpoint(session: Session, variant: Variant, manifest: Manifest) -> bool:
    return session.runtimes.of(variant).has_checkpoint(manifest)


def build_checkpoint(session: Session, variant: Variant, manifest: Manifest) -> None:
    key, runtime = checkpoint_key(manifest), session.runtimes.of(variant)
    with lock(session.state, f"checkpoint-{key}"):
        if not runtime.has_checkpoint(manifest):
            session.display.say(f"checkpoint {key}: building {manifest.harness.name} {manifest.harness.version}")
            log = session.state / "logs" / f"checkpoint-{key}.log"
            log.parent.mkdir(exist_ok=True)
            runtime.build_checkpoint(manifest, secret_of(manifest), log)


def open_runs(session: Session, to_run: Mapping[Variant, Manifest]) -> None:
    """Give each variant its folder. One that is to run must still have the hosts that its earlier trials had."""
    for variant in session.variants:
        manifest = variant.manifest
        if manifest is None or (variant not in to_run and (variant.folder / "run.json").exists()):
            continue
        folders = session.agenda.shared.folders(manifest.harness.name, conditions_key(manifest))
        earlier = [record for run in folders if (run / "trials").is_dir() and (record := read_run_record(run))]
        if variant in to_run or not earlier:
            hosts = session.scheduler.hosts[variant] = session.runtimes.of(variant).allowed_hosts(manifest)
            for record in earlier:
                _check_hosts(hosts, record, manifest)
        else:
            hosts = earlier[0].egress_policy.allowed_hosts
        own = read_run_record(variant.folder)
        if own is None or own.egress_policy.allowed_hosts != hosts:
            write_run(variant.folder, manifest, run_record(variant, manifest, hosts))


def _check_hosts(hosts: tuple[str, ...], earlier: RunRecord, manifest: Manifest) -> None:
    before = earlier.egress_policy.allowed_hosts
    difference = [f"+{host}" for host in hosts if host not in before] + [f"-{h}" for h in before if h not in hosts]
    if difference:
        raise ConfigError(
            f"the allowed hosts differ from those of {earlier.run_id} ({' '.join(difference)}); restore the package "
            f"clients' settings, or start a new run with replicate={manifest.replicate + 1}"
        )


def run_record(variant: Variant, manifest: Manifest, hosts: tuple[str, ...]) -> RunRecord:
    dimensions = harness_config_of(manifest.harness)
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
        rehearsal=manifest.provider.is_rehearsal,
        harness_config=dimensions.to_dict() if dimensions else None,
    )
