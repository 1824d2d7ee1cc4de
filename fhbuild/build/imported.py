"""A run that was made elsewhere, as a variant."""

import re
from pathlib import Path

from fhbuild.build.variant import Variant
from fhbuild.errors import ConfigError
from fhbuild.evidence.layout import RUN_FILES, read_layout
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.convert import significant
from fhbuild.records.identity import digest
from fhbuild.records.settings import Settings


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
