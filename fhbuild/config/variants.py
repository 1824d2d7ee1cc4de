"""The variants that a command line asks for."""

import re
from collections.abc import Sequence
from pathlib import Path

from attrs import evolve

from fhbuild.config.files import choices
from fhbuild.config.load import Configuration, Loader
from fhbuild.errors import ConfigError
from fhbuild.evidence.layout import RUN_FILES, read_layout
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.convert import significant
from fhbuild.records.identity import digest, variant_id
from fhbuild.records.settings import Settings
from fhbuild.records.variant import Variant


def variants_of(overrides: Sequence[str], loader: Loader) -> list[Variant]:
    """One for each distinct job of the sweep. Controls hang on their candidates; see `with_controls`."""
    configurations = loader.load(overrides)
    _check_one_command(configurations)
    controls = [_control(configuration, loader) for configuration in configurations]
    control_ids = {control.id: control for control in controls if control}
    variants: dict[str, Variant] = {}
    for configuration, control in zip(configurations, controls, strict=True):
        variant = _variant(configuration)
        if control and control.id == variant.id and len(configurations) == 1:
            raise ConfigError(f"control={configuration.settings.control} is the harness under test; name another")
        if variant.id in control_ids:
            variant = control_ids[variant.id]
        elif control:
            variant = evolve(variant, control=control_ids[control.id])
        variants.setdefault(variant.id, variant)
    return list(variants.values())


def with_controls(variants: Sequence[Variant]) -> list[Variant]:
    return list(dict.fromkeys([*variants, *(variant.control for variant in variants if variant.control)]))


def _check_one_command(configurations: Sequence[Configuration]) -> None:
    for key in ("out", "jobs", "budget", "executor", "format"):
        if len({getattr(configuration.settings, key) for configuration in configurations}) > 1:
            raise ConfigError(f"{key} holds for the whole command and cannot be swept; give it one value")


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


def _control(configuration: Configuration, loader: Loader) -> Variant | None:
    """The same job with only the harness changed."""
    name = configuration.settings.control
    if name is None or configuration.manifest is None or name not in choices("harness", Path.cwd()):
        return None
    kept = [word for word in configuration.overrides if word.lstrip("+~").partition("=")[0].split(".")[0] != "harness"]
    [control] = loader.load([*kept, f"harness={name}"])
    return _variant(evolve(control, settings=evolve(control.settings, control=None, label=None, display_rank=False)))


def imported_variant(evidence: Path, benchmark: Benchmark, settings: Settings) -> Variant:
    """Its id is of the run's own names and the benchmark, so it stays when the run is moved or gains trials."""
    evidence = (evidence.parent if evidence.name in RUN_FILES and evidence.is_file() else evidence).resolve()
    layout = read_layout(evidence)
    if settings.out.resolve().is_relative_to(evidence):
        raise ConfigError(f"out={settings.out} is inside evidence={evidence}, which is only read; set out= elsewhere")
    facts = layout.facts
    name = facts.run_id or (layout.job[0][0] if layout.job else evidence).name
    about = [name, facts.harness, facts.model, facts.checkpoint, facts.started_at, significant(benchmark)]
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
