"""The variants that a command line asks for."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from attrs import evolve

from fhbuild.config.checkout import Revision
from fhbuild.config.files import choices
from fhbuild.config.load import Configuration, Loader
from fhbuild.errors import ConfigError
from fhbuild.formatting import printable
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.convert import significant
from fhbuild.records.identity import digest, variant_id
from fhbuild.records.settings import Settings
from fhbuild.records.variant import Variant

GIT = "git:"
"""Starts a `control` that names a revision."""


def variants_of(overrides: Sequence[str], loader: Loader) -> list[Variant]:
    """One for each distinct job of the sweep. Controls hang on their candidates; see `with_controls`."""
    configurations = _as_one_command(loader.load(overrides))
    past_loaders: dict[str, Loader] = {}
    controls = [_control(configuration, loader, past_loaders) for configuration in configurations]
    control_ids = {control.id: control for control in controls if control}
    variants: dict[str, Variant] = {}
    for configuration, control in zip(configurations, controls, strict=True):
        variant = _variant(configuration)
        name = configuration.settings.control or ""
        if control and control.id == variant.id and name.startswith(GIT):
            control_ids[control.id] = evolve(control_ids[control.id], unchanged_since=name.removeprefix(GIT))
        elif control and control.id == variant.id and len(configurations) == 1:
            raise ConfigError(f"control={name} is the harness under test; name another")
        if variant.id in control_ids:
            variant = control_ids[variant.id]
        elif control:
            variant = evolve(variant, control=control_ids[control.id])
        variants.setdefault(variant.id, variant)
    while loader.warnings:
        print(f"WARNING: {printable(loader.warnings.pop(0))}", file=sys.stderr)
    return list(variants.values())


def with_controls(variants: Sequence[Variant]) -> list[Variant]:
    return list(dict.fromkeys([*variants, *(variant.control for variant in variants if variant.control)]))


def _as_one_command(configurations: list[Configuration]) -> list[Configuration]:
    """Refuses a sweep of what holds for the whole command. Where `jobs` is not set, Runta's default holds for all."""
    deciding = [each for each in configurations if each.sets_jobs] or configurations
    for key in ("out", "jobs", "budget", "executor", "format", "transcripts", "export_transcripts", "until"):
        among = [each for each in configurations if each.sets_jobs or key != "jobs"]
        if len({getattr(each.settings, key) for each in among}) > 1:
            raise ConfigError(f"{key} holds for the whole command and cannot be swept; give it one value")
    jobs = min(filter(None, (each.settings.jobs for each in deciding)), default=None)
    return [evolve(each, settings=evolve(each.settings, jobs=jobs)) for each in configurations]


def _variant(configuration: Configuration) -> Variant:
    settings, manifest = configuration.settings, configuration.manifest
    if manifest is None:
        assert settings.evidence is not None
        return imported_variant(settings.evidence, configuration.benchmark, settings)
    identifier = variant_id(manifest)
    folder = settings.out / f"{manifest.harness.name}-{identifier}"
    return Variant(
        id=identifier,
        folder=folder,
        evidence=folder,
        benchmark=manifest.benchmark,
        settings=settings,
        manifest=manifest,
    )


def _control(configuration: Configuration, loader: Loader, past_loaders: dict[str, Loader]) -> Variant | None:
    """The same job with only the harness changed, or as it was at a revision."""
    settings, name = configuration.settings, configuration.settings.control or ""
    if name.startswith(GIT):
        control = _at_revision(configuration, name, past_loaders)
    elif configuration.manifest and name and name in choices("harness", Path.cwd()):
        kept = [word for word in configuration.overrides if re.split("[.=]", word.lstrip("+~"))[0] != "harness"]
        [control] = loader.load([*kept, f"harness={name}"])
    else:
        return None
    return _variant(evolve(control, settings=evolve(settings, control=None, label=None, display_rank=False)))


def _at_revision(configuration: Configuration, name: str, loaders: dict[str, Loader]) -> Configuration:
    if configuration.manifest is None:
        raise ConfigError(f"control={name} needs a configuration, and evidence= has none; name a run folder")
    if name not in loaders:
        revision = Revision.named(name.removeprefix(GIT), Path.cwd(), f"control={name}")
        loaders[name] = Loader(Path.cwd(), past=revision.kept_in(configuration.settings.out))
    try:
        [control] = loaders[name].load(configuration.overrides)
    except ConfigError as error:
        advice = "for what git does not hold, give an earlier run's id as the control"
        raise ConfigError(f"control={name}, at that revision: {error} ({advice})") from None
    return control


def imported_variant(evidence: Path, benchmark: Benchmark, settings: Settings) -> Variant:
    """Its id is of the run's own names and the benchmark, so it stays when the run is moved or gains trials."""
    from fhbuild.evidence.layout import RUN_FILES, read_layout

    evidence = (evidence.parent if evidence.name in RUN_FILES and evidence.is_file() else evidence).resolve()
    layout = read_layout(evidence)
    if settings.out.resolve().is_relative_to(evidence):
        raise ConfigError(f"out={settings.out} is inside evidence={evidence}, which is only read; set out= elsewhere")
    facts = layout.facts
    name = facts.run_id or (layout.job[0][0] if layout.job else evidence).name
    about = [name, facts.harness, layout.named_model, facts.checkpoint, facts.started_at, significant(benchmark)]
    identifier = digest(about)[:12]
    harness = re.sub(r"[^A-Za-z0-9_.+-]+", "-", facts.harness).strip("-.")[:64] or "harness"
    return Variant(
        id=identifier,
        folder=settings.out / f"{harness}-{identifier}",
        evidence=evidence,
        benchmark=benchmark,
        settings=settings,
        manifest=None,
    )
